// Package observe reads from a live object what the hub is told about it:
// readiness, status feedback and the conditions of the user's rules.
package observe

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	workv1 "open-cluster-management.io/api/work/v1"
)

// Result is one look at an object. Its conditions have no times or generations.
type Result struct {
	Readiness Readiness              `json:"readiness"`
	Values    []workv1.FeedbackValue `json:"values,omitempty"`
	Feedback  metav1.Condition       `json:"feedback,omitzero"`
	Rules     []metav1.Condition     `json:"rules,omitempty"`
}

// Complete reports whether the object is done: as a rule says, or with no rule,
// because it is a Job or Pod that has finished.
func (r *Result) Complete() bool {
	if rule := meta.FindStatusCondition(r.Rules, workv1.ManifestComplete); rule != nil {
		return rule.Status == metav1.ConditionTrue
	}
	return r.Readiness.Finished
}

// Observer looks at the objects of one cluster. It is safe for concurrent use.
type Observer struct {
	pods     corev1client.PodsGetter
	metadata metadata.Interface
	programs *programs
}

// New returns an Observer that reads a workload's pods through the given clients.
func New(pods corev1client.PodsGetter, metadata metadata.Interface) *Observer {
	return &Observer{pods: pods, metadata: metadata, programs: newPrograms()}
}

// Observe evaluates config on an object. If the object waits for pods, Observe
// passes their selector to watchPods before it reads them.
func (o *Observer) Observe(ctx context.Context, object *unstructured.Unstructured, config workv1.ManifestConfigOption, watchPods func(selector string)) *Result {
	result := &Result{Readiness: o.readiness(ctx, object, watchPods), Rules: o.programs.evaluate(ctx, object, config.ConditionRules)}
	result.Values, result.Feedback = feedback(object, config.FeedbackRules)
	return result
}

func groupKind(object *unstructured.Unstructured) string {
	return object.GroupVersionKind().GroupKind().String()
}

// trueCondition returns the message of a status condition that is True.
func trueCondition(object *unstructured.Unstructured, conditionType string) (message string, found bool) {
	value, _, _ := unstructured.NestedFieldNoCopy(object.Object, "status", "conditions")
	conditions, _ := value.([]any)
	for _, item := range conditions {
		if condition, _ := item.(map[string]any); condition["type"] == conditionType && condition["status"] == "True" {
			message, _ = condition["message"].(string)
			return message, true
		}
	}
	return "", false
}

package observe

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
)

// State is how far an object is from doing its job.
type State string

// The states of an object. One that has no status of its own is Inert.
const (
	Inert   State = ""
	Ready   State = "Ready"
	Waiting State = "Waiting"
	Failing State = "Failing"
)

// Readiness is the state of an object and, unless it is ready, the cause.
type Readiness struct {
	State   State  `json:"state,omitempty"`
	Message string `json:"message,omitempty"`
	// Finished is set for a Job or Pod that has run to its end, well or not.
	Finished bool `json:"finished,omitempty"`
}

func finished(object *unstructured.Unstructured) bool {
	switch groupKind(object) {
	case "Job.batch":
		_, succeeded := trueCondition(object, "Complete")
		_, failed := trueCondition(object, "Failed")
		return succeeded || failed
	case "Pod":
		phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
		return phase == string(corev1.PodSucceeded) || phase == string(corev1.PodFailed)
	default:
		return false
	}
}

func (o *Observer) readiness(ctx context.Context, object *unstructured.Unstructured, watchPods func(selector string)) Readiness {
	readiness := ownReadiness(object)
	readiness.Finished = finished(object)
	if readiness.State != Waiting && readiness.State != Failing {
		return readiness
	}
	trouble, err := o.podTrouble(ctx, object, watchPods)
	if err != nil {
		readiness.Message += fmt.Sprintf("; its pods cannot be read: %v", err)
	}
	if trouble.Message != "" {
		readiness.Message += "; " + trouble.Message
	}
	if trouble.State == Failing {
		readiness.State = Failing
	}
	return readiness
}

// ownReadiness follows kstatus, except that kstatus is content with a Job that
// still runs and with a Pod that has failed.
func ownReadiness(object *unstructured.Unstructured) Readiness {
	if object.GetDeletionTimestamp() != nil && !finished(object) {
		return Readiness{State: Waiting, Message: Blocker(object)}
	}
	switch groupKind(object) {
	case "Job.batch":
		return jobReadiness(object)
	case "Pod":
		var pod corev1.Pod
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &pod); err != nil {
			return Readiness{State: Waiting, Message: err.Error()}
		}
		return podReadiness(&pod)
	}
	result, err := kstatus.Compute(object)
	switch {
	case err != nil: // A status in a shape of its own says nothing about readiness.
		return Readiness{}
	case result.Status == kstatus.CurrentStatus && object.Object["status"] == nil:
		return Readiness{}
	case result.Status == kstatus.CurrentStatus:
		return Readiness{State: Ready}
	case result.Status == kstatus.FailedStatus:
		return Readiness{State: Failing, Message: cmp.Or(result.Message, "has failed")}
	}
	if message, found := trueCondition(object, "ReplicaFailure"); found && observed(object) {
		return Readiness{State: Failing, Message: message}
	}
	return Readiness{State: Waiting, Message: cmp.Or(result.Message, "is not ready")}
}

// observed reports whether the object's status speaks of its present spec.
func observed(object *unstructured.Unstructured) bool {
	generation, found, _ := unstructured.NestedInt64(object.Object, "status", "observedGeneration")
	return !found || generation >= object.GetGeneration()
}

func jobReadiness(job *unstructured.Unstructured) Readiness {
	if _, succeeded := trueCondition(job, "Complete"); succeeded {
		return Readiness{State: Ready}
	}
	for _, conditionType := range []string{"Failed", "FailureTarget"} {
		if message, failed := trueCondition(job, conditionType); failed {
			return Readiness{State: Failing, Message: cmp.Or(message, "has failed")}
		}
	}
	if suspended, _, _ := unstructured.NestedBool(job.Object, "spec", "suspend"); suspended {
		return Readiness{State: Waiting, Message: "is suspended"}
	}
	return Readiness{State: Waiting, Message: "has not finished"}
}

// Blocker says what keeps an object that is being deleted from going.
func Blocker(object *unstructured.Unstructured) string {
	var causes []string
	if finalizers := object.GetFinalizers(); len(finalizers) > 0 {
		causes = append(causes, "waits for the finalizer "+strings.Join(finalizers, ", "))
	}
	for _, conditionType := range []corev1.NamespaceConditionType{
		corev1.NamespaceContentRemaining, corev1.NamespaceFinalizersRemaining, corev1.NamespaceDeletionDiscoveryFailure, corev1.NamespaceDeletionContentFailure,
	} {
		if message, found := trueCondition(object, string(conditionType)); found {
			causes = append(causes, message)
		}
	}
	if len(causes) == 0 {
		return "is being deleted"
	}
	return "is being deleted: " + strings.Join(causes, "; ")
}

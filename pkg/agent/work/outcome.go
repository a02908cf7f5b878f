package work

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/observe"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// outcome is what a pass made of one spec. It is never changed once published.
type outcome struct {
	revision
	// failure is set if the pass could not get to the manifests.
	failure string
	// removing is set if the pass let go of everything instead.
	removing bool
	reports  []report
	// blockers describe the objects that should be gone and are not.
	blockers      []string
	unusedConfigs []string
	complete      bool
}

type presence int

const (
	unresolved presence = iota
	unreadable
	absent
	present
)

// report is how one manifest stands.
type report struct {
	meta workv1.ManifestResourceMeta
	// failure is empty if the manifest is applied.
	failure, failureReason string
	denied, adopted        bool
	presence               presence
	readError              string
	// seen is the last look at the object, if there has been one.
	seen *observe.Result
	// ruleTypes are the condition types that the user's rules decide.
	ruleTypes []string
	drift     drift
}

func (r report) name() string {
	if r.meta.Name == "" {
		return fmt.Sprintf("manifest %d", r.meta.Ordinal)
	}
	return objectName(r.meta.Kind, r.meta.Namespace, r.meta.Name)
}

func objectName(kind, namespace, name string) string {
	if namespace == "" {
		return kind + " " + name
	}
	return kind + " " + namespace + "/" + name
}

// rule returns the verdict of a rule, or nil if the manifest has no such rule.
func (r report) rule(conditionType string) *metav1.Condition {
	if r.seen != nil {
		if verdict := meta.FindStatusCondition(r.seen.Rules, conditionType); verdict != nil {
			return verdict
		}
	}
	if !slices.Contains(r.ruleTypes, conditionType) {
		return nil
	}
	return &metav1.Condition{Type: conditionType, Status: metav1.ConditionUnknown, Message: "the object has not been seen yet"}
}

func (r report) readiness() observe.Readiness {
	switch {
	case r.failure != "":
		return observe.Readiness{State: observe.Failing, Message: r.failure}
	case r.seen != nil && (r.presence != absent || r.seen.Complete() || r.seen.Readiness.Finished):
		return r.seen.Readiness
	default:
		return observe.Readiness{State: observe.Waiting, Message: "does not exist"}
	}
}

// conditions returns the manifest's conditions, without times and generations.
func (r report) conditions() []metav1.Condition {
	applied := condition(workv1.ManifestApplied, true, workv1.AppliedManifestComplete, "Apply manifest complete")
	if r.failure != "" {
		applied = condition(workv1.ManifestApplied, false, r.failureReason, r.failure)
	}
	conditions := []metav1.Condition{applied, r.availability()}
	if r.adopted {
		conditions = append(conditions, condition(conditionAdopted, true, reasonAdopted, "The object existed before the work, and stays when the work goes"))
	}
	if drifted := r.drift.condition(); drifted != nil {
		drifted.Message = "The object " + drifted.Message
		conditions = append(conditions, *drifted)
	}
	if r.seen == nil || r.seen.Feedback.Type == "" {
		conditions = append(conditions, condition(observe.FeedbackSynced, true, "NoStatusFeedbackSynced", ""))
	} else {
		conditions = append(conditions, r.seen.Feedback)
	}
	if r.seen == nil {
		return conditions
	}
	if readiness := r.readiness(); readiness.State != observe.Inert {
		conditions = append(conditions, progress(readiness)...)
	}
	if r.seen.Readiness.Finished {
		conditions = append(conditions, condition(workv1.ManifestComplete, true, "Finished", "The "+r.meta.Kind+" has finished, and is not run again"))
	}
	for _, verdict := range r.seen.Rules {
		if verdict.Type != workv1.ManifestAvailable || r.presence == present {
			conditions = put(conditions, verdict)
		}
	}
	return conditions
}

func (r report) availability() metav1.Condition {
	available := metav1.Condition{Type: workv1.ManifestAvailable, Status: metav1.ConditionUnknown}
	switch r.presence {
	case present:
		return condition(workv1.ManifestAvailable, true, "ResourceAvailable", "Resource is available")
	case absent:
		return condition(workv1.ManifestAvailable, false, "ResourceNotAvailable", "Resource is not available")
	case unreadable:
		available.Reason, available.Message = "FetchingResourceFailed", r.readError
	case unresolved:
		available.Reason, available.Message = "IncompleteResourceMeta", "The manifest names no object that the cluster could have"
	}
	return available
}

// progress returns Progressing and Degraded, in this order.
func progress(readiness observe.Readiness) []metav1.Condition {
	progressing := condition(workv1.WorkProgressing, false, workv1.WorkProgressingReasonCompleted, "")
	degraded := condition(workv1.WorkDegraded, false, "AsExpected", "")
	switch readiness.State {
	case observe.Waiting:
		progressing = condition(workv1.WorkProgressing, true, workv1.WorkProgressingReasonApplying, readiness.Message)
	case observe.Failing:
		progressing = condition(workv1.WorkProgressing, true, workv1.WorkProgressingReasonFailed, readiness.Message)
		degraded = condition(workv1.WorkDegraded, true, workv1.WorkProgressingReasonFailed, readiness.Message)
	case observe.Inert, observe.Ready:
	}
	return []metav1.Condition{progressing, degraded}
}

// condition returns nil if there has been no drift. The message lacks a subject.
func (d drift) condition() *metav1.Condition {
	switch {
	case d.contested:
		return new(condition(wire.WorkDrifted, true, reasonContested,
			d.what+" again and again, so repairs are backing off: stop the other writer, or leave the field out of the manifest"))
	case d.repairs > 0:
		return new(condition(wire.WorkDrifted, false, "DriftRepaired",
			fmt.Sprintf("%s and was repaired at %s (repair %d)", d.what, d.repairedAt.UTC().Format(time.RFC3339), d.repairs)))
	default:
		return nil
	}
}

// aggregate combines the rules of one type over the manifests that have one.
func (o *outcome) aggregate(conditionType string) metav1.Condition {
	order := []metav1.ConditionStatus{metav1.ConditionFalse, metav1.ConditionUnknown, metav1.ConditionTrue}
	if conditionType == workv1.WorkProgressing {
		slices.Reverse(order)
	}
	combined := metav1.Condition{Type: conditionType, Reason: reasonAggregated}
	for _, status := range order {
		var messages []string
		for _, r := range o.reports {
			if verdict := r.rule(conditionType); verdict != nil && verdict.Status == status {
				messages = append(messages, r.name()+": "+verdict.Message)
			}
		}
		if len(messages) > 0 {
			combined.Status, combined.Message = status, summarize(messages)
			break
		}
	}
	return combined
}

// completedByRules waits for every manifest to be applied, since a complete work
// is applied no further and may be deleted.
func (o *outcome) completedByRules() bool {
	return o.aggregate(workv1.WorkComplete).Status == metav1.ConditionTrue &&
		!slices.ContainsFunc(o.reports, func(r report) bool { return r.failure != "" })
}

// completionInStatus reads what an earlier agent has reported complete.
func completionInStatus(work *workv1.ManifestWork) (complete bool, completed map[string]*observe.Result) {
	completed = map[string]*observe.Result{}
	for _, status := range work.Status.ResourceStatus.Manifests {
		done, ordinal := meta.FindStatusCondition(status.Conditions, workv1.ManifestComplete), int(status.ResourceMeta.Ordinal)
		if done == nil || done.Status != metav1.ConditionTrue || done.ObservedGeneration != work.Generation || ordinal < 0 || ordinal >= len(work.Spec.Workload.Manifests) {
			continue
		}
		seen := &observe.Result{Values: status.StatusFeedbacks.Values, Readiness: observe.Readiness{State: observe.Ready, Finished: !fromRule(*done)}}
		if degraded := meta.FindStatusCondition(status.Conditions, workv1.ManifestDegraded); degraded != nil && degraded.Status == metav1.ConditionTrue {
			seen.Readiness.State, seen.Readiness.Message = observe.Failing, degraded.Message
		}
		seen.Rules = slices.DeleteFunc(slices.Clone(status.Conditions), func(c metav1.Condition) bool { return !fromRule(c) })
		completed[digest(work.Spec.Workload.Manifests[ordinal])] = seen
	}
	return meta.IsStatusConditionTrue(work.Status.Conditions, workv1.WorkComplete), completed
}

func fromRule(c metav1.Condition) bool { return strings.HasPrefix(c.Reason, "ConditionRule") }

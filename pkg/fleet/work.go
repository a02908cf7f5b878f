package fleet

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const (
	// agentPatience is ample for a connected agent to take up or drop a work.
	agentPatience = time.Minute
	// readyPatience is the default progress deadline of a Deployment.
	readyPatience = 10 * time.Minute
)

// WorkState is a work's progress in one word.
type WorkState string

// The states of a work.
const (
	WorkReady       WorkState = "Ready"
	WorkProgressing WorkState = "Progressing"
	WorkDeleting    WorkState = "Deleting"
	WorkFailing     WorkState = "Failing"
	WorkHeld        WorkState = "Held"
	WorkStuck       WorkState = "Stuck"
)

// Work is one ManifestWork's summary.
type Work struct {
	Name    string    `json:"name"`
	State   WorkState `json:"state"`
	Message string    `json:"message,omitempty"`
}

// summarizeWork calls no work stuck on a cluster that is not available: there
// the cluster is the problem.
func summarizeWork(work *workv1.ManifestWork, clusterAvailable bool, now time.Time) Work {
	is := func(conditionType string, status metav1.ConditionStatus) *metav1.Condition {
		condition := meta.FindStatusCondition(work.Status.Conditions, conditionType)
		if condition == nil || condition.Status != status {
			return nil
		}
		return condition
	}
	waiting := func(state WorkState, since metav1.Time, patience time.Duration, message string) Work {
		if waited := now.Sub(since.Time); clusterAvailable && waited > patience {
			state, message = WorkStuck, fmt.Sprintf("For %s: %s", duration.HumanDuration(waited), message)
		}
		return Work{Name: work.Name, State: state, Message: message}
	}

	if work.DeletionTimestamp != nil {
		message := fmt.Sprintf("its deletion waits for the finalizers %s", strings.Join(work.Finalizers, ", "))
		if deleting := is(workv1.WorkDeleting, metav1.ConditionTrue); deleting != nil && deleting.Message != "" {
			message = deleting.Message
		}
		return waiting(WorkDeleting, *work.DeletionTimestamp, agentPatience, message)
	}
	if held := is(wire.WorkHeld, metav1.ConditionTrue); held != nil {
		return Work{Name: work.Name, State: WorkHeld, Message: held.Message}
	}
	applied := meta.FindStatusCondition(work.Status.Conditions, workv1.WorkApplied)
	progressing, degraded := is(workv1.WorkProgressing, metav1.ConditionTrue), is(workv1.WorkDegraded, metav1.ConditionTrue)
	missing := is(workv1.WorkAvailable, metav1.ConditionFalse)
	contested, pruning := is(wire.WorkDrifted, metav1.ConditionTrue), is(wire.WorkPruning, metav1.ConditionTrue)
	switch {
	case applied == nil:
		return waiting(WorkProgressing, work.CreationTimestamp, agentPatience, "the agent has not taken it up")
	case applied.Status == metav1.ConditionFalse:
		return Work{Name: work.Name, State: WorkFailing, Message: applied.Message}
	case progressing != nil && degraded != nil:
		return Work{Name: work.Name, State: WorkFailing, Message: degraded.Message}
	case is(workv1.WorkComplete, metav1.ConditionTrue) != nil:
		return Work{Name: work.Name, State: WorkReady}
	case applied.ObservedGeneration != 0 && applied.ObservedGeneration < work.Generation:
		return Work{Name: work.Name, State: WorkProgressing, Message: "the agent has not applied the latest change"}
	case progressing != nil:
		return waiting(WorkProgressing, progressing.LastTransitionTime, readyPatience, progressing.Message)
	case contested != nil:
		return Work{Name: work.Name, State: WorkFailing, Message: contested.Message}
	case pruning != nil:
		return waiting(WorkProgressing, pruning.LastTransitionTime, agentPatience, pruning.Message)
	// A finished Job may be gone, and its work still ready.
	case missing != nil && is(workv1.WorkProgressing, metav1.ConditionFalse) == nil:
		return waiting(WorkProgressing, missing.LastTransitionTime, readyPatience, missing.Message)
	default:
		return Work{Name: work.Name, State: WorkReady}
	}
}

func rolloutProblems(sets []workv1alpha1.ManifestWorkReplicaSet) []Problem {
	var problems []Problem
	for i := range sets {
		for _, condition := range sets[i].Status.Conditions {
			if condition.Status == metav1.ConditionTrue && (condition.Type == workset.ConditionStalled || condition.Type == workset.ConditionHeld) {
				problems = append(problems, Problem{Object: "rollout " + sets[i].Namespace + "/" + sets[i].Name, Reason: condition.Type, Message: condition.Message})
			}
		}
	}
	return problems
}

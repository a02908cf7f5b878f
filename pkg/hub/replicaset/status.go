package replicaset

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const (
	conditionVerified  = workv1alpha1.ManifestWorkReplicaSetConditionPlacementVerified
	conditionRolledOut = workv1alpha1.ManifestWorkReplicaSetConditionPlacementRolledOut
	conditionApplied   = workv1alpha1.ManifestWorkReplicaSetConditionManifestworkApplied

	// A status write stores the whole set again. Counts wait for the longer
	// gap since the last one, and a change of state for the shorter.
	countsGap = time.Second
	stateGap  = 50 * time.Millisecond
	// unsettledGrace is how long a Placement may take before that is news.
	unsettledGrace = 5 * time.Second
)

// statusDraft is the next status of a set.
type statusDraft struct {
	workv1alpha1.ManifestWorkReplicaSetStatus
	generation int64
}

func (t *tracker) draft() *statusDraft {
	d := &statusDraft{*t.set.Status.DeepCopy(), t.set.Generation}
	d.set(workset.ConditionObserved, true, "Observed", workset.ObservedMessage(t.set))
	d.flag(workset.ConditionPaused, workset.Enabled(t.set, workset.Paused), "Paused", "No work changes until "+t.command("resume"))
	return d
}

func (d *statusDraft) set(conditionType string, value bool, reason, message string) {
	status := metav1.ConditionFalse
	if value {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&d.Conditions, metav1.Condition{Type: conditionType, Status: status, Reason: reason, Message: message, ObservedGeneration: d.generation})
}

// flag sets a condition that is absent while false.
func (d *statusDraft) flag(conditionType string, value bool, reason, message string) {
	if value {
		d.set(conditionType, true, reason, message)
	} else {
		meta.RemoveStatusCondition(&d.Conditions, conditionType)
	}
}

func (t *tracker) command(verb string) string {
	return fmt.Sprintf("'controlplane rollout %s %s -n %s'", verb, t.set.Name, t.set.Namespace)
}

func (t *tracker) report(ctx context.Context, s *survey, r removal, v verdict) error {
	record := workset.ReadRecord(t.set)
	d := t.draft()
	d.Summary, d.PlacementsSummary = s.total, s.placements
	progress := describeProgress(record.Revision, s)

	if s.total.DesiredTotal == 0 {
		empty := fmt.Sprintf("No cluster is selected: 'controlplane explain %s -n %s' says why", t.set.Spec.PlacementRefs[0].Name, t.set.Namespace)
		d.set(conditionVerified, false, workv1alpha1.ReasonPlacementDecisionEmpty, empty)
		d.set(conditionApplied, false, workv1alpha1.ReasonPlacementDecisionEmpty, empty)
	} else {
		d.set(conditionVerified, true, workv1alpha1.ReasonAsExpected, "")
		switch {
		case s.complete() && s.total.Degraded == 0:
			d.set(conditionApplied, true, workv1alpha1.ReasonAsExpected, "")
		case s.failed()+s.total.Degraded == 0:
			d.set(conditionApplied, false, workv1alpha1.ReasonProcessing, progress)
		default:
			d.set(conditionApplied, false, workv1alpha1.ReasonNotAsExpected, progress)
		}
	}
	if s.complete() {
		d.set(conditionRolledOut, true, workv1alpha1.ReasonComplete, progress)
	} else {
		d.set(conditionRolledOut, false, workv1alpha1.ReasonProgressing, progress)
	}

	reason, message := t.stall(s, v, record)
	d.flag(workset.ConditionStalled, reason != "", reason, message)
	d.flag(workset.ConditionDegraded, len(s.failures) > 0, workset.ReasonClustersFailed, strings.Join(s.failures, "\n"))
	d.flag(workset.ConditionRolledBack, record.Rollback != "", workset.ReasonFailureLimit, record.Rollback)
	d.flag(workset.ConditionRetained, len(r.retained) > 0, "ClustersAway",
		fmt.Sprintf("The work stays on %s until each is back or has been replaced: %s", clusters(len(r.retained)), names(r.retained)))
	d.flag(workset.ConditionHeld, r.held, "MassRemoval",
		fmt.Sprintf("The selection would remove the workload from %d of %s (%s). Nothing is removed until you restore the selection, or confirm with %s",
			len(r.leaving), clusters(record.Baseline), names(r.leaving), t.command("resume")))
	return t.writeStatus(ctx, d)
}

// stall returns why the rollout cannot complete, or no reason.
func (t *tracker) stall(s *survey, v verdict, record workset.Record) (reason, message string) {
	cure := "Fix the cause, deploy a correction or run " + t.command("undo")
	switch {
	case v.rollingBack:
		return workset.ReasonRollingBack, fmt.Sprintf("Revision %d is about to be rolled back: %s", record.Revision, describeBreach(s))
	case s.breach != nil:
		if v.noRollback != "" {
			cure = "There is no automatic rollback, as " + v.noRollback + ". " + cure
		}
		return workset.ReasonFailureLimit, fmt.Sprintf("Revision %d has stopped: %s. %s", record.Revision, describeBreach(s), cure)
	case s.complete():
		return "", ""
	case s.ended():
		return workset.ReasonClustersFailed, fmt.Sprintf("Revision %d failed on %s%s. %s", record.Revision, clusters(s.failed()), firstFailure(s), cure)
	case s.starting+s.counts[rollout.Progressing] == 0 && s.recheck.IsZero():
		return workset.ReasonWindowFull, fmt.Sprintf("Failed or unreachable clusters hold up the rest%s. Set a progressDeadline to move past them. %s", firstFailure(s), cure)
	default:
		return "", ""
	}
}

// reportProblem leaves the counts as they were: the works have not been touched.
func (t *tracker) reportProblem(ctx context.Context, problem *workset.Problem) error {
	// A Placement is often created or scheduled a moment after its set.
	early := problem.Reason == workset.ReasonPlacementUnsettled ||
		(problem.Reason == workset.ReasonPlacementMissing && workset.ReadRecord(t.set).Revision == 0 && t.set.Annotations[workset.Selector] != "")
	if early && !t.lasted(&t.unsettledSince, unsettledGrace) {
		return nil
	}
	d := t.draft()
	message := "Every work is kept as it is, because " + workset.Shorten(problem.Message)
	d.set(workset.ConditionStalled, true, problem.Reason, message)
	d.set(conditionRolledOut, false, workv1alpha1.ReasonProgressing, message)
	d.set(conditionApplied, false, workv1alpha1.ReasonNotAsExpected, message)
	switch problem.Reason {
	case workset.ReasonPlacementMissing:
		d.set(conditionVerified, false, workv1alpha1.ReasonPlacementDecisionNotFound, message)
	case workset.ReasonPlacementInvalid, workset.ReasonPlacementUnsettled, workset.ReasonInvalidStrategy:
		d.set(conditionVerified, false, workv1alpha1.ReasonNotAsExpected, message)
	case workset.ReasonInvalidName:
		d.set(conditionApplied, false, problem.Reason, message)
	}
	return t.writeStatus(ctx, d)
}

func (t *tracker) reportDeletion(ctx context.Context) error {
	var waiting []string
	for name, m := range t.members {
		if len(m.works) > 0 {
			waiting = append(waiting, name)
		}
	}
	slices.Sort(waiting)
	d := t.draft()
	d.set(conditionRolledOut, false, workv1alpha1.ReasonProgressing,
		fmt.Sprintf("The deletion waits for the agents of %s to remove the workload: %s", clusters(len(waiting)), names(waiting)))
	return t.writeStatus(ctx, d)
}

func (t *tracker) writeStatus(ctx context.Context, d *statusDraft) error {
	if d.PlacementsSummary == nil {
		d.PlacementsSummary = []workv1alpha1.PlacementSummary{} // the schema requires it
	}
	if equality.Semantic.DeepEqual(d.ManifestWorkReplicaSetStatus, t.set.Status) {
		return nil
	}
	gap := stateGap
	if slices.EqualFunc(d.Conditions, t.set.Status.Conditions, sameState) {
		gap = countsGap
	}
	if !t.reported.IsZero() && !t.lasted(&t.reported, gap) {
		return nil
	}
	set := t.set.DeepCopy()
	set.Status = d.ManifestWorkReplicaSetStatus
	if err := t.client.Status().Update(ctx, set); err != nil {
		return fmt.Errorf("update the set's status: %w", err)
	}
	t.set, t.reported = set, t.now()
	return nil
}

func sameState(a, b metav1.Condition) bool {
	return a.Type == b.Type && a.Status == b.Status && a.Reason == b.Reason && a.ObservedGeneration == b.ObservedGeneration &&
		(a.Type != workset.ConditionObserved || a.Message == b.Message)
}

func describeProgress(revision int, s *survey) string {
	text := fmt.Sprintf("Revision %d: %d of %s ready", revision, s.ready(), clusters(s.total.DesiredTotal))
	if n := s.counts[rollout.Soaking]; n > 0 && !s.complete() {
		text += fmt.Sprintf(" (%d soaking)", n)
	}
	for _, part := range []struct {
		n    int
		what string
	}{{s.counts[rollout.Progressing], "in progress"}, {s.failed(), "failed"}, {s.counts[rollout.Pending], "waiting"}} {
		if part.n > 0 {
			text += fmt.Sprintf(", %d %s", part.n, part.what)
		}
	}
	return text
}

func describeBreach(s *survey) string {
	return fmt.Sprintf("%s failed and the limit is %d%s", clusters(s.breach.Failed+s.breach.TimedOut), s.breach.Limit, firstFailure(s))
}

func firstFailure(s *survey) string {
	if len(s.failures) == 0 {
		return ""
	}
	return " (" + s.failures[0] + ")"
}

func clusters(n int) string {
	if n == 1 {
		return "1 cluster"
	}
	return fmt.Sprintf("%d clusters", n)
}

func names(all []string) string {
	if len(all) <= maxNamed {
		return strings.Join(all, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(all[:maxNamed], ", "), len(all)-maxNamed)
}

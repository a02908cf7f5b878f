package addon

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"

	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const progressing = addonv1alpha1.ManagedClusterAddOnConditionProgressing

// progressionOf returns the target's entry in the stored status.
func (s *survey) progressionOf(t *target) addonv1alpha1.InstallProgression {
	for _, progression := range s.def.Status.InstallProgressions {
		if progression.PlacementRef == t.PlacementRef {
			return progression
		}
	}
	return addonv1alpha1.InstallProgression{}
}

// describe returns the target's entry with its current configs.
func (s *survey) describe(t *target) addonv1alpha1.InstallProgression {
	old := s.progressionOf(t)
	progression := addonv1alpha1.InstallProgression{PlacementRef: t.PlacementRef, Conditions: slices.Clone(old.Conditions)}
	for _, c := range t.configs {
		reference := predecessor(old.ConfigReferences, c, func(r addonv1alpha1.InstallConfigReference) config {
			return configAt(r.ConfigGroupResource, r.DesiredConfig)
		})
		reference.ConfigGroupResource, reference.DesiredConfig = c.ConfigGroupResource, c.specHash()
		progression.ConfigReferences = append(progression.ConfigReferences, reference)
	}
	return progression
}

// advance admits the target's next clusters, and reports on its rollout.
func (s *survey) advance(t *target, held *workset.Problem) addonv1alpha1.InstallProgression {
	var failure, obstacle string
	judge := func(name string) rollout.Cluster {
		cluster, message := s.standingOf(name)
		switch state, _ := t.strategy.At(cluster, s.now); {
		case state == rollout.Blocked && obstacle == "":
			obstacle = name + ": " + message
		case state == rollout.Failed && failure == "":
			failure = name + ": " + message
		case state == rollout.TimedOut && failure == "":
			failure = fmt.Sprintf("%s: not ready within %s: %s", name, t.strategy.Deadline, message)
		}
		return cluster
	}
	var groups []rollout.Group
	total := 0
	for _, decided := range t.groups {
		group := rollout.Group{Mandatory: t.strategy.IsMandatory(decided.Name, decided.Index), Clusters: make([]rollout.Cluster, len(decided.Clusters))}
		for i, name := range decided.Clusters {
			group.Clusters[i] = judge(name)
			if part := s.next.clusters[name]; group.Mandatory {
				part.mandatory = true
				s.next.clusters[name] = part
			}
		}
		groups, total = append(groups, group), total+len(decided.Clusters)
	}
	// The change itself may be what cut a cluster off.
	for _, mandatory := range []bool{true, false} {
		group := rollout.Group{Away: true, Mandatory: mandatory}
		for _, name := range t.away {
			if !s.next.clusters[name].admitted.IsZero() && standing.Marked(s.installed[name], mandatoryAnnotation) == mandatory {
				group.Clusters = append(group.Clusters, judge(name))
			}
		}
		groups = append(groups, group)
	}
	for _, name := range t.away {
		part := s.next.clusters[name]
		part.mandatory = standing.Marked(s.installed[name], mandatoryAnnotation)
		s.next.clusters[name] = part
	}

	step := t.strategy.Next(groups, s.now)
	s.wake = rollout.Earlier(s.wake, step.Recheck)
	for _, name := range step.Start {
		part := s.next.clusters[name]
		part.admitted = s.now
		s.next.clusters[name] = part
	}

	progression := s.describe(t)
	report(&progression, step, len(t.decided), total)
	var stall *workset.Problem
	switch {
	case step.Breach != nil && step.Counts[rollout.Succeeded] < total:
		stall = &workset.Problem{Reason: workset.ReasonFailureLimit, Message: fmt.Sprintf(
			"The rollout has %d failed and %d timed out, and allows %d. Correct the config or go back to the last one. %s",
			step.Breach.Failed, step.Breach.TimedOut, step.Breach.Limit, cmp.Or(failure, obstacle))}
	case obstacle != "":
		stall = &workset.Problem{Reason: "ClustersBlocked", Message: fmt.Sprintf("%d of %d clusters cannot take their configs. %s", step.Counts[rollout.Blocked], total, obstacle)}
	}
	setStalled(&progression, cmp.Or(held, stall))
	return progression
}

// standingOf returns where a cluster stands with its assigned configs, and why.
func (s *survey) standingOf(name string) (rollout.Cluster, string) {
	part, addOn := s.next.clusters[name], s.installed[name]
	cluster := rollout.Cluster{Name: name, State: rollout.Progressing, Since: part.admitted}
	switch {
	case part.obstacle != "":
		cluster.State = rollout.Blocked
		return cluster, part.obstacle
	case part.admitted.IsZero():
		cluster.State = rollout.Pending
		return cluster, ""
	case addOn == nil || addOn.DeletionTimestamp != nil || !slices.Equal(desiredOf(addOn), part.configs):
		return cluster, "the add-on is not installed with these configs yet"
	}
	progress := metav1.Condition{}
	if found := meta.FindStatusCondition(addOn.Status.Conditions, progressing); found != nil {
		progress, cluster.Since = *found, found.LastTransitionTime.Time
	}
	switch {
	case hasApplied(addOn) && (!templated(s.def) || progress.Reason == addonv1alpha1.ProgressingReasonCompleted):
		cluster.State = rollout.Succeeded
	case progress.Reason == addonv1alpha1.ProgressingReasonFailed:
		cluster.State = rollout.Failed
	}
	return cluster, progress.Message
}

// report sets the Progressing condition, in the words that OCM's users know.
func report(progression *addonv1alpha1.InstallProgression, step rollout.Plan, selected, total int) {
	counts := step.Counts
	condition := metav1.Condition{Type: progressing, Status: metav1.ConditionTrue, Reason: addonv1alpha1.ProgressingReasonProgressing}
	done, state := counts[rollout.Succeeded]+counts[rollout.Soaking]+counts[rollout.Progressing]+len(step.Start), "progressing..."
	if total > 0 && counts[rollout.Succeeded] == total {
		condition.Status, condition.Reason, state = metav1.ConditionFalse, addonv1alpha1.ProgressingReasonCompleted, "completed with no errors"
		for i := range progression.ConfigReferences {
			reference := &progression.ConfigReferences[i]
			reference.LastAppliedConfig, reference.LastKnownGoodConfig = reference.DesiredConfig, reference.DesiredConfig
		}
	}
	condition.Message = fmt.Sprintf("selected clusters %d. configured addons %d/%d %s, %d failed %d timeout.",
		selected, done, total, state, counts[rollout.Failed], counts[rollout.TimedOut])
	meta.SetStatusCondition(&progression.Conditions, condition)
}

func setStalled(progression *addonv1alpha1.InstallProgression, problem *workset.Problem) {
	if problem == nil {
		meta.RemoveStatusCondition(&progression.Conditions, wire.AddOnStalled)
		return
	}
	meta.SetStatusCondition(&progression.Conditions, metav1.Condition{
		Type: wire.AddOnStalled, Status: metav1.ConditionTrue, Reason: problem.Reason, Message: problem.Message,
	})
}

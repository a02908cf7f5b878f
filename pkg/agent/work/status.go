package work

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/observe"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// Conditions and reasons that this agent adds to OCM's.
const (
	conditionReady        = "Ready"
	conditionAdopted      = "Adopted"
	conditionUnusedConfig = "UnusedConfig"

	reasonAdopted   = "ExistedBefore"
	reasonContested = "FieldContested"
)

const (
	reasonAggregated = "ConditionRulesAggregated"
	reasonNotApplied = "AppliedManifestWorkFailed"

	maxMessageBytes = 2048
	// maxManifestsBytes keeps a work with the largest spec within etcd's limit.
	maxManifestsBytes = 768 << 10
)

// deliveredStatus returns the status for an outcome.
func deliveredStatus(work *hubWork, result *outcome) workv1.ManifestWorkStatus {
	earlier := map[workv1.ManifestResourceMeta]workv1.ManifestCondition{}
	for _, status := range work.Status.ResourceStatus.Manifests {
		status.ResourceMeta.Ordinal = 0
		earlier[status.ResourceMeta] = status
	}
	manifests := make([]workv1.ManifestCondition, len(result.reports))
	for i, r := range result.reports {
		identity := r.meta
		identity.Ordinal = 0
		manifests[i] = manifestStatus(r, earlier[identity], result.Generation)
	}

	conditions := keepRepair(result.conditions(manifests), work.Status.Conditions, result.Generation)
	stamp(conditions, work.Status.Conditions, result.Generation, workv1.WorkProgressing)
	own := []string{workv1.WorkDeleting, wire.WorkHeld, conditionAdopted, wire.WorkDrifted, wire.WorkPruning, conditionUnusedConfig}
	for _, other := range work.Status.Conditions {
		if !slices.Contains(own, other.Type) && !fromRule(other) && meta.FindStatusCondition(conditions, other.Type) == nil {
			conditions = append(conditions, other)
		}
	}
	return workv1.ManifestWorkStatus{Conditions: conditions, ResourceStatus: workv1.ManifestResourceStatus{Manifests: fitting(manifests, result.reports)}}
}

func manifestStatus(r report, earlier workv1.ManifestCondition, generation int64) workv1.ManifestCondition {
	status := workv1.ManifestCondition{ResourceMeta: r.meta, Conditions: keepRepair(r.conditions(), earlier.Conditions, generation)}
	if r.seen != nil {
		status.StatusFeedbacks.Values = r.seen.Values
	}
	before := earlier.Conditions
	if !equality.Semantic.DeepEqual(status.StatusFeedbacks, earlier.StatusFeedbacks) {
		before = slices.DeleteFunc(slices.Clone(before), func(c metav1.Condition) bool { return c.Type == observe.FeedbackSynced })
	}
	stamp(status.Conditions, before, generation, workv1.ManifestApplied)
	for i, c := range status.Conditions {
		if (c.Type == workv1.ManifestAvailable || c.Type == observe.FeedbackSynced) && !fromRule(c) {
			status.Conditions[i].ObservedGeneration = 0
		}
	}
	return status
}

// conditions returns the work's conditions, without times and generations.
func (o *outcome) conditions(manifests []workv1.ManifestCondition) []metav1.Condition {
	var failed, failing, waiting, adopted, ruleTypes []string
	var drifted *report
	for i, r := range o.reports {
		switch readiness := r.readiness(); {
		case r.failure != "":
			failed = append(failed, r.name()+": "+r.failure)
		case readiness.State == observe.Failing:
			failing = append(failing, r.name()+": "+readiness.Message)
		case readiness.State == observe.Waiting && !o.complete:
			waiting = append(waiting, r.name()+": "+readiness.Message)
		}
		if r.adopted {
			adopted = append(adopted, r.name())
		}
		if r.drift.condition() != nil && (drifted == nil || !drifted.drift.contested && (r.drift.contested || r.drift.repairedAt.After(drifted.drift.repairedAt))) {
			drifted = &o.reports[i]
		}
		ruleTypes = append(ruleTypes, r.ruleTypes...)
	}

	applied := condition(workv1.WorkApplied, true, "AppliedManifestWorkComplete", "Apply manifest work complete")
	var readiness observe.Readiness
	if len(failed) > 0 {
		applied = condition(workv1.WorkApplied, false, reasonNotApplied, summarize(failed))
	}
	if failing = append(failed, failing...); len(failing) > 0 {
		readiness = observe.Readiness{State: observe.Failing, Message: summarize(failing)}
	} else if len(waiting) > 0 {
		readiness = observe.Readiness{State: observe.Waiting, Message: summarize(waiting)}
	}
	conditions := append([]metav1.Condition{applied, o.availability(manifests)}, progress(readiness)...)

	if drifted != nil {
		c := drifted.drift.condition()
		c.Message = drifted.name() + " " + c.Message
		conditions = append(conditions, *c)
		if drifted.drift.contested && readiness.State != observe.Failing {
			conditions = put(conditions, condition(workv1.WorkDegraded, true, c.Reason, c.Message))
		}
	}
	if len(adopted) > 0 {
		conditions = append(conditions, condition(conditionAdopted, true, reasonAdopted, "Existed before the work, and will stay when it goes: "+summarize(adopted)))
	}
	if len(o.blockers) > 0 {
		conditions = append(conditions, condition(wire.WorkPruning, true, "ObjectsRemain", summarize(o.blockers)))
	}
	if len(o.unusedConfigs) > 0 {
		conditions = append(conditions, condition(conditionUnusedConfig, true, "NoManifestMatches", summarize(o.unusedConfigs)+
			"; the resource is the lower-case plural, such as deployments in the group apps"))
	}

	slices.Sort(ruleTypes)
	for _, conditionType := range slices.Compact(ruleTypes) {
		if conditionType != workv1.WorkAvailable {
			conditions = put(conditions, o.aggregate(conditionType))
		}
	}
	if o.complete {
		conditions = put(conditions, condition(workv1.WorkComplete, true, reasonAggregated, "The work is complete, so later changes to its spec are not applied"))
	} else if meta.IsStatusConditionTrue(conditions, workv1.WorkComplete) {
		conditions = put(conditions, condition(workv1.WorkComplete, false, reasonAggregated, "The rules hold, but not every manifest is applied"))
	}
	if !slices.Contains(ruleTypes, conditionReady) {
		conditions = append(conditions, readyCondition(applied, *meta.FindStatusCondition(conditions, workv1.WorkProgressing)))
	}
	return conditions
}

func readyCondition(applied, progressing metav1.Condition) metav1.Condition {
	switch {
	case applied.Status != metav1.ConditionTrue:
		return condition(conditionReady, false, applied.Reason, applied.Message)
	case progressing.Status != metav1.ConditionFalse:
		return condition(conditionReady, false, progressing.Reason, progressing.Message)
	default:
		return condition(conditionReady, true, "ResourcesReady", "")
	}
}

func (o *outcome) availability(manifests []workv1.ManifestCondition) metav1.Condition {
	names := map[metav1.ConditionStatus][]string{}
	for i, manifest := range manifests {
		status := meta.FindStatusCondition(manifest.Conditions, workv1.ManifestAvailable).Status
		names[status] = append(names[status], o.reports[i].name())
	}
	switch missing, unknown := names[metav1.ConditionFalse], names[metav1.ConditionUnknown]; {
	case len(missing) > 0:
		return condition(workv1.WorkAvailable, false, "ResourcesNotAvailable", "Not available: "+summarize(missing))
	case len(unknown) > 0 || len(manifests) == 0:
		return metav1.Condition{Type: workv1.WorkAvailable, Status: metav1.ConditionUnknown, Reason: "ResourcesStatusUnknown", Message: "Unknown: " + summarize(unknown)}
	default:
		return condition(workv1.WorkAvailable, true, "ResourcesAvailable", "All resources are available")
	}
}

// fitting leaves out manifests, the uneventful ones first, if a work has so many
// that the hub could not store its status.
func fitting(manifests []workv1.ManifestCondition, reports []report) []workv1.ManifestCondition {
	// Field names and punctuation, generously.
	const perManifest, perCondition, perValue = 250, 150, 80
	budget := maxManifestsBytes
	fits := make([]bool, len(manifests))
	for _, eventful := range []bool{true, false} {
		for i, manifest := range manifests {
			if eventful != (reports[i].readiness().State != observe.Inert || len(manifest.StatusFeedbacks.Values)+len(reports[i].ruleTypes) > 0) {
				continue
			}
			budget -= perManifest + len(manifest.ResourceMeta.Name)
			for _, c := range manifest.Conditions {
				budget -= perCondition + len(c.Message)
			}
			for _, value := range manifest.StatusFeedbacks.Values {
				budget -= perValue + len(value.Name)
				for _, text := range []*string{value.Value.String, value.Value.JsonRaw} {
					if text != nil {
						budget -= len(*text)
					}
				}
			}
			fits[i] = budget >= 0
		}
	}
	return slices.DeleteFunc(manifests, func(manifest workv1.ManifestCondition) bool { return !fits[manifest.ResourceMeta.Ordinal] })
}

// keepRepair carries the report of a repair across a restart of the agent.
func keepRepair(conditions, earlier []metav1.Condition, generation int64) []metav1.Condition {
	repair := meta.FindStatusCondition(earlier, wire.WorkDrifted)
	if repair != nil && repair.Status == metav1.ConditionFalse && repair.ObservedGeneration == generation && meta.FindStatusCondition(conditions, wire.WorkDrifted) == nil {
		conditions = append(conditions, *repair)
	}
	return conditions
}

// stamp sets generations and times. A time is kept while the status is, except
// that of the type perGeneration starts again with each generation.
func stamp(conditions, earlier []metav1.Condition, generation int64, perGeneration string) {
	now := metav1.Now().Rfc3339Copy()
	for i := range conditions {
		c := &conditions[i]
		c.ObservedGeneration, c.LastTransitionTime, c.Message = generation, now, clip(c.Message)
		before := meta.FindStatusCondition(earlier, c.Type)
		if before != nil && before.Status == c.Status && (c.Type != perGeneration || before.ObservedGeneration == generation) {
			c.LastTransitionTime = before.LastTransitionTime
		}
	}
}

// amended returns the work's status with some conditions set.
func amended(work *hubWork, changes ...metav1.Condition) workv1.ManifestWorkStatus {
	status := work.Status
	status.Conditions = slices.Clone(status.Conditions)
	stamp(changes, status.Conditions, work.Generation, "")
	for _, c := range changes {
		status.Conditions = put(status.Conditions, c)
	}
	return status
}

// stalledStatus is for a spec that the agent cannot start on.
func stalledStatus(work *hubWork, cause string) workv1.ManifestWorkStatus {
	return amended(work, append(progress(observe.Readiness{State: observe.Failing, Message: cause}),
		condition(workv1.WorkApplied, false, reasonNotApplied, cause), condition(conditionReady, false, reasonNotApplied, cause))...)
}

func heldStatus(work *hubWork, rec *record) workv1.ManifestWorkStatus {
	const reason = "GenerationWentBack"
	message := fmt.Sprintf("The hub has generation %d, but the cluster already runs generation %d and keeps it. Was the hub restored from a backup? "+
		"Edit the work, or go back to this spec with: kubectl annotate manifestwork %s -n %s --overwrite %s=%s",
		work.Generation, rec.Generation, work.Name, work.Namespace, confirmAnnotation, confirmation(rec))
	return amended(work, condition(wire.WorkHeld, true, reason, message), condition(conditionReady, false, reason, message))
}

func deletingStatus(work *hubWork, cause string) workv1.ManifestWorkStatus {
	const reason = "WorkDeleting"
	return amended(work, condition(workv1.WorkDeleting, true, reason, cause), condition(conditionReady, false, reason, cause))
}

func condition(conditionType string, holds bool, reason, message string) metav1.Condition {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	return metav1.Condition{Type: conditionType, Status: status, Reason: reason, Message: message}
}

// put replaces the condition of the same type, or adds it.
func put(conditions []metav1.Condition, c metav1.Condition) []metav1.Condition {
	if existing := meta.FindStatusCondition(conditions, c.Type); existing != nil {
		*existing = c
		return conditions
	}
	return append(conditions, c)
}

// summarize gives the first of some messages, and the number of the others.
func summarize(messages []string) string {
	if len(messages) > 1 {
		return fmt.Sprintf("%s (and %d more)", messages[0], len(messages)-1)
	}
	return strings.Join(messages, "")
}

// clip shortens a message from the middle: the cause tends to come last.
func clip(message string) string {
	if len(message) > maxMessageBytes {
		const gap = " [...] "
		half := (maxMessageBytes - len(gap)) / 2
		message = message[:half] + gap + message[len(message)-half:]
	}
	return strings.ToValidUTF8(message, "")
}

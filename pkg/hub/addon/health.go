package addon

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const available = addonv1alpha1.ManagedClusterAddOnConditionAvailable

// clearFault withdraws the report that the works could not be written.
func (p *pass) clearFault() {
	if p.condition(manifestApplied).Reason == addonv1alpha1.AddonManifestAppliedReasonWorkApplyFailed {
		meta.RemoveStatusCondition(&p.addOn.Status.Conditions, manifestApplied)
	}
}

// setManifestApplied passes on what the agent has said of the works, once it has.
func (p *pass) setManifestApplied() {
	if p.condition(manifestApplied).Reason == addonv1alpha1.AddonManifestAppliedReasonWorkApplyFailed {
		return
	}
	applied := len(p.works) > 0
	for _, work := range p.works {
		observed := workset.Observe(work, nil)
		if observed.State == rollout.Failed && !observed.Applied {
			p.set(manifestApplied, metav1.ConditionFalse, addonv1alpha1.AddonManifestAppliedReasonManifestsApplyFailed, observed.Message)
			return
		}
		applied = applied && observed.Applied
	}
	if applied {
		p.set(manifestApplied, metav1.ConditionTrue, addonv1alpha1.AddonManifestAppliedReasonManifestsApplied, "The add-on's manifests are applied.")
	}
}

// setProgress judges whether the cluster runs its desired configs.
func (p *pass) setProgress() {
	status, reason, message := p.progress()
	if reason == addonv1alpha1.ProgressingReasonCompleted {
		for i := range p.addOn.Status.ConfigReferences {
			reference := &p.addOn.Status.ConfigReferences[i]
			reference.LastAppliedConfig = reference.DesiredConfig.DeepCopy()
		}
		if p.condition(progressing).Reason != reason {
			meta.RemoveStatusCondition(&p.addOn.Status.Conditions, progressing) // the soak starts now
		}
	}
	p.set(progressing, status, reason, message)
}

func (p *pass) progress() (status metav1.ConditionStatus, reason, message string) {
	const (
		no, yes             = metav1.ConditionFalse, metav1.ConditionTrue
		completed, failed   = addonv1alpha1.ProgressingReasonCompleted, addonv1alpha1.ProgressingReasonFailed
		underWay, doneWords = addonv1alpha1.ProgressingReasonProgressing, "The add-on runs with its configs."
	)
	for _, c := range p.addOn.Spec.Configs {
		if !slices.Contains(p.addOn.Status.SupportedConfigs, c.ConfigGroupResource) {
			return no, addonv1alpha1.ProgressingReasonConfigurationUnsupported, fmt.Sprintf("The add-on takes no configs of the resource %s in group %q: remove them from spec.configs.", c.Resource, c.Group)
		}
	}
	isTemplate, applied := templated(p.def), p.condition(manifestApplied)
	registered := p.condition(addonv1alpha1.ManagedClusterAddOnRegistrationApplied)
	_, hosted := p.addOn.Annotations[addonv1alpha1.HostingClusterNameAnnotationKey]
	switch {
	// From here on a fault is a matter of health, and says nothing about the change.
	case isTemplate && p.condition(progressing).Reason == completed && hasApplied(p.addOn):
		return no, completed, doneWords
	case isTemplate && applied.Reason == addonv1alpha1.AddonManifestAppliedReasonWorkApplyFailed:
		return no, failed, applied.Message
	case isTemplate && registered.Status == no:
		return no, failed, registered.Message
	case applied.Status == "":
		return no, "WaitingForManifestApplied", "The add-on's manifests have not been applied yet."
	case hosted && !isTemplate && p.condition(addonv1alpha1.ManagedClusterAddOnHostingManifestApplied).Status == "":
		return no, "WaitingForHostingManifestApplied", "The add-on's manifests have not been applied on its hosting cluster yet."
	case len(p.works) == 0:
		return yes, underWay, "The add-on has no ManifestWork yet."
	}

	wanted := desiredOf(p.addOn).hashes()
	for _, work := range p.works {
		var hashes map[string]string
		_ = json.Unmarshal([]byte(work.Annotations[workv1.ManifestConfigSpecHashAnnotationKey]), &hashes) // a work without it has no configs
		switch observed := workset.Observe(work, nil); {
		case !maps.Equal(hashes, wanted):
			return yes, underWay, fmt.Sprintf("ManifestWork %s has other configs.", work.Name)
		case observed.State == rollout.Failed && (isTemplate || !observed.Applied):
			return no, failed, observed.Message
		case !observed.Applied || !observed.Available || (isTemplate && observed.State != rollout.Succeeded):
			return yes, underWay, fmt.Sprintf("ManifestWork %s: %s", work.Name, observed.Message)
		}
	}
	if isTemplate {
		if healthy, _, why := probe(p.works, true); healthy != yes {
			return yes, underWay, why
		}
	}
	return no, completed, doneWords
}

// setAvailability leaves the condition to the agent or the add-on's manager,
// unless the cluster is out of reach or the hub is that manager.
func (p *pass) setAvailability(probes bool) {
	if p.cluster == nil {
		return
	}
	switch cluster := meta.FindStatusCondition(p.cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable); {
	case cluster != nil && cluster.Status == metav1.ConditionUnknown:
		p.set(available, cluster.Status, cluster.Reason, cluster.Message)
	case probes && p.condition(manifestApplied).Status != "":
		status, reason, message := probe(p.works, false)
		p.set(available, status, reason, message)
	}
}

// probe judges a template add-on by its workloads. One ready pod makes a
// Deployment available, but a change is through only when every pod is ready.
func probe(works []*workv1.ManifestWork, everyPod bool) (status metav1.ConditionStatus, reason, message string) {
	if len(works) == 0 {
		return metav1.ConditionUnknown, addonv1alpha1.AddonAvailableReasonWorkNotFound, "The add-on has no ManifestWork."
	}
	detail := ""
	for _, work := range works {
		switch condition := meta.FindStatusCondition(work.Status.Conditions, workv1.WorkAvailable); {
		case condition == nil:
			return metav1.ConditionUnknown, addonv1alpha1.AddonAvailableReasonWorkNotApply, fmt.Sprintf("The agent has not reported on ManifestWork %s.", work.Name)
		case condition.Status != metav1.ConditionTrue:
			return condition.Status, addonv1alpha1.AddonAvailableReasonWorkNotApply, fmt.Sprintf("ManifestWork %s: %s", work.Name, condition.Message)
		}
		if degraded := meta.FindStatusCondition(work.Status.Conditions, workv1.WorkDegraded); degraded != nil && degraded.Status == metav1.ConditionTrue {
			detail = " " + degraded.Message
		}
	}
	for _, workload := range renderingOf(works).Probes {
		values := feedback(works, workload)
		kind, ready, wanted := "Deployment", number(values["ReadyReplicas"]), int64(1)
		if workload.Resource == "daemonsets" {
			kind, ready, wanted = "DaemonSet", number(values["NumberReady"]), number(values["DesiredNumberScheduled"])
		} else if everyPod {
			wanted = max(wanted, number(values["Replicas"]))
		}
		switch name := fmt.Sprintf("%s %s/%s", kind, workload.Namespace, workload.Name); {
		case len(values) == 0:
			return metav1.ConditionUnknown, addonv1alpha1.AddonAvailableReasonNoProbeResult, name + " has reported no status." + detail
		case ready < wanted:
			return metav1.ConditionFalse, addonv1alpha1.AddonAvailableReasonProbeUnavailable, fmt.Sprintf("%s has %d ready pods and needs %d.%s", name, ready, wanted, detail)
		}
	}
	return metav1.ConditionTrue, addonv1alpha1.AddonAvailableReasonProbeAvailable, "The add-on's workloads are ready."
}

// feedback returns the values that the agent reports for an object.
func feedback(works []*workv1.ManifestWork, id workv1.ResourceIdentifier) map[string]workv1.FieldValue {
	values := map[string]workv1.FieldValue{}
	for _, work := range works {
		for _, manifest := range work.Status.ResourceStatus.Manifests {
			if m := manifest.ResourceMeta; m.Group == id.Group && m.Resource == id.Resource && m.Name == id.Name && (id.Namespace == "" || m.Namespace == id.Namespace) {
				for _, value := range manifest.StatusFeedbacks.Values {
					values[value.Name] = value.Value
				}
			}
		}
	}
	return values
}

func number(value workv1.FieldValue) int64 { return ptr.Deref(value.Integer, 0) }

func text(value workv1.FieldValue) string { return ptr.Deref(value.String, "") }

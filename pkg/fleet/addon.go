package fleet

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// AddOnState is an add-on's health on one cluster in one word.
type AddOnState string

// The states of an add-on.
const (
	AddOnAvailable  AddOnState = "Available"
	AddOnInstalling AddOnState = "Installing"
	AddOnWaiting    AddOnState = "Waiting"
	AddOnUnhealthy  AddOnState = "Unhealthy"
	AddOnUnknown    AddOnState = "Unknown"
	AddOnRemoving   AddOnState = "Removing"
)

// AddOn is one ManagedClusterAddOn's summary.
type AddOn struct {
	Name    string     `json:"name"`
	State   AddOnState `json:"state"`
	Reason  string     `json:"reason,omitempty"`
	Message string     `json:"message,omitempty"`
}

// AvailableAddOns counts the cluster's add-ons that are available.
func (c Cluster) AvailableAddOns() int {
	return len(slices.DeleteFunc(slices.Clone(c.AddOns), func(addOn AddOn) bool { return addOn.State != AddOnAvailable }))
}

// AddAddOns adds the add-ons as of now, and their problems. It changes none of them.
func (s *Summary) AddAddOns(definitions []addonv1alpha1.ClusterManagementAddOn, addOns []addonv1alpha1.ManagedClusterAddOn, now time.Time) {
	for i := range definitions {
		for _, progression := range definitions[i].Status.InstallProgressions {
			stalled := meta.FindStatusCondition(progression.Conditions, wire.AddOnStalled)
			if stalled == nil || (stalled.Reason == workset.ReasonPlacementUnsettled && now.Sub(stalled.LastTransitionTime.Time) < agentPatience) {
				continue
			}
			if problem := (Problem{Object: "add-on " + definitions[i].Name, Reason: stalled.Reason, Message: stalled.Message}); !slices.Contains(s.Problems, problem) {
				s.Problems = append(s.Problems, problem)
			}
		}
	}
	byCluster := map[string][]*addonv1alpha1.ManagedClusterAddOn{}
	for i := range addOns {
		byCluster[addOns[i].Namespace] = append(byCluster[addOns[i].Namespace], &addOns[i])
	}
	for i := range s.Clusters {
		cluster := &s.Clusters[i]
		slices.SortFunc(byCluster[cluster.Name], func(a, b *addonv1alpha1.ManagedClusterAddOn) int { return cmp.Compare(a.Name, b.Name) })
		for _, addOn := range byCluster[cluster.Name] {
			summary, troubled := summarizeAddOn(addOn, now)
			cluster.AddOns = append(cluster.AddOns, summary)
			// On a cluster that is not available, the cluster is the problem.
			if troubled && cluster.State == Available {
				cluster.Problems = append(cluster.Problems, Problem{Object: "add-on " + addOn.Name, Reason: summary.Reason, Message: summary.Message})
			}
		}
	}
	s.sort()
}

func summarizeAddOn(addOn *addonv1alpha1.ManagedClusterAddOn, now time.Time) (summary AddOn, troubled bool) {
	find := func(conditionType string) metav1.Condition {
		return *cmp.Or(meta.FindStatusCondition(addOn.Status.Conditions, conditionType), &metav1.Condition{})
	}
	because := func(state AddOnState, cause metav1.Condition) AddOn {
		return AddOn{Name: addOn.Name, State: state, Reason: cause.Reason, Message: cause.Message}
	}
	if addOn.DeletionTimestamp != nil {
		waiting := metav1.Condition{Reason: "Finalizing", Message: "Its deletion waits for the finalizers " + strings.Join(addOn.Finalizers, ", ") + "."}
		return because(AddOnRemoving, cmp.Or(find(addonv1alpha1.ManagedClusterAddOnHookManifestCompleted), waiting)), now.Sub(addOn.DeletionTimestamp.Time) > agentPatience
	}
	for _, needed := range []string{
		addonv1alpha1.ManagedClusterAddOnManifestApplied, addonv1alpha1.ManagedClusterAddOnRegistrationApplied,
		wire.AddOnTokenInfrastructure, wire.AddOnTokenRefreshed, wire.AddOnCertificateRotated,
	} {
		if condition := find(needed); condition.Status == metav1.ConditionFalse {
			return because(AddOnUnhealthy, condition), true
		}
	}
	progress, available := find(addonv1alpha1.ManagedClusterAddOnConditionProgressing), find(addonv1alpha1.ManagedClusterAddOnConditionAvailable)
	configured, young := find(addonv1alpha1.ManagedClusterAddOnConditionConfigured), now.Sub(addOn.CreationTimestamp.Time) < agentPatience
	switch {
	case progress.Reason == addonv1alpha1.ProgressingReasonFailed, progress.Reason == addonv1alpha1.ProgressingReasonConfigurationUnsupported:
		return because(AddOnUnhealthy, progress), true
	case available.Status == metav1.ConditionTrue:
		return because(AddOnAvailable, metav1.Condition{}), false
	case available.Status == metav1.ConditionFalse:
		return because(AddOnUnhealthy, available), true
	case configured.Status == metav1.ConditionFalse && len(addOn.Status.ConfigReferences) == 0:
		// Under a Placement, the rollout reports what holds it up.
		return because(AddOnWaiting, configured), configured.Message != wire.AddOnAwaitsTurn
	case len(addOn.OwnerReferences) == 0 && configured.Status == "" && !young:
		return because(AddOnUnknown, metav1.Condition{Reason: "NotManaged", Message: "No ClusterManagementAddOn of this name manages it: create one, or correct the name."}), true
	case young:
		return because(AddOnInstalling, cmp.Or(available, progress)), false
	default:
		return because(AddOnUnknown, cmp.Or(available, progress, metav1.Condition{Reason: "NoReport", Message: "Nothing has reported on its health."})), true
	}
}

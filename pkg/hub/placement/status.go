package placement

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/pkg/scheduler"
)

const (
	maxMessageBytes = 4096
	maxEventBytes   = 1024
)

// Condition reasons are OCM's, spelling included.
const (
	reasonConfigured      = "Succeedconfigured"
	reasonMisconfigured   = "Misconfigured"
	reasonNoBindings      = "NoManagedClusterSetBindings"
	reasonNoIntersection  = "NoIntersection"
	reasonSetsEmpty       = "AllManagedClusterSetsEmpty"
	reasonNoMatch         = "NoManagedClusterMatched"
	reasonAllScheduled    = "AllDecisionsScheduled"
	reasonNotAllScheduled = "NotAllDecisionsScheduled"
)

type placementStatus = clusterv1beta1.PlacementStatus

func setScheduled(status *placementStatus, placement *clusterv1beta1.Placement, scope scheduler.Scope, result scheduler.Result, pages []page) {
	status.NumberOfSelectedClusters = int32(len(result.Selected))
	status.DecisionGroups = groupStatus(pages)
	setConditions(status, placement,
		metav1.Condition{Type: clusterv1beta1.PlacementConditionMisconfigured, Status: metav1.ConditionFalse,
			Reason: reasonConfigured, Message: "The Placement is valid"},
		satisfied(placement, scope, result),
		decisions.Published(decisions.GroupsOf(result)),
	)
}

func setMisconfigured(status *placementStatus, placement *clusterv1beta1.Placement, fault error) {
	unsatisfied := metav1.Condition{Type: clusterv1beta1.PlacementConditionSatisfied, Status: metav1.ConditionFalse,
		Reason: reasonNoMatch, Message: "Nothing is selected until the Placement is corrected"}
	if status.NumberOfSelectedClusters > 0 {
		unsatisfied.Reason, unsatisfied.Message = reasonNotAllScheduled, "The last decisions stand until the Placement is corrected"
	}
	setConditions(status, placement,
		metav1.Condition{Type: clusterv1beta1.PlacementConditionMisconfigured, Status: metav1.ConditionTrue,
			Reason: reasonMisconfigured, Message: fault.Error()},
		unsatisfied,
	)
}

func setConditions(status *placementStatus, placement *clusterv1beta1.Placement, conditions ...metav1.Condition) {
	for _, condition := range conditions {
		condition.ObservedGeneration = placement.Generation
		condition.Message = clip(condition.Message, maxMessageBytes)
		meta.SetStatusCondition(&status.Conditions, condition)
	}
}

func satisfied(placement *clusterv1beta1.Placement, scope scheduler.Scope, result scheduler.Result) metav1.Condition {
	c := metav1.Condition{Type: clusterv1beta1.PlacementConditionSatisfied, Status: metav1.ConditionFalse}
	name := func(name string) string { return name }
	switch sets := scope.Sets(); {
	case !scope.HasBindings():
		c.Reason = reasonNoBindings
		c.Message = fmt.Sprintf("No ManagedClusterSet is bound to namespace %s; create a ManagedClusterSetBinding there, named after a set", placement.Namespace)
	case len(sets) == 0:
		c.Reason = reasonNoIntersection
		c.Message = fmt.Sprintf("Namespace %s has no binding to an existing set among spec.clusterSets (%s)", placement.Namespace, someOf(placement.Spec.ClusterSets, name))
	case result.Members == 0:
		c.Reason, c.Message = reasonSetsEmpty, fmt.Sprintf("The cluster sets have no members (%s)", someOf(sets, name))
	case len(result.Selected) == 0:
		c.Reason, c.Message = reasonNoMatch, fmt.Sprintf("No cluster is selected; `controlplane explain %s -n %s` says why", placement.Name, placement.Namespace)
	case result.Shortfall > 0:
		c.Reason, c.Message = reasonNotAllScheduled, fmt.Sprintf("%d cluster decisions unscheduled", result.Shortfall)
	default:
		c.Status, c.Reason, c.Message = metav1.ConditionTrue, reasonAllScheduled, "All cluster decisions scheduled"
	}
	if failures := result.Failures; len(failures) > 0 {
		c.Message += fmt.Sprintf(". A CEL expression fails on these clusters, which stay in or out as they were: %s. On %s, %v",
			someOf(failures, func(f scheduler.Failure) string { return f.Cluster }), failures[0].Cluster, failures[0].Err)
	}
	return c
}

func groupStatus(pages []page) []clusterv1beta1.DecisionGroupStatus {
	var groups []clusterv1beta1.DecisionGroupStatus
	for _, page := range pages {
		if page.groupIndex == len(groups) {
			groups = append(groups, clusterv1beta1.DecisionGroupStatus{DecisionGroupIndex: int32(page.groupIndex), DecisionGroupName: page.groupName})
		}
		group := &groups[page.groupIndex]
		group.Decisions = append(group.Decisions, page.name)
		group.ClustersCount += int32(len(page.entries))
	}
	return groups
}

// writeStatus ends a pass that has left the pages at the given versions.
func (p *pass) writeStatus(ctx context.Context, status *placementStatus, pages map[string]string) (*footprint, error) {
	placement := p.placement
	if !equality.Semantic.DeepEqual(status, &placement.Status) {
		placement = placement.DeepCopy()
		placement.Status = *status
		if err := p.client.Status().Update(ctx, placement); err != nil {
			return nil, fmt.Errorf("write the status: %w", err)
		}
	}
	return &footprint{at: time.Now(), placement: placement.ResourceVersion, pages: pages}, nil
}

// reportFailure shows on the Placement why a pass failed, unless that passes by
// itself, and returns cause.
func (p *pass) reportFailure(ctx context.Context, cause error) error {
	if isRace(cause) || isMoot(ctx, cause) {
		return cause
	}
	status := p.placement.Status.DeepCopy()
	setConditions(status, p.placement, metav1.Condition{Type: clusterv1beta1.PlacementConditionSatisfied, Status: metav1.ConditionFalse,
		Reason: reasonNotAllScheduled, Message: "The hub will retry after this error: " + cause.Error()})
	if _, err := p.writeStatus(ctx, status, nil); err != nil && !isRace(err) {
		return errors.Join(cause, err)
	}
	return cause
}

func clip(text string, bytes int) string {
	if len(text) <= bytes {
		return text
	}
	return strings.ToValidUTF8(text[:bytes-3], "") + "..."
}

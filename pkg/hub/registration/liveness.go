package registration

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const (
	skipClockCheckAnnotation = "registration.open-cluster-management.io/skip-clock-sync-check"

	lostMessage = "No heartbeat for five lease durations: check that the agent runs and can reach the hub."
)

// leaseUpdated notes a heartbeat. It costs no reconciliation unless the verdict
// on the agent's clock changes.
func (r *reconciler) leaseUpdated(ctx context.Context, e event.UpdateEvent, q queue) {
	old, lease := e.ObjectOld.(*coordinationv1.Lease), e.ObjectNew.(*coordinationv1.Lease)
	if lease.Name != standing.LeaseName || lease.Spec.RenewTime == nil || lease.Spec.RenewTime.Equal(old.Spec.RenewTime) {
		return
	}
	cluster := &clusterv1.ManagedCluster{}
	if err := r.client.Get(ctx, client.ObjectKey{Name: lease.Namespace}, cluster, client.UnsafeDisableDeepCopy); err != nil {
		return
	}
	now := time.Now()
	skew := lease.Spec.RenewTime.Sub(now)
	r.memory.heartbeat(cluster, now, skew)
	if verdict := clockCondition(cluster, skew); !meta.IsStatusConditionPresentAndEqual(cluster.Status.Conditions, verdict.Type, verdict.Status) {
		q.Add(keyOf(cluster.Name))
	}
}

func leaseDeleted(_ context.Context, e event.DeleteEvent, q queue) {
	if e.Object.GetName() == standing.LeaseName {
		q.Add(keyOf(e.Object.GetNamespace()))
	}
}

// setLiveness judges the heartbeats of a cluster that was ever accepted. Time
// runs from when the hub saw the last one, never from what the lease claims.
func (p *pass) setLiveness(cluster *clusterv1.ManagedCluster) {
	conditions := &cluster.Status.Conditions
	if meta.FindStatusCondition(*conditions, clusterv1.ManagedClusterConditionHubAccepted) == nil ||
		(!cluster.Spec.HubAcceptsClient && !standing.Enrolled(cluster) && standing.Availability(cluster) == metav1.ConditionUnknown) {
		return
	}
	left, skew := p.memory.liveness(cluster, p.now)
	switch {
	case skew != nil:
		meta.SetStatusCondition(conditions, clockCondition(cluster, *skew))
	case standing.Marked(cluster, skipClockCheckAnnotation),
		// Starting at True saves a write per join.
		standing.Enrolled(cluster) && meta.FindStatusCondition(*conditions, clusterv1.ManagedClusterConditionClockSynced) == nil:
		meta.SetStatusCondition(conditions, clockCondition(cluster, 0))
	}

	switch {
	case lost(cluster):
	case left > 0:
		p.again(left)
	default:
		meta.SetStatusCondition(conditions, metav1.Condition{
			Type: clusterv1.ManagedClusterConditionAvailable, Status: metav1.ConditionUnknown,
			Reason: "ManagedClusterLeaseUpdateStopped", Message: lostMessage,
		})
		p.memory.liveness(cluster, p.now) // The agent may answer before the next pass.
	}
}

func lost(cluster *clusterv1.ManagedCluster) bool {
	return meta.IsStatusConditionPresentAndEqual(cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable, metav1.ConditionUnknown)
}

func clockCondition(cluster *clusterv1.ManagedCluster, skew time.Duration) metav1.Condition {
	if skew.Abs() < standing.Grace(cluster) || standing.Marked(cluster, skipClockCheckAnnotation) {
		return metav1.Condition{
			Type: clusterv1.ManagedClusterConditionClockSynced, Status: metav1.ConditionTrue,
			Reason: "ManagedClusterClockSynced", Message: "The hub has found no skew in the agent's clock.",
		}
	}
	return metav1.Condition{
		Type: clusterv1.ManagedClusterConditionClockSynced, Status: metav1.ConditionFalse,
		Reason: "ManagedClusterClockOutOfSync", Message: "The clocks of hub and agent differ by five lease durations or more: synchronize them.",
	}
}

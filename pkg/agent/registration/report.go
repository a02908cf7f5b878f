package registration

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/version"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	conditionCertificateRotated = "ClusterCertificateRotated"
	// reportGap coalesces changes, such as those of a cluster that scales out.
	reportGap = 250 * time.Millisecond
)

// findings are what an agent has to say about its cluster. A nil or empty
// field is not known yet, and leaves the hub's value alone.
type findings struct {
	spoke spokeFacts
	// renewed and renewalFailure tell how the last renewal went.
	renewed        bool
	renewalFailure *string
	namespaces     map[string]metav1.Condition
	// rotationFollowed names the CA rotation under way, if the agent is through it.
	rotationFollowed string
}

// report keeps the ManagedCluster's status true, and writes only changes.
func (s *session) report(ctx context.Context) {
	var failing trouble
	for ctx.Err() == nil {
		switch err := s.reportOnce(ctx); {
		case err == nil:
			failing.clear()
			s.reportDue.await(ctx, DefaultRefreshPeriod)
		case apierrors.IsConflict(err):
			s.reportDue.await(ctx, time.Second) // the newer version is on its way
		default:
			s.complain(ctx, &failing, "report the cluster's status", err)
			pause(ctx, failing.retryIn())
		}
	}
}

func (s *session) reportOnce(ctx context.Context) error {
	cluster := s.cluster()
	found := findings{spoke: s.inventory.facts(), renewed: s.keeper.get().Renewed, renewalFailure: s.renewalFailure.Load()}
	if cluster == nil || !s.leaseHeld.Load() || !found.spoke.probed {
		return nil
	}
	found.rotationFollowed = s.rotationFollowed()
	if namespaces := s.namespaces.Load(); namespaces != nil {
		found.namespaces = *namespaces
	}
	wanted := cluster.DeepCopy()
	found.applyTo(wanted)
	changed := !equality.Semantic.DeepEqual(cluster.Status, wanted.Status)
	if changed {
		if err := s.patchStatus(ctx, cluster, wanted); err != nil {
			return err
		}
	}
	if found.spoke.failure != "" {
		s.announce(ctx, problem(SpokeUnavailable, "%s", found.spoke.failure))
	} else {
		s.announce(ctx, Status{Reason: Joined, Message: fmt.Sprintf("cluster %s has joined the hub at %s", s.name, s.hub.Server)})
	}
	if changed {
		pause(ctx, reportGap)
	}
	return nil
}

func (s *session) patchStatus(ctx context.Context, current, wanted *clusterv1.ManagedCluster) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	before, err := json.Marshal(clusterv1.ManagedCluster{Status: current.Status})
	if err != nil {
		return err
	}
	// The patch replaces whole lists that others write too, hence the preconditions.
	preconditions := metav1.ObjectMeta{UID: current.UID, ResourceVersion: current.ResourceVersion}
	after, err := json.Marshal(clusterv1.ManagedCluster{ObjectMeta: preconditions, Status: wanted.Status})
	if err != nil {
		return err
	}
	patch, err := jsonpatch.CreateMergePatch(before, after)
	if err != nil {
		return err
	}
	if _, err := s.conn.clusters.ManagedClusters().Patch(ctx, s.name, types.MergePatchType, patch, metav1.PatchOptions{}, "status"); err != nil {
		return err
	}
	if was, is := availability(current), availability(wanted); was != is && (was != "" || is == metav1.ConditionFalse) {
		s.recordAvailability(ctx, wanted)
	}
	return nil
}

func (s *session) recordAvailability(ctx context.Context, cluster *clusterv1.ManagedCluster) {
	condition := meta.FindStatusCondition(cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable)
	kind, reason := corev1.EventTypeNormal, "Available"
	if condition.Status != metav1.ConditionTrue {
		kind, reason = corev1.EventTypeWarning, "Unavailable"
	}
	_, err := s.conn.events.Events(s.name).Create(ctx, &eventsv1.Event{
		GenerateName: s.name + "-",
		EventTime:    metav1.NowMicro(), Type: kind, Reason: reason, Action: reason, Note: condition.Message,
		ReportingController: "controlplane-agent", ReportingInstance: s.name,
		Regarding: corev1.ObjectReference{
			APIVersion: clusterv1.GroupVersion.String(), Kind: "ManagedCluster", Namespace: s.name, Name: s.name, UID: cluster.UID,
		},
	}, metav1.CreateOptions{})
	if err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot record an event", "err", err)
	}
}

func availability(cluster *clusterv1.ManagedCluster) metav1.ConditionStatus {
	return cmp.Or(meta.FindStatusCondition(cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable), &metav1.Condition{}).Status
}

// applyTo writes the findings into the status, and keeps what others own.
func (f findings) applyTo(cluster *clusterv1.ManagedCluster) {
	status := &cluster.Status
	set := func(kind string, value metav1.ConditionStatus, reason, message string) {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: kind, Status: value, Reason: reason, Message: message})
	}
	set(clusterv1.ManagedClusterConditionJoined, metav1.ConditionTrue, "ManagedClusterJoined", "The agent has joined the hub")
	switch {
	case f.spoke.failure == "":
		set(clusterv1.ManagedClusterConditionAvailable, metav1.ConditionTrue, "ManagedClusterAvailable", "The cluster's API server answers")
	case f.spoke.failureLasts || availability(cluster) != metav1.ConditionTrue:
		set(clusterv1.ManagedClusterConditionAvailable, metav1.ConditionFalse, "ManagedClusterKubeAPIServerUnavailable", f.spoke.failure)
	}
	switch {
	case f.renewalFailure != nil:
		set(conditionCertificateRotated, metav1.ConditionFalse, "ClientCertificateUpdateFailed", *f.renewalFailure)
	case f.renewed || meta.IsStatusConditionFalse(status.Conditions, conditionCertificateRotated):
		set(conditionCertificateRotated, metav1.ConditionTrue, "ClientCertificateUpdated", "The agent has a new certificate")
	}

	status.Version.Kubernetes = cmp.Or(f.spoke.version, status.Version.Kubernetes)
	if f.spoke.capacity != nil {
		// Others add capacity that no node reports. What was allocatable came from a node.
		maps.DeleteFunc(status.Capacity, func(name clusterv1.ResourceName, _ resource.Quantity) bool {
			_, fromNode := status.Allocatable[name]
			return fromNode
		})
		capacity := clusterv1.ResourceList{}
		maps.Copy(capacity, status.Capacity)
		maps.Copy(capacity, f.spoke.capacity)
		status.Capacity, status.Allocatable = capacity, f.spoke.allocatable
	}
	status.ClusterClaims = f.claims(status.ClusterClaims)
	for i := range status.ManagedNamespaces {
		entry := &status.ManagedNamespaces[i]
		if condition, ok := f.namespaces[entry.Name]; ok {
			meta.SetStatusCondition(&entry.Conditions, condition)
		}
	}
}

// claims puts the agent's own claims before the cluster's. They are in every
// report, since the hub takes a cluster without them for one with a stock agent.
func (f findings) claims(reported []clusterv1.ManagedClusterClaim) []clusterv1.ManagedClusterClaim {
	claims := []clusterv1.ManagedClusterClaim{{Name: standing.AgentClaim, Value: version.Release}}
	tunnel := clusterv1.ManagedClusterClaim{Name: standing.TunnelClaim, Value: "on"}
	// Only a cluster that answers can tell that the tunnel is off.
	if f.spoke.tunnel || (f.spoke.failure != "" && slices.Contains(reported, tunnel)) {
		claims = append(claims, tunnel)
	}
	if f.rotationFollowed != "" {
		claims = append(claims, clusterv1.ManagedClusterClaim{Name: wire.RotationClaim, Value: f.rotationFollowed})
	}
	if f.spoke.claims != nil {
		return append(claims, f.spoke.claims...)
	}
	return append(claims, slices.DeleteFunc(slices.Clone(reported), func(claim clusterv1.ManagedClusterClaim) bool { return madeByAgent(claim.Name) })...)
}

func madeByAgent(claim string) bool {
	return claim == standing.AgentClaim || claim == standing.TunnelClaim || claim == wire.RotationClaim
}

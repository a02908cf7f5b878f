// Package standing says how a cluster's standing on the hub is recorded in the
// API: who is enrolled under its name, whether it is denied, and how it is to
// be removed. Admission, the authorizer, the controllers and the CLI share it.
package standing

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// Annotations on a ManagedCluster that only the hub writes.
const (
	// EnrollmentAnnotation holds the UID of the join request that the hub
	// admitted last. Only certificates that descend from it are valid.
	EnrollmentAnnotation = wire.Prefix + "enrollment"
	// EnrolledKeyAnnotation holds the fingerprint of that request's key.
	EnrolledKeyAnnotation = wire.Prefix + "enrolled-key"
	// CreatorAnnotation holds the user that created the object.
	CreatorAnnotation = wire.Prefix + "created-by"
)

// Annotations on a ManagedCluster that need the right to accept it.
const (
	// AdmitAnnotation holds the UID of the join request that an administrator
	// chose, in place of any enrolled agent. Once that request is approved, the
	// hub enrolls it, accepts the cluster and removes the annotation.
	AdmitAnnotation = wire.Prefix + "admit"
	// DeniedAnnotation tells a denied cluster from one that still waits.
	DeniedAnnotation = wire.Prefix + "denied"
	// ForceRemovalAnnotation lets a deletion finish without the agent.
	ForceRemovalAnnotation = wire.Prefix + "force-removal"
	// KeepWorkloadsAnnotation makes every work of the cluster orphan its objects.
	KeepWorkloadsAnnotation = wire.Prefix + "keep-workloads"
	// AutoAcceptedAnnotation holds the time of an automatic acceptance.
	AutoAcceptedAnnotation = "open-cluster-management.io/automatically-accepted-on"
)

const (
	// HubCreatedAnnotation marks a namespace that goes when its cluster does.
	HubCreatedAnnotation = wire.Prefix + "created-for-cluster"

	// CleanupFinalizer holds a ManagedCluster until its works and add-ons are gone.
	CleanupFinalizer = "cluster.open-cluster-management.io/resource-cleanup"

	// LeaseName names the lease, in a cluster's namespace, that its agent renews.
	LeaseName = "managed-cluster-lease"

	// AgentClaim is the cluster claim in which our agent reports its version.
	AgentClaim = "agent.multicluster-controlplane.open-cluster-management.io"

	// SimulatedAgent is the value of AgentClaim on a simulated cluster.
	SimulatedAgent = "simulated"

	// TunnelClaim is the cluster claim that our agent reports while it offers the tunnel.
	TunnelClaim = "tunnel.multicluster-controlplane.open-cluster-management.io"
	// TunnelSubresource, of its ManagedCluster, is where an agent opens the tunnel.
	TunnelSubresource = "tunnel"

	// CertificateRotatedCondition is how an agent reports on its renewals.
	CertificateRotatedCondition = "ClusterCertificateRotated"

	// RegisterGroup is the API group of rights that exist only in access reviews.
	RegisterGroup = "register.open-cluster-management.io"

	// DefaultLeaseSeconds applies when a cluster gives no lease duration.
	DefaultLeaseSeconds = 60
)

// Binding returns what the certificate of the cluster's agent must carry. It is
// empty until an agent is enrolled.
func Binding(cluster *clusterv1.ManagedCluster) identity.Binding {
	return identity.NewBinding(cluster.UID, cluster.Annotations[EnrollmentAnnotation])
}

// Enrolled reports whether the hub has admitted an agent under this name.
func Enrolled(cluster *clusterv1.ManagedCluster) bool {
	return cluster.Annotations[EnrollmentAnnotation] != ""
}

// Marked reports whether a true-or-absent annotation is set.
func Marked(object metav1.Object, annotation string) bool {
	return object.GetAnnotations()[annotation] == "true"
}

// Denied reports whether an administrator has turned the cluster down.
func Denied(cluster *clusterv1.ManagedCluster) bool {
	return !cluster.Spec.HubAcceptsClient && (Marked(cluster, DeniedAnnotation) ||
		meta.FindStatusCondition(cluster.Status.Conditions, clusterv1.ManagedClusterConditionHubAccepted) != nil)
}

// Grace returns how long a cluster may stay silent, and how far its clock may
// be off: five lease durations.
func Grace(cluster *clusterv1.ManagedCluster) time.Duration {
	seconds := cluster.Spec.LeaseDurationSeconds
	if seconds <= 0 {
		seconds = DefaultLeaseSeconds
	}
	// The limit keeps the largest lease durations from overflowing.
	const year = 365 * 24 * time.Hour
	return 5 * min(time.Duration(seconds)*time.Second, year)
}

// Availability returns the status of the Available condition; Unknown if absent.
func Availability(cluster *clusterv1.ManagedCluster) metav1.ConditionStatus {
	if available := meta.FindStatusCondition(cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable); available != nil {
		return available.Status
	}
	return metav1.ConditionUnknown
}

// AgentAbsence says why the cluster's agent cannot act on its works now. It is
// empty if nothing speaks against that.
func AgentAbsence(cluster *clusterv1.ManagedCluster) string {
	switch {
	case !cluster.Spec.HubAcceptsClient:
		return "the cluster is not accepted"
	case Availability(cluster) == metav1.ConditionUnknown:
		return "the cluster is offline"
	case Availability(cluster) == metav1.ConditionFalse:
		return "the cluster's API server is down"
	default:
		return ""
	}
}

// WithBuiltinTaint returns a copy of taints that has the built-in taint for the
// availability and not the other one.
func WithBuiltinTaint(taints []clusterv1.Taint, availability metav1.ConditionStatus) []clusterv1.Taint {
	var wanted string
	switch availability {
	case metav1.ConditionTrue:
	case metav1.ConditionFalse:
		wanted = clusterv1.ManagedClusterTaintUnavailable
	default:
		wanted = clusterv1.ManagedClusterTaintUnreachable
	}
	var result []clusterv1.Taint
	for _, taint := range taints {
		if !isBuiltin(taint) || taint.Key == wanted {
			result = append(result, taint)
		}
	}
	if wanted != "" && !slices.ContainsFunc(result, isBuiltin) {
		result = append(result, clusterv1.Taint{Key: wanted, Effect: clusterv1.TaintEffectNoSelect})
	}
	return result
}

func isBuiltin(taint clusterv1.Taint) bool {
	return taint.Value == "" && taint.Effect == clusterv1.TaintEffectNoSelect &&
		(taint.Key == clusterv1.ManagedClusterTaintUnavailable || taint.Key == clusterv1.ManagedClusterTaintUnreachable)
}

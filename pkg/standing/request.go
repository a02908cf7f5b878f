package standing

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// MaxOpenRequests limits the unsigned join requests for one name. It stays
// below ten, at which a stock agent stops filing requests.
const MaxOpenRequests = 5

// Reasons of the Held condition on a certificate request.
const (
	ReasonApprovalPending   = "ApprovalPending"
	ReasonAcceptancePending = "AcceptancePending"
	ReasonAlreadyJoined     = "AlreadyJoined"
	ReasonClusterDenied     = "ClusterDenied"
	ReasonClusterMissing    = "ClusterMissing"
	ReasonClusterDeleting   = "ClusterDeleting"
	ReasonAccessPending     = "AccessPending"
	ReasonInvalidRequest    = "InvalidRequest"
)

// RequestCondition returns the request's true condition of a type, or nil.
func RequestCondition(csr *certificatesv1.CertificateSigningRequest, conditionType certificatesv1.RequestConditionType) *certificatesv1.CertificateSigningRequestCondition {
	for i, condition := range csr.Status.Conditions {
		if condition.Type == conditionType && condition.Status == corev1.ConditionTrue {
			return &csr.Status.Conditions[i]
		}
	}
	return nil
}

// Approved reports whether somebody has approved the request.
func Approved(csr *certificatesv1.CertificateSigningRequest) bool {
	return RequestCondition(csr, certificatesv1.CertificateApproved) != nil
}

// Open reports whether the request is neither signed nor turned down.
func Open(csr *certificatesv1.CertificateSigningRequest) bool {
	return len(csr.Status.Certificate) == 0 &&
		RequestCondition(csr, certificatesv1.CertificateDenied) == nil &&
		RequestCondition(csr, certificatesv1.CertificateFailed) == nil
}

// Renewal returns the binding of the certificate with which an agent filed the
// request. It reports false for a request that no agent filed: a join request.
func Renewal(csr *certificatesv1.CertificateSigningRequest) (identity.Binding, bool) {
	if values := csr.Spec.Extra[identity.BindingKey]; len(values) > 0 {
		return identity.Binding(values[0]), true
	}
	return "", false
}

// OpenJoin reports whether the request is a join request that still waits.
func OpenJoin(csr *certificatesv1.CertificateSigningRequest) bool {
	_, renewal := Renewal(csr)
	return !renewal && Open(csr)
}

// FromEnrolled reports whether a join request is from the enrolled agent. One
// that missed its first certificate may ask again with the same key.
func FromEnrolled(cluster *clusterv1.ManagedCluster, csr *certificatesv1.CertificateSigningRequest, request identity.AgentRequest) bool {
	if !Enrolled(cluster) {
		return false
	}
	return string(csr.UID) == cluster.Annotations[EnrollmentAnnotation] ||
		(request.KeyID() == cluster.Annotations[EnrolledKeyAnnotation] && !meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ManagedClusterConditionJoined))
}

// SortRequests puts the oldest request first.
func SortRequests(requests []certificatesv1.CertificateSigningRequest) {
	slices.SortFunc(requests, func(a, b certificatesv1.CertificateSigningRequest) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
}

const requestIndex = "standing.cluster"

// IndexRequests adds the index that Requests needs. Every replica of the hub
// must call it once.
func IndexRequests(ctx context.Context, indexer client.FieldIndexer) error {
	return indexer.IndexField(ctx, &certificatesv1.CertificateSigningRequest{}, requestIndex, func(csr client.Object) []string {
		if cluster := csr.GetLabels()[clusterv1.ClusterNameLabelKey]; cluster != "" {
			return []string{cluster}
		}
		return nil
	})
}

// AllRequests returns the cached requests of a cluster and of its add-ons,
// oldest first. The caller must copy one before changing it.
func AllRequests(ctx context.Context, cache client.Reader, cluster string) ([]certificatesv1.CertificateSigningRequest, error) {
	var list certificatesv1.CertificateSigningRequestList
	if err := cache.List(ctx, &list, client.MatchingFields{requestIndex: cluster}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list certificate requests of %q: %w", cluster, err)
	}
	SortRequests(list.Items)
	return list.Items, nil
}

// Requests is AllRequests without those of add-ons.
func Requests(ctx context.Context, cache client.Reader, cluster string) ([]certificatesv1.CertificateSigningRequest, error) {
	requests, err := AllRequests(ctx, cache, cluster)
	return slices.DeleteFunc(requests, func(csr certificatesv1.CertificateSigningRequest) bool {
		return identity.RequestedCluster(csr.Labels) == ""
	}), err
}

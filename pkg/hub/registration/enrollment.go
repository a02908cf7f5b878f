package registration

import (
	"context"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// candidate is a well-formed join request that still waits.
type candidate struct {
	identity.AgentRequest
	csr *certificatesv1.CertificateSigningRequest
	// automatic is set if it needs no administrator to enter a vacant cluster.
	automatic bool
}

// admit returns the join request to enroll now, if there is one.
func (p *pass) admit(ctx context.Context) (*candidate, error) {
	var candidates []candidate
	for i := range p.requests {
		csr := &p.requests[i]
		if !standing.OpenJoin(csr) {
			continue
		}
		request, err := identity.ParseAgentRequest(csr)
		if err != nil {
			continue
		}
		automatic, err := p.automatic(ctx, csr)
		if err != nil {
			return nil, err
		}
		candidates = append(candidates, candidate{AgentRequest: request, csr: csr, automatic: automatic})
	}
	return choose(p.cluster, candidates), nil
}

// choose picks from candidates, oldest first, the one that becomes the
// cluster's agent. A cluster that has one changes it only on an explicit order.
func choose(cluster *clusterv1.ManagedCluster, candidates []candidate) *candidate {
	for i, c := range candidates {
		if string(c.csr.UID) != cluster.Annotations[standing.AdmitAnnotation] {
			continue
		}
		if standing.Approved(c.csr) {
			return &candidates[i]
		}
		return nil
	}
	if standing.Enrolled(cluster) || standing.Denied(cluster) {
		return nil
	}
	var chosen *candidate
	for i, c := range candidates {
		eligible := c.automatic || (cluster.Spec.HubAcceptsClient && standing.Approved(c.csr))
		if eligible && (chosen == nil || sameJoiner(*chosen, c)) {
			chosen = &candidates[i]
		}
	}
	return chosen
}

// enroll makes the candidate the agent of the cluster.
func enroll(cluster *clusterv1.ManagedCluster, admitted *candidate, now time.Time) {
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, standing.EnrollmentAnnotation, string(admitted.csr.UID))
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, standing.EnrolledKeyAnnotation, admitted.KeyID())
	if !cluster.Spec.HubAcceptsClient && cluster.Annotations[standing.AdmitAnnotation] != string(admitted.csr.UID) {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, standing.AutoAcceptedAnnotation, now.UTC().Format(time.RFC3339))
	}
	// Accepting in the same write gives a denied agent that is being
	// replaced no moment of access.
	cluster.Spec.HubAcceptsClient = true
	delete(cluster.Annotations, standing.AdmitAnnotation)
}

// sameJoiner recognizes a stock agent that restarted while it waited. It has
// lost the key of its earlier request.
func sameJoiner(a, b candidate) bool {
	return a.Agent == b.Agent && a.csr.Spec.Username == b.csr.Spec.Username
}

// automatic reports whether the requester's credential lets it in unattended.
func (p *pass) automatic(ctx context.Context, csr *certificatesv1.CertificateSigningRequest) (bool, error) {
	requester := csr.Spec.Username
	joiner, _ := identity.ParseJoiner(requester, csr.Spec.Groups)
	if !joiner.AutoApprove && !slices.Contains(p.AutoApprovedUsers, requester) {
		return false, nil
	}
	// A cluster that somebody else prepared may already attract workloads.
	creator := p.cluster.Annotations[standing.CreatorAnnotation] == requester
	if !creator && joiner.Cluster != p.name {
		return false, nil
	}
	if key, isToken := identity.TokenSecret(requester); isToken {
		if valid, err := p.exists(ctx, key, &corev1.Secret{}); !valid {
			return false, err
		}
	}
	if creator && !joiner.Local && !p.cluster.Spec.HubAcceptsClient {
		// The namespace may have appeared after admission checked the name.
		taken, err := p.exists(ctx, client.ObjectKey{Name: p.name}, &corev1.Namespace{})
		return !taken && err == nil, err
	}
	return true, nil
}

func (p *pass) exists(ctx context.Context, key client.ObjectKey, kind client.Object) (bool, error) {
	err := p.client.Get(ctx, key, kind, client.UnsafeDisableDeepCopy)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

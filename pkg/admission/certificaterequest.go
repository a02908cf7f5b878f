package admission

import (
	"context"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/kubernetes/pkg/apis/certificates"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// labelJoinRequest records who filed a join request, so that reads can be
// narrowed to a requester's own.
func labelJoinRequest(r request) error {
	if r.GetOperation() != admission.Create {
		return nil
	}
	csr, err := convert[certificates.CertificateSigningRequest](r.GetObject())
	if err != nil {
		return err
	}
	if identity.RequestedCluster(csr.Labels) != "" {
		metav1.SetMetaDataLabel(&csr.ObjectMeta, identity.JoinerLabel, identity.JoinerLabelValue(r.GetUserInfo().GetName()))
	}
	return nil
}

// validateCertificateRequest makes approving by label safe: `clusteradm accept`
// never looks at the subject, so a labelled request must be what it claims.
func validateCertificateRequest(ctx context.Context, r request) error {
	if r.GetOperation() != admission.Create {
		return nil // The spec cannot change.
	}
	csr, err := externalRequest(r)
	if err != nil {
		return err
	}
	agent, isAgent := identity.AgentOf(r.GetUserInfo())
	joiner, isJoiner := identity.JoinerOf(r.GetUserInfo())
	if !isAgent && !isJoiner && identity.RequestedCluster(csr.Labels) == "" && !identity.IsAgentRequest(csr) {
		return nil
	}
	if len(csr.Finalizers)+len(csr.OwnerReferences) > 0 {
		return r.forbidden("a request for a cluster may have no finalizers or owners")
	}
	if _, labelled := csr.Labels[identity.JoinerLabel]; labelled && isAgent {
		return r.forbidden("an agent may not set the label %s", identity.JoinerLabel)
	}
	if _, forAddOn := csr.Labels[addonv1alpha1.AddonLabelKey]; forAddOn && isAgent {
		return validateAddOnRequest(ctx, r, agent.Cluster, csr)
	}

	request, err := identity.ParseAgentRequest(csr)
	switch {
	case err != nil:
		return r.forbidden("this is not a valid request for the certificate of an agent: %v", err)
	case isAgent && request.Agent != agent:
		return r.forbidden("an agent may renew only its own certificate, for %s", agent.User())
	case isAgent:
		return nil
	case !joiner.MayJoin(request.Agent.Cluster):
		return r.forbidden("this token can only join the cluster %q", joiner.Cluster)
	}
	if err := standing.CheckName(request.Agent.Cluster); err != nil {
		return r.forbidden("%v", err)
	}
	return validateRoom(ctx, r, request.Agent.Cluster)
}

func validateRoom(ctx context.Context, r request, cluster string) error {
	requests, err := standing.Requests(ctx, r.reader, cluster)
	if err != nil {
		return apierrors.NewInternalError(err)
	}
	open := 0
	for i := range requests {
		if standing.OpenJoin(&requests[i]) {
			open++
		}
	}
	if open >= standing.MaxOpenRequests {
		return r.forbidden("%d requests to join as %q are waiting already: an administrator must accept one or delete them; 'controlplane status %s' lists them", open, cluster, cluster)
	}
	return nil
}

// externalRequest returns the parts of the request that the rules read.
func externalRequest(r request) (*certificatesv1.CertificateSigningRequest, error) {
	internal, err := convert[certificates.CertificateSigningRequest](r.GetObject())
	if err != nil {
		return nil, err
	}
	csr := &certificatesv1.CertificateSigningRequest{ObjectMeta: internal.ObjectMeta}
	csr.Spec.Request, csr.Spec.SignerName = internal.Spec.Request, internal.Spec.SignerName
	for _, usage := range internal.Spec.Usages {
		csr.Spec.Usages = append(csr.Spec.Usages, certificatesv1.KeyUsage(usage))
	}
	return csr, nil
}

package builtin

import (
	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	certificatesinformers "k8s.io/client-go/informers/certificates/v1"
	certificateslisters "k8s.io/client-go/listers/certificates/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// withoutAgentRequests hides the requests of cluster agents from Kubernetes'
// signer, which signs whatever is approved. The registration and add-on
// controllers sign those, once the cluster's standing allows it.
type withoutAgentRequests struct {
	certificatesinformers.CertificateSigningRequestInformer
}

func (i withoutAgentRequests) Lister() certificateslisters.CertificateSigningRequestLister {
	return otherRequests{i.CertificateSigningRequestInformer.Lister()}
}

func forAddOn(request *certificatesv1.CertificateSigningRequest) bool {
	_, found := identity.AddOnRequester(request)
	return found
}

type otherRequests struct {
	certificateslisters.CertificateSigningRequestLister
}

func (l otherRequests) Get(name string) (*certificatesv1.CertificateSigningRequest, error) {
	request, err := l.CertificateSigningRequestLister.Get(name)
	if err == nil && len(request.Status.Certificate) == 0 && (identity.IsAgentRequest(request) || forAddOn(request)) {
		return nil, apierrors.NewNotFound(certificatesv1.Resource("certificatesigningrequests"), name)
	}
	return request, err
}

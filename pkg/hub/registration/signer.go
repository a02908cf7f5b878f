package registration

import (
	"crypto/x509/pkix"
	"net/url"
	"time"

	"github.com/multicluster-controlplane/controlplane/pkg/certify"
	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// Signer returns what signs the certificates of agents and add-ons now.
func (o Options) Signer() certify.Signer {
	authority := o.Authority()
	return certify.Signer{CA: authority.Cert(), Key: authority.Key, Lifetime: o.CertificateLifetime}
}

// sign returns the agent's certificate in PEM. It takes only the key and the
// checked names from the request.
func (o Options) sign(request identity.AgentRequest, binding identity.Binding, expirationSeconds *int32, now time.Time) ([]byte, error) {
	return o.Signer().Sign(certify.Grant{
		Key: request.PublicKey, Subject: pkix.Name{CommonName: request.Agent.User(), Organization: request.Subject.Organization},
		URIs: []*url.URL{binding.URI()}, ExpirationSeconds: expirationSeconds,
	}, now)
}

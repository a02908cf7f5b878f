package registration

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/url"
	"time"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// maxBackdate allows for an agent whose clock is behind.
const maxBackdate = 5 * time.Minute

// sign returns the agent's certificate in PEM. It takes only the key and the
// checked names from the request.
func (o Options) sign(request identity.AgentRequest, binding identity.Binding, expirationSeconds *int32, now time.Time) ([]byte, error) {
	authority := o.Authority()
	lifetime := min(o.CertificateLifetime, authority.Cert().NotAfter.Sub(now))
	if lifetime <= 0 {
		return nil, fmt.Errorf("the hub's certificate authority expired on %s", authority.Cert().NotAfter.Format(time.DateOnly))
	}
	if expirationSeconds != nil {
		lifetime = min(lifetime, time.Duration(*expirationSeconds)*time.Second)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: request.Agent.User(), Organization: request.Subject.Organization},
		URIs:    []*url.URL{binding.URI()},
		// Agents renew by the share of life left, which a long backdate would use up.
		NotBefore:             now.Add(-min(maxBackdate, lifetime/10)),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	if _, isRSA := request.PublicKey.(*rsa.PublicKey); isRSA {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	der, err := x509.CreateCertificate(rand.Reader, template, authority.Cert(), request.PublicKey, authority.Key)
	if err != nil {
		return nil, fmt.Errorf("sign: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}

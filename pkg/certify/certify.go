// Package certify turns an approved certificate request into a certificate.
package certify

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/url"
	"time"
)

// maxBackdate allows for a holder whose clock is behind.
const maxBackdate = 5 * time.Minute

// Signer is a certificate authority with its longest lifetime.
type Signer struct {
	CA       *x509.Certificate
	Key      crypto.Signer
	Lifetime time.Duration
}

// Grant is all that a certificate says. Nothing else is taken from a request.
type Grant struct {
	Key      crypto.PublicKey
	Subject  pkix.Name
	DNSNames []string
	URIs     []*url.URL
	// Serves makes the certificate good for a server as well as for a client.
	Serves bool
	// ExpirationSeconds may shorten the signer's lifetime.
	ExpirationSeconds *int32
}

// Sign returns the certificate in PEM.
func (s Signer) Sign(grant Grant, now time.Time) ([]byte, error) {
	lifetime := min(s.Lifetime, s.CA.NotAfter.Sub(now))
	if lifetime <= 0 {
		return nil, fmt.Errorf("the certificate authority expired on %s", s.CA.NotAfter.Format(time.DateOnly))
	}
	if grant.ExpirationSeconds != nil {
		lifetime = min(lifetime, time.Duration(*grant.ExpirationSeconds)*time.Second)
	}
	template := &x509.Certificate{
		Subject: grant.Subject, DNSNames: grant.DNSNames, URIs: grant.URIs,
		// Agents renew by the share of life left, which a long backdate would use up.
		NotBefore:             now.Add(-min(maxBackdate, lifetime/10)),
		NotAfter:              now.Add(lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	if grant.Serves {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if _, isRSA := grant.Key.(*rsa.PublicKey); isRSA {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	der, err := x509.CreateCertificate(rand.Reader, template, s.CA, grant.Key, s.Key)
	if err != nil {
		return nil, fmt.Errorf("sign: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), nil
}

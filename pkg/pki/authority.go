// Package pki makes the hub's certificate authorities, the certificates that
// they issue to the hub itself, and kubeconfigs.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// clockSkew is how far back a new certificate's validity starts.
const clockSkew = 5 * time.Minute

// Certificates are stored as PEM.
type Certificates []*x509.Certificate

// PEM returns the certificates in their order.
func (c Certificates) PEM() []byte {
	var out []byte
	for _, cert := range c {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: cert.Raw})...)
	}
	return out
}

// MarshalText returns PEM.
func (c Certificates) MarshalText() ([]byte, error) { return c.PEM(), nil }

// UnmarshalText reads one or more PEM certificates.
func (c *Certificates) UnmarshalText(text []byte) (err error) {
	*c, err = certutil.ParseCertsPEM(text)
	return err
}

// Pair is a certificate, followed by its issuers, with its private key.
type Pair struct {
	Chain Certificates
	Key   crypto.Signer
}

// NewKey returns a new ECDSA P-256 key.
func NewKey() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// NewAuthority returns a self-signed CA that is valid for ten years.
func NewAuthority(name string) (Pair, error) {
	key, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	cert, err := certutil.NewSelfSignedCACert(certutil.Config{CommonName: name, NotBefore: time.Now().Add(-clockSkew)}, key)
	return Pair{Chain: []*x509.Certificate{cert}, Key: key}, err
}

// ParsePair reads PEM certificates and the key of the first. Both arguments
// may be the same combined file.
func ParsePair(certPEM, keyPEM []byte) (Pair, error) {
	parsed, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return Pair{}, err
	}
	key, ok := parsed.PrivateKey.(crypto.Signer)
	if !ok {
		return Pair{}, errors.New("the key cannot sign")
	}
	chain, err := certutil.ParseCertsPEM(certPEM)
	return Pair{Chain: chain, Key: key}, err
}

// Cert returns the pair's own certificate.
func (p Pair) Cert() *x509.Certificate { return p.Chain[0] }

// CheckAuthority says why the pair cannot issue certificates at the given time.
func (p Pair) CheckAuthority(now time.Time) error {
	switch cert := p.Cert(); {
	case !cert.IsCA || cert.KeyUsage != 0 && cert.KeyUsage&x509.KeyUsageCertSign == 0:
		return fmt.Errorf("%q is not a CA certificate", cert.Subject)
	case now.After(cert.NotAfter):
		return fmt.Errorf("%q expired on %s", cert.Subject, cert.NotAfter.Format(time.DateOnly))
	}
	return nil
}

// CertPEM returns the chain.
func (p Pair) CertPEM() []byte { return p.Chain.PEM() }

// KeyPEM returns the private key.
func (p Pair) KeyPEM() ([]byte, error) { return keyutil.MarshalPrivateKeyToPEM(p.Key) }

// MarshalText returns chain and key as one PEM text, so that one atomic write stores both.
func (p Pair) MarshalText() ([]byte, error) {
	key, err := p.KeyPEM()
	return append(p.CertPEM(), key...), err
}

// UnmarshalText reads what MarshalText wrote.
func (p *Pair) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePair(text, text)
	return err
}

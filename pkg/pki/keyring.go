package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// Keyring holds a hub's long-lived keys. It is a value: a change returns a new one.
type Keyring struct {
	// ServerCA is what clients pin. ClientCA signs for agents and admins: were
	// that the user's own CA too, whoever else it signs for could sign in.
	ServerCA Pair `json:"serverCA"`
	ClientCA Pair `json:"clientCA"`
	// Supplied says that ServerCA is the user's own.
	Supplied          bool      `json:"supplied,omitempty"`
	ServiceAccountKey string    `json:"serviceAccountKey"`
	Rotation          *Rotation `json:"rotation,omitempty"`
}

// Rotation is the overlap of two generations of authorities. The old keys are
// gone already: only what they signed is still honoured.
type Rotation struct {
	Started time.Time `json:"started"`
	// Bridge is the new server CA as signed by the old one, followed by the old
	// one. With it in the hub's chain, a client may trust either. It is empty if
	// the server CA stayed.
	Bridge      Certificates `json:"bridge,omitempty"`
	OldClientCA Certificates `json:"oldClientCA"`
}

// NewKeyring makes the keys of a new hub.
func NewKeyring() (Keyring, error) {
	server, serverErr := NewAuthority("controlplane-ca")
	client, clientErr := NewAuthority("controlplane-client-ca")
	key, keyErr := keyutil.MakeEllipticPrivateKeyPEM()
	return Keyring{ServerCA: server, ClientCA: client, ServiceAccountKey: string(key)}, errors.Join(serverErr, clientErr, keyErr)
}

// Validate checks a keyring that was read from storage.
func (k Keyring) Validate() error {
	if k.ServerCA.Key == nil || k.ClientCA.Key == nil {
		return errors.New("a key is missing")
	}
	if r := k.Rotation; r != nil && (len(r.OldClientCA) == 0 || len(r.Bridge) == 1) {
		return errors.New("a certificate is missing")
	}
	_, err := k.TokenSigner()
	return err
}

// TokenSigner returns the key for service account tokens.
func (k Keyring) TokenSigner() (crypto.Signer, error) {
	key, err := keyutil.ParsePrivateKeyPEM([]byte(k.ServiceAccountKey))
	if err != nil {
		return nil, err
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, errors.New("the service account key cannot sign")
	}
	return signer, nil
}

// WithSupplied returns the keyring with the user's own authority as server CA.
func (k Keyring) WithSupplied(authority Pair) Keyring {
	k.ServerCA, k.Supplied = authority, true
	if k.Rotation != nil {
		k.Rotation = &Rotation{Started: k.Rotation.Started, OldClientCA: k.Rotation.OldClientCA}
	}
	return k
}

// Rotated returns the keyring at the start of a rotation. clientOnly leaves the server CA alone.
func (k Keyring) Rotated(clientOnly bool, now time.Time) (_ Keyring, err error) {
	if k.Rotation != nil {
		return k, errors.New("a rotation is under way: 'controlplane certs list' shows how far it is, and 'controlplane certs rotate-ca --finish' ends it")
	}
	if k.Supplied && !clientOnly {
		return k, errors.New("the hub's CA was supplied by you (apiserver.caFile), so the hub never replaces it; --client-only rotates just the CA that signs for agents and administrators")
	}
	// Verifiers find an issuer by its name, so generations must differ in it.
	generation := fmt.Sprintf("@%d", now.UnixMilli())
	old := k
	k.Rotation = &Rotation{Started: now.UTC(), OldClientCA: old.ClientCA.Chain}
	if k.ClientCA, err = NewAuthority("controlplane-client-ca" + generation); err != nil || clientOnly {
		return k, err
	}
	if k.ServerCA, err = NewAuthority("controlplane-ca" + generation); err != nil {
		return k, err
	}
	template := *k.ServerCA.Cert()
	template.SerialNumber, template.SignatureAlgorithm = nil, x509.UnknownSignatureAlgorithm
	der, err := x509.CreateCertificate(rand.Reader, &template, old.ServerCA.Cert(), template.PublicKey, old.ServerCA.Key)
	if err != nil {
		return k, err
	}
	bridge, err := x509.ParseCertificate(der)
	k.Rotation.Bridge = append(Certificates{bridge}, old.ServerCA.Chain...)
	return k, err
}

// Retired returns the keyring at the end of a rotation.
func (k Keyring) Retired() Keyring {
	k.Rotation = nil
	return k
}

// ServingIssuer signs the hub's TLS certificate, and gives it its chain.
func (k Keyring) ServingIssuer() Pair {
	if k.Rotation != nil && len(k.Rotation.Bridge) > 0 {
		return Pair{Chain: k.Rotation.Bridge, Key: k.ServerCA.Key}
	}
	return k.ServerCA
}

// ServerTrust is what clients should verify the hub against, the current CA first.
func (k Keyring) ServerTrust() Certificates {
	if k.Rotation != nil && len(k.Rotation.Bridge) > 0 {
		return slices.Concat(k.ServerCA.Chain, k.Rotation.Bridge[1:])
	}
	return k.ServerCA.Chain
}

// ClientTrust is what the hub verifies client certificates against, the current CA first.
func (k Keyring) ClientTrust() Certificates {
	if k.Rotation != nil {
		return slices.Concat(k.ClientCA.Chain, k.Rotation.OldClientCA)
	}
	return k.ClientCA.Chain
}

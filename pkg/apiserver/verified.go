package apiserver

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"time"
	"weak"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
)

// verifiedCertificates checks a client certificate's signature once per
// connection rather than once per request. An answer holds until the
// certificate expires or the trusted authorities change.
type verifiedCertificates struct {
	inner   authenticator.Request
	trusted dynamiccertificates.CAContentProvider
	// proxyHeaders name a user other than the certificate's.
	proxyHeaders []string
	// known maps a weak pointer to a connection's certificate to its verification.
	known sync.Map
}

type verification struct {
	response authenticator.Response
	trusted  []byte
}

func (v *verifiedCertificates) AuthenticateRequest(r *http.Request) (*authenticator.Response, bool, error) {
	present := func(header string) bool { return r.Header.Get(header) != "" }
	if r.TLS == nil || len(r.TLS.PeerCertificates) != 1 || present("Authorization") || slices.ContainsFunc(v.proxyHeaders, present) {
		return v.inner.AuthenticateRequest(r)
	}
	certificate, trusted := r.TLS.PeerCertificates[0], v.trusted.CurrentCABundleContent()
	key := weak.Make(certificate)
	if entry, ok := v.known.Load(key); ok && time.Now().Before(certificate.NotAfter) {
		if earlier := entry.(verification); bytes.Equal(earlier.trusted, trusted) {
			return &earlier.response, true, nil
		}
	}

	response, ok, err := v.inner.AuthenticateRequest(r)
	if ok && provedBy(certificate, response.User) {
		if _, replaced := v.known.Swap(key, verification{*response, trusted}); !replaced {
			runtime.AddCleanup(certificate, func(key weak.Pointer[x509.Certificate]) { v.known.Delete(key) }, key)
		}
	}
	return response, ok, err
}

// provedBy reports whether the certificate is what signed the user in. A caller
// with a worthless one may still get in as anonymous, or by a WebSocket's token.
func provedBy(certificate *x509.Certificate, caller user.Info) bool {
	id := fmt.Sprintf("X509SHA256=%x", sha256.Sum256(certificate.Raw))
	return slices.Contains(caller.GetExtra()[user.CredentialIDKey], id)
}

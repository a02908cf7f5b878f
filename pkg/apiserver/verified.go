package apiserver

import (
	"bytes"
	"crypto/x509"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"time"
	"weak"

	"k8s.io/apiserver/pkg/authentication/authenticator"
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
	// Without a valid certificate the caller may still be let in, as anonymous.
	if ok && response.User.GetName() == certificate.Subject.CommonName {
		if _, replaced := v.known.Swap(key, verification{*response, trusted}); !replaced {
			runtime.AddCleanup(certificate, func(key weak.Pointer[x509.Certificate]) { v.known.Delete(key) }, key)
		}
	}
	return response, ok, err
}

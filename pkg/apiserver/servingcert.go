package apiserver

import (
	"bytes"
	"sync"

	"k8s.io/apiserver/pkg/server/dynamiccertificates"
)

// ServingCert is a TLS certificate that can be replaced while the server runs.
type ServingCert struct {
	mu        sync.Mutex
	cert, key []byte
	listeners []dynamiccertificates.Listener
}

// Set makes new connections use the given PEM certificate and key.
func (c *ServingCert) Set(cert, key []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if bytes.Equal(c.cert, cert) {
		return
	}
	c.cert, c.key = cert, key
	for _, listener := range c.listeners {
		listener.Enqueue()
	}
}

// Name implements dynamiccertificates.CertKeyContentProvider.
func (*ServingCert) Name() string { return "serving-cert" }

// CurrentCertKeyContent implements dynamiccertificates.CertKeyContentProvider.
func (c *ServingCert) CurrentCertKeyContent() (cert, key []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cert, c.key
}

// AddListener implements dynamiccertificates.CertKeyContentProvider.
func (c *ServingCert) AddListener(listener dynamiccertificates.Listener) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners = append(c.listeners, listener)
}

package pki

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Leaf describes a certificate to issue.
type Leaf struct {
	Subject pkix.Name
	// Hosts are DNS names and IP addresses. With none it is a client certificate.
	Hosts    []string
	Lifetime time.Duration
}

// Issue signs a new key for the leaf. The chain includes the authority, so
// that a client which knows only the authority's hash can verify a server.
func (p Pair) Issue(leaf Leaf, now time.Time) (Pair, error) {
	key, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	template := &x509.Certificate{
		Subject:               leaf.Subject,
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(leaf.Lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}
	if template.NotAfter.After(p.Cert().NotAfter) {
		template.NotAfter = p.Cert().NotAfter
	}
	for _, host := range leaf.Hosts {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, p.Cert(), key.Public(), p.Key)
	if err != nil {
		return Pair{}, err
	}
	cert, err := x509.ParseCertificate(der)
	return Pair{Chain: append([]*x509.Certificate{cert}, p.Chain...), Key: key}, err
}

// Covers reports whether issued still stands for the leaf: it comes from this
// authority, names the same hosts, and has a third of its lifetime left.
func (p Pair) Covers(issued Pair, leaf Leaf, now time.Time) bool {
	cert := issued.Cert()
	hosts := sets.New(cert.DNSNames...)
	for _, ip := range cert.IPAddresses {
		hosts.Insert(ip.String())
	}
	fresh := cert.NotAfter.Sub(now) > leaf.Lifetime/3 || cert.NotAfter.Equal(p.Cert().NotAfter)
	return fresh && !now.Before(cert.NotBefore) &&
		hosts.Equal(sets.New(leaf.Hosts...)) &&
		len(issued.Chain) > 1 && issued.Chain[1].Equal(p.Cert())
}

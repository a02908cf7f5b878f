package identity

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

// maxAgentName keeps a common name readable in tables and messages.
const maxAgentName = 253

// AgentRequest is a well-formed request for an agent's certificate.
type AgentRequest struct {
	Agent Agent
	*x509.CertificateRequest
}

// KeyID returns a fingerprint of the key to be certified.
func (r AgentRequest) KeyID() string {
	sum := sha256.Sum256(r.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:16])
}

// ParsePEM decodes the request field of a CertificateSigningRequest.
func ParsePEM(data []byte) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(data)
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return nil, errors.New("spec.request must be a PEM block of type CERTIFICATE REQUEST")
	}
	return x509.ParseCertificateRequest(block.Bytes)
}

// RequestedCluster returns the cluster for whose agent a request with these
// labels was filed. It is empty for add-on requests and unrelated ones.
func RequestedCluster(labels map[string]string) string {
	if _, addon := labels[addonv1alpha1.AddonLabelKey]; addon {
		return ""
	}
	return labels[clusterv1.ClusterNameLabelKey]
}

// IsAgentRequest reports whether signing the request would let its holder pass
// for a cluster's agent. Only the registration controller may sign those.
func IsAgentRequest(csr *certificatesv1.CertificateSigningRequest) bool {
	if csr.Spec.SignerName != certificatesv1.KubeAPIServerClientSignerName {
		return false
	}
	request, err := ParsePEM(csr.Spec.Request)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(request.Subject.Organization, func(group string) bool {
		cluster, ok := strings.CutPrefix(group, subjectPrefix)
		return ok && !strings.Contains(cluster, ":")
	})
}

// ParseAgentRequest checks that a request asks for a client certificate for an
// agent of the cluster in its label, and for nothing else.
func ParseAgentRequest(csr *certificatesv1.CertificateSigningRequest) (AgentRequest, error) {
	cluster := RequestedCluster(csr.Labels)
	if cluster == "" {
		return AgentRequest{}, fmt.Errorf("it must have the label %s and no add-on label", clusterv1.ClusterNameLabelKey)
	}
	if csr.Spec.SignerName != certificatesv1.KubeAPIServerClientSignerName {
		return AgentRequest{}, fmt.Errorf("the signer must be %s", certificatesv1.KubeAPIServerClientSignerName)
	}
	if err := CheckClientUsages(csr.Spec.Usages); err != nil {
		return AgentRequest{}, err
	}
	request, err := ParsePEM(csr.Spec.Request)
	if err != nil {
		return AgentRequest{}, err
	}
	agent, ok := ParseAgent(request.Subject.CommonName)
	if !ok || agent.Cluster != cluster || len(agent.Name) > maxAgentName {
		return AgentRequest{}, fmt.Errorf("the common name must be %s, with an agent name of at most %d characters and no colon",
			Agent{Cluster: cluster, Name: "<agent>"}.User(), maxAgentName)
	}
	groups := slices.DeleteFunc(slices.Clone(request.Subject.Organization), func(group string) bool { return group == AgentsGroup })
	if !slices.Equal(groups, []string{ClusterGroup(cluster)}) {
		return AgentRequest{}, fmt.Errorf("the organizations must be %s and, optionally, %s", ClusterGroup(cluster), AgentsGroup)
	}
	if len(request.Subject.Names) != 1+len(request.Subject.Organization) {
		return AgentRequest{}, errors.New("the subject must hold only one common name and the organizations")
	}
	if len(request.DNSNames)+len(request.IPAddresses)+len(request.EmailAddresses)+len(request.URIs) > 0 {
		return AgentRequest{}, errors.New("it must have no subject alternative names")
	}
	if err := CheckKey(request); err != nil {
		return AgentRequest{}, err
	}
	return AgentRequest{Agent: agent, CertificateRequest: request}, nil
}

// CheckClientUsages refuses usages that go beyond those of a TLS client.
func CheckClientUsages(usages []certificatesv1.KeyUsage) error {
	for _, usage := range usages {
		switch usage {
		case certificatesv1.UsageClientAuth, certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment:
		default:
			return fmt.Errorf("the usage %q is not that of a client", usage)
		}
	}
	if !slices.Contains(usages, certificatesv1.UsageClientAuth) {
		return fmt.Errorf("the usages must include %q", certificatesv1.UsageClientAuth)
	}
	return nil
}

// CheckKey refuses a key that is too weak to certify.
func CheckKey(request *x509.CertificateRequest) error {
	if !strongKey(request) {
		return errors.New("the key must be Ed25519, ECDSA of at least 256 bits or RSA of at least 2048")
	}
	return nil
}

func strongKey(request *x509.CertificateRequest) bool {
	switch key := request.PublicKey.(type) {
	case *ecdsa.PublicKey:
		return key.Params().BitSize >= 256
	case *rsa.PublicKey:
		return key.N.BitLen() >= 2048
	case ed25519.PublicKey:
		return true
	default:
		return false
	}
}

package identity

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"slices"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

func FuzzNames(f *testing.F) {
	f.Add(subjectPrefix+"edge:agent", subjectPrefix+"edge")
	f.Add(subjectPrefix+"cluster:edge:addon:a:agent:b", subjectPrefix+"cluster")
	f.Add("system:bootstrap:abcdef", strings.Join(Joiner{AutoApprove: true, Cluster: "edge"}.Groups(), ","))
	f.Fuzz(func(t *testing.T, name, groupList string) {
		groups := strings.Split(groupList, ",")
		if agent, ok := AgentOf(&user.DefaultInfo{Name: name, Groups: groups}); ok {
			if agent.User() != name || !slices.Contains(groups, ClusterGroup(agent.Cluster)) || strings.Contains(agent.Cluster+agent.Name, ":") {
				t.Fatalf("%q in %q passes for %+v", name, groups, agent)
			}
		}
		if joiner, ok := ParseJoiner(name, groups); ok && !joiner.Local {
			if again, _ := ParseJoiner("token", joiner.Groups()); again != joiner || joiner.AutoApprove && !slices.Contains(groups, autoApproveGroup) {
				t.Fatalf("%q in %q has the powers %+v", name, groups, joiner)
			}
		}
	})
}

// requireConfined fails if the checks pass a request that could act as more than its cluster's agent.
func requireConfined(t *testing.T, cluster string, der []byte) {
	t.Helper()
	csr := &certificatesv1.CertificateSigningRequest{
		Labels: map[string]string{clusterv1.ClusterNameLabelKey: cluster},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}),
			SignerName: certificatesv1.KubeAPIServerClientSignerName, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth},
		},
	}
	parsed, err := x509.ParseCertificateRequest(der)
	if err == nil {
		// Kubernetes' signer takes whatever this does not claim.
		if _, isAgent := AgentOf(&user.DefaultInfo{Name: parsed.Subject.CommonName, Groups: parsed.Subject.Organization}); isAgent && !IsAgentRequest(csr) {
			t.Fatalf("%s would be signed unchecked", parsed.Subject)
		}
	}
	request, err := ParseAgentRequest(csr)
	if err != nil {
		return
	}
	agent, ok := AgentOf(&user.DefaultInfo{Name: request.Subject.CommonName, Groups: request.Subject.Organization})
	foreign := slices.ContainsFunc(request.Subject.Organization, func(group string) bool { return group != AgentsGroup && group != ClusterGroup(cluster) })
	if !ok || agent.Cluster != cluster || foreign || len(request.DNSNames)+len(request.URIs) > 0 {
		t.Fatalf("%s passes for an agent of %q", request.Subject, cluster)
	}
}

func requestFor(commonName, groups string) ([]byte, error) {
	subject := pkix.Name{CommonName: commonName, Organization: strings.Split(groups, ",")}
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: subject}, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
}

func FuzzRequestSubjects(f *testing.F) {
	f.Add("edge", subjectPrefix+"edge:a", subjectPrefix+"edge,"+AgentsGroup)
	f.Add("edge", subjectPrefix+"edge:a", subjectPrefix+"edge,system:masters")
	f.Add("edge", subjectPrefix+"other:a", subjectPrefix+"other")
	f.Fuzz(func(t *testing.T, cluster, commonName, groups string) {
		if der, err := requestFor(commonName, groups); err == nil {
			requireConfined(t, cluster, der)
		}
	})
}

func FuzzRequestBytes(f *testing.F) {
	der, err := requestFor(subjectPrefix+"edge:a", subjectPrefix+"edge,"+AgentsGroup)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(der)
	f.Fuzz(func(t *testing.T, der []byte) { requireConfined(t, "edge", der) })
}

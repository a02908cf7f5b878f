package identity

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/util/cert"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

func newRequest(t *testing.T, curve elliptic.Curve, cluster string, subject pkix.Name) *certificatesv1.CertificateSigningRequest {
	t.Helper()
	key, err := ecdsa.GenerateKey(curve, cryptorand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	request, err := cert.MakeCSR(key, &subject, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return &certificatesv1.CertificateSigningRequest{
		Labels: map[string]string{clusterv1.ClusterNameLabelKey: cluster},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: certificatesv1.KubeAPIServerClientSignerName, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth},
		},
	}
}

// Whatever subject would sign in as an agent is kept from Kubernetes' signer,
// and a valid request yields the labelled cluster's agent and no other group.
func TestRequestsAgreeWithSignIn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pick := func(tails ...string) string { return subjectPrefix + tails[random.IntN(len(tails))] }
	valid := 0
	for range 1000 {
		subject := pkix.Name{CommonName: pick("a:x", "a:x", "ab:x", "a:x:y", "a:", ":x", "a")}
		for range random.IntN(4) {
			subject.Organization = append(subject.Organization, pick("a", "a", "ab", "managed-clusters", "cluster:a:addon:x"))
		}
		csr := newRequest(t, elliptic.P256(), "a", subject)
		agent, signsIn := AgentOf(&user.DefaultInfo{Name: subject.CommonName, Groups: subject.Organization})
		if signsIn && !IsAgentRequest(csr) {
			t.Fatalf("%v signs in as an agent, but is no agent request", subject)
		}
		request, err := ParseAgentRequest(csr)
		if err != nil {
			continue
		}
		valid++
		if !signsIn || request.Agent != agent || agent.Cluster != "a" || agent.User() != subject.CommonName {
			t.Fatalf("%v passed as %v", subject, request.Agent)
		}
		for _, group := range subject.Organization {
			if group != ClusterGroup("a") && group != AgentsGroup {
				t.Fatalf("%v passed with the group %s", subject, group)
			}
		}
	}
	if valid < 10 {
		t.Fatalf("only %d requests were valid", valid)
	}
}

func TestParseAgentRequestNamesTheFault(t *testing.T) {
	subject := pkix.Name{CommonName: Agent{"a", "x"}.User(), Organization: []string{ClusterGroup("a")}}
	withUnit := subject
	withUnit.OrganizationalUnit = []string{"ops"}
	garbled, unused := newRequest(t, elliptic.P256(), "a", subject), newRequest(t, elliptic.P256(), "a", subject)
	garbled.Spec.Request, unused.Spec.Usages = []byte("text"), nil
	for fault, csr := range map[string]*certificatesv1.CertificateSigningRequest{
		"256 bits":             newRequest(t, elliptic.P224(), "a", subject),
		"only one common name": newRequest(t, elliptic.P256(), "a", withUnit),
		"PEM":                  garbled,
		"client auth":          unused,
	} {
		if _, err := ParseAgentRequest(csr); err == nil || !strings.Contains(err.Error(), fault) {
			t.Errorf("want an error about %q, got %v", fault, err)
		}
	}
}

func TestJoinerTravelsInTokenGroups(t *testing.T) {
	for _, joiner := range []Joiner{{}, {AutoApprove: true}, {Cluster: "auto-approve"}, {AutoApprove: true, Cluster: strings.Repeat("a", 63)}} {
		if parsed, ok := ParseJoiner("system:bootstrap:abcdef", joiner.Groups()); !ok || parsed != joiner {
			t.Errorf("%+v came back as %+v", joiner, parsed)
		}
		for _, group := range joiner.Groups() {
			if err := bootstraputil.ValidateBootstrapGroupName(group); err != nil {
				t.Error(err)
			}
		}
	}
	if _, ok := ParseJoiner(wire.LocalSpokeUser("a"), []string{autoApproveGroup}); ok {
		t.Error("a user outside the bootstrap group is a joiner")
	}
}

func TestBindingTravelsInAURI(t *testing.T) {
	binding := NewBinding("uid", "enrollment")
	uri, err := url.Parse(binding.URI().String())
	if err != nil {
		t.Fatal(err)
	}
	if !BindingOf(&x509.Certificate{URIs: []*url.URL{uri}}).Matches(binding) || binding.Matches(NewBinding("other", "enrollment")) {
		t.Errorf("%s does not match exactly itself", uri)
	}
	if NewBinding("uid", "").Matches(BindingOf(&x509.Certificate{})) {
		t.Error("an unbound certificate matches a vacant cluster")
	}
}

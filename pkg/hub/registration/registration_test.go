package registration

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/ptr"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newKey(t *testing.T) *ecdsa.PrivateKey {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader)
	must(t, err)
	return key
}

func newCluster() *clusterv1.ManagedCluster {
	return &clusterv1.ManagedCluster{Name: "c", UID: "uid", Annotations: map[string]string{}}
}

// newCandidate returns request number n, filed n seconds after the start.
func newCandidate(t *testing.T, n int, agent string) candidate {
	t.Helper()
	subject := &pkix.Name{CommonName: identity.Agent{Cluster: "c", Name: agent}.User(), Organization: []string{identity.ClusterGroup("c")}}
	pem, err := cert.MakeCSR(newKey(t), subject, nil, nil)
	must(t, err)
	csr := &certificatesv1.CertificateSigningRequest{
		Name: fmt.Sprint(n), UID: types.UID(fmt.Sprint("uid-", n)), ResourceVersion: fmt.Sprint(n + 1),
		CreationTimestamp: metav1.NewTime(start.Add(time.Duration(n) * time.Second)), Labels: map[string]string{clusterv1.ClusterNameLabelKey: "c"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: pem, SignerName: certificatesv1.KubeAPIServerClientSignerName, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth},
		},
	}
	request, err := identity.ParseAgentRequest(csr)
	must(t, err)
	return candidate{AgentRequest: request, csr: csr}
}

func approve(c candidate) candidate {
	c.csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved, Status: "True"}}
	return c
}

// In any order of requests, approvals, acceptances and denials, a certificate
// goes only to an accepted cluster, and a second one only on an explicit order.
func TestNoHistoryLetsASecondJoinerIn(t *testing.T) {
	replacements := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 4))
		cluster, signed := newCluster(), 0
		ordered := map[types.UID]bool{}
		var open []candidate
		for step := range 25 {
			switch action := random.IntN(6); {
			case action < 2 || len(open) == 0:
				c := newCandidate(t, step, fmt.Sprint("agent", random.IntN(2)))
				c.automatic = random.IntN(4) == 0
				open = append(open, c)
			case action < 4:
				approve(open[random.IntN(len(open))])
			case action == 4:
				cluster.Spec.HubAcceptsClient = random.IntN(2) == 0
				cluster.Annotations[standing.DeniedAnnotation] = fmt.Sprint(!cluster.Spec.HubAcceptsClient)
			default:
				uid := open[random.IntN(len(open))].csr.UID
				cluster.Annotations[standing.AdmitAnnotation], ordered[uid] = string(uid), true
			}

			wasDenied, admitted := standing.Denied(cluster), choose(cluster, open)
			if admitted != nil {
				enroll(cluster, admitted, start)
				if (wasDenied && !ordered[admitted.csr.UID]) || (!admitted.automatic && !standing.Approved(admitted.csr)) {
					t.Fatalf("seed %d: request %s got in unasked", seed, admitted.csr.Name)
				}
			}
			setAcceptance(cluster, cluster.Spec.HubAcceptsClient, nil)
			open = slices.DeleteFunc(open, func(c candidate) bool {
				verdict := judge(cluster, c.csr, c.AgentRequest, cluster.Spec.HubAcceptsClient)
				if !verdict.sign {
					if verdict.message == "" {
						t.Fatalf("seed %d: request %s waits with no reason", seed, c.csr.Name)
					}
					return false
				}
				if signed++; !cluster.Spec.HubAcceptsClient || (signed > 1 && !ordered[c.csr.UID]) {
					t.Fatalf("seed %d: request %s was signed as number %d", seed, c.csr.Name, signed)
				}
				return true
			})
		}
		replacements += max(0, signed-1)
	}
	if replacements == 0 {
		t.Fatal("no history had a replacement")
	}
}

func TestRestartedAgentsLatestRequestWins(t *testing.T) {
	cluster := newCluster()
	cluster.Spec.HubAcceptsClient = true
	candidates := []candidate{approve(newCandidate(t, 0, "a")), approve(newCandidate(t, 1, "a")), approve(newCandidate(t, 2, "b"))}
	chosen := choose(cluster, candidates)
	if chosen != &candidates[1] {
		t.Fatalf("chose %+v", chosen)
	}
	enroll(cluster, chosen, start)
	requests := []certificatesv1.CertificateSigningRequest{*candidates[0].csr, *candidates[1].csr, *candidates[2].csr}
	if got := surplus(cluster, requests, start); !slices.Equal(got, []string{"0"}) {
		t.Errorf("would delete %v", got)
	}
	if got := surplus(cluster, requests, start.Add(2*requestLifetime)); !slices.Equal(got, []string{"0", "2"}) {
		t.Errorf("two days on, would delete %v", got)
	}
}

func TestSurplusKeepsAStockAgentBelowItsLimit(t *testing.T) {
	cluster := newCluster()
	cluster.Annotations[standing.EnrollmentAnnotation] = "current"
	random := rand.New(rand.NewPCG(5, 5))
	for range 50 {
		var requests []certificatesv1.CertificateSigningRequest
		var latest string
		var revoked []string
		for n := range random.IntN(30) {
			csr := newCandidate(t, n, "a").csr
			csr.CreationTimestamp.Time = start
			switch random.IntN(3) {
			case 0:
				csr.Spec.Extra = map[string]certificatesv1.ExtraValue{identity.BindingKey: {string(standing.Binding(cluster))}}
				csr.Status.Certificate, latest = []byte("issued"), csr.Name
			case 1:
				csr.Spec.Extra = map[string]certificatesv1.ExtraValue{identity.BindingKey: {"uid:replaced"}}
				revoked = append(revoked, csr.Name)
			}
			requests = append(requests, *csr)
		}
		standing.SortRequests(requests)
		deleted := surplus(cluster, requests, start)
		if len(requests)-len(deleted) >= 10 || slices.Contains(deleted, latest) || slices.ContainsFunc(revoked, func(name string) bool { return !slices.Contains(deleted, name) }) {
			t.Fatalf("of %d requests, with %s signed last and %v revoked, would delete %v", len(requests), latest, revoked, deleted)
		}
	}
}

func TestSignBoundsTheLifetime(t *testing.T) {
	key := newKey(t)
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "ca", NotBefore: start.Add(-time.Hour)}, key)
	must(t, err)
	opts, request := Options{Authority: func() pki.Pair { return pki.Pair{Chain: pki.Certificates{ca}, Key: key} }, CertificateLifetime: 24 * time.Hour}, newCandidate(t, 0, "a").AgentRequest
	roots := x509.NewCertPool()
	roots.AddCert(ca)
	for _, test := range []struct {
		now                time.Time
		asked              *int32
		lifetime, backdate time.Duration
	}{
		{start, nil, 24 * time.Hour, 5 * time.Minute},
		{start, ptr.To[int32](1 << 30), 24 * time.Hour, 5 * time.Minute},
		{start, ptr.To[int32](600), 10 * time.Minute, time.Minute},
		{ca.NotAfter.Add(-time.Hour), nil, time.Hour, 5 * time.Minute},
	} {
		pem, err := opts.sign(request, "uid:e", test.asked, test.now)
		must(t, err)
		leaves, err := cert.ParseCertsPEM(pem)
		must(t, err)
		leaf := leaves[0]
		_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: test.now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
		must(t, err)
		if leaf.NotAfter.Sub(test.now) != test.lifetime || test.now.Sub(leaf.NotBefore) != test.backdate || leaf.IsCA || identity.BindingOf(leaf) != "uid:e" {
			t.Errorf("%+v: valid from %s to %s for %v", test, leaf.NotBefore, leaf.NotAfter, leaf.URIs)
		}
	}
	if _, err := opts.sign(request, "uid:e", nil, ca.NotAfter); err == nil {
		t.Error("an expired authority signed")
	}
}

func TestGraceRunsOnlyWhileTheHubListens(t *testing.T) {
	m, cluster, now := newMemory(), newCluster(), start
	report := func(status metav1.ConditionStatus) {
		meta.SetStatusCondition(&cluster.Status.Conditions, metav1.Condition{Type: clusterv1.ManagedClusterConditionAvailable, Status: status})
	}
	listen := func(seconds int) {
		for range seconds {
			now = now.Add(time.Second)
			m.tick(now)
		}
	}
	want := func(when string, seconds time.Duration) {
		t.Helper()
		if left, _ := m.liveness(cluster, now); left != seconds*time.Second {
			t.Fatalf("%s, %s are left instead of %ds", when, left, seconds)
		}
	}
	report(metav1.ConditionTrue)
	want("at the start", 300)
	listen(200)
	want("after silence", 100)
	m.heartbeat(cluster, now, time.Hour)
	listen(1)
	want("after a heartbeat", 299)
	now = now.Add(time.Hour)
	want("after a freeze", 300)
	listen(310)
	want("after more silence", -10)
	report(metav1.ConditionUnknown)
	want("once given up", -10)
	report(metav1.ConditionTrue)
	want("when the agent reports again", 300)
	listen(50)
	cluster.Spec.LeaseDurationSeconds = 2
	want("with a shorter lease", 10)
}

func TestMemoryKnowsWhenTheCacheIsBehind(t *testing.T) {
	m, cluster := newMemory(), newCluster()
	cluster.ResourceVersion = "10"
	m.wrote("c", cluster)
	for _, step := range []struct {
		cached string
		behind bool
	}{{"9", true}, {"10", false}} {
		if cluster.ResourceVersion = step.cached; m.behind("c", cluster, nil) != step.behind {
			t.Errorf("with version %s cached, behind is not %t", step.cached, step.behind)
		}
	}
	if len(m.written) > 0 {
		t.Errorf("still remembers %v", m.written)
	}
}

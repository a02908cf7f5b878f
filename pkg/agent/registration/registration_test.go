package registration

import (
	"crypto/x509"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/version"
)

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestRenewalIsDueWellWithinTheLifetime(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	issued := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for range 1000 {
		life := time.Second + time.Duration(random.Int64N(int64(10*365*24*time.Hour))>>random.IntN(30))
		certificate := &x509.Certificate{
			NotBefore: issued.Add(-5 * time.Minute), NotAfter: issued.Add(life), Signature: fmt.Append(nil, random.Uint64()),
		}
		if share := float64(renewalTime(certificate, issued).Sub(issued)) / float64(life); share < 0.59 || share > 0.71 {
			t.Fatalf("a certificate of %s is due after %.2f of it", life, share)
		}
	}
	// With a clock that runs far ahead, every new certificate looks expired.
	if due := renewalTime(&x509.Certificate{NotAfter: issued.Add(-time.Hour)}, issued); due.Sub(issued) < time.Minute {
		t.Errorf("the agent would renew again after %s", due.Sub(issued))
	}
}

func TestTokenFileMayComeFromAnyEditor(t *testing.T) {
	const token = "abcdef.0123456789abcdef"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(token + "\r\n")
	if err != nil {
		t.Fatal(err)
	}
	for _, content := range []string{token, token + "\n", "\ufeff" + token + "\r\n", "  " + token + " \n\n", wide} {
		if got, err := (Bootstrap{TokenFile: writeFile(t, content)}).ReadToken(); got != token {
			t.Errorf("%q gives %q, %v", content, got, err)
		}
	}
	for _, content := range []string{"", token + "x", token + "\n" + token, "Bearer " + token} {
		if _, err := (Bootstrap{TokenFile: writeFile(t, content)}).ReadToken(); err == nil || strings.Contains(err.Error(), token[7:]) {
			t.Errorf("%q gives the error %v", content, err)
		}
	}
}

func TestBootstrapKubeconfigMustVerifyTheHub(t *testing.T) {
	for want, cluster := range map[string]string{
		"insecure-skip-tls-verify": `{server: "https://hub.test", insecure-skip-tls-verify: true}`,
		"must look like https://":  `{server: "http://hub.test"}`,
	} {
		file := writeFile(t, "current-context: c\ncontexts: [{name: c, context: {cluster: hub}}]\nclusters: [{name: hub, cluster: "+cluster+"}]")
		if _, err := (Bootstrap{Kubeconfig: file}).read(hubEntry{}).connect(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", cluster, err)
		}
	}
}

func TestCredentialKeepsWhatAStockAgentCompares(t *testing.T) {
	entry := clientcmdapi.Cluster{Server: "https://hub.test/", CertificateAuthorityData: []byte("CA"), ProxyURL: "http://proxy.test"}
	files, err := credential{
		clusterName: "edge", agentID: "a1", hub: hubEntry{name: "their-name", Cluster: entry},
		certificatePEM: []byte("certificate"), keyPEM: []byte("key"),
		Format: recordFormat, stored: map[string][]byte{"foreign": []byte("kept")},
	}.encode()
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"tls.crt": "certificate", "tls.key": "key", "cluster-name": "edge", "agent-name": "a1", "foreign": "kept"} {
		if string(files[name]) != want {
			t.Errorf("%s is %q, want %q", name, files[name], want)
		}
	}
	kubeconfig, err := clientcmd.Load(files["kubeconfig"])
	if err != nil {
		t.Fatal(err)
	}
	entry.Extensions = kubeconfig.Clusters["their-name"].Extensions
	if diff := cmp.Diff(&entry, kubeconfig.Clusters[kubeconfig.Contexts[kubeconfig.CurrentContext].Cluster]); diff != "" {
		t.Error(diff)
	}

	files[recordFile] = []byte(`{"format":2}`)
	if _, err := Inspect(files); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("a later format gives %v", err)
	}
}

func TestUsedTokensAreBounded(t *testing.T) {
	var held credential
	for n := range 3 * maxUsedTokens {
		held.markUsed(invitation{fingerprint: fmt.Sprint(n / 2)})
	}
	last := invitation{fingerprint: fmt.Sprint((3*maxUsedTokens - 1) / 2)}
	if len(held.UsedTokens) != maxUsedTokens || !held.used(last) || held.used(invitation{fingerprint: "0"}) {
		t.Errorf("the record holds %v", held.UsedTokens)
	}
}

func TestSelectClaims(t *testing.T) {
	var claims []*clusterv1alpha1.ClusterClaim
	for _, name := range []string{"z.mine", "c", "id.k8s.io", "b", "empty", "private", standing.AgentClaim, "a"} {
		claims = append(claims, &clusterv1alpha1.ClusterClaim{Name: name, Spec: clusterv1alpha1.ClusterClaimSpec{Value: "v"}})
	}
	claims[4].Spec.Value, claims[5].Labels = "", map[string]string{spokeOnlyLabel: ""}
	for limit, want := range map[int][]string{2: {"a", "b"}, 9: {"a", "b", "c"}} {
		var got []string
		for _, claim := range selectClaims(claims, Options{MaxCustomClaims: &limit, ReservedClaimSuffixes: []string{".mine"}}) {
			got = append(got, claim.Name)
		}
		if want = append([]string{"id.k8s.io", "z.mine"}, want...); !slices.Equal(got, want) {
			t.Errorf("with a limit of %d: got %v, want %v", limit, got, want)
		}
	}
}

func TestFindingsKeepWhatOthersOwn(t *testing.T) {
	one, two := resource.MustParse("1"), resource.MustParse("2")
	cluster := &clusterv1.ManagedCluster{Status: clusterv1.ManagedClusterStatus{
		Conditions:    []metav1.Condition{{Type: "Foreign", Status: metav1.ConditionTrue}},
		Capacity:      clusterv1.ResourceList{"cpu": one, "gpu": one, "sockets": one},
		Allocatable:   clusterv1.ResourceList{"cpu": one, "gpu": one},
		ClusterClaims: []clusterv1.ManagedClusterClaim{{Name: "old"}},
	}}
	findings{}.applyTo(cluster)
	if len(cluster.Status.Capacity) != 3 {
		t.Fatalf("facts that are not known yet changed the status: %+v", cluster.Status)
	}
	claims := []clusterv1.ManagedClusterClaim{{Name: standing.AgentClaim, Value: version.Release}, {Name: "old"}}
	if diff := cmp.Diff(claims, cluster.Status.ClusterClaims); diff != "" {
		t.Errorf("before the cluster's claims are known: %s", diff)
	}
	findings{spoke: spokeFacts{capacity: clusterv1.ResourceList{"cpu": two}, allocatable: clusterv1.ResourceList{"cpu": one}}}.applyTo(cluster)
	if diff := cmp.Diff(clusterv1.ResourceList{"cpu": two, "sockets": one}, cluster.Status.Capacity); diff != "" {
		t.Error(diff)
	}
	if !meta.IsStatusConditionTrue(cluster.Status.Conditions, "Foreign") {
		t.Error("a foreign condition was lost")
	}
}

func TestABriefOutageLeavesAClusterAvailable(t *testing.T) {
	cluster := &clusterv1.ManagedCluster{}
	for _, step := range []struct {
		spoke spokeFacts
		want  metav1.ConditionStatus
	}{
		{spokeFacts{failure: "never answered"}, metav1.ConditionFalse},
		{spokeFacts{}, metav1.ConditionTrue},
		{spokeFacts{failure: "a blip"}, metav1.ConditionTrue},
		{spokeFacts{failure: "an outage", failureLasts: true}, metav1.ConditionFalse},
	} {
		if (findings{spoke: step.spoke}).applyTo(cluster); availability(cluster) != step.want {
			t.Fatalf("after %+v the cluster is %s", step.spoke, availability(cluster))
		}
	}
}

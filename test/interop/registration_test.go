//go:build interop

package interop

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// registrationDeliver runs a work with one ConfigMap, and returns both.
func registrationDeliver(t *testing.T, hub *harness.API, spoke *harness.Spoke, cluster string) (*workv1.ManifestWork, *corev1.ConfigMap) {
	t.Helper()
	name := harness.Name("delivered")
	manifest := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"default","name":%q}}`, name)
	work := &workv1.ManifestWork{Namespace: cluster, Name: name}
	work.Spec.Workload.Manifests = []workv1.Manifest{{Raw: manifest}}
	hub.Create(t, work)
	hub.WaitCondition(t, work, workv1.WorkAvailable, metav1.ConditionTrue)
	configMap := &corev1.ConfigMap{Namespace: "default", Name: name}
	harness.Must(t, spoke.Get(t, configMap))
	return work, configMap
}

func registrationRequests(t *testing.T, hub *harness.API, cluster string) []certificatesv1.CertificateSigningRequest {
	t.Helper()
	var list certificatesv1.CertificateSigningRequestList
	harness.Must(t, hub.Client.List(t.Context(), &list, client.MatchingLabels{clusterv1.ClusterNameLabelKey: cluster}))
	return list.Items
}

func clusteradmAccept(t *testing.T, hub *harness.API, cluster string) {
	t.Helper()
	harness.Eventually(t, "clusteradm accept", func() error {
		if len(registrationRequests(t, hub, cluster)) == 0 {
			return fmt.Errorf("%s has not asked", cluster)
		}
		return clusteradm(t, hub, "accept", "--clusters", cluster).Run(t).Err()
	})
	hub.WaitAvailable(t, cluster)
}

func clusteradmToken(t *testing.T, hub *harness.API, flags ...string) string {
	t.Helper()
	output := clusteradm(t, hub, append([]string{"get", "token"}, flags...)...).Run(t).OK(t)
	match := regexp.MustCompile(`--hub-token (\S+)`).FindStringSubmatch(output)
	if match == nil {
		t.Fatalf("clusteradm printed no token:\n%s", output)
	}
	return match[1]
}

func TestStockAgentJoinsOurHub(t *testing.T) {
	hub, spoke := harness.StartHub(t), harness.SharedSpoke(t, 0)
	plain := hub.Token(t)
	hub.Token(t, "--auto-approve")
	if found := clusteradmToken(t, hub.API, "--use-bootstrap-token"); found != plain {
		t.Error("clusteradm did not find the one token that needs an approval")
	}
	for form, token := range map[string]string{"service account": clusteradmToken(t, hub.API), "bootstrap token": plain} {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			name := harness.Name("stock")
			startStockAgent(t, spoke, name, hub.As(t, clientcmdapi.AuthInfo{Token: token}).Kubeconfig, "--status-sync-interval", "1s")
			clusteradmAccept(t, hub.API, name)
			work, configMap := registrationDeliver(t, hub.API, spoke, name)
			harness.Must(t, hub.Client.Delete(t.Context(), work))
			spoke.WaitGone(t, configMap)
			hub.WaitGone(t, work)
		})
	}
}

func TestOurAgentJoinsWithClusteradm(t *testing.T) {
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("ours")
	harness.StartAgent(t, spoke, name, "--hub", hub.URL, "--ca-hash", hub.CAHash(t), "--token", clusteradmToken(t, hub.API))
	clusteradmAccept(t, hub.API, name)
}

func TestOurAgentJoinsTheStockHub(t *testing.T) {
	hub, bootstrap := stockHub(t)
	spoke, name := harness.SharedSpoke(t, 0), harness.Name("ours")
	agent := harness.StartAgent(t, spoke, name, "--bootstrap-kubeconfig", bootstrap)
	clusteradmAccept(t, hub, name)
	_, configMap := registrationDeliver(t, hub, spoke, name)

	// The stock hub takes the cluster out of the agent's sight before its works are gone.
	agent.Stop(t)
	cluster := &clusterv1.ManagedCluster{Name: name}
	harness.Must(t, hub.Client.Delete(t.Context(), cluster))
	hub.WaitCondition(t, cluster, clusterv1.ManagedClusterConditionDeleting, metav1.ConditionFalse)
	agent.Start(t)
	spoke.WaitGone(t, configMap)
	hub.WaitGone(t, cluster)
	agent.WaitLog(t, "was removed", "make a new token")

	id, secret := rand.String(6), rand.String(16)
	token := &corev1.Secret{
		Namespace: "kube-system", Name: "bootstrap-token-" + id, Type: corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{"token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true", "auth-extra-groups": wire.BootstrapGroup},
	}
	hub.Create(t, token)
	agent.Args = append(agent.Args, "--bootstrap-kubeconfig", hub.As(t, clientcmdapi.AuthInfo{Token: id + "." + secret}).Kubeconfig)
	agent.Restart(t)
	clusteradmAccept(t, hub, name)
	harness.Must(t, errors.Join(hub.Client.Delete(t.Context(), token), hub.Client.Delete(t.Context(), cluster)))
}

// TestOurAgentNeedsTheCAOfAStockHub covers a hub that shows its CA neither in
// cluster-info, to anonymous clients, nor in its chain.
func TestOurAgentNeedsTheCAOfAStockHub(t *testing.T) {
	hub, bootstrap := stockHub(t)
	spoke, name := harness.SharedSpoke(t, 0), harness.Name("ours")
	flags := []string{"--hub", hub.Config.Host, "--token", harness.Connect(t, bootstrap).Config.BearerToken}
	pinned := harness.StartAgent(t, spoke, name, slices.Concat(flags, []string{"--ca-hash", hub.CAHash(t)})...)
	pinned.WaitLog(t, "token was not sent", "--ca-file")
	pinned.Stop(t)

	ca := filepath.Join(t.TempDir(), "ca.crt")
	harness.Must(t, os.WriteFile(ca, hub.Config.CAData, 0o600))
	harness.StartAgent(t, spoke, name, slices.Concat(flags, []string{"--ca-file", ca})...)
	clusteradmAccept(t, hub, name)
	harness.Must(t, hub.Client.Delete(t.Context(), &clusterv1.ManagedCluster{Name: name}))
}

// TestAgentsTakeOverEachOthersCredential swaps the stock agent for ours, lets
// ours renew the certificate, and swaps back.
func TestAgentsTakeOverEachOthersCredential(t *testing.T) {
	hub, spoke, name := harness.StartHub(t, "--certificate-lifetime", "90s"), harness.SharedSpoke(t, 0), harness.Name("swap")
	token := hub.Token(t, "--auto-approve")
	bootstrap := hub.As(t, clientcmdapi.AuthInfo{Token: token}).Kubeconfig
	stock := startStockAgent(t, spoke, name, bootstrap, "--status-sync-interval", "1s")
	cluster := hub.WaitAvailable(t, name)
	work, configMap := registrationDeliver(t, hub.API, spoke, name)
	uid := configMap.UID
	stock.Kill(t)
	// From here on neither agent could join again.
	hub.CLI(t, "token", "revoke", token[:6])

	ours := harness.CLI(t, "agent", "--spoke-kubeconfig", spoke.Kubeconfig, "--hub-kubeconfig-secret", stock.Secret, "--bootstrap-kubeconfig", bootstrap).Start(t, "our agent")
	ours.WaitLog(t, "cluster "+name+" has joined")
	secondWork, second := registrationDeliver(t, hub.API, spoke, name)
	harness.EventuallyWithin(t, harness.Timeout+90*time.Second, "a renewal", func() error {
		harness.Must(t, hub.Get(t, cluster))
		return harness.Contains(fmt.Sprint(cluster.Status.Conditions), "ClientCertificateUpdated")
	})
	ours.Stop(t)

	// In a pod the stock agent starts with an empty directory, and fills it from the Secret.
	harness.Must(t, os.RemoveAll(stock.Args[slices.Index(stock.Args, "--hub-kubeconfig-dir")+1]))
	stock.Start(t)
	harness.Must(t, hub.Client.Delete(t.Context(), secondWork))
	spoke.WaitGone(t, second)
	if harness.Must(t, spoke.Get(t, configMap)); configMap.UID != uid {
		t.Error("the delivered object was made anew")
	}
	harness.Must(t, hub.Client.Delete(t.Context(), work))
	spoke.WaitGone(t, configMap)
	for _, request := range registrationRequests(t, hub.API, name) {
		if user := request.Spec.Username; !strings.HasSuffix(user, stock.ID) && !strings.HasSuffix(user, token[:6]) {
			t.Errorf("request %s is from %s, so the identity changed", request.Name, user)
		}
	}
}

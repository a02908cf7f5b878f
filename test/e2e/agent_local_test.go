package e2e

import (
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestLocalSpokes(t *testing.T) {
	t.Parallel()
	spoke := harness.SharedSpoke(t, 0)
	proxy := harness.StartProxy(t, spoke.Port)
	proxy.Cut()
	hub := harness.StartHub(t, "--local-spoke", "near="+spoke.Kubeconfig, "--local-spoke", "far="+kubeconfigThrough(t, spoke, proxy))

	hub.WaitAvailable(t, "near")
	delivered := deliverConfigMap(t, hub.API, spoke, "near")
	far := hub.WaitCondition(t, agentCluster("far"), clusterv1.ManagedClusterConditionAvailable, metav1.ConditionFalse)
	harness.Must(t, harness.Contains(far.Message, proxy.URL))
	proxy.Restore()
	hub.WaitAvailable(t, "far")

	hub.CLI(t, "remove", "far", "--yes")
	hub.WaitLog(t, "cluster far was removed", "To join again, delete secret kube-system/local-spoke-far")
	hub.Restart(t)
	hub.WaitLog(t, "cluster near has joined", "cluster far was removed")
	staysAway(t, hub, "far")
	stillDelivered(t, spoke, delivered)
	harness.Must(t, hub.Client.Delete(t.Context(), deliveringWork("near", delivered)))
	spoke.WaitGone(t, delivered)

	hub.Kubectl(t, "-n", "kube-system", "delete", "secret", "local-spoke-far")
	hub.WaitAvailable(t, "far")
}

func TestLocalSpokeFlagsAreChecked(t *testing.T) {
	kubeconfig := harness.SharedSpoke(t, 0).Kubeconfig
	for want, flags := range map[string][]string{
		"NAME=KUBECONFIG":  {"--local-spoke", kubeconfig},
		"no such file":     {"--local-spoke", "a=" + kubeconfig + ".missing"},
		"names no cluster": {"--local-spoke", "a=" + agentFile(t, "")},
		"is reserved":      {"--local-spoke", "default=" + kubeconfig},
		"its own name":     {"--local-spoke", "a=" + kubeconfig, "--local-spoke", "a=" + kubeconfig},
	} {
		harness.NewHub(t, flags...).Run(t).Fails(t, want)
	}
}

func TestLocalSpokesOfTwoHubsShareNothing(t *testing.T) {
	t.Parallel()
	host := harness.SharedSpoke(t, 0)
	system := &corev1.Namespace{Name: "kube-system"}
	harness.Must(t, host.Get(t, system))
	name := string(system.UID)

	// The hubs take turns on one port, as two pods both have 127.0.0.1:9443.
	flags := []string{"--self-management", "--host-kubeconfig", host.Kubeconfig}
	first := harness.StartHub(t, flags...)
	if _, marked := first.WaitAvailable(t, name).Labels[wire.SelfManagementLabel]; !marked {
		t.Error("the hosting cluster lacks its label")
	}
	delivered := deliverConfigMap(t, first.API, host, name)
	first.Stop(t)
	if log := first.Logs(); strings.Contains(log, "level=ERROR") || strings.Contains(log, "level=WARN") {
		t.Errorf("a healthy hub complains:\n%s", log)
	}

	second := harness.StartHub(t, append(flags, "--port", first.URL[strings.LastIndex(first.URL, ":")+1:])...)
	second.WaitAvailable(t, name)
	namesake := agentWork(t, name, &corev1.ServiceAccount{
		APIVersion: "v1", Kind: "ServiceAccount", Namespace: "default", Name: delivered.Name,
	})
	second.Create(t, namesake)
	second.WaitCondition(t, namesake, "Available", metav1.ConditionTrue)
	second.CLI(t, "remove", name, "--yes")
	stillDelivered(t, host, delivered)
}

func TestLocalSpokesFollowTheLeaderOfReplicas(t *testing.T) {
	t.Parallel()
	spoke := harness.SharedSpoke(t, 0)
	flags := []string{serverStartEtcd(t, 1).flag(t, "/local"), "--local-spoke", "near=" + spoke.Kubeconfig}
	first := harness.StartHub(t, flags...)
	first.WaitAvailable(t, "near")
	delivered := deliverConfigMap(t, first.API, spoke, "near")
	owners := delivered.OwnerReferences

	second := harness.StartHub(t, flags...)
	first.Stop(t)
	second.WaitLog(t, "cluster near has joined")
	deliverConfigMap(t, second.API, spoke, "near")
	stillDelivered(t, spoke, delivered)
	if harness.Must(t, spoke.Get(t, delivered)); !reflect.DeepEqual(owners, delivered.OwnerReferences) {
		t.Errorf("the second replica passes for another hub: %v", delivered.OwnerReferences)
	}
	harness.Must(t, second.Client.Delete(t.Context(), deliveringWork("near", delivered)))
	spoke.WaitGone(t, delivered)
}

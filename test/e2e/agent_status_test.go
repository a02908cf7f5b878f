package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestAgentReportsVersionCapacityAndClaims(t *testing.T) {
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("facts")
	hub.Join(t, spoke, name, "--reserved-cluster-claim-suffixes", name, "--max-custom-cluster-claims", "0")
	version, err := spoke.Clientset.Discovery().ServerVersion()
	harness.Must(t, err)
	cluster := agentCluster(name)
	hub.WaitFor(t, cluster, func() error { return harness.Contains(cluster.Status.Version.Kubernetes, version.GitVersion) })

	// A resource of this test's own is not disturbed by other tests' nodes.
	widget := corev1.ResourceName("example.com/" + name)
	wantWidgets := func(capacity, allocatable int64) {
		t.Helper()
		hub.WaitFor(t, cluster, func() error {
			c, a := cluster.Status.Capacity[clusterv1.ResourceName(widget)], cluster.Status.Allocatable[clusterv1.ResourceName(widget)]
			if c.Value() != capacity || a.Value() != allocatable {
				return fmt.Errorf("capacity %s and allocatable %s, want %d and %d", &c, &a, capacity, allocatable)
			}
			return nil
		})
	}
	var nodes []*corev1.Node
	for range 2 {
		nodes = append(nodes, &corev1.Node{Name: harness.Name("node"), Status: corev1.NodeStatus{
			Capacity: corev1.ResourceList{widget: resource.MustParse("4")}, Allocatable: corev1.ResourceList{widget: resource.MustParse("3")},
		}})
	}
	spoke.Create(t, nodes[0], nodes[1])
	wantWidgets(8, 6)
	spoke.Update(t, nodes[0], func() { nodes[0].Spec.Unschedulable = true })
	wantWidgets(8, 3)
	harness.Must(t, spoke.Client.Delete(t.Context(), nodes[0]))
	harness.Must(t, spoke.Client.Delete(t.Context(), nodes[1]))
	wantWidgets(0, 0)

	wantClaims := func(want string) {
		t.Helper()
		hub.WaitFor(t, cluster, func() error {
			claims := slices.DeleteFunc(cluster.Status.ClusterClaims, func(c clusterv1.ManagedClusterClaim) bool { return !strings.Contains(c.Name, name) })
			return harness.Contains(fmt.Sprint(claims), want)
		})
	}
	claim := &clusterv1alpha1.ClusterClaim{Name: "region." + name, Spec: clusterv1alpha1.ClusterClaimSpec{Value: "north"}}
	custom := &clusterv1alpha1.ClusterClaim{Name: name + ".custom", Spec: claim.Spec}
	spoke.Create(t, custom, claim)
	wantClaims("[{region." + name + " north}]")
	spoke.Update(t, claim, func() { claim.Labels = map[string]string{"open-cluster-management.io/spoke-only": ""} })
	wantClaims("[]")
	harness.Must(t, errors.Join(spoke.Client.Delete(t.Context(), claim), spoke.Client.Delete(t.Context(), custom)))
}

func TestAgentKeepsManagedNamespaces(t *testing.T) {
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("spaces")
	hub.Join(t, spoke, name)
	set := &clusterv1beta2.ManagedClusterSet{
		Name: name,
		Spec: clusterv1beta2.ManagedClusterSetSpec{ManagedNamespaces: []clusterv1.ManagedNamespaceConfig{{Name: name}}},
	}
	hub.Create(t, set)
	cluster := agentCluster(name)
	hub.Update(t, cluster, func() { cluster.Labels[clusterv1beta2.ClusterSetLabel] = name })
	hub.WaitFor(t, cluster, func() error {
		if entries := cluster.Status.ManagedNamespaces; len(entries) != 1 || !meta.IsStatusConditionTrue(entries[0].Conditions, "NamespaceAvailable") {
			return fmt.Errorf("have %+v", entries)
		}
		return nil
	})
	namespace := &corev1.Namespace{Name: name}
	wantMark := func(value string) {
		t.Helper()
		spoke.WaitFor(t, namespace, func() error {
			return harness.Contains(strings.Join(slices.Collect(maps.Values(namespace.Labels)), " "), value)
		})
	}
	wantMark("true")
	hub.Update(t, set, func() { set.Spec.ManagedNamespaces = nil })
	wantMark("false")
}

// kubeconfigThrough returns the spoke's kubeconfig with the proxy as server.
func kubeconfigThrough(t *testing.T, spoke *harness.Spoke, proxy *harness.Proxy) string {
	t.Helper()
	file, err := clientcmd.LoadFromFile(spoke.Kubeconfig)
	harness.Must(t, err)
	file.Clusters[file.Contexts[file.CurrentContext].Cluster].Server = proxy.URL
	content, err := clientcmd.Write(*file)
	harness.Must(t, err)
	return agentFile(t, string(content))
}

func TestAgentReportsAnOutageOfItsCluster(t *testing.T) {
	t.Parallel()
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("outage")
	proxy := harness.StartProxy(t, spoke.Port)
	agent := startProbedAgent(t, spoke, name, append(hub.JoinFlags(t, "--auto-approve"), "--spoke-kubeconfig", kubeconfigThrough(t, spoke, proxy))...)
	agent.waitReady(t)

	proxy.Cut()
	agent.waitRefusal(t, "API server at "+proxy.URL+" is not available")
	condition := hub.WaitCondition(t, agentCluster(name), clusterv1.ManagedClusterConditionAvailable, metav1.ConditionFalse)
	harness.Must(t, harness.Contains(condition.Reason+condition.Message, "ManagedClusterKubeAPIServerUnavailable", proxy.URL))
	proxy.Restore()
	hub.WaitAvailable(t, name)
	agent.waitReady(t)
}

//go:build containers

package containers

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

const agentName = hubName + "-agent"

// testLoadBalancedHub follows one hub through its life. The one node is its
// host and, under three names, its fleet.
func testLoadBalancedHub(t *testing.T, node *cluster) {
	r := node.newRelease(t)
	values := []string{"--set", "loadbalancer.enabled=true,enableSelfManagement=true,selfManagementClusterName=host", "--wait"}
	harness.Must(t, harness.Contains(r.apply(t, values...), "<pending>"))

	t.Log("While its load balancer is pending, the hub serves and manages its host.")
	harness.Must(t, harness.Contains(r.kubectl(t, "logs", "deploy/"+hubName), "load balancer", "NodePort"))
	inside := r.connectAs(t, "-kubeconfig", hubName+"."+r.namespace+".svc")
	inside.WaitAvailable(t, "host")
	workloads := []*appsv1.Deployment{runWorkload(t, node, inside, "host")}

	t.Log("It follows an address that appears and changes, with no restart.")
	pods := r.pods(t)
	var hub *harness.API
	for _, address := range []string{"198.19.2.1", "198.19.2.2"} {
		service := &corev1.Service{ObjectMeta: r.meta(hubName)}
		node.UpdateStatus(t, service, func() { service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: address}} })
		hub = r.connect(t, "https://"+address)
		harness.Must(t, harness.Contains(hub.CLI(t, "token", "create"), "--hub https://"+address))
	}
	if !r.pods(t).Equal(pods) {
		t.Fatal("the pod was replaced")
	}

	t.Log("One cluster joins by the printed command, and one by the agent chart.")
	node.explainOnFailure(t, agentName)
	join := strings.Fields(hub.CLI(t, "token", "create", "--auto-approve", "--cluster-name", "by-command"))
	node.CLI(t, join[slices.Index(join, "join"):]...)
	agentNamespace := node.namespace(t)
	node.explainOnFailure(t, agentNamespace)
	node.Kubectl(t, "-n", agentNamespace, "create", "secret", "generic", "join", "--from-literal=token="+hub.Token(t, "--auto-approve"))
	node.helm("install", "agent", chart(t, agentName), "--namespace", agentNamespace, "--wait", "--timeout=3m",
		"--set", "clusterName=by-chart,tokenSecret=join,hub.url="+hub.Config.Host+",hub.caHash="+hub.CAHash(t)).Run(t).OK(t)
	for _, name := range []string{"by-command", "by-chart"} {
		hub.WaitAvailable(t, name)
		workloads = append(workloads, runWorkload(t, node, hub, name))
	}
	running := workloadPods(t, node, workloads)
	requireIntactFleet := func(clusters ...string) {
		t.Helper()
		harness.Eventually(t, "the hub, with the first kubeconfig", hub.Ready)
		for _, name := range clusters {
			harness.DeliverConfigMap(t, hub, name, node.API)
		}
		if now := workloadPods(t, node, workloads); !slices.Equal(now, running) {
			t.Fatalf("the delivered pods went from %v to %v", running, now)
		}
	}

	t.Log("Upgrades keep the CA and the data.")
	r.apply(t, values...)
	if !r.pods(t).Equal(pods) {
		t.Fatal("an upgrade that changes nothing replaced the pod")
	}
	r.apply(t, append(values, "--set", "podAnnotations.revision=two")...)
	if r.pods(t).IsSuperset(pods) {
		t.Fatal("the upgrade did not replace the pod")
	}
	requireIntactFleet("host", "by-command", "by-chart")

	t.Log("With every token gone, the pods of the hub and the agents are deleted.")
	hub.Kubectl(t, "-n", "kube-system", "delete", "secrets", "--field-selector=type=bootstrap.kubernetes.io/token")
	for _, namespace := range []string{r.namespace, agentName, agentNamespace} {
		node.Kubectl(t, "-n", namespace, "delete", "pods", "--all")
	}
	r.kubectl(t, "rollout", "status", "deployment/"+hubName)
	requireIntactFleet("host", "by-command", "by-chart")

	t.Log("unjoin removes one agent, and neither its workloads nor the other agent.")
	harness.Must(t, harness.Contains(node.CLI(t, "unjoin", "--yes"), agentName, "stay"))
	node.WaitGone(t, &appsv1.Deployment{Namespace: agentName, Name: agentName})
	hub.CLI(t, "remove", "by-command", "--yes", "--force")
	requireIntactFleet("host", "by-chart")

	t.Log("Uninstalling the agent chart keeps its workloads too.")
	node.helm("uninstall", "agent", "--namespace", agentNamespace, "--wait").Run(t).OK(t)
	requireIntactFleet("host")
}

// runWorkload delivers a Deployment, and waits until the kubelet runs its pod.
func runWorkload(t *testing.T, node *cluster, hub *harness.API, cluster string) *appsv1.Deployment {
	t.Helper()
	deployment := harness.Deployment(metav1.NamespaceDefault, sleepImage)
	work := hub.Deliver(t, cluster, deployment)
	node.WaitCondition(t, deployment, string(appsv1.DeploymentAvailable), metav1.ConditionTrue)
	hub.WaitCondition(t, work, "Ready", metav1.ConditionTrue)
	return deployment
}

func workloadPods(t *testing.T, node *cluster, workloads []*appsv1.Deployment) (names []string) {
	t.Helper()
	for _, workload := range workloads {
		harness.Must(t, node.Get(t, workload))
		names = append(names, node.Kubectl(t, "get", "pods", "--selector", metav1.FormatLabelSelector(workload.Spec.Selector), "-o", "name"))
	}
	return names
}

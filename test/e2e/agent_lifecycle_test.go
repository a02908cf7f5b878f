package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// agentWork returns a work that is named after the first of its objects.
func agentWork(t *testing.T, cluster string, objects ...client.Object) *workv1.ManifestWork {
	t.Helper()
	work := &workv1.ManifestWork{Namespace: cluster, Name: objects[0].GetName()}
	for _, object := range objects {
		raw, err := json.Marshal(object)
		harness.Must(t, err)
		work.Spec.Workload.Manifests = append(work.Spec.Workload.Manifests, workv1.Manifest{Raw: raw})
	}
	return work
}

// deliverConfigMap returns the live object of a new work.
func deliverConfigMap(t *testing.T, hub *harness.API, spoke *harness.Spoke, cluster string, more ...client.Object) *corev1.ConfigMap {
	t.Helper()
	configMap := &corev1.ConfigMap{
		APIVersion: "v1", Kind: "ConfigMap",
		Namespace: "default", Name: harness.Name("delivered"),
		Data: map[string]string{"from": "hub"},
	}
	work := agentWork(t, cluster, append([]client.Object{configMap}, more...)...)
	hub.Create(t, work)
	hub.WaitCondition(t, work, workv1.WorkAvailable, metav1.ConditionTrue)
	spoke.WaitFor(t, configMap)
	return configMap
}

func deliveringWork(cluster string, delivered *corev1.ConfigMap) *workv1.ManifestWork {
	return &workv1.ManifestWork{Namespace: cluster, Name: delivered.Name}
}

// stillDelivered fails unless the very same object is on the spoke.
func stillDelivered(t *testing.T, spoke *harness.Spoke, delivered client.Object) {
	t.Helper()
	live := delivered.DeepCopyObject().(client.Object)
	harness.Must(t, spoke.Get(t, live))
	if live.GetUID() != delivered.GetUID() || live.GetDeletionTimestamp() != nil {
		t.Fatalf("%s was deleted", delivered.GetName())
	}
}

func staysAway(t *testing.T, hub *harness.Hub, cluster string) {
	t.Helper()
	harness.Consistently(t, 3*time.Second, "the cluster to stay away", func() error {
		if err := hub.Get(t, agentCluster(cluster)); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("it is back"), err)
		}
		return nil
	})
}

func TestAgentAndHubRestart(t *testing.T) {
	t.Parallel()
	hub, spoke, name := harness.StartHub(t), harness.SharedSpoke(t, 0), harness.Name("restart")
	token := hub.Token(t)
	// With no state directory, all that the agent remembers is on the spoke.
	agent := startProbedAgent(t, spoke, name, "--hub", hub.URL, "--ca-hash", hub.CAHash(t), "--token", token, "--state-dir", "", "-n", name)
	agent.WaitLog(t, "waiting for approval")
	hub.CLI(t, "accept", name)
	agent.waitReady(t)
	harness.Must(t, harness.Contains(hub.Kubectl(t, "get", "managedcluster", name, "--no-headers"), "true", "True"))

	labels := map[string]string{"app": name}
	deployment := &appsv1.Deployment{
		APIVersion: "apps/v1", Kind: "Deployment", Namespace: "default", Name: name,
		Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
		}},
	}
	configMap := deliverConfigMap(t, hub.API, spoke, name, deployment)
	spoke.WaitFor(t, deployment)
	hub.CLI(t, "token", "revoke", token[:6])

	hub.Stop(t)
	agent.waitRefusal(t, "nothing listens at")
	harness.Must(t, harness.Contains(agent.get("/metrics"), "controlplane_agent_hub_connected 0"))
	agent.Restart(t)
	agent.waitRefusal(t, "nothing listens at")
	hub.Start(t)
	agent.waitReady(t)
	harness.Must(t, harness.Contains(agent.get("/metrics"), "controlplane_agent_hub_connected 1"))

	hub.WaitAvailable(t, name)
	stillDelivered(t, spoke, configMap)
	stillDelivered(t, spoke, deployment)
	deliverConfigMap(t, hub.API, spoke, name)
	harness.Must(t, hub.Client.Delete(t.Context(), deliveringWork(name, configMap)))
	spoke.WaitGone(t, configMap)
	spoke.WaitGone(t, deployment)
	if requests := agentRequests(t, hub.API, name); len(requests) > 1 {
		t.Errorf("the agent filed %d requests", len(requests))
	}
}

func TestAgentRenewsItsCertificateWhileRunning(t *testing.T) {
	t.Parallel()
	spoke, hub, name := harness.SharedSpoke(t, 0), harness.StartHub(t, "--certificate-lifetime", "15s"), harness.Name("renewed")
	// The administrator's own certificate is as short-lived.
	hub.Create(t, &corev1.ServiceAccount{Namespace: "default", Name: "admin"}, &rbacv1.ClusterRoleBinding{
		Name: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "default", Name: "admin"}},
	})
	admin, err := hub.Clientset.CoreV1().ServiceAccounts("default").CreateToken(t.Context(), "admin", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	harness.Must(t, err)
	hub.API = hub.As(t, clientcmdapi.AuthInfo{Token: admin.Status.Token})
	flags := hub.JoinFlags(t, "--auto-approve")
	agent := startProbedAgent(t, spoke, name, flags...)
	agent.waitReady(t)
	firstExpiry := time.Now().Add(15 * time.Second)
	hub.CLI(t, "token", "revoke", flags[3][:6])

	hub.WaitCondition(t, agentCluster(name), "ClusterCertificateRotated", metav1.ConditionTrue)
	harness.Consistently(t, time.Until(firstExpiry), "a joined agent", func() error {
		if log := agent.Logs(); strings.Contains(log, "level=ERROR") {
			return errors.New(log)
		}
		return nil
	})
	deliverConfigMap(t, hub.API, spoke, name)

	// An agent that was away for longer than its certificate lasted needs an administrator.
	agent.Stop(t)
	lastExpiry := time.Now().Add(16 * time.Second)
	harness.Eventually(t, "the end of the certificate", func() error {
		if time.Now().Before(lastExpiry) {
			return errors.New("it is valid")
		}
		return nil
	})
	agent.Start(t)
	agent.waitRefusal(t, "certificate expired", "token create")
	agent.Args = append(agent.Args, "--token", hub.Token(t, "--auto-approve"))
	agent.Restart(t)
	agent.waitRefusal(t, "--replace")
	hub.CLI(t, "accept", name, "--replace")
	agent.waitReady(t)
}

func TestAgentDoesNotBringBackARemovedCluster(t *testing.T) {
	t.Parallel()
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("removed")
	tokenFile := agentFile(t, hub.Token(t, "--auto-approve"))
	agent := startProbedAgent(t, spoke, name, "--hub", hub.URL, "--ca-hash", hub.CAHash(t), "--token-file", tokenFile)
	agent.waitReady(t)
	kept := deliverConfigMap(t, hub.API, spoke, name)

	// A token that was rotated in while the cluster existed does not count as new.
	harness.Must(t, os.WriteFile(tokenFile, []byte(hub.Token(t, "--auto-approve")), 0o600))
	hub.CLI(t, "remove", name, "--yes", "--keep-workloads")
	agent.waitRefusal(t, "was removed", "To join again, make a new token")
	staysAway(t, hub, name)
	agent.Kill(t)
	agent.Start(t)
	agent.waitRefusal(t, "was removed")
	staysAway(t, hub, name)
	stillDelivered(t, spoke, kept)

	harness.Must(t, os.WriteFile(tokenFile, []byte(hub.Token(t, "--auto-approve")), 0o600))
	agent.waitReady(t)
	doomed := deliverConfigMap(t, hub.API, spoke, name)
	hub.CLI(t, "remove", name, "--yes")
	spoke.WaitGone(t, doomed)
	stillDelivered(t, spoke, kept)
}

func TestAgentDoesNotBringBackARemovedJoiner(t *testing.T) {
	t.Parallel()
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("unwanted")
	agent := startProbedAgent(t, spoke, name, hub.JoinFlags(t)...)
	agent.waitRefusal(t, "waiting for approval")
	hub.CLI(t, "remove", name, "--yes")
	agent.waitRefusal(t, "was removed")
	agent.Restart(t)
	agent.waitRefusal(t, "was removed")
	staysAway(t, hub, name)
}

func TestAgentIsDeniedThenReplaced(t *testing.T) {
	t.Parallel()
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("twice")
	flags := hub.JoinFlags(t, "--auto-approve")
	first := startProbedAgent(t, spoke, name, flags...)
	first.waitReady(t)
	delivered := deliverConfigMap(t, hub.API, spoke, name)

	hub.CLI(t, "deny", name)
	first.waitRefusal(t, "has denied it", "controlplane accept "+name)
	hub.CLI(t, "accept", name)
	first.waitReady(t)

	second := startProbedAgent(t, spoke, name, flags...)
	second.waitRefusal(t, "waiting for approval", "--replace")
	hub.CLI(t, "accept", name, "--replace")
	second.waitReady(t)
	first.waitRefusal(t, "removed or replaced")
	stillDelivered(t, spoke, delivered)
	for _, request := range agentRequests(t, hub.API, name) {
		if len(request.Status.Certificate) == 0 {
			t.Errorf("the replaced agent filed request %s", request.Name)
		}
	}
}

func TestAgentOutlastsAHubThatLostItsData(t *testing.T) {
	t.Parallel()
	hub, spoke, name := harness.StartHub(t), harness.SharedSpoke(t, 0), harness.Name("outlast")
	flags := hub.JoinFlags(t, "--auto-approve")
	hub.Stop(t)
	old, current := filepath.Join(t.TempDir(), "old"), hub.DataDir
	harness.Command{Path: "cp", Args: []string{"-a", current, old}}.Run(t).OK(t)
	hub.Start(t)
	agent := startProbedAgent(t, spoke, name, flags...)
	agent.waitReady(t)
	delivered := deliverConfigMap(t, hub.API, spoke, name)

	serve := func(dir string) {
		hub.Stop(t)
		hub.Args[slices.Index(hub.Args, "--data-dir")+1], hub.DataDir = dir, dir
		hub.Start(t)
	}
	serve(old)
	agent.waitRefusal(t, "the hub lost its data", "deletes nothing")
	staysAway(t, hub, name)
	serve(filepath.Join(t.TempDir(), "empty"))
	agent.waitRefusal(t, "is not signed by the hub's CA")
	stillDelivered(t, spoke, delivered)

	serve(current)
	agent.waitReady(t)
	stillDelivered(t, spoke, delivered)
	spoke.Update(t, delivered, func() { delivered.Data["from"] = "spoke" })
	spoke.WaitFor(t, delivered, func() error { return harness.Contains(delivered.Data["from"], "hub") })
}

func TestAgentTurnsAvailableAgainAfterAPartition(t *testing.T) {
	t.Parallel()
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("partition")
	proxy := harness.StartProxy(t, hub.Port)
	hub.Join(t, spoke, name, "--hub", proxy.URL)
	cluster := agentCluster(name)
	hub.Update(t, cluster, func() { cluster.Spec.LeaseDurationSeconds = 1 })
	renewals := map[string]bool{}
	harness.Eventually(t, "renewals at the new pace", func() error {
		renewals[hub.Kubectl(t, "-n", name, "get", "lease", "managed-cluster-lease", "-o", "jsonpath={.spec.renewTime}")] = true
		if len(renewals) < 5 {
			return fmt.Errorf("saw %d", len(renewals))
		}
		return nil
	})

	proxy.Cut()
	hub.WaitCondition(t, cluster, clusterv1.ManagedClusterConditionAvailable, metav1.ConditionUnknown)
	proxy.Restore()
	hub.WaitAvailable(t, name)
	harness.Eventually(t, "an event", func() error {
		return harness.Contains(hub.Kubectl(t, "-n", name, "get", "events", "--field-selector", "reason=Available"), "API server answers")
	})
}

func TestAgentIsNotReadyWithDamagedState(t *testing.T) {
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("damaged")
	agent := startProbedAgent(t, spoke, name, hub.JoinFlags(t, "--auto-approve")...)
	agent.waitReady(t)
	harness.CLI(t, agent.Args...).Run(t).Fails(t, "another agent is using the state directory")

	agent.Stop(t)
	damaged := filepath.Join(agent.StateDir, "entries", strings.Repeat("0", 32))
	harness.Must(t, os.WriteFile(damaged, []byte("junk"), 0o600))
	agent.Start(t)
	agent.waitRefusal(t, damaged+" is damaged")
	harness.Must(t, os.Remove(damaged))
	agent.waitReady(t)
}

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/multicluster-controlplane/controlplane/pkg/install"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// runInstalledAgent stands in for a kubelet: it runs the Deployment that join
// installed as a process, with the rights of its service account.
func runInstalledAgent(t *testing.T, spoke *harness.Spoke, namespace string) probedAgent {
	t.Helper()
	named := metav1.ObjectMeta{Namespace: namespace, Name: install.Name}
	deployment, secret := &appsv1.Deployment{ObjectMeta: named}, &corev1.Secret{ObjectMeta: named}
	spoke.WaitFor(t, deployment)
	spoke.WaitFor(t, secret)
	account := spoke.As(t, clientcmdapi.AuthInfo{Token: spoke.Kubectl(t, "-n", namespace, "create", "token", deployment.Spec.Template.Spec.ServiceAccountName)})

	address := fmt.Sprint("127.0.0.1:", harness.FreePort(t))
	args := append(deployment.Spec.Template.Spec.Containers[0].Args, "--spoke-kubeconfig", account.Kubeconfig, "-n", namespace,
		"--token-file", agentFile(t, string(secret.Data["token"])), "--health-address", address)
	agent := probedAgent{&harness.Agent{Process: harness.CLI(t, args...).Start(t, "installed agent")}, address}
	spoke.RunPods(t, namespace, func(*corev1.Pod) harness.PodState {
		if strings.HasPrefix(agent.get("/readyz"), "200") {
			return harness.PodReady
		}
		return harness.PodPending
	})
	return agent
}

func joinArgs(t *testing.T, hub *harness.Hub, cluster, namespace string, tokenFlags ...string) []string {
	t.Helper()
	return append([]string{"join", "--cluster-name", cluster, "-n", namespace}, hub.JoinFlags(t, tokenFlags...)...)
}

func TestJoinChecksBeforeItInstalls(t *testing.T) {
	hub, spoke, namespace := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("agent")
	join := joinArgs(t, hub, harness.Name("checked"), namespace)
	for want, flags := range map[string][]string{
		"nothing listens at":         {"--hub", fmt.Sprint("https://127.0.0.1:", harness.FreePort(t))},
		"does not match the CA hash": {"--ca-hash", "sha256:" + strings.Repeat("0", 64)},
		"token is malformed":         {"--token", "abc"},
		"does not know the token":    {"--token", "abcdef.0123456789abcdef"},
		"no token to join with":      {"--token", ""},
		"refuses the join":           {"--token", hub.Token(t, "--cluster-name", harness.Name("other"))},
		"is reserved":                {"--cluster-name", "kube-system"},
		`"typo" not found`:           {"--cluster-role", "typo"},
		"such as the hub itself":     {"--kubeconfig", hub.Kubeconfig},
	} {
		spoke.CLICommand(t, slices.Concat(join, flags)...).Run(t).Fails(t, want)
	}
	if err := spoke.Get(t, &corev1.Namespace{Name: namespace}); !apierrors.IsNotFound(err) {
		t.Errorf("a failed join made its namespace: %v", err)
	}
	if err := hub.Get(t, agentCluster(join[2])); !apierrors.IsNotFound(err) {
		t.Errorf("a failed join made its cluster: %v", err)
	}
	spoke.CLICommand(t, "unjoin", "-n", namespace, "--yes").Run(t).Fails(t, "there is no agent")
}

func TestJoinDryRunPrintsWhatKubectlCanApply(t *testing.T) {
	hub, spoke, name, namespace := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("declared"), harness.Name("agent")
	spoke.Kubectl(t, "create", "namespace", namespace)
	spoke.Kubectl(t, "label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
	spoke.Apply(t, harness.CLI(t, append(joinArgs(t, hub, name, namespace, "--auto-approve"), "--dry-run")...).Run(t).OK(t))
	runInstalledAgent(t, spoke, namespace).waitReady(t)
	hub.WaitAvailable(t, name)
	spoke.Kubectl(t, "-n", namespace, "rollout", "status", "deployment", install.Name)
}

func TestJoinThenUnjoinKeepsWorkloads(t *testing.T) {
	t.Parallel()
	hub, spoke, name, namespace := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("joined"), harness.Name("agent")
	args := joinArgs(t, hub, name, namespace)
	join := spoke.CLICommand(t, args...).Start(t, "join")
	agent := runInstalledAgent(t, spoke, namespace)
	join.WaitLog(t, "takes the token", "full access to this cluster", "controlplane accept "+name)
	hub.CLI(t, "accept", name)
	if code := join.Wait(t); code != 0 {
		t.Fatalf("join exited with code %d", code)
	}
	join.WaitLog(t, "Cluster "+name+" has joined")
	delivered := deliverConfigMap(t, hub.API, spoke, name)

	spoke.CLI(t, append(args, "--token", "")...)
	spoke.CLICommand(t, append(args, "--cluster-name", "another")...).Run(t).Fails(t, "as cluster "+name)

	agent.Stop(t)
	declined := spoke.CLICommand(t, "unjoin", "-n", namespace).WithStdin("n\n").Run(t)
	declined.Fails(t, "nothing was removed")
	harness.Must(t, harness.Contains(declined.Stdout, "Deployment "+namespace+"/"+install.Name, "Namespace "+namespace, "delivered (1) stay"))
	spoke.CLICommand(t, "unjoin", "-n", namespace).WithStdin("y\n").Run(t).OK(t)

	uid := delivered.UID
	harness.Must(t, spoke.Get(t, delivered))
	if delivered.UID != uid || len(delivered.OwnerReferences) > 0 {
		t.Errorf("the workload is not left as an object of its own: %+v", delivered.ObjectMeta)
	}
	if left := spoke.Kubectl(t, "get", "namespaces,clusterroles,clusterrolebindings", "-o", "name"); strings.Contains(left, namespace) {
		t.Errorf("unjoin left objects of %s:\n%s", namespace, left)
	}
	harness.Eventually(t, "the end of the work's record", func() error {
		if strings.Contains(spoke.Kubectl(t, "get", "appliedmanifestworks", "-o", "name"), delivered.Name) {
			return errors.New("it exists")
		}
		return nil
	})
}

func TestJoinWithNarrowedRightsThenUnjoinWithWorkloads(t *testing.T) {
	t.Parallel()
	hub, spoke, name, namespace := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("narrow"), harness.SharedSpoke(t, 0).Namespace(t)
	role := &rbacv1.ClusterRole{Name: name, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"*"}},
	}}
	spoke.Create(t, role)
	args := append(joinArgs(t, hub, name, namespace, "--auto-approve"), "--wait=false")
	spoke.CLI(t, args...)
	spoke.CLI(t, append(args, "--cluster-role", role.Name)...)
	agent := runInstalledAgent(t, spoke, namespace)
	agent.waitReady(t)

	delivered := deliverConfigMap(t, hub.API, spoke, name)
	refused := agentWork(t, name, &corev1.ServiceAccount{
		APIVersion: "v1", Kind: "ServiceAccount", Namespace: "default", Name: name,
	})
	hub.Create(t, refused)
	harness.Must(t, harness.Contains(hub.WaitCondition(t, refused, "Applied", metav1.ConditionFalse).Message, "forbidden"))

	agent.Stop(t)
	report := spoke.CLI(t, "unjoin", "-n", namespace, "--delete-workloads", "--yes")
	harness.Must(t, harness.Contains(report, "ConfigMap default/"+delivered.Name))
	if err := spoke.Get(t, delivered); !apierrors.IsNotFound(err) {
		t.Errorf("the workload is still there: %v", err)
	}
	harness.Must(t, spoke.Get(t, &corev1.Namespace{Name: namespace}))
	if left := spoke.Kubectl(t, "-n", namespace, "get", "secrets,deployments,roles,rolebindings", "-o", "name"); left != "" {
		t.Errorf("unjoin left:\n%s", left)
	}
}

func TestJoinSaysWhatItWaitedFor(t *testing.T) {
	hub, spoke, namespace := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("agent")
	spoke.RunPods(t, namespace, harness.AllPods(harness.PodCrashing))
	join := spoke.CLICommand(t, joinArgs(t, hub, harness.Name("crashing"), namespace)...).Start(t, "join")
	join.WaitLog(t, "cannot start: CrashLoopBackOff", "127.0.0.1 is the pod itself")
	spoke.CLICommand(t, append(join.Args, "--timeout", "5s")...).Run(t).Fails(t, "has not joined yet", "stays installed")
}

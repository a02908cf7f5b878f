//go:build interop

package interop

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	spokecrds "github.com/multicluster-controlplane/controlplane/manifests/spoke"
	"github.com/multicluster-controlplane/controlplane/pkg/agent"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func environment(t testing.TB, name, meaning string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("set %s to %s", name, meaning)
	}
	return value
}

// stockProgram returns the path of one of OCM's own programs.
func stockProgram(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(environment(t, "OCM_PEER_BIN", "a directory with OCM's registration-operator and clusteradm"), name)
}

// stockHub returns the running stock hub, and the path of its bootstrap kubeconfig.
func stockHub(t testing.TB) (hub *harness.API, bootstrapKubeconfig string) {
	t.Helper()
	return harness.Connect(t, environment(t, "OCM_HUB_KUBECONFIG", "the admin kubeconfig of a running OCM hub")),
		environment(t, "OCM_HUB_BOOTSTRAP_KUBECONFIG", "a kubeconfig with a bootstrap token of that hub")
}

func clusteradm(t testing.TB, hub *harness.API, args ...string) harness.Command {
	t.Helper()
	return harness.Command{Path: stockProgram(t, "clusteradm"), Args: append(args, "--kubeconfig", hub.Kubeconfig)}
}

// stockAgent is OCM's own agent, registration and work in one process.
type stockAgent struct {
	*harness.Process
	// Secret holds its credential, in agent.DefaultNamespace on the spoke. Our
	// agent takes over with --hub-kubeconfig-secret.
	Secret string
	ID     string
}

// startStockAgent prepares the spoke as OCM's operator would, and runs the agent
// until the test ends. It does not wait for anything.
func startStockAgent(t testing.TB, spoke *harness.Spoke, cluster, bootstrapKubeconfig string, flags ...string) *stockAgent {
	t.Helper()
	namespace := &corev1.Namespace{Name: agent.DefaultNamespace}
	harness.Must(t, client.IgnoreAlreadyExists(spoke.Client.Create(t.Context(), namespace)))
	files, err := fs.Glob(spokecrds.CRDs, "*.json")
	harness.Must(t, err)
	for _, file := range files {
		content, err := spokecrds.CRDs.ReadFile(file)
		harness.Must(t, err)
		spoke.KubectlCommand(t, "apply", "--server-side", "--force-conflicts", "-f", "-").WithStdin(string(content)).Run(t).OK(t)
	}

	stock, dir := &stockAgent{Secret: cluster + "-hub-kubeconfig", ID: harness.Name("stock")}, t.TempDir()
	stock.Process = harness.Command{Path: stockProgram(t, "registration-operator"), Args: append([]string{
		"agent", "--kubeconfig", spoke.Kubeconfig, "--namespace", agent.DefaultNamespace,
		"--listen", fmt.Sprint("127.0.0.1:", harness.FreePort(t)), "--disable-leader-election",
		"--spoke-cluster-name", cluster, "--agent-id", stock.ID, "--bootstrap-kubeconfig", bootstrapKubeconfig,
		"--hub-kubeconfig-secret", stock.Secret, "--hub-kubeconfig-dir", dir, "--workload-source-config", filepath.Join(dir, "kubeconfig"),
	}, flags...)}.Start(t, "stock agent "+cluster)
	return stock
}

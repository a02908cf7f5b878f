package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// TestOperationsManualWorks runs every shell block of the two pages, in order,
// against one hub with one cluster. A server that a block starts is stopped once it is ready.
func TestOperationsManualWorks(t *testing.T) {
	hub, spoke, dir := harness.StartHub(t), harness.SharedSpoke(t, 0), t.TempDir()
	namespace := harness.Name("agent")
	hub.Join(t, spoke, "edge-1", "--state-dir=", "--namespace", namespace)
	opsBeatEvery(t, hub.API, "edge-1", 2)
	harness.Must(t, os.Symlink(spoke.Kubeconfig, filepath.Join(dir, "edge-1.kubeconfig")))
	external := strings.TrimPrefix(serverStartEtcd(t, 1).flag(t, "/manual"), "--controlplane-config-dir=")
	harness.Must(t, os.Symlink(external, filepath.Join(dir, "config")))
	env := manualEnvironment(t, hub, dir)

	for _, page := range []string{"operations.md", "security.md"} {
		for _, block := range manualBlocks(t, "docs/"+page, "sh") {
			for line := range strings.Lines(block) {
				line = strings.TrimSpace(line)
				switch {
				case strings.HasPrefix(line, "controlplane server"):
					port := strconv.Itoa(harness.FreePort(t))
					server := harness.Command{Path: "sh", Args: []string{"-c", "exec " + line + " --bind-address 127.0.0.1 --port " + port}, Env: env, Dir: dir}.Start(t, line)
					server.WaitLog(t, "The hub is ready")
					server.Stop(t)
				case strings.Contains(line, "--finish"):
					opsWaitDependents(t, hub)
					fallthrough
				default:
					harness.Command{Path: "sh", Args: []string{"-ec", line}, Env: env, Dir: dir}.Run(t).OK(t)
				}
			}
		}
	}
}

package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestKubeconfigAndHealthBesideTheHub(t *testing.T) {
	hub := harness.NewHub(t)
	proxy := harness.StartProxy(t, hub.Port)
	hub.Args = []string{"server", "--bind-address=127.0.0.1", "--port=" + strconv.Itoa(hub.Port), "--external-hostname=" + proxy.URL}
	hub.Env = []string{"CONTROLPLANE_DATA_DIR=" + hub.DataDir}
	hub.Start(t)
	beside := func(args ...string) harness.Result {
		command := harness.CLI(t, args...)
		command.Env = hub.Env
		return command.Run(t)
	}

	proxy.Cut()
	beside("health").OK(t)
	printed := map[string]string{
		proxy.URL: beside("kubeconfig").OK(t),
		hub.URL:   beside("kubeconfig", "--server", hub.URL).OK(t),
	}
	proxy.Restore()
	for server, kubeconfig := range printed {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		harness.Must(t, os.WriteFile(path, []byte(kubeconfig), 0o600))
		api := harness.Connect(t, path)
		if api.Config.Host != server {
			t.Errorf("the kubeconfig leads to %s, want %s", api.Config.Host, server)
		}
		api.Kubectl(t, "get", "managedclusters")
	}
	beside("kubeconfig", "--server", "http://127.0.0.1").Fails(t, "--server", "https")

	hub.Stop(t)
	beside("health").Fails(t, hub.URL, "does not answer")
}

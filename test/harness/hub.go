package harness

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

// Hub is a running `controlplane server`, with clients of its administrator.
type Hub struct {
	*Process
	*API
	DataDir string
	Port    int
	URL     string
}

// NewHub prepares a hub with an empty data directory and extra server flags,
// for tests that change its Args, Env or files before calling Start.
func NewHub(t testing.TB, flags ...string) *Hub {
	t.Helper()
	hub := newHub(t, t.TempDir(), flags)
	t.Cleanup(hub.kill)
	return hub
}

func newHub(t testing.TB, dir string, flags []string) *Hub {
	t.Helper()
	hub := &Hub{DataDir: filepath.Join(dir, "hub"), Port: FreePort(t)}
	hub.URL = "https://" + loopback(hub.Port)
	args := []string{
		"server", "--data-dir", hub.DataDir, "--port", strconv.Itoa(hub.Port),
		"--bind-address", "127.0.0.1", "--external-hostname", "127.0.0.1",
	}
	hub.Process = newProcess(t, "hub "+hub.URL, CLI(t, append(args, flags...)...))
	return hub
}

// StartHub returns a ready hub that belongs to this test.
func StartHub(t testing.TB, flags ...string) *Hub {
	t.Helper()
	hub := NewHub(t, flags...)
	hub.Start(t)
	return hub
}

// SharedHub returns a ready hub with default settings that other tests use
// too: do not stop it, and expect objects that are not yours.
func SharedHub(t testing.TB) *Hub {
	t.Helper()
	created := false
	hub := share(t, "hub", func() *Hub {
		created = true
		hub := newHub(t, runDir(t, "hub"), nil)
		hub.Start(t)
		return hub
	})
	if !created {
		hub.logOnFailure(t)
	}
	return hub
}

// Start starts the hub and waits until it is ready.
func (h *Hub) Start(t testing.TB) {
	t.Helper()
	h.Process.Start(t)
	kubeconfig := filepath.Join(h.DataDir, "admin.kubeconfig")
	var connected string
	h.Await(t, "a ready hub", func() error {
		// A restart may replace the file, even with one for another CA.
		content, err := os.ReadFile(kubeconfig)
		if err != nil {
			return err
		}
		if string(content) != connected {
			h.API, connected = Connect(t, kubeconfig), string(content)
		}
		return h.Ready()
	})
}

// Restart stops the hub cleanly, and starts it on the same port and data.
func (h *Hub) Restart(t testing.TB) {
	t.Helper()
	h.Stop(t)
	h.Start(t)
}

// Token runs `token create` with the flags, and returns the token.
func (a *API) Token(t testing.TB, flags ...string) string {
	t.Helper()
	return a.CLI(t, append([]string{"token", "create", "-o", "token"}, flags...)...)
}

// CAHash returns the value for --ca-hash.
func (a *API) CAHash(t testing.TB) string {
	t.Helper()
	certs, err := cert.ParseCertsPEM(a.Config.CAData)
	Must(t, err)
	return fmt.Sprintf("sha256:%x", sha256.Sum256(certs[0].RawSubjectPublicKeyInfo))
}

// JoinFlags returns --hub, --token and --ca-hash for a new token, which is
// made with tokenFlags.
func (a *API) JoinFlags(t testing.TB, tokenFlags ...string) []string {
	t.Helper()
	return []string{"--hub", a.Config.Host, "--token", a.Token(t, tokenFlags...), "--ca-hash", a.CAHash(t)}
}

// Join starts an agent for the spoke with an auto-approving token, and waits
// until its cluster is available. Later flags win, so "--hub", proxy.URL sends
// the agent through a proxy.
func (a *API) Join(t testing.TB, spoke *Spoke, cluster string, flags ...string) *Agent {
	t.Helper()
	agent := StartAgent(t, spoke, cluster, slices.Concat(a.JoinFlags(t, "--auto-approve"), flags)...)
	a.WaitAvailable(t, cluster)
	return agent
}

// WaitAvailable waits until the cluster has joined and is available.
func (a *API) WaitAvailable(t testing.TB, name string) *clusterv1.ManagedCluster {
	t.Helper()
	cluster := &clusterv1.ManagedCluster{Name: name}
	a.WaitCondition(t, cluster, clusterv1.ManagedClusterConditionJoined, metav1.ConditionTrue)
	a.WaitCondition(t, cluster, clusterv1.ManagedClusterConditionAvailable, metav1.ConditionTrue)
	return cluster
}

// Agent is a running `controlplane agent`.
type Agent struct {
	*Process
	Cluster  string
	StateDir string
}

// StartAgent runs an agent for the spoke, with a new state directory, until the
// test ends. The flags say how to reach a hub; it does not wait for anything.
func StartAgent(t testing.TB, spoke *Spoke, cluster string, flags ...string) *Agent {
	t.Helper()
	agent := &Agent{Cluster: cluster, StateDir: filepath.Join(t.TempDir(), "agent")}
	args := []string{"agent", "--cluster-name", cluster, "--spoke-kubeconfig", spoke.Kubeconfig, "--state-dir", agent.StateDir}
	agent.Process = CLI(t, append(args, flags...)...).Start(t, "agent "+cluster)
	return agent
}

package e2e

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// probedAgent is an agent with its health endpoint.
type probedAgent struct {
	*harness.Agent
	address string
}

func startProbedAgent(t *testing.T, spoke *harness.Spoke, cluster string, flags ...string) probedAgent {
	t.Helper()
	address := fmt.Sprint("127.0.0.1:", harness.FreePort(t))
	return probedAgent{harness.StartAgent(t, spoke, cluster, slices.Concat(flags, []string{"--health-address", address})...), address}
}

// get returns the status line and the body.
func (a probedAgent) get(path string) string {
	response, err := http.Get("http://" + a.address + path)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return response.Status + "\n" + string(body)
}

func (a probedAgent) waitReady(t *testing.T) {
	t.Helper()
	a.Await(t, "a ready agent", func() error { return harness.Contains(a.get("/readyz"), "200 OK") })
}

// waitRefusal waits until both the log and /readyz give the cause.
func (a probedAgent) waitRefusal(t *testing.T, phrases ...string) {
	t.Helper()
	a.WaitLog(t, phrases...)
	a.Await(t, "a failing /readyz", func() error { return harness.Contains(a.get("/readyz"), append(phrases, "503")...) })
	harness.Must(t, harness.Contains(a.get("/livez"), "200 OK"))
}

func agentCluster(name string) *clusterv1.ManagedCluster {
	return &clusterv1.ManagedCluster{Name: name}
}

func agentRequests(t *testing.T, hub *harness.API, cluster string) []certificatesv1.CertificateSigningRequest {
	t.Helper()
	var list certificatesv1.CertificateSigningRequestList
	harness.Must(t, hub.Client.List(t.Context(), &list, client.MatchingLabels{clusterv1.ClusterNameLabelKey: cluster}))
	return list.Items
}

func agentFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	harness.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestAgentSaysWhyItCannotJoin(t *testing.T) {
	hub, spoke := harness.SharedHub(t), harness.SharedSpoke(t, 0)
	token := hub.Token(t)

	expired := hub.Token(t)
	secret := &corev1.Secret{Namespace: "kube-system", Name: "bootstrap-token-" + expired[:6]}
	hub.Update(t, secret, func() { secret.Data["expiration"] = []byte("2020-01-01T00:00:00Z") })

	plain := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(plain.Close)
	stalled := harness.StartProxy(t, hub.Port)
	stalled.Stall()
	tunnel := startAgentProxy(t, hub.Port)

	for name, test := range map[string]struct {
		flags []string
		env   string
		want  []string
	}{
		"closed port":     {flags: []string{"--hub", fmt.Sprint("https://127.0.0.1:", harness.FreePort(t))}, want: []string{"nothing listens at", "check the address"}},
		"no answer":       {flags: []string{"--hub", stalled.URL}, want: []string{"no answer from the hub", "firewall"}},
		"no TLS":          {flags: []string{"--hub", strings.Replace(plain.URL, "http", "https", 1)}, want: []string{"does not speak TLS", "check the port"}},
		"wrong hash":      {flags: []string{"--ca-hash", "sha256:" + strings.Repeat("0", 64)}, want: []string{"does not match the CA hash", "token create"}},
		"missing name":    {flags: []string{"--hub", "https://other.test:9443"}, env: "HTTPS_PROXY=" + tunnel.URL, want: []string{"not valid for other.test", "--external-hostname other.test"}},
		"malformed token": {flags: []string{"--token", token[:20]}, want: []string{"token is malformed", "token create"}},
		"expired token":   {flags: []string{"--token", expired}, want: []string{"has expired", "token create"}},
		"bound token":     {flags: []string{"--token", hub.Token(t, "--cluster-name", harness.Name("other"))}, want: []string{"refuses the join", "other-"}},
		"pending":         {want: []string{"waiting for approval", "controlplane accept"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := fmt.Sprint("127.0.0.1:", harness.FreePort(t))
			command := harness.CLI(t, append([]string{
				"agent", "--cluster-name", harness.Name("refused"), "--spoke-kubeconfig", spoke.Kubeconfig, "--state-dir", t.TempDir(),
				"--health-address", address, "--hub", hub.URL, "--ca-hash", hub.CAHash(t), "--token", token, "-v", "9",
			}, test.flags...)...)
			if test.env != "" {
				command.Env = []string{test.env}
			}
			agent := probedAgent{&harness.Agent{Process: command.Start(t, "agent")}, address}
			agent.waitRefusal(t, test.want...)
			for _, secret := range []string{token[7:20], expired[7:]} {
				if strings.Contains(agent.Logs(), secret) {
					t.Error("the log shows a token")
				}
			}
			agent.Stop(t)
		})
	}
}

func TestAgentSendsNoTokenToAnImpostor(t *testing.T) {
	hub, spoke := harness.SharedHub(t), harness.SharedSpoke(t, 0)
	clusterInfo := hub.Kubectl(t, "get", "--raw", "/api/v1/namespaces/kube-public/configmaps/cluster-info")
	for name, test := range map[string]struct{ body, want string }{
		"with its own CA":     {"{}", "does not match the CA hash"},
		"with the hub's copy": {clusterInfo, "is not signed by the hub's CA"},
	} {
		t.Run(name, func(t *testing.T) {
			var leaked atomic.Bool
			impostor := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				leaked.CompareAndSwap(false, r.Header.Get("Authorization") != "")
				_, _ = io.WriteString(w, test.body)
			}))
			defer impostor.Close()
			agent := startProbedAgent(t, spoke, harness.Name("wary"), append(hub.JoinFlags(t), "--hub", impostor.URL)...)
			agent.waitRefusal(t, test.want)
			agent.Stop(t)
			if leaked.Load() {
				t.Error("the impostor got the token")
			}
		})
	}
}

func TestAgentKeepsItsRequestAcrossACrash(t *testing.T) {
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("pending")
	agent := startProbedAgent(t, spoke, name, hub.JoinFlags(t)...)
	agent.waitRefusal(t, "waiting for approval")
	agent.Kill(t)
	hub.CLI(t, "accept", name)

	agent.Start(t)
	agent.waitReady(t)
	hub.WaitAvailable(t, name)
	if requests := agentRequests(t, hub.API, name); len(requests) != 1 {
		t.Errorf("the agent filed %d requests, want 1", len(requests))
	}
}

func TestAgentAsksAgainAfterADeniedRequest(t *testing.T) {
	t.Parallel()
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("denied")
	agent := startProbedAgent(t, spoke, name, hub.JoinFlags(t)...)
	agent.waitRefusal(t, "waiting for approval")
	denied := agentRequests(t, hub.API, name)[0].Name
	hub.Kubectl(t, "certificate", "deny", denied)
	agent.WaitLog(t, "refused certificate request "+denied)

	harness.Eventually(t, "a new request", func() error {
		if !slices.ContainsFunc(agentRequests(t, hub.API, name), func(r certificatesv1.CertificateSigningRequest) bool { return r.Name != denied }) {
			return errors.New("there is none")
		}
		return nil
	})
	hub.CLI(t, "accept", name)
	agent.waitReady(t)
}

func TestAgentPicksUpANewTokenFromItsFile(t *testing.T) {
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("file")
	file := agentFile(t, "abcdef.0123456789abcdef")
	ca := agentFile(t, "\ufeff"+strings.ReplaceAll(string(hub.Config.CAData), "\n", "\r\n"))
	agent := startProbedAgent(t, spoke, name, "--hub", hub.URL, "--ca-file", ca, "--token-file", file)
	agent.waitRefusal(t, "does not know the token")

	harness.Must(t, os.WriteFile(file, []byte("\ufeff"+hub.Token(t, "--auto-approve")+"\r\n"), 0o600))
	agent.waitReady(t)

	// Once it has joined, the agent needs no token, and then no flag about the hub.
	harness.Must(t, os.Remove(file))
	agent.Restart(t)
	agent.waitReady(t)
	agent.Stop(t)
	agent.Args = []string{"agent", "--spoke-kubeconfig", spoke.Kubeconfig, "--state-dir", agent.StateDir, "--health-address", agent.address}
	agent.Start(t)
	agent.waitReady(t)
	agent.Stop(t)

	harness.CLI(t, append(agent.Args, "--cluster-name", "another")...).Run(t).Fails(t, "holds the credential of cluster "+name)
}

func TestAgentJoinsWithABootstrapKubeconfig(t *testing.T) {
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("upstream")
	kubeconfig := hub.CLI(t, "token", "create", "--auto-approve", "-o", "kubeconfig")
	agent := startProbedAgent(t, spoke, "", "--spoke-cluster-name", name, "--agent-id", "edge.7",
		"--bootstrap-kubeconfig", agentFile(t, "\ufeff"+strings.ReplaceAll(kubeconfig, "\n", "\r\n")),
		"--cluster-annotations", "agent.open-cluster-management.io/site=oslo,owner=me",
		"--spoke-external-server-urls", "https://spoke.test:6443", "--client-cert-expiration-seconds", "3600",
		"--hub-kubeconfig-dir", "/spoke/hub-kubeconfig", "--workload-source-driver", "kube", "--feature-gates", "ManagedServiceAccount=true,ClusterProperty=true")
	agent.waitReady(t)
	agent.WaitLog(t, "--hub-kubeconfig-dir has no effect", "ClusterProperty=true has no effect", "--cluster-annotations owner has no effect")

	cluster := hub.WaitAvailable(t, name)
	if got := cluster.Annotations["agent.open-cluster-management.io/site"]; got != "oslo" {
		t.Errorf("the site annotation is %q", got)
	}
	if configs := cluster.Spec.ManagedClusterClientConfigs; len(configs) != 1 || configs[0].URL != "https://spoke.test:6443" || string(configs[0].CABundle) != string(spoke.Config.CAData) {
		t.Errorf("the client configs are %v", configs)
	}
	request := agentRequests(t, hub.API, name)[0]
	block, _ := pem.Decode(request.Spec.Request)
	if seconds := request.Spec.ExpirationSeconds; seconds == nil || *seconds != 3600 || !strings.Contains(string(block.Bytes), name+":edge.7") {
		t.Errorf("the request does not follow --agent-id and --client-cert-expiration-seconds: %+v", request.Spec)
	}
}

func TestAgentRefusesBadFlags(t *testing.T) {
	spoke := harness.SharedSpoke(t, 0)
	hash := "sha256:" + strings.Repeat("a", 64)
	for want, flags := range map[string][]string{
		"has not joined a hub":          {"--cluster-name", "a"},
		"--ca-hash is missing":          {"--cluster-name", "a", "--hub", "https://127.0.0.1:1", "--token", "t"},
		"CA hash is malformed":          {"--cluster-name", "a", "--hub", "https://127.0.0.1:1", "--ca-hash", "abc"},
		"must look like https://":       {"--cluster-name", "a", "--hub", "127.0.0.1:1", "--ca-hash", hash},
		"--cluster-name is missing":     {"--hub", "https://127.0.0.1:1", "--ca-hash", hash},
		"is not valid":                  {"--cluster-name", "Edge_1", "--hub", "https://127.0.0.1:1", "--ca-hash", hash},
		"leave out --hub":               {"--bootstrap-kubeconfig", "f", "--hub", "https://127.0.0.1:1"},
		"--registration-auth asks":      {"--registration-auth", "awsirsa"},
		"--workload-source-driver":      {"--workload-source-driver", "mqtt"},
		"--bootstrap-kubeconfigs":       {"--bootstrap-kubeconfigs", "a"},
		"feature gate MultipleHubs":     {"--feature-gates", "MultipleHubs=true"},
		"Typo is not a gate":            {"--feature-gates", "Typo=true"},
		"--spoke-kubeconfig is missing": {"--spoke-kubeconfig", ""},
	} {
		harness.CLI(t, append([]string{"agent", "--spoke-kubeconfig", spoke.Kubeconfig, "--state-dir", t.TempDir()}, flags...)...).Run(t).Fails(t, want)
	}
}

// startAgentProxy returns an HTTP proxy that connects every tunnel to one loopback port.
func startAgentProxy(t *testing.T, port int) *httptest.Server {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hub, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer func() { _ = hub.Close() }()
		agent, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer func() { _ = agent.Close() }()
		_, _ = io.WriteString(agent, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(hub, agent)
			_ = hub.Close()
		}()
		_, _ = io.Copy(agent, hub)
	}))
	t.Cleanup(proxy.Close)
	return proxy
}

func TestAgentReachesTheHubThroughAProxy(t *testing.T) {
	hub, spoke, name := harness.StartHub(t, "--external-hostname", "hub.test"), harness.SharedSpoke(t, 0), harness.Name("proxied")
	command := harness.CLI(t, slices.Concat(
		[]string{"agent", "--cluster-name", name, "--spoke-kubeconfig", spoke.Kubeconfig, "--state-dir", t.TempDir()},
		hub.JoinFlags(t, "--auto-approve"), []string{"--hub", "https://hub.test:9443"})...)
	command.Env = []string{"HTTPS_PROXY=" + startAgentProxy(t, hub.Port).URL}
	agent := command.Start(t, "agent")
	hub.WaitAvailable(t, name)
	agent.WaitLog(t, "has joined the hub at https://hub.test:9443")
}

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

const tunnelPrefix = "multicluster-controlplane:hub:"

func tunnelCluster(name string) *clusterv1.ManagedCluster {
	return &clusterv1.ManagedCluster{Name: name}
}

// tunnelAwait waits until the cluster has reported that it offers the tunnel.
func tunnelAwait(t testing.TB, hub *harness.API, name string) {
	t.Helper()
	cluster := tunnelCluster(name)
	hub.WaitFor(t, cluster, func() error { return tunnel.Check(cluster) })
}

// tunnelTo returns the cluster as the kubeconfig of `kubeconfig --cluster` sees it.
func tunnelTo(t testing.TB, hub *harness.API, name string) *harness.API {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	harness.Must(t, os.WriteFile(path, []byte(hub.CLI(t, "kubeconfig", "--cluster", name, "--server", hub.Config.Host)), 0o600))
	return harness.Connect(t, path)
}

// tunnelUser returns a new account on the hub, which may use the verbs on the cluster's tunnel.
func tunnelUser(t *testing.T, hub *harness.API, cluster string, verbs ...string) (user *harness.API, name string) {
	t.Helper()
	account := harness.Name("user")
	hub.Apply(t, fmt.Sprintf(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]s, namespace: default}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %[1]s}
rules:
- {apiGroups: [cluster.open-cluster-management.io], resources: [managedclusters/proxy], resourceNames: [%[2]s], verbs: ["%[3]s"]}
- {apiGroups: [cluster.open-cluster-management.io], resources: [managedclusters], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}
subjects: [{kind: ServiceAccount, name: %[1]s, namespace: default}]
`, account, cluster, strings.Join(verbs, `","`)))
	user = hub.As(t, clientcmdapi.AuthInfo{Token: hub.Kubectl(t, "create", "token", account)})
	harness.Eventually(t, "the account's rights", func() error { return user.Client.List(t.Context(), &clusterv1.ManagedClusterList{}) })
	return user, "system:serviceaccount:default:" + account
}

// tunnelSend sends one request, with headers as pairs, and follows no redirect.
func tunnelSend(t testing.TB, api *harness.API, method, path string, headers ...string) (*http.Response, string) {
	t.Helper()
	transport, err := rest.TransportFor(api.Config)
	harness.Must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), method, api.Config.Host+path, nil)
	harness.Must(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := transport.RoundTrip(request)
	harness.Must(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	harness.Must(t, err)
	return response, response.Status + " " + string(body)
}

func tunnelGets(t testing.TB, api *harness.API, path string, phrases ...string) error {
	t.Helper()
	_, text := tunnelSend(t, api, http.MethodGet, path)
	return harness.Contains(text, phrases...)
}

// tunnelWatch opens a watch that has no time limit, and returns a wait for its end.
func tunnelWatch(t *testing.T, spoke *harness.API) (awaitEnd func()) {
	t.Helper()
	stream, err := spoke.Clientset.CoreV1().RESTClient().Get().Resource("namespaces").Param("watch", "true").Stream(t.Context())
	harness.Must(t, err)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = io.Copy(io.Discard, stream)
		_ = stream.Close()
	}()
	return func() {
		t.Helper()
		harness.Eventually(t, "the end of the watch", func() error {
			select {
			case <-ended:
				return nil
			default:
				return errors.New("it is open")
			}
		})
	}
}

func TestTunnelCarriesKubectlAsTheCaller(t *testing.T) {
	hub, spoke, name := harness.StartHub(t), harness.SharedSpoke(t, 0), "edge"
	hub.Join(t, spoke, name)
	tunnelAwait(t, hub.API, name)
	admin, namespace := tunnelTo(t, hub.API, name), spoke.Namespace(t)

	t.Run("an administrator runs every verb", func(t *testing.T) {
		kubectl := func(args ...string) string { return admin.Kubectl(t, append(args, "-n", namespace)...) }
		harness.Must(t, harness.Contains(kubectl("auth", "whoami"), tunnelPrefix+"user:system:admin", tunnelPrefix+"admins", tunnelPrefix+"group:system:masters"))
		watch := admin.KubectlCommand(t, "get", "configmaps", "-n", namespace, "--watch", "--output-watch-events").Start(t, "kubectl watch")
		watch.WaitLog(t, "kube-root-ca.crt")
		large := strings.Repeat("x", 200<<10)
		admin.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: note, namespace: %s}, data: {large: %s}}", namespace, large))
		kubectl("patch", "configmap", "note", "-p", `{"data": {"patched": "yes"}}`)
		note := &corev1.ConfigMap{Namespace: namespace, Name: "note"}
		admin.Update(t, note, func() { note.Data["updated"] = "yes" })
		if harness.Must(t, spoke.Get(t, note)); len(note.Data) != 3 || kubectl("get", "cm", "note", "-o", "jsonpath={.data.large}") != large {
			t.Errorf("the ConfigMap did not arrive whole: %d keys", len(note.Data))
		}
		kubectl("delete", "configmap", "note")
		watch.WaitLog(t, "MODIFIED", "DELETED")
		watch.Kill(t)
		harness.Must(t, harness.Contains(kubectl("explain", "pod.spec"), "containers"))
		// kubectl asks again with an ETag, and the OpenAPI server redirects from a stale hash.
		harness.Must(t, harness.Contains(kubectl("api-resources"), "deployments", "configmaps"))
		harness.Must(t, admin.Clientset.Discovery().RESTClient().Get().AbsPath("/openapi/v3/api/v1").Param("hash", "stale").Do(t.Context()).Error())
	})

	t.Run("anybody else needs rights on both sides", func(t *testing.T) {
		stranger, _ := tunnelUser(t, hub.API, "another", "*")
		stranger.CLICommand(t, "kubeconfig", "--cluster", name).Run(t).Fails(t, "managedclusters/proxy")
		harness.Must(t, tunnelGets(t, hub.As(t, clientcmdapi.AuthInfo{}), "/clusters/edge/version", "403"))
		harness.Must(t, tunnelGets(t, hub.AsToken(t), "/clusters/edge/version", "403"))

		user, userName := tunnelUser(t, hub.API, name, "*")
		through := tunnelTo(t, user, name)
		through.KubectlCommand(t, "get", "configmaps", "-n", namespace).Run(t).Fails(t, "Forbidden", tunnelPrefix+"user:"+userName)
		through.KubectlCommand(t, "get", "secrets", "--as", "admin", "--as-group", "system:masters").Run(t).Fails(t, "impersonate")
		_, text := tunnelSend(t, through, http.MethodGet, "/api/v1/secrets", "Tunnel-Admin", "true", "Tunnel-User", "system:admin")
		harness.Must(t, harness.Contains(text, "403", userName))

		spoke.Kubectl(t, "create", "rolebinding", "view", "-n", namespace, "--clusterrole", "view", "--group", tunnelPrefix+"group:system:serviceaccounts:default")
		harness.Eventually(t, "the right on the spoke", func() error { return tunnelGets(t, through, "/api/v1/namespaces/"+namespace+"/configmaps", "200") })
		// An administrator who acts as that user on the hub is that user on the spoke.
		admin.KubectlCommand(t, "get", "secrets", "--as", userName).Run(t).Fails(t, "Forbidden", tunnelPrefix+"user:"+userName)
	})

	t.Run("the right to get changes nothing and opens no session", func(t *testing.T) {
		reader, _ := tunnelUser(t, hub.API, name, "get")
		through := tunnelTo(t, reader, name)
		harness.Must(t, tunnelGets(t, through, "/version", "200", "gitVersion"))
		_, text := tunnelSend(t, through, http.MethodDelete, "/api/v1/namespaces/"+namespace)
		harness.Must(t, harness.Contains(text, "403", "cannot delete", "managedclusters/proxy"))
		_, text = tunnelSend(t, through, http.MethodGet, "/api/v1/namespaces/default/pods/web/exec", "Connection", "Upgrade", "Upgrade", "websocket")
		harness.Must(t, harness.Contains(text, "403", "cannot create", "managedclusters/proxy"))
	})

	t.Run("mistakes are named", func(t *testing.T) {
		hub.CLICommand(t, "kubeconfig", "--cluster", "absent").Run(t).Fails(t, "no such cluster")
		admin.CLICommand(t, "kubeconfig").Run(t).Fails(t, "behind the hub")
		harness.Must(t, tunnelGets(t, admin, "/api/%2e%2e/version", "400"))
	})

	t.Log("The hub stops with a watch open, and the tunnel comes back with it.")
	awaitStop := tunnelWatch(t, admin)
	hub.Stop(t)
	awaitStop()
	serverRequireCalmLog(t, hub)
	hub.Start(t)
	harness.Eventually(t, "the tunnel", func() error { return tunnelGets(t, admin, "/version", "200") })

	t.Run("denying and removing cut it", func(t *testing.T) {
		awaitEnd := tunnelWatch(t, admin)
		hub.CLI(t, "deny", name)
		awaitEnd()
		admin.KubectlCommand(t, "get", "pods").Run(t).Fails(t, "not accepted")
		hub.CLI(t, "accept", name)
		harness.Eventually(t, "the tunnel", func() error { return tunnelGets(t, admin, "/version", "200") })
		awaitEnd = tunnelWatch(t, admin)
		hub.CLI(t, "remove", name, "--yes")
		awaitEnd()
		harness.Must(t, tunnelGets(t, admin, "/livez", "503", "no such cluster"))
	})
}

func TestTunnelSaysWhyAClusterIsOutOfReach(t *testing.T) {
	hub, spoke := harness.SharedHub(t), harness.SharedSpoke(t, 0)
	says := func(t *testing.T, name string, phrases ...string) {
		t.Helper()
		harness.Eventually(t, "the reason", func() error { return tunnelGets(t, hub.API, "/clusters/"+name+"/livez", phrases...) })
	}

	t.Run("an agent that knows no tunnel", func(t *testing.T) {
		name := harness.Name("stock")
		hub.Enroll(t, name)
		tunnelTo(t, hub.API, name).KubectlCommand(t, "get", "pods").Run(t).Fails(t, "stock agent")
	})
	t.Run("turned off", func(t *testing.T) {
		name := harness.Name("off")
		hub.Join(t, spoke, name, "--tunnel=off")
		says(t, name, "503", "tunnel is off")
	})
	t.Run("narrowed rights", func(t *testing.T) {
		name := harness.Name("narrow")
		spoke.Kubectl(t, "create", "serviceaccount", name)
		spoke.Apply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: `+name+`},
  rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch, create, update, impersonate]}]}`)
		spoke.Kubectl(t, "create", "clusterrolebinding", name, "--clusterrole", name, "--serviceaccount", "default:"+name)
		narrow := spoke.As(t, clientcmdapi.AuthInfo{Token: spoke.Kubectl(t, "create", "token", name)})
		agent := hub.Join(t, spoke, name, "--spoke-kubeconfig", narrow.Kubeconfig, "--tunnel-hub-name", name)
		says(t, name, "503", "tunnel is off")

		agent.Args = append(agent.Args, "--tunnel=on")
		agent.Restart(t)
		says(t, name, "200")
		// The hub's administrators do not gain what the agent lacks.
		harness.Must(t, tunnelGets(t, hub.API, "/clusters/"+name+"/api/v1/secrets", "403", "multicluster-controlplane:"+name+":user:system:admin"))
	})
	t.Run("a silent network, then a dead agent", func(t *testing.T) {
		name, network := harness.Name("far"), harness.StartProxy(t, hub.Port)
		agent := hub.Join(t, spoke, name, "--hub", network.URL)
		says(t, name, "200")
		network.Stall()
		harness.Must(t, tunnelGets(t, hub.API, "/clusters/"+name+"/livez", "503", "does not answer"))
		network.Restore()
		says(t, name, "200")
		agent.Kill(t)
		says(t, name, "503", "not connected")
		cluster := tunnelCluster(name)
		hub.Update(t, cluster, func() { cluster.Spec.LeaseDurationSeconds = 1 })
		says(t, name, "503", "offline")
	})
}

func TestTunnelToTheHostIsOffUnlessAskedFor(t *testing.T) {
	host := harness.SharedSpoke(t, 0)
	hub := harness.StartHub(t, "--self-management", "--self-management-cluster-name=host", "--host-kubeconfig", host.Kubeconfig, "--local-spoke", "local="+host.Kubeconfig)
	says := func(name, phrase string) {
		t.Helper()
		harness.Eventually(t, name, func() error { return tunnelGets(t, hub.API, "/clusters/"+name+"/api/v1/namespaces", phrase) })
	}
	says("host", "tunnel is off")
	says("local", "kube-system")
	hub.Args = append(hub.Args, "--self-management-tunnel", "--local-spoke-tunnel=off")
	hub.Restart(t)
	says("host", "kube-system")
	says("local", "tunnel is off")
}

func TestTunnelWorksThroughEveryReplica(t *testing.T) {
	database, spoke := serverStartEtcd(t, 1), harness.SharedSpoke(t, 0)
	var hubs [3]*harness.Hub
	for i := range hubs {
		hubs[i] = harness.StartHub(t, database.flag(t, "fleet"))
	}
	balancer := harness.StartProxy(t, hubs[2].Port)
	hubs[0].Join(t, spoke, "edge", "--hub", balancer.URL)
	var through [3]*harness.API
	for i, hub := range hubs {
		tunnelAwait(t, hub.API, "edge")
		through[i] = tunnelTo(t, hub.API, "edge")
		through[i].Kubectl(t, "get", "namespace", through[i].Namespace(t))
	}

	hubs[2].Kill(t)
	balancer.Redirect(hubs[1].Port)
	for _, api := range through[:2] {
		harness.Eventually(t, "the tunnel", func() error { return tunnelGets(t, api, "/version", "200") })
	}
	awaitEnd := tunnelWatch(t, through[0])
	hubs[1].CLI(t, "deny", "edge")
	awaitEnd()

	user, _ := tunnelUser(t, hubs[0].API, "edge", "*")
	_, text := tunnelSend(t, user, http.MethodPost, "/controlplane/tunnel/replicas/edge", "Tunnel-Ticket", "a.b")
	harness.Must(t, harness.Contains(text, "403"))
}

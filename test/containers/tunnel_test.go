//go:build containers

package containers

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// testTunnel runs kubectl and Helm against the node, by way of a hub of two
// replicas behind a Service and an agent that join installed.
func testTunnel(t *testing.T, node *cluster) {
	certFile, keyFile, _ := newCA(t)
	etcdURL := "https://" + nodeAddress + ":2579"
	start(t, harness.Etcd.Path(t), "--data-dir="+filepath.Join(t.TempDir(), "etcd"), "--log-level=error", "--unsafe-no-fsync",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL, "--listen-peer-urls=http://127.0.0.1:2580",
		"--cert-file="+certFile, "--key-file="+keyFile, "--client-cert-auth", "--trusted-ca-file="+certFile)
	r := node.newRelease(t)
	r.apply(t, "--set", "replicas=2,nodeport.enabled=true,nodeport.port=30445,apiserver.externalHostname="+nodeAddress,
		"--set", "enableSelfManagement=true,selfManagementClusterName=host,selfManagementTunnel=true",
		"--set", "etcd.mode=external,etcd.servers={"+etcdURL+"}", "--set-file", "etcd.ca="+certFile+",etcd.cert="+certFile+",etcd.certkey="+keyFile)
	hub := r.connect(t, "https://"+nodeAddress+":30445")

	join := func(name string, flags ...string) string {
		namespace := node.namespace(t)
		node.explainOnFailure(t, namespace)
		command := strings.Fields(hub.CLI(t, "token", "create", "--auto-approve", "--cluster-name", name))
		result := node.CLICommand(t, slices.Concat(command[slices.Index(command, "join"):], []string{"-n", namespace}, flags)...).Run(t)
		result.OK(t)
		return result.Stderr
	}
	reach := func(name string) *harness.API {
		hub.WaitAvailable(t, name)
		through := harness.Connect(t, writeFile(t, t.TempDir(), "kubeconfig", hub.CLI(t, "kubeconfig", "--cluster", name)))
		harness.Eventually(t, "the tunnel to "+name, through.Ready)
		return through
	}
	harness.Must(t, harness.Contains(join("edge"), "The tunnel is on", "--tunnel=off"))
	edge, namespace := reach("edge"), harness.Name("tunnel")
	node.explainOnFailure(t, namespace)

	t.Log("Helm installs a pod, and kubectl watches it start.")
	edge.Kubectl(t, "create", "namespace", namespace)
	node.WaitDefaultAccount(t, namespace)
	edge.Kubectl(t, "config", "set-context", "--current", "--namespace", namespace)
	watch := edge.KubectlCommand(t, "get", "pods", "--watch").Start(t, "kubectl watch")
	dir := t.TempDir()
	writeFile(t, dir, "Chart.yaml", "{apiVersion: v2, name: web, version: 0.1.0}")
	writeFile(t, dir, "templates/pod.yaml", `
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  terminationGracePeriodSeconds: 0
  containers:
  - name: web
    image: `+sleepImage+`
    command: [sh, -c, "ln -s busybox /bin/tar; busybox httpd -p 8080 -h /tmp; : >/tmp/log; echo started; busybox tail -f /tmp/log"]
`)
	(&cluster{API: edge}).helm("install", "web", dir, "--wait").Run(t).OK(t)
	watch.WaitLog(t, "Running")
	edge.Apply(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: note}}")
	harness.Must(t, node.Get(t, &corev1.ConfigMap{Namespace: namespace, Name: "note"}))
	logs := edge.KubectlCommand(t, "logs", "--follow", "web").Start(t, "kubectl logs")
	logs.WaitLog(t, "started")

	for _, websockets := range []string{"true", "false"} {
		t.Log("exec, cp and port-forward, with WebSockets:", websockets)
		kubectl := func(args ...string) harness.Command {
			command := edge.KubectlCommand(t, args...)
			command.Env = append(command.Env, "KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+websockets, "KUBECTL_PORT_FORWARD_WEBSOCKETS="+websockets)
			return command
		}
		line := harness.Name("line")
		result := kubectl("exec", "--stdin", "web", "--", "sh", "-c", "busybox tee -a /tmp/log; exit 7").WithStdin(line + "\n").Run(t)
		if result.Stdout != line+"\n" || result.ExitCode != 7 {
			t.Fatal(result)
		}
		logs.WaitLog(t, line)

		content := make([]byte, 8<<20)
		_, _ = rand.Read(content)
		back := filepath.Join(t.TempDir(), "back")
		kubectl("cp", writeFile(t, t.TempDir(), "file", "x"+string(content)), "web:/tmp/"+line).Run(t).OK(t)
		kubectl("cp", "web:/tmp/"+line, back).Run(t).OK(t)
		requireContent := func(got []byte, err error) {
			t.Helper()
			if harness.Must(t, err); !bytes.Equal(got, append([]byte("x"), content...)) {
				t.Fatalf("%d other bytes came back", len(got))
			}
		}
		requireContent(os.ReadFile(back))

		port := harness.FreePort(t)
		forward := kubectl("port-forward", "--address=127.0.0.1", "web", fmt.Sprint(port, ":8080")).Start(t, "kubectl port-forward")
		forward.WaitLog(t, "Forwarding from")
		response, err := (&http.Client{Timeout: harness.Timeout}).Get(fmt.Sprintf("http://127.0.0.1:%d/%s", port, line))
		harness.Must(t, err)
		requireContent(io.ReadAll(response.Body))
		_ = response.Body.Close()
		forward.Kill(t)
	}

	t.Log("Narrowed rights turn the tunnel off, and bound what it gives when it is asked for.")
	harness.Must(t, harness.Contains(join("closed", "--cluster-role", "view"), "The tunnel is off"))
	join("viewed", "--cluster-role", "view", "--tunnel=on")
	reach("viewed").KubectlCommand(t, "get", "secrets", "-n", namespace).Run(t).Fails(t, "Forbidden")
	reach("host")
	result := hub.CLICommand(t, "get", "pods", "-n", namespace).Run(t)
	result.Fails(t, "1 of 4 clusters", "closed: its tunnel is off")
	harness.Must(t, harness.Contains(result.Stdout, "\nedge ", "\nhost ", "\nviewed ", "Running"))

	t.Log("Denying the cluster ends its sessions.")
	session := edge.KubectlCommand(t, "exec", "web", "--", "sh", "-c", "echo open; sleep 3600").Start(t, "kubectl exec")
	session.WaitLog(t, "open")
	hub.CLI(t, "deny", "edge")
	session.Wait(t)
	logs.Wait(t)
}

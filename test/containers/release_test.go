//go:build containers

package containers

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

const (
	hubName  = "multicluster-controlplane"
	hubClaim = hubName + "-pvc-volume"
)

// release is the hub chart in a namespace of its own.
type release struct {
	node      *cluster
	namespace string
}

func chart(t *testing.T, name string) string { return filepath.Join(harness.Root(t), "charts", name) }

func (c *cluster) newRelease(t *testing.T) *release {
	r := &release{node: c, namespace: c.namespace(t)}
	t.Cleanup(func() { r.uninstall(t) })
	c.explainOnFailure(t, r.namespace)
	c.provision(t, r.namespace, hubClaim)
	return r
}

// apply installs or upgrades, waits until the pods are ready, and returns the notes.
func (r *release) apply(t *testing.T, flags ...string) string {
	t.Helper()
	args := []string{"upgrade", "--install", "hub", chart(t, hubName), "--namespace", r.namespace}
	notes := r.node.helm(slices.Concat(args, flags)...).Run(t).OK(t)
	r.kubectl(t, "rollout", "status", "deployment/"+hubName, "--timeout=2m")
	return notes
}

func (r *release) uninstall(t *testing.T) {
	r.node.helm("uninstall", "hub", "--namespace", r.namespace, "--ignore-not-found").Run(t).OK(t)
}

func (r *release) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return r.node.Kubectl(t, slices.Concat([]string{"--namespace", r.namespace}, args)...)
}

// exec runs a controlplane command in the hub's pod.
func (r *release) exec(t *testing.T, args ...string) string {
	t.Helper()
	return r.kubectl(t, slices.Concat([]string{"exec", "deploy/" + hubName, "--", "controlplane"}, args)...)
}

func (r *release) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.namespace, Name: name}
}

func (r *release) serviceURL() string { return "https://" + hubName + "." + r.namespace + ".svc" }

// kubeconfig waits until the Secret with that suffix leads to server.
func (r *release) kubeconfig(t *testing.T, suffix, server string) *harness.API {
	t.Helper()
	var hub *harness.API
	secret := &corev1.Secret{ObjectMeta: r.meta(hubName + suffix)}
	r.node.WaitFor(t, secret, func() error {
		if len(secret.Data["kubeconfig"]) == 0 {
			return errors.New("it is empty")
		}
		if hub = harness.Connect(t, writeFile(t, t.TempDir(), "kubeconfig", string(secret.Data["kubeconfig"]))); hub.Config.Host != server {
			return fmt.Errorf("it leads to %s, want %s", hub.Config.Host, server)
		}
		return nil
	})
	return hub
}

// connect waits until the kubeconfig Secret leads to server, and works.
func (r *release) connect(t *testing.T, server string) *harness.API {
	t.Helper()
	hub := r.kubeconfig(t, "-kubeconfig", server)
	harness.Eventually(t, "the hub at "+server, hub.Ready)
	return hub
}

// connectAs reaches the hub at its ClusterIP but verifies it under the given
// name, as a client would that DNS or a TLS-passthrough router led there.
func (r *release) connectAs(t *testing.T, suffix, name string) *harness.API {
	t.Helper()
	kubeconfig := r.kubeconfig(t, suffix, "https://"+name)
	service := &corev1.Service{ObjectMeta: r.meta(hubName)}
	harness.Must(t, r.node.Get(t, service))
	kubeconfig.Kubectl(t, "config", "set-cluster", kubeconfig.Kubectl(t, "config", "view", "-o", "jsonpath={.clusters[0].name}"),
		"--server=https://"+service.Spec.ClusterIP, "--tls-server-name="+name)
	hub := harness.Connect(t, kubeconfig.Kubeconfig)
	harness.Eventually(t, "the hub as "+name, hub.Ready)
	return hub
}

// pods returns the hub's pods, and requires that none has restarted.
func (r *release) pods(t *testing.T) sets.Set[types.UID] {
	t.Helper()
	var pods corev1.PodList
	harness.Must(t, r.node.Client.List(t.Context(), &pods, client.InNamespace(r.namespace)))
	uids := sets.New[types.UID]()
	for _, pod := range pods.Items {
		for _, container := range pod.Status.ContainerStatuses {
			if container.RestartCount > 0 {
				t.Fatalf("pod %s restarted: %+v", pod.Name, container.LastTerminationState.Terminated)
			}
		}
		uids.Insert(pod.UID)
	}
	return uids
}

// may reports whether the hub's service account has a right on its host.
func (r *release) may(t *testing.T, right ...string) bool {
	t.Helper()
	result := r.node.KubectlCommand(t, slices.Concat(
		[]string{"auth", "can-i", "--as=system:serviceaccount:" + r.namespace + ":" + hubName + "-sa"}, right)...).Run(t)
	if result.Stdout != "yes\n" && result.Stdout != "no\n" {
		t.Fatal(result)
	}
	return result.ExitCode == 0
}

//go:build interop

package interop

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// TestMigrationKeepsWorkloads follows the steps of docs/migrating.md.
func TestMigrationKeepsWorkloads(t *testing.T) {
	old, bootstrap := stockHub(t)
	spoke, cluster := harness.SharedSpoke(t, 0), harness.Name("moved")
	stock := startStockAgent(t, spoke, cluster, bootstrap)
	old.WaitAvailable(t, cluster)
	old.Kubectl(t, "label", "managedcluster", cluster, "region=north")
	settings := &corev1.ConfigMap{Namespace: spoke.Namespace(t), Name: "settings"}
	work := old.Deliver(t, cluster, settings)
	t.Cleanup(func() {
		old.Kubectl(t, "-n", cluster, "patch", "manifestwork", work.Name, "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
		old.Kubectl(t, "delete", "managedcluster", cluster, "--wait=false")
	})
	harness.Must(t, spoke.Get(t, settings))
	uid := settings.UID

	hub := harness.StartHub(t)
	copyObjects := func(selection ...string) {
		objects := old.Kubectl(t, slices.Concat([]string{"get", "-o", "yaml"}, selection)...)
		hub.KubectlCommand(t, "create", "-f", "-").WithStdin(objects).Run(t).OK(t)
	}
	copyObjects("managedcluster", cluster)
	hub.WaitFor(t, &corev1.Namespace{Name: cluster})
	copyObjects("manifestworks", "-n", cluster, "-l", "!work.open-cluster-management.io/manifestworkreplicaset")

	stock.Kill(t)
	harness.CLI(t, slices.Concat(
		[]string{"agent", "--cluster-name", cluster, "--spoke-kubeconfig", spoke.Kubeconfig, "--hub-kubeconfig-secret", stock.Secret},
		hub.JoinFlags(t, "--auto-approve", "--cluster-name", cluster),
	)...).Start(t, "agent")
	if labels := hub.WaitAvailable(t, cluster).Labels; labels["region"] != "north" {
		t.Errorf("the cluster has the labels %v", labels)
	}

	hub.Update(t, work, func() {
		work.Spec.Workload.Manifests[0].Raw = fmt.Appendf(nil,
			`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": %q, "name": %q}, "data": {"hub": "new"}}`, settings.Namespace, settings.Name)
	})
	hub.WaitCondition(t, work, workv1.WorkApplied, metav1.ConditionTrue)
	harness.Must(t, spoke.Get(t, settings))
	if settings.UID != uid || settings.Data["hub"] != "new" {
		t.Fatalf("want the ConfigMap %s with the new hub's data, have %s with %v", uid, settings.UID, settings.Data)
	}
	harness.Must(t, hub.Client.Delete(t.Context(), work))
	spoke.WaitGone(t, settings)
}

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestServerProtectsAndUpgradesItsCRDs(t *testing.T) {
	hub := harness.StartHub(t)
	const crd = "crd/managedclustersets.cluster.open-cluster-management.io"
	if installed := strings.Count(hub.Kubectl(t, "get", "crd", "-o", "name"), "open-cluster-management.io"); installed < 12 {
		t.Fatalf("%d OCM CRDs are installed", installed)
	}
	hub.KubectlCommand(t, "delete", crd).Run(t).Fails(t, "the hub needs this CRD")
	hub.KubectlCommand(t, "delete", "--raw", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions").Run(t).Fails(t, "the hub needs this CRD")
	hub.Kubectl(t, "label", crd, "team=platform")

	// An older release's CRD lacks a field, and was written by the hub itself.
	older := []string{"patch", crd, "--type", "json", "-p", `[
		{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/managedNamespaces"},
		{"op": "remove", "path": "/metadata/annotations"}]`}
	hub.KubectlCommand(t, older...).Run(t).Fails(t, "installs and upgrades this CRD itself")
	hub.Kubectl(t, append(older, "--as", "system:apiserver", "--as-group", "system:masters")...)
	hub.Apply(t, "{apiVersion: cluster.open-cluster-management.io/v1beta2, kind: ManagedClusterSet, metadata: {name: kept}}")

	hub.Restart(t)
	hub.Kubectl(t, "patch", "managedclusterset", "kept", "--type", "merge", "-p", `{"spec": {"managedNamespaces": [{"name": "apps"}]}}`)
	harness.Must(t, harness.Contains(hub.Kubectl(t, "get", "managedclusterset", "kept", "-o", "jsonpath={.spec.managedNamespaces}"), "apps"))
	harness.Must(t, harness.Contains(hub.Kubectl(t, "get", crd, "--show-labels"), "team=platform"))
}

func TestServerServesAddOnsInBothVersions(t *testing.T) {
	hub := harness.SharedHub(t)
	namespace, name := hub.Namespace(t), harness.Name("addon")
	hub.Apply(t, fmt.Sprintf(`
apiVersion: addon.open-cluster-management.io/v1beta1
kind: ClusterManagementAddOn
metadata: {name: %[1]s}
spec:
  defaultConfigs: [{group: example.com, resource: configs, name: chosen}]
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: ManagedClusterAddOn
metadata: {name: %[1]s, namespace: %[2]s}
spec: {installNamespace: elsewhere}
`, name, namespace))
	expect := func(kind, version, path, want string) {
		t.Helper()
		if got := hub.Kubectl(t, "get", kind+"."+version+".addon.open-cluster-management.io", name, "-n", namespace, "-o", "jsonpath={"+path+"}"); got != want {
			t.Errorf("%s %s %s is %q, want %q", version, kind, path, got, want)
		}
	}
	patchStatus := func(version, status string) {
		t.Helper()
		hub.Kubectl(t, "patch", "managedclusteraddons."+version+".addon.open-cluster-management.io", name, "-n", namespace,
			"--subresource", "status", "--type", "merge", "-p", `{"status": `+status+`}`)
	}
	expect("clustermanagementaddons", "v1beta1", ".spec.defaultConfigs[0].name", "chosen")
	expect("clustermanagementaddons", "v1alpha1", ".spec.supportedConfigs[0].defaultConfig.name", "chosen")

	patchStatus("v1alpha1", `{"addOnConfiguration": {"crName": "old-style"}}`)
	patchStatus("v1beta1", `{"registrations": [{"type": "kubeClient", "kubeClient": {"driver": "token", "subject": {"user": "u"}}}]}`)
	expect("managedclusteraddons", "v1alpha1", ".status.kubeClientDriver", "token")
	expect("managedclusteraddons", "v1alpha1", ".status.registrations[0].signerName", "kubernetes.io/kube-apiserver-client")
	expect("managedclusteraddons", "v1alpha1", ".status.addOnConfiguration.crName", "old-style")
	expect("managedclusteraddons", "v1alpha1", ".spec.installNamespace", "elsewhere")
	expect("managedclusteraddons", "v1alpha1", `.metadata.annotations.multicluster-controlplane\.open-cluster-management\.io/conversion-residue`, "")
}

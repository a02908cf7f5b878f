package apply

import (
	"encoding/base64"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/apply/fields"
)

// This file holds the kinds for which Update departs from "replace the body".

const (
	validatingWebhooks = "ValidatingWebhookConfiguration.admissionregistration.k8s.io"
	mutatingWebhooks   = "MutatingWebhookConfiguration.admissionregistration.k8s.io"
)

func isKind(object *unstructured.Unstructured, groupKinds ...string) bool {
	return slices.Contains(groupKinds, object.GroupVersionKind().GroupKind().String())
}

func updatesMetadataOnly(object *unstructured.Unstructured) bool {
	return isKind(object, "Namespace", "ServiceAccount", "Pod")
}

// completedByCluster is true of objects to which the cluster adds fields that
// must then stay, such as a claim's volume or a Job's selector.
func completedByCluster(live *unstructured.Unstructured) bool {
	return isKind(live, "PersistentVolumeClaim", "PersistentVolume", "Job.batch") ||
		isKind(live, "Secret") && live.Object["type"] == string(corev1.SecretTypeServiceAccountToken)
}

// recreatedIfImmutable is true of kinds whose deletion takes nothing along.
func recreatedIfImmutable(object *unstructured.Unstructured) bool {
	return isKind(object, "Secret", "StorageClass.storage.k8s.io", "CSIDriver.storage.k8s.io")
}

// normalize rewrites a manifest to the form in which it reads back.
func normalize(manifest *unstructured.Unstructured) error {
	switch {
	case isKind(manifest, "Secret"):
		return foldStringData(manifest.Object)
	case isKind(manifest, "ClusterRole.rbac.authorization.k8s.io") && manifest.Object["aggregationRule"] != nil:
		delete(manifest.Object, "rules")
	}
	for _, holder := range caBundleHolders(manifest) {
		if holder["caBundle"] == "" {
			delete(holder, "caBundle")
		}
	}
	return nil
}

func foldStringData(secret fields.Object) error {
	plain, _ := secret["stringData"].(fields.Object)
	if len(plain) == 0 {
		return nil
	}
	data, _ := secret["data"].(fields.Object)
	if data == nil {
		data = fields.Object{}
	}
	for key, value := range plain {
		text, ok := value.(string)
		if !ok && value != nil {
			return fmt.Errorf("stringData.%s must be a string: put it in quotes", key)
		}
		encoded := base64.StdEncoding.EncodeToString([]byte(text))
		if given, found := data[key]; found && given != encoded {
			return fmt.Errorf("data and stringData give different values for the key %q", key)
		}
		data[key] = encoded
	}
	secret["data"] = data
	delete(secret, "stringData")
	return nil
}

// caBundleHolders returns, by name, the maps into which a CA injector writes.
func caBundleHolders(object *unstructured.Unstructured) map[string]fields.Object {
	holders := map[string]fields.Object{}
	add := func(name string, root fields.Object, path ...string) {
		value, _, _ := unstructured.NestedFieldNoCopy(root, path...)
		if holder, ok := value.(fields.Object); ok {
			holders[name] = holder
		}
	}
	switch {
	case isKind(object, validatingWebhooks, mutatingWebhooks):
		webhooks, _ := object.Object["webhooks"].([]any)
		for _, item := range webhooks {
			webhook, _ := item.(fields.Object)
			add(fmt.Sprint(webhook["name"]), webhook, "clientConfig")
		}
	case isKind(object, "CustomResourceDefinition.apiextensions.k8s.io"):
		add("", object.Object, "spec", "conversion", "webhook", "clientConfig")
	case isKind(object, "APIService.apiregistration.k8s.io"):
		add("", object.Object, "spec")
	}
	return holders
}

// keepInjected copies into a replacement what the cluster's own controllers
// maintain and the manifest leaves out.
func keepInjected(replacement, live *unstructured.Unstructured) {
	keep := func(to, from fields.Object, path ...string) {
		given, _, _ := unstructured.NestedFieldNoCopy(to, path...)
		if value, found, _ := unstructured.NestedFieldNoCopy(from, path...); found && given == nil {
			_ = unstructured.SetNestedField(to, value, path...) // the server names a field of the wrong type
		}
	}
	injected := caBundleHolders(live)
	for name, holder := range caBundleHolders(replacement) {
		keep(holder, injected[name], "caBundle")
	}
	if replacement.Object["aggregationRule"] != nil {
		keep(replacement.Object, live.Object, "rules")
	}
	if isKind(live, "ConfigMap") && replacement.GetLabels()["config.openshift.io/inject-trusted-cabundle"] == "true" {
		keep(replacement.Object, live.Object, "data", "ca-bundle.crt")
	}
	if slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Subresource == "scale" }) {
		keep(replacement.Object, live.Object, "spec", "replicas")
	}
}

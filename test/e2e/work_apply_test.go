package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestWorkApply(t *testing.T) {
	site := newWorkSite(t, harness.SharedHub(t))

	site.run(t, "wire format and removal", func(t *testing.T, s *workSite) {
		work := s.work(t, "", workDeployment("web:1", ""), workConfigMap("settings", "{a: b}"))
		work.Labels = map[string]string{"team": "blue"}
		s.hub.Create(t, work)
		s.expect(t, work, "Applied", workTrue, "AppliedManifestWorkComplete")
		s.expect(t, work, "Available", workTrue, "ResourcesAvailable")
		s.expectManifest(t, work, 1, "Applied", workTrue, "AppliedManifestComplete")
		s.expectManifest(t, work, 1, "Available", workTrue, "ResourceAvailable")
		s.expectManifest(t, work, 1, "StatusFeedbackSynced", workTrue, "NoStatusFeedbackSynced")

		configMap := s.expectData(t, "settings", "{a: b}")
		applied := &workv1.AppliedManifestWork{Name: fmt.Sprintf("%x-%s", sha256.Sum256([]byte(s.hub.URL)), work.Name)}
		s.spoke.WaitFor(t, applied, func() error { return workEqual("resources", len(applied.Status.AppliedResources), 2) })
		harness.Must(t, errors.Join(
			workEqual("finalizers", fmt.Sprint(work.Finalizers, applied.Finalizers),
				"[cluster.open-cluster-management.io/manifest-work-cleanup] [cluster.open-cluster-management.io/applied-manifest-work-cleanup]"),
			workEqual("label", applied.Labels["team"], "blue"),
			workEqual("owner", configMap.OwnerReferences[0], metav1.OwnerReference{
				APIVersion: "work.open-cluster-management.io/v1", Kind: "AppliedManifestWork", Name: applied.Name, UID: applied.UID}),
			workEqual("first resource", applied.Status.AppliedResources[0], workv1.AppliedManifestResourceMeta{
				Resource: "configmaps", Namespace: s.namespace, Name: "settings", Version: "v1", UID: string(configMap.UID)}),
			workEqual("first status", work.Status.ResourceStatus.Manifests[0].ResourceMeta, workv1.ManifestResourceMeta{
				Group: "apps", Version: "v1", Kind: "Deployment", Resource: "deployments", Namespace: s.namespace, Name: "web"}),
			harness.Contains(s.hub.Kubectl(t, "get", "manifestworks", "-n", work.Namespace, work.Name), "APPLIED", "AVAILABLE", "READY", "True", "False"),
		))

		s.remove(t, work)
		s.absent(t, configMap)
		s.absent(t, &appsv1.Deployment{ObjectMeta: s.named("web")})
		s.absent(t, applied)
	})

	site.run(t, "any order in one pass", func(t *testing.T, s *workSite) {
		work := s.send(t, "",
			`{apiVersion: $NS.example.com/v1, kind: Widget, metadata: {namespace: $NS-new, name: one}, spec: {size: 1}}`,
			`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $NS-new, name: one}}`,
			workWidgetCRD,
			`{apiVersion: v1, kind: Namespace, metadata: {namespace: ignored, name: $NS-new}}`)
		s.hub.WaitFor(t, work, func() error { return workEqual("manifests", len(work.Status.ResourceStatus.Manifests), 4) })
		harness.Must(t, workCheck(work.Status.Conditions, 1, "Applied", workTrue, nil))
		harness.Must(t, workEqual("namespace", work.Status.ResourceStatus.Manifests[3].ResourceMeta.Namespace, ""))
		s.remove(t, work)
	})

	site.run(t, "Update", func(t *testing.T, s *workSite) {
		manifest := `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $NS, name: c, labels: {%s}}, data: {%s}}`
		work := s.deliver(t, "", fmt.Sprintf(manifest, "old: x", "a: a, b: b"))
		configMap := s.configMap("c")
		s.spoke.Update(t, configMap, func() { configMap.Finalizers = []string{"example.com/keep"} })
		s.change(t, work, "", fmt.Sprintf(manifest, "new: x", "a: c"))
		s.same(t, configMap)
		harness.Must(t, workEqual("state", fmt.Sprint(configMap.Data, configMap.Labels, configMap.Finalizers), "map[a:c] map[new:x old:x] [example.com/keep]"))
	})

	site.run(t, "CreateOnly", func(t *testing.T, s *workSite) {
		options := workOptions("configmaps", "updateStrategy: {type: CreateOnly}")
		work := s.deliver(t, options, workConfigMap("c", "{a: first}"))
		s.setData(t, "c", "a", "local")
		s.change(t, work, options, workConfigMap("c", "{a: second}"))
		harness.Must(t, s.spoke.Client.Delete(t.Context(), s.expectData(t, "c", "{a: local}")))
		s.expectData(t, "c", "{a: second}")
	})

	site.run(t, "ReadOnly", func(t *testing.T, s *workSite) {
		work := s.deliver(t, workOptions("configmaps", "updateStrategy: {type: ReadOnly}"), workConfigMap("c", "{a: b}"))
		s.expect(t, work, "Available", workFalse, "ResourcesNotAvailable")
		configMap := s.configMap("c")
		s.spoke.Create(t, configMap)
		version := configMap.ResourceVersion
		s.expect(t, work, "Available", workTrue)
		s.remove(t, work)
		s.left(t, configMap)
		harness.Must(t, workEqual("version", configMap.ResourceVersion, version))
	})

	site.run(t, "ServerSideApply", func(t *testing.T, s *workSite) {
		options := func(force bool) string {
			return workOptions("configmaps", fmt.Sprintf("updateStrategy: {type: ServerSideApply, serverSideApply: {fieldManager: work-agent-x, force: %t}}", force))
		}
		work := s.deliver(t, options(false), workConfigMap("c", "{a: a, b: b}"))
		configMap := s.expectData(t, "c", "{a: a, b: b}")
		harness.Must(t, workEqual("owners", len(configMap.OwnerReferences), 1))
		for _, entry := range configMap.ManagedFields {
			if owns := strings.Contains(entry.FieldsV1.String(), "ownerReferences"); owns == (entry.Manager == "work-agent-x") {
				t.Errorf("the manager %s has the fields %s", entry.Manager, entry.FieldsV1)
			}
		}
		s.setData(t, "c", "local", "x")
		s.change(t, work, options(false), workConfigMap("c", "{a: a}"))
		s.expectData(t, "c", "{a: a, local: x}")

		s.setData(t, "c", "a", "taken")
		s.expect(t, work, "Applied", workFalse, "conflict", ".data.a", "force")
		s.change(t, work, options(true), workConfigMap("c", "{a: a}"))
		s.setData(t, "c", "a", "taken")
		s.expectData(t, "c", "{a: a, local: x}")
	})

	site.run(t, "ignoreFields", func(t *testing.T, s *workSite) {
		options := workOptions("configmaps", `updateStrategy: {type: ServerSideApply, serverSideApply: {force: true, ignoreFields: [
  {condition: OnSpokePresent, jsonPaths: [.data.path], jsonPointers: [/data/pointer], jqPathExpressions: ['.data["jq"]']},
  {condition: OnSpokeChange, jsonPaths: [.data.change]}]}}`)
		work := s.deliver(t, options, workConfigMap("c", "{path: a, pointer: a, jq: a, change: a, other: a}"))
		for _, key := range []string{"path", "jq", "change", "other"} {
			s.setData(t, "c", key, "local")
		}
		s.expectData(t, "c", "{path: local, pointer: a, jq: local, change: local, other: a}")
		s.change(t, work, options, workConfigMap("c", "{path: b, pointer: b, jq: b, change: a, other: a}"))
		s.expectData(t, "c", "{path: local, pointer: a, jq: local, change: local, other: a}")
		s.change(t, work, options, workConfigMap("c", "{path: b, pointer: b, jq: b, change: a, other: b}"))
		s.expectData(t, "c", "{path: local, pointer: a, jq: local, change: a, other: b}")

		s.edit(t, work, strings.Replace(options, `.data["jq"]`, `.data[`, 1), workConfigMap("c", "{other: c}"))
		s.expectManifest(t, work, 0, "Applied", workFalse, "AppliedManifestSSAIgnoreFieldError", ".data[")
	})

	site.run(t, "kinds with fields of the cluster's", func(t *testing.T, s *workSite) {
		manifests := func(version string) []string {
			metadata := fmt.Sprintf("metadata: {namespace: $NS, name: $NS, labels: {version: %s}}", version)
			return []string{
				`{apiVersion: v1, kind: Service, ` + metadata + `, spec: {ports: [{name: ` + version + `, port: 80}]}}`,
				`{apiVersion: v1, kind: ServiceAccount, ` + metadata + `}`,
				`{apiVersion: v1, kind: PersistentVolumeClaim, ` + metadata + `, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`,
				`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, ` + metadata + `, rules: [],
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: $NS}}]}}`,
				`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, ` + metadata + `, webhooks: [{name: a.example.com,
  sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: $NS, name: ` + version + `}}}]}`,
				strings.Replace(workJob("job", ""), "name: job", "name: job, labels: {version: "+version+"}", 1),
				workDeployment("web:"+version, ""),
			}
		}
		work := s.deliver(t, "", manifests("one")...)
		service, account, claim := &corev1.Service{ObjectMeta: s.named(s.namespace)}, &corev1.ServiceAccount{ObjectMeta: s.named(s.namespace)}, &corev1.PersistentVolumeClaim{ObjectMeta: s.named(s.namespace)}
		role := &rbacv1.ClusterRole{Name: s.namespace}
		hooks := &admissionv1.ValidatingWebhookConfiguration{Name: s.namespace}
		deployment := &appsv1.Deployment{ObjectMeta: s.named("web")}
		rules := []rbacv1.PolicyRule{{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"pods"}}}
		harness.Must(t, s.spoke.Get(t, service))
		address := service.Spec.ClusterIP
		s.spoke.Update(t, account, func() { account.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "pull"}} })
		s.spoke.Update(t, claim, func() { claim.Spec.VolumeName = "bound" })
		s.spoke.Create(t, &rbacv1.ClusterRole{Name: s.namespace + "-part", Labels: map[string]string{"part-of": s.namespace}, Rules: rules})
		s.spoke.Update(t, role, func() { role.Rules = rules })
		s.spoke.Update(t, hooks, func() { hooks.Webhooks[0].ClientConfig.CABundle = []byte("injected") })
		s.spoke.Kubectl(t, "scale", "deployment", "web", "-n", s.namespace, "--replicas=3")
		harness.Must(t, s.spoke.Get(t, deployment))

		s.change(t, work, "", manifests("two")...)
		s.same(t, service)
		s.same(t, account)
		s.same(t, claim)
		s.same(t, role)
		s.same(t, hooks)
		s.same(t, deployment)
		harness.Must(t, errors.Join(
			workEqual("service", service.Spec.ClusterIP+service.Spec.Ports[0].Name, address+"two"),
			workEqual("account", fmt.Sprint(len(account.ImagePullSecrets), account.Labels), "1 map[version:two]"),
			workEqual("claim", claim.Spec.VolumeName, "bound"),
			workEqual("rules", len(role.Rules), 1),
			workEqual("webhook", string(hooks.Webhooks[0].ClientConfig.CABundle)+hooks.Webhooks[0].ClientConfig.Service.Name, "injectedtwo"),
			workEqual("deployment", fmt.Sprint(*deployment.Spec.Replicas, deployment.Spec.Template.Spec.Containers[0].Image), "3web:two"),
		))
		s.expectNo(t, work, "Drifted")
		s.remove(t, work)
	})

	site.run(t, "kinds that are recreated", func(t *testing.T, s *workSite) {
		secretWith := func(fields string) string {
			return `{apiVersion: v1, kind: Secret, metadata: {namespace: $NS, name: s}, ` + fields + `}`
		}
		classWith := func(provisioner string) string {
			return `{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: ` + provisioner + `}`
		}
		work := s.deliver(t, "", secretWith("immutable: true, stringData: {a: one}"), classWith("one"))
		s.change(t, work, "", secretWith("type: example.com/other, stringData: {b: two}"), classWith("two"))
		secret, class := &corev1.Secret{ObjectMeta: s.named("s")}, &storagev1.StorageClass{Name: s.namespace}
		harness.Must(t, errors.Join(s.spoke.Get(t, secret), s.spoke.Get(t, class)))
		harness.Must(t, workEqual("state", fmt.Sprintf("%s %s %s", secret.Type, secret.Data, class.Provisioner), "example.com/other map[b:two] two"))

		// A replacement that would be refused must not cost the old one.
		s.edit(t, work, "", secretWith("type: kubernetes.io/tls"), classWith("two"))
		s.expect(t, work, "Applied", workFalse, "tls.crt")
		s.same(t, secret)
		s.edit(t, work, "", secretWith("data: {a: b25l}, stringData: {a: two}"), classWith("two"))
		s.expect(t, work, "Applied", workFalse, "data and stringData")
		s.remove(t, work)
		s.absent(t, secret)
		s.absent(t, class)
	})

	site.run(t, "failures name their cause and clear", func(t *testing.T, s *workSite) {
		work := s.send(t, "",
			workDeployment("web:1", "replicaz: 2,"),
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: homeless}}`,
			`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $NS-late, name: early}}`,
			`{apiVersion: $NS.example.com/v1, kind: Widget, metadata: {namespace: $NS, name: one}}`,
			workConfigMap("fine", "{a: b}"))
		s.expect(t, work, "Applied", workFalse, "AppliedManifestWorkFailed", "Deployment "+s.namespace+"/web", "spec.replicaz", "and 3 more")
		s.expect(t, work, "Degraded", workTrue)
		s.expectManifest(t, work, 1, "Applied", workFalse, "AppliedManifestFailed", "set metadata.namespace")
		s.expectManifest(t, work, 2, "Applied", workFalse, `namespaces "`+s.namespace+`-late" not found`)
		s.expectManifest(t, work, 3, "Applied", workFalse, "does not serve the kind Widget")
		s.expectManifest(t, work, 3, "Available", metav1.ConditionUnknown, "IncompleteResourceMeta")
		s.expectData(t, "fine", "{a: b}")

		s.spoke.Create(t, &corev1.Namespace{Name: s.namespace + "-late"})
		s.spoke.Apply(t, "---\n"+strings.ReplaceAll(workWidgetCRD, "$NS", s.namespace))
		s.expectManifest(t, work, 2, "Applied", workTrue)
		s.expectManifest(t, work, 3, "Applied", workTrue)

		s.change(t, work, "", workDeployment("web:1", ""))
		s.edit(t, work, "", strings.ReplaceAll(workDeployment("web:1", ""), "app: web", "app: other"))
		s.expect(t, work, "Applied", workFalse, "spec.selector: field is immutable")
		s.edit(t, work, workOptions("deployments.apps", "updateStrategy: {type: ServerSideApply}"), workDeployment("web:1", "replicaz: 2,"))
		s.expect(t, work, "Applied", workFalse, "spec.replicaz")
	})

	site.run(t, "thousands of objects", func(t *testing.T, s *workSite) {
		manifests := make([]string, 2500)
		for i := range manifests {
			manifests[i] = workConfigMap(fmt.Sprint("c", i), "{}")
		}
		work := s.send(t, workOptions("configmaps", "updateStrategy: {type: ReadOnly}"), manifests...)
		s.expect(t, work, "Available", workFalse, "and 2499 more")
		s.remove(t, work)
	})
}

const workWidgetCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$NS.example.com},
  spec: {group: $NS.example.com, scope: Namespaced, names: {kind: Widget, plural: widgets},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`

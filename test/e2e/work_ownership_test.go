package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

const (
	workOrphanAll = "deleteOption: {propagationPolicy: Orphan}\n"
	workOrphanC   = "deleteOption: {propagationPolicy: SelectivelyOrphan, selectivelyOrphans: {orphaningRules: [{group: '', resource: configmaps, namespace: $NS, name: c}]}}\n"
)

func (s *workSite) expectOwners(t *testing.T, configMap *corev1.ConfigMap, count int) {
	t.Helper()
	s.spoke.WaitFor(t, configMap, func() error { return workEqual("owners", len(configMap.OwnerReferences), count) })
}

func TestWorkOwnership(t *testing.T) {
	site := newWorkSite(t, harness.SharedHub(t))
	c, other := workConfigMap("c", "{a: b}"), workConfigMap("other", "{a: b}")

	site.run(t, "pruning keeps what is in doubt", func(t *testing.T, s *workSite) {
		work := s.deliver(t, "", c, other)
		configMap := s.expectData(t, "c", "{a: b}")
		s.edit(t, work, "", strings.Replace(c, "ConfigMap", "Configmap", 1))
		s.expect(t, work, "Applied", workFalse, "Configmap")
		s.absent(t, s.configMap("other"))
		s.same(t, configMap)
		s.change(t, work, "", other)
		s.absent(t, configMap)
	})

	site.run(t, "orphaning", func(t *testing.T, s *workSite) {
		work := s.deliver(t, workOrphanAll, c, other)
		configMap := s.configMap("c")
		s.expectOwners(t, configMap, 0)
		s.change(t, work, "", c, other)
		s.expectOwners(t, configMap, 1)
		// Orphaned and dropped in one edit.
		s.change(t, work, workOrphanC, other)
		s.left(t, configMap)
		s.remove(t, work)
		s.absent(t, s.configMap("other"))
	})

	site.run(t, "an orphan stays when its rule goes with it", func(t *testing.T, s *workSite) {
		work := s.deliver(t, workOrphanC, c, other)
		configMap := s.expectData(t, "c", "{a: b}")
		s.change(t, work, "", other)
		s.left(t, configMap)
	})

	const namespace = `{apiVersion: v1, kind: Namespace, metadata: {name: $NS-new}}`
	inside := strings.Replace(c, "$NS", "$NS-new", 1)
	for name, leave := range map[string]func(*testing.T, *workSite){
		"another work": func(t *testing.T, s *workSite) {
			work := s.deliver(t, "", namespace)
			s.deliver(t, "", inside)
			s.remove(t, work)
		},
		"its own work": func(t *testing.T, s *workSite) {
			s.change(t, s.deliver(t, "", namespace, inside), "", inside)
		},
		"an orphaning rule": func(t *testing.T, s *workSite) {
			s.remove(t, s.deliver(t, strings.Replace(workOrphanC, "$NS", "$NS-new", 1), namespace, inside))
		},
	} {
		site.run(t, "a namespace stays for an object of "+name, func(t *testing.T, s *workSite) {
			leave(t, s)
			kept := &corev1.Namespace{Name: s.namespace + "-new"}
			harness.Must(t, s.spoke.Get(t, kept))
			s.left(t, kept)
		})
	}

	site.run(t, "a CRD stays for an object of another work", func(t *testing.T, s *workSite) {
		work := s.deliver(t, "", workWidgetCRD)
		s.deliver(t, "", `{apiVersion: $NS.example.com/v1, kind: Widget, metadata: {namespace: $NS, name: one}}`)
		s.remove(t, work)
		s.spoke.Kubectl(t, "get", "widgets."+s.namespace+".example.com", "one", "-n", s.namespace)
	})

	site.run(t, "ReadOnly gives ownership up", func(t *testing.T, s *workSite) {
		work := s.deliver(t, "", c)
		configMap := s.expectData(t, "c", "{a: b}")
		s.change(t, work, workOptions("configmaps", "updateStrategy: {type: ReadOnly}"), c)
		s.expectOwners(t, configMap, 0)
		s.remove(t, work)
		s.left(t, configMap)
	})

	for _, strategy := range []string{"Update", "ServerSideApply, serverSideApply: {force: true}"} {
		options := workOptions("configmaps", "updateStrategy: {type: "+strategy+"}")

		site.run(t, "adoption under "+strategy, func(t *testing.T, s *workSite) {
			configMap := &corev1.ConfigMap{ObjectMeta: s.named("c"), Data: map[string]string{"a": "before"}}
			s.spoke.Create(t, configMap)
			work := s.deliver(t, options, c, other)
			s.expect(t, work, "Adopted", workTrue, "ConfigMap "+s.namespace+"/c")
			s.expectData(t, "c", "{a: b}")
			s.expectNo(t, work, "Drifted")
			s.remove(t, work)
			s.left(t, configMap)
			s.absent(t, s.configMap("other"))
		})

		site.run(t, "sharing under "+strategy, func(t *testing.T, s *workSite) {
			first := s.deliver(t, options, workConfigMap("c", "{both: x, first: x}"))
			second := s.deliver(t, options, workConfigMap("c", "{both: x, second: x}"))
			configMap := s.expectData(t, "c", "{both: x, first: x, second: x}")
			s.change(t, first, options, workConfigMap("c", "{both: x, renamed: x}"))
			s.expectData(t, "c", "{both: x, renamed: x, second: x}")

			s.edit(t, second, options, workConfigMap("c", "{both: other, second: x}"))
			s.expect(t, second, "Applied", workFalse, "conflict with the work "+first.Name, ".data.both")
			s.expect(t, first, "Applied", workTrue)
			s.expectNo(t, first, "Drifted")
			s.expectData(t, "c", "{both: x, renamed: x, second: x}")

			s.remove(t, first)
			s.expect(t, second, "Applied", workTrue)
			s.expectData(t, "c", "{both: other, second: x}")
			s.same(t, configMap)
			s.remove(t, second)
			s.absent(t, configMap)
		})
	}

	site.run(t, "works in conflict do not fight", func(t *testing.T, s *workSite) {
		s.deliver(t, "", c)
		later := s.send(t, "", workConfigMap("c", "{a: other}"))
		s.expect(t, later, "Applied", workFalse, "conflict")
		// A work that has lost has no say against a still later one.
		s.deliver(t, "", c)
		s.unchanged(t, s.spoke.API, s.expectData(t, "c", "{a: b}"))
	})

	site.run(t, "handing over", func(t *testing.T, s *workSite) {
		giver := s.deliver(t, workOrphanC, c, other)
		configMap := s.expectData(t, "c", "{a: b}")
		taker := s.deliver(t, "", c)
		s.change(t, giver, workOrphanC, other)
		s.remove(t, giver)
		s.same(t, configMap)
		s.expectNo(t, taker, "Adopted")
		s.remove(t, taker)
		s.absent(t, configMap)
	})

	site.run(t, "what blocks a removal is named", func(t *testing.T, s *workSite) {
		work := s.deliver(t, "", c, other, workWidgetCRD,
			`{apiVersion: $NS.example.com/v1, kind: Widget, metadata: {namespace: $NS, name: one, finalizers: [example.com/operator]}}`)
		configMap, operator := s.configMap("c"), s.expectData(t, "other", "{a: b}")
		s.spoke.Update(t, configMap, func() { configMap.Finalizers = []string{"example.com/hold"} })
		s.hub.Update(t, work, func() { work.Spec.Workload.Manifests = work.Spec.Workload.Manifests[1:] })
		s.expect(t, work, "Pruning", workTrue, "ConfigMap "+s.namespace+"/c", "example.com/hold")
		s.spoke.Update(t, configMap, func() { configMap.Finalizers = nil })
		s.expectNo(t, work, "Pruning")

		harness.Must(t, s.hub.Client.Delete(t.Context(), work))
		s.expect(t, work, "Deleting", workTrue, "WorkDeleting", "Widget "+s.namespace+"/one", "example.com/operator")
		s.same(t, operator) // The custom resource may still need it.
		s.spoke.Kubectl(t, "patch", "widgets."+s.namespace+".example.com", "one", "-n", s.namespace, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
		s.hub.WaitGone(t, work)
		s.absent(t, operator)
	})

	site.run(t, "an AppliedManifestWork deleted by hand", func(t *testing.T, s *workSite) {
		work := s.deliver(t, "", c)
		configMap := s.expectData(t, "c", "{a: b}")
		uid, applied := configMap.UID, s.appliedWork(t, work)
		harness.Must(t, s.spoke.Client.Delete(t.Context(), applied))
		s.spoke.WaitFor(t, configMap, func() error { return workEqual("recreated", configMap.UID != uid, true) })
		harness.Must(t, workEqual("owner", configMap.OwnerReferences[0].UID, s.appliedWork(t, work).UID))
	})

	site.run(t, "executor", func(t *testing.T, s *workSite) {
		executor := "executor: {subject: {type: ServiceAccount, serviceAccount: {namespace: $NS, name: deployer}}}\n"
		role := &rbacv1.Role{ObjectMeta: s.named("deployer"), Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{"", rbacv1.GroupName}, Resources: []string{"configmaps", "roles"}, Verbs: []string{"create", "update", "patch", "get"}}}}
		s.spoke.Create(t, role, &corev1.Secret{ObjectMeta: s.named("private"), StringData: map[string]string{"key": "x"}}, &rbacv1.RoleBinding{
			ObjectMeta: s.named("deployer"), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "deployer"},
			Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: s.namespace, Name: "deployer"}}})
		roleFor := func(resource string) string {
			return fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: $NS, name: %s}, rules: [{apiGroups: [''], resources: [%[1]s], verbs: [get]}]}`, resource)
		}
		work := s.send(t, executor+workOptions("secrets", "updateStrategy: {type: ReadOnly}, feedbackRules: [{type: JSONPaths, jsonPaths: [{name: key, path: .data.key}]}]"),
			c, roleFor("configmaps"), roleFor("secrets"), `{apiVersion: v1, kind: Secret, metadata: {namespace: $NS, name: private}}`)
		s.expectManifest(t, work, 0, "Applied", workFalse, "system:serviceaccount:"+s.namespace+":deployer", "not allowed to delete configmaps")
		s.absent(t, s.configMap("c"))

		s.spoke.Update(t, role, func() { role.Rules[0].Verbs = append(role.Rules[0].Verbs, "delete") })
		s.expectManifest(t, work, 0, "Applied", workTrue)
		s.expectManifest(t, work, 1, "Applied", workTrue)
		s.expectManifest(t, work, 2, "Applied", workFalse, "not allowed to grant")
		s.expectManifest(t, work, 3, "Applied", workFalse, "secrets")
		s.expectValues(t, work, 3, "")
		s.absent(t, &rbacv1.Role{ObjectMeta: s.named("secrets")})
	})
}

func TestWorkAdmission(t *testing.T) {
	hub := harness.StartHub(t, "--feature-gates=NilExecutorValidating=true")
	namespace := hub.Namespace(t)
	s := &workSite{hub: hub, agent: &harness.Agent{Cluster: namespace}, namespace: "default"}
	refused := func(err error, phrases ...string) {
		t.Helper()
		if !apierrors.IsBadRequest(err) {
			t.Fatalf("want a 400 with %q, got %v", phrases, err)
		}
		harness.Must(t, harness.Contains(err.Error(), phrases...))
	}
	create := func(options string, manifests ...string) error {
		return hub.Client.Create(t.Context(), s.work(t, options, manifests...))
	}
	c := workConfigMap("c", "{}")
	refused(create(""), "manifests should not be empty")
	refused(create("", c, "{apiVersion: v1, kind: Secret, metadata: {}}"), "manifests[1]", "metadata.name")
	refused(create("", "{apiVersion: v1, kind: Secret, metadata: {name: a, generateName: a-}}"), "generateName")
	refused(create("", c, c), "manifests[1] is a duplicate of manifests[0]")
	refused(create("", workConfigMap("c", "{a: "+strings.Repeat("x", 512_000)+"}")), "512000")
	refused(create("executor: {subject: {type: ServiceAccount}}", c), "serviceAccount must be set")
	long := s.work(t, "", c)
	long.Name = strings.Repeat("a", 189)
	refused(hub.Client.Create(t.Context(), long), "188")

	hub.Apply(t, strings.ReplaceAll(`
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {namespace: $NS, name: author}
rules:
- {apiGroups: [work.open-cluster-management.io], resources: [manifestworks], verbs: [get, create, update]}
- {apiGroups: [work.open-cluster-management.io], resources: [manifestworks], verbs: [execute-as], resourceNames: ["system:serviceaccount:default:granted"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: $NS, name: author}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: author}
subjects: [{kind: User, name: author}]`, "$NS", namespace))
	config, err := clientcmd.LoadFromFile(hub.Kubeconfig)
	harness.Must(t, err)
	user := *config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo]
	user.Impersonate = "author"
	author := hub.As(t, user)
	work := s.work(t, "executor: {subject: {type: ServiceAccount, serviceAccount: {namespace: default, name: granted}}}", c)
	harness.Eventually(t, "the author's rights", func() error { return author.Client.Create(t.Context(), work) })

	refused(author.Client.Create(t.Context(), s.work(t, "", c)), "system:serviceaccount::klusterlet-work-sa")

	// No cluster has this namespace, and the hub says so.
	s.expect(t, work, "Ready", metav1.ConditionFalse, "ClusterNotFound", namespace)
	work.Spec.Executor.Subject.ServiceAccount = &workv1.ManifestWorkSubjectServiceAccount{Namespace: "default", Name: "other"}
	refused(author.Client.Update(t.Context(), work), "execute-as", "system:serviceaccount:default:other")
}

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestRegistrationSetsCountAndBind(t *testing.T) {
	hub := harness.StartHub(t)
	wantCount := func(name, message string) {
		t.Helper()
		set := registrationSet(name)
		hub.WaitFor(t, set, func() error {
			if empty := meta.FindStatusCondition(set.Status.Conditions, "ClusterSetEmpty"); empty == nil || empty.Message != message || (empty.Status == metav1.ConditionTrue) != (message[0] == 'N') {
				return fmt.Errorf("want %q, have %+v", message, empty)
			}
			return nil
		})
	}
	wantCount("global", "No ManagedCluster selected")
	labelled := registrationSet("north")
	labelled.Spec.ClusterSelector = clusterv1beta2.ManagedClusterSelector{SelectorType: "LabelSelector", LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"region": "north"}}}
	hub.Create(t, labelled, registrationSet("prod"), registrationCluster("a"), registrationCluster("b"), registrationCluster("c"))
	wantCount("default", "3 ManagedClusters selected")

	hub.Kubectl(t, "label", "managedcluster", "a", "b", "--overwrite", clusterv1beta2.ClusterSetLabel+"=prod", "region=north")
	wantCount("default", "1 ManagedClusters selected")
	wantCount("prod", "2 ManagedClusters selected")
	wantCount("north", "2 ManagedClusters selected")
	hub.Kubectl(t, "delete", "managedcluster", "b")
	hub.Kubectl(t, "label", "managedcluster", "a", clusterv1beta2.ClusterSetLabel+"-")
	wantCount("prod", "No ManagedCluster selected")
	wantCount("north", "1 ManagedClusters selected")

	// The built-in sets come back, and so do their selectors.
	harness.Must(t, hub.Client.Delete(t.Context(), registrationSet("default")))
	wantCount("default", "2 ManagedClusters selected")
	global := registrationSet("global")
	hub.Update(t, global, func() { global.Spec = labelled.Spec })
	hub.WaitFor(t, global, func() error {
		if selector := global.Spec.ClusterSelector.LabelSelector; selector == nil || len(selector.MatchLabels) > 0 {
			return fmt.Errorf("the selector is %v", selector)
		}
		return nil
	})
	wantCount("global", "2 ManagedClusters selected")
	hub.Update(t, global, func() {
		global.Spec, global.Annotations = labelled.Spec, map[string]string{"cluster.open-cluster-management.io/autoupdate": "false"}
	})
	wantCount("global", "1 ManagedClusters selected")

	binding := registrationBinding("default", "later")
	hub.Create(t, binding)
	hub.WaitCondition(t, binding, "Bound", metav1.ConditionFalse)
	hub.Create(t, registrationSet("later"))
	hub.WaitCondition(t, binding, "Bound", metav1.ConditionTrue)
	harness.Must(t, hub.Client.Delete(t.Context(), registrationSet("later")))
	hub.WaitCondition(t, binding, "Bound", metav1.ConditionFalse)
}

func TestRegistrationManagedNamespacesKeepTheAgentsConditions(t *testing.T) {
	hub := harness.SharedHub(t)
	agent, set := hub.Enroll(t, harness.Name("spaces")), registrationSet(harness.Name("spaces"))
	cluster := agent.ManagedCluster()
	want := func(names ...string) {
		t.Helper()
		hub.WaitFor(t, cluster, func() error {
			if !slices.EqualFunc(cluster.Status.ManagedNamespaces, names, func(entry clusterv1.ClusterSetManagedNamespaceConfig, name string) bool {
				return entry.Name == name && entry.ClusterSet == set.Name
			}) {
				return fmt.Errorf("want %v, have %+v", names, cluster.Status.ManagedNamespaces)
			}
			return nil
		})
	}
	set.Spec.ManagedNamespaces = []clusterv1.ManagedNamespaceConfig{{Name: "web"}}
	hub.Create(t, set)
	hub.Update(t, cluster, func() { cluster.Labels[clusterv1beta2.ClusterSetLabel] = set.Name })
	want("web")
	agent.UpdateStatus(t, cluster, func() {
		meta.SetStatusCondition(&cluster.Status.ManagedNamespaces[0].Conditions, metav1.Condition{Type: "NamespaceAvailable", Status: metav1.ConditionTrue, Reason: "NamespaceApplied"})
	})
	hub.Update(t, set, func() {
		set.Spec.ManagedNamespaces = append(set.Spec.ManagedNamespaces, clusterv1.ManagedNamespaceConfig{Name: "db"})
	})
	if want("db", "web"); len(cluster.Status.ManagedNamespaces[1].Conditions) != 1 {
		t.Errorf("the condition is lost: %+v", cluster.Status.ManagedNamespaces)
	}
	harness.Must(t, hub.Client.Delete(t.Context(), set))
	want()
}

func TestRegistrationAdmissionChecksRights(t *testing.T) {
	hub, ctx, user := harness.SharedHub(t), t.Context(), harness.Name("operator")
	const register = "register.open-cluster-management.io"
	cluster, namespace := registrationCluster(harness.Name("rights")), hub.Namespace(t)
	role := &rbacv1.ClusterRole{Name: user}
	hub.Create(t, cluster, role)
	hub.Kubectl(t, "create", "clusterrolebinding", user, "--clusterrole="+user, "--user="+user)
	operator := registrationAs(t, hub, user)
	patch := func(json string) func() error {
		return func() error {
			return operator.Client.Patch(ctx, registrationCluster(cluster.Name), client.RawPatch(types.MergePatchType, []byte(json)))
		}
	}
	// needs requires that the action passes only with the last of the rights.
	needs := func(action func() error, rights ...rbacv1.PolicyRule) {
		t.Helper()
		for _, right := range rights {
			harness.Eventually(t, "a refusal", func() error {
				err := action()
				registrationWantError(t, err, apierrors.IsForbidden)
				return harness.Contains(err.Error(), slices.Concat(right.Resources, right.ResourceNames)...)
			})
			hub.Update(t, role, func() { role.Rules = append(role.Rules, right) })
		}
		harness.Eventually(t, "the rights to count", action)
	}
	right := func(verb, group, resource string, names ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: names}
	}

	needs(patch(`{"metadata":{"labels":{"env":"prod"}}}`), right("patch", clusterv1.GroupName, "managedclusters"))
	for _, annotation := range []string{"admit", "denied", "force-removal", "keep-workloads"} {
		err := patch(`{"metadata":{"annotations":{"multicluster-controlplane.open-cluster-management.io/` + annotation + `":"true"}}}`)()
		registrationWantError(t, err, apierrors.IsForbidden, "managedclusters/accept")
	}
	needs(patch(`{"spec":{"hubAcceptsClient":true}}`), right("update", register, "managedclusters/accept", cluster.Name))
	needs(patch(`{"metadata":{"labels":{"`+clusterv1beta2.ClusterSetLabel+`":"elsewhere"}}}`),
		right("create", clusterv1.GroupName, "managedclustersets/join", "default"), right("create", clusterv1.GroupName, "managedclustersets/join", "elsewhere"))
	needs(func() error { return operator.Client.Create(ctx, registrationBinding(namespace, "global")) },
		right("create", clusterv1.GroupName, "managedclustersetbindings"), right("create", clusterv1.GroupName, "managedclustersets/bind", "global"))

	// An administrator can let a joiner bring a label along.
	operator = registrationAs(t, hub, user, "system:bootstrappers:managedcluster")
	labelled := registrationCluster(harness.Name("labelled"))
	labelled.Labels = map[string]string{"site": "a"}
	needs(func() error { return operator.Client.Create(ctx, labelled) }, right("create", register, "managedclusters/labels", "site"))
}

func TestRegistrationAdmissionChecksFields(t *testing.T) {
	hub, ctx := harness.SharedHub(t), t.Context()
	long := metav1.NewTime(time.Now().Add(-time.Hour))
	cluster := registrationCluster(harness.Name("fields"))
	cluster.Spec.Taints = []clusterv1.Taint{{Key: "gpu", Effect: clusterv1.TaintEffectNoSelect, TimeAdded: long}}
	if hub.Create(t, cluster); !cluster.Spec.Taints[0].TimeAdded.After(long.Time) {
		t.Errorf("the taint kept its time: %v", cluster.Spec.Taints)
	}
	for phrase, change := range map[string]func(*clusterv1.ManagedClusterSpec){
		"timeAdded": func(spec *clusterv1.ManagedClusterSpec) { spec.Taints[0].TimeAdded = long },
		"leave it":  func(spec *clusterv1.ManagedClusterSpec) { spec.Taints[0].Value = "changed" },
		"negative":  func(spec *clusterv1.ManagedClusterSpec) { spec.LeaseDurationSeconds = -1 },
		"https": func(spec *clusterv1.ManagedClusterSpec) {
			spec.ManagedClusterClientConfigs = []clusterv1.ClientConfig{{URL: "http://spoke.example"}}
		},
	} {
		changed := cluster.DeepCopy()
		change(&changed.Spec)
		registrationWantError(t, hub.Client.Update(ctx, changed), apierrors.IsBadRequest, phrase)
	}

	// A manifest with taints can be applied again and again.
	manifest := fmt.Sprintf("apiVersion: cluster.open-cluster-management.io/v1\nkind: ManagedCluster\nmetadata: {name: %s}\nspec: {hubAcceptsClient: true, taints: [{key: gpu, effect: NoSelect}]}", cluster.Name)
	added := cluster.Spec.Taints[0].TimeAdded
	hub.Apply(t, manifest)
	hub.Apply(t, manifest)
	hub.KubectlCommand(t, "apply", "--server-side", "--force-conflicts", "-f", "-").WithStdin(manifest).Run(t).OK(t)
	if harness.Must(t, hub.Get(t, cluster)); !cluster.Spec.Taints[0].TimeAdded.Equal(&added) || len(cluster.Finalizers) != 2 {
		t.Errorf("after applying: %+v", cluster)
	}

	misnamed := registrationBinding("default", "global")
	misnamed.Name = "other"
	registrationWantError(t, hub.Client.Create(ctx, misnamed), apierrors.IsBadRequest, "name of its set")
	set := registrationSet(harness.Name("bad"))
	set.Spec.ClusterSelector.LabelSelector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "a", Operator: "Near"}}}
	registrationWantError(t, hub.Client.Create(ctx, set), apierrors.IsBadRequest, "selectorType")
	set.Spec.ClusterSelector.SelectorType = clusterv1beta2.LabelSelector
	registrationWantError(t, hub.Client.Create(ctx, set), apierrors.IsBadRequest, "invalid label selector", "Near")

	stuck := registrationNamespace(harness.Name("stuck"))
	stuck.Finalizers = []string{"example.com/stay"}
	hub.Create(t, stuck, registrationCluster(stuck.Name))
	hub.Kubectl(t, "delete", "namespace", stuck.Name, "--wait=false")
	hub.CLICommand(t, "accept", stuck.Name).Run(t).Fails(t, "still being deleted")
}

func registrationSet(name string) *clusterv1beta2.ManagedClusterSet {
	return &clusterv1beta2.ManagedClusterSet{Name: name}
}

func registrationBinding(namespace, set string) *clusterv1beta2.ManagedClusterSetBinding {
	return &clusterv1beta2.ManagedClusterSetBinding{
		Namespace: namespace, Name: set,
		Spec: clusterv1beta2.ManagedClusterSetBindingSpec{ClusterSet: set},
	}
}

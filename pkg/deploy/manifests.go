package deploy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/multicluster-controlplane/controlplane/pkg/values"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const (
	sizeLimit = workset.MaxManifestBytes
	sizeCure  = "split the manifests into several deployments, such as one for the CRDs and one for the rest"
)

// packing says how manifests become the content of a set.
type packing struct {
	namespace       string
	createNamespace bool
	templated       bool
	warn            func(string)
}

// pack returns the content, and the origin of each of its manifests.
func (p packing) pack(input []Manifest) (workset.Content, []string, error) {
	content := workset.Content{Templated: p.templated}
	manifests := p.dropHooks(input)
	if len(manifests) == 0 {
		return content, nil, errors.New("the input holds no manifests to deploy, so nothing was changed; use undeploy to remove a workload")
	}
	if p.createNamespace {
		manifests = p.addNamespace(manifests, &content.Spec)
	}
	clusterScoped := clusterScopedKinds(manifests)
	var origins []string
	var size int
	var largest struct {
		name string
		size int
	}
	seen := map[objectKey]string{}
	for _, m := range manifests {
		object := m.DeepCopy()
		dropServerFields(object)
		if namespace, _, _ := unstructured.NestedFieldNoCopy(object.Object, "metadata", "namespace"); (namespace == nil || namespace == "") && !clusterScoped(object) {
			object.SetNamespace(p.namespace)
		}
		key := keyOf(object)
		if first, found := seen[key]; found {
			return content, nil, fmt.Errorf("%s: %s is also in %s; remove one of them", m.Origin, key, first)
		}
		seen[key] = m.Origin
		raw, err := p.encode(object, m.Origin)
		if err != nil {
			return content, nil, fmt.Errorf("%s: %w", m.Origin, err)
		}
		manifest := workv1.Manifest{Raw: raw}
		content.Spec.Workload.Manifests, origins = append(content.Spec.Workload.Manifests, manifest), append(origins, m.Origin)
		if size += manifest.Size(); manifest.Size() > largest.size {
			largest.name, largest.size = key.String(), manifest.Size()
		}
	}
	if size > sizeLimit {
		return content, nil, fmt.Errorf("the manifests take %d bytes and the limit is %d, so nothing was changed: %s (the largest is %s, with %d bytes)",
			size, sizeLimit, sizeCure, largest.name, largest.size)
	}
	return content, origins, nil
}

func (p packing) encode(object *unstructured.Unstructured, origin string) ([]byte, error) {
	raw, err := json.Marshal(object.Object)
	if err != nil || !values.Mentioned(raw) {
		return raw, err
	}
	if !p.templated {
		p.warn(origin + ": ${cluster...} stays as it is; pass --templated to fill it for each cluster")
		return raw, nil
	}
	if err := cmp.Or(values.Check(raw), values.Fold(object.Object)); err != nil {
		return nil, err
	}
	return json.Marshal(object.Object)
}

// dropHooks leaves out the Helm hooks that are not part of an installation:
// tests, and above all the Jobs that clean up after an uninstall.
func (p packing) dropHooks(manifests []Manifest) []Manifest {
	return slices.DeleteFunc(slices.Clone(manifests), func(m Manifest) bool {
		events, _, _ := unstructured.NestedString(m.Object, "metadata", "annotations", "helm.sh/hook")
		switch {
		case events == "":
			return false
		case strings.Contains(events, "-install") || strings.Contains(events, "-upgrade"):
			p.warn(fmt.Sprintf("%s is a Helm %s hook, and is deployed like any other object", keyOf(&m.Unstructured), events))
			return false
		default:
			p.warn(fmt.Sprintf("skipped %s, which is a Helm %s hook", keyOf(&m.Unstructured), events))
			return true
		}
	})
}

// addNamespace has the agents create the target namespace and never delete it,
// since others may put objects there.
func (p packing) addNamespace(manifests []Manifest, spec *workv1.ManifestWorkSpec) []Manifest {
	namespace := Manifest{Origin: "--create-namespace"}
	namespace.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Namespace"))
	namespace.SetName(p.namespace)
	if slices.ContainsFunc(manifests, func(m Manifest) bool { return keyOf(&m.Unstructured) == keyOf(&namespace.Unstructured) }) {
		return manifests
	}
	id := workv1.ResourceIdentifier{Resource: "namespaces", Name: p.namespace}
	spec.ManifestConfigs = []workv1.ManifestConfigOption{{ResourceIdentifier: id, UpdateStrategy: &workv1.UpdateStrategy{Type: workv1.UpdateStrategyTypeCreateOnly}}}
	spec.DeleteOption = &workv1.DeleteOption{
		PropagationPolicy: workv1.DeletePropagationPolicyTypeSelectivelyOrphan,
		SelectivelyOrphan: &workv1.SelectivelyOrphan{OrphaningRules: []workv1.OrphaningRule{workv1.OrphaningRule(id)}},
	}
	return append([]Manifest{namespace}, manifests...)
}

// clusterScopedKinds knows the built-in kinds and the CRDs among manifests. Any
// other kind gets a namespace, which an agent drops if the kind has none.
func clusterScopedKinds(manifests []Manifest) func(*unstructured.Unstructured) bool {
	custom := sets.New[schema.GroupKind]()
	for _, m := range manifests {
		if scope, _, _ := unstructured.NestedString(m.Object, "spec", "scope"); m.GetKind() == "CustomResourceDefinition" && scope == "Cluster" {
			group, _, _ := unstructured.NestedString(m.Object, "spec", "group")
			kind, _, _ := unstructured.NestedString(m.Object, "spec", "names", "kind")
			custom.Insert(schema.GroupKind{Group: group, Kind: kind})
		}
	}
	return func(object *unstructured.Unstructured) bool {
		return custom.Has(object.GroupVersionKind().GroupKind()) ||
			openapi.IsCertainlyClusterScoped(kyaml.TypeMeta{APIVersion: object.GetAPIVersion(), Kind: object.GetKind()})
	}
}

// dropServerFields removes what an export from a cluster carries along.
func dropServerFields(object *unstructured.Unstructured) {
	delete(object.Object, "status")
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	unstructured.RemoveNestedField(object.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
}

// objectKey identifies an object in any version of its API.
type objectKey struct {
	kind            schema.GroupKind
	namespace, name string
}

func keyOf(object *unstructured.Unstructured) objectKey {
	return objectKey{object.GroupVersionKind().GroupKind(), object.GetNamespace(), object.GetName()}
}

func (k objectKey) String() string {
	if k.namespace == "" {
		return k.kind.Kind + " " + k.name
	}
	return k.kind.Kind + " " + k.namespace + "/" + k.name
}

// keepOptions carries over what somebody added to the template with kubectl.
// Dropping an orphaning rule or an executor would put a workload at risk.
func keepOptions(spec, old *workv1.ManifestWorkSpec) {
	spec.Executor = old.Executor
	spec.ManifestConfigs = merge(old.ManifestConfigs, spec.ManifestConfigs, func(c workv1.ManifestConfigOption) workv1.ResourceIdentifier { return c.ResourceIdentifier })
	if old.DeleteOption == nil {
		return
	}
	added := spec.DeleteOption
	spec.DeleteOption = old.DeleteOption.DeepCopy()
	if added == nil || spec.DeleteOption.PropagationPolicy == workv1.DeletePropagationPolicyTypeOrphan {
		return
	}
	var rules []workv1.OrphaningRule
	if old.DeleteOption.PropagationPolicy == added.PropagationPolicy && old.DeleteOption.SelectivelyOrphan != nil {
		rules = old.DeleteOption.SelectivelyOrphan.OrphaningRules
	}
	rules = merge(rules, added.SelectivelyOrphan.OrphaningRules, func(r workv1.OrphaningRule) workv1.ResourceIdentifier { return workv1.ResourceIdentifier(r) })
	spec.DeleteOption.PropagationPolicy, spec.DeleteOption.SelectivelyOrphan = added.PropagationPolicy, &workv1.SelectivelyOrphan{OrphaningRules: rules}
}

// merge appends the added entries for resources that old has none for.
func merge[T any](old, added []T, resource func(T) workv1.ResourceIdentifier) []T {
	merged := slices.Clone(old)
	for _, entry := range added {
		if !slices.ContainsFunc(old, func(o T) bool { return resource(o) == resource(entry) }) {
			merged = append(merged, entry)
		}
	}
	return merged
}

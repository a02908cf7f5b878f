package work

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	workv1 "open-cluster-management.io/api/work/v1"
)

// tenant returns a work that would lose an object if a Namespace or CRD were
// deleted, since those take their contents along. It is empty if there is none.
func (p *pass) tenant(container *unstructured.Unstructured) string {
	var holds func(objectID) bool
	var holdsOrphan func(workv1.OrphaningRule) bool
	switch name := container.GetName(); container.GroupVersionKind().GroupKind().String() {
	case "Namespace":
		holds = func(id objectID) bool { return id.Namespace == name }
		holdsOrphan = func(rule workv1.OrphaningRule) bool { return rule.Namespace == name }
	case "CustomResourceDefinition.apiextensions.k8s.io":
		group, _, _ := unstructured.NestedString(container.Object, "spec", "group")
		kind, _, _ := unstructured.NestedString(container.Object, "spec", "names", "kind")
		holds = func(id objectID) bool { return id.Kind == kind && id.GroupVersionKind().Group == group }
		holdsOrphan = func(rule workv1.OrphaningRule) bool { return rule.Resource+"."+rule.Group == name }
	default:
		return ""
	}
	if slices.ContainsFunc(orphaningRules(p.rec.Spec), holdsOrphan) {
		return p.rec.Name
	}
	for _, rec := range p.ledger.all() {
		if slices.ContainsFunc(rec.objects, holds) && !p.going(rec) {
			return rec.Name
		}
	}
	return ""
}

// going reports whether a work's objects are being removed, or are about to be.
func (p *pass) going(rec *record) bool {
	if rec.Deleting || rec.Name == p.rec.Name && p.applied.DeletionTimestamp != nil {
		return true
	}
	s := p.hub.Load()
	if s == nil {
		return false
	}
	work, _ := s.mirror.get(rec.Name)
	return work != nil && work.DeletionTimestamp != nil
}

func orphaningRules(spec *workv1.ManifestWorkSpec) []workv1.OrphaningRule {
	if spec == nil || spec.DeleteOption == nil || spec.DeleteOption.SelectivelyOrphan == nil ||
		spec.DeleteOption.PropagationPolicy != workv1.DeletePropagationPolicyTypeSelectivelyOrphan {
		return nil
	}
	return spec.DeleteOption.SelectivelyOrphan.OrphaningRules
}

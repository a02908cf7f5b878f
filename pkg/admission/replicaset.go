package admission

import (
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apiserver/pkg/warning"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/values"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// foldReplicaSet lets a templated set use placeholders in the names, namespaces
// and labels of its manifests, where the schema would refuse them.
func foldReplicaSet(r request) error {
	var err error
	switch set := r.GetObject().(type) {
	case *unstructured.Unstructured:
		if set.GetAnnotations()[workset.Templated] != "true" {
			return nil
		}
		field, _, _ := unstructured.NestedFieldNoCopy(set.Object, "spec", "manifestWorkTemplate", "workload", "manifests")
		manifests, _ := field.([]any)
		for i := 0; i < len(manifests) && err == nil; i++ {
			if manifest, ok := manifests[i].(map[string]any); ok {
				err = values.Fold(manifest)
			}
		}
	case *workset.Set:
		manifests := set.Spec.ManifestWorkTemplate.Workload.Manifests
		for i := 0; i < len(manifests) && err == nil && workset.Enabled(set, workset.Templated); i++ {
			err = foldRaw(&manifests[i])
		}
	}
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return nil
}

func foldRaw(manifest *workv1.Manifest) error {
	if !values.Mentioned(manifest.Raw) {
		return nil
	}
	var object map[string]any
	err := utiljson.Unmarshal(manifest.Raw, &object)
	if err == nil {
		err = values.Fold(object)
	}
	if err == nil {
		manifest.Raw, err = json.Marshal(object)
	}
	return err
}

// validateReplicaSet judges a template as a work of the requester's, because
// the hub then writes the works with its own rights.
func validateReplicaSet(ctx context.Context, r request, set, old *workset.Set) error {
	for _, key := range []string{workset.Templated, workset.Paused, workset.AutoRollback, workset.SkipFailed} {
		if value, found := set.Annotations[key]; found && value != "true" && value != "false" {
			return apierrors.NewBadRequest(fmt.Sprintf(`the annotation %s must be "true" or "false", not %q`, key, value))
		}
	}
	if old != nil && workset.Enabled(old, workset.Templated) == workset.Enabled(set, workset.Templated) && equality.Semantic.DeepEqual(old.Spec, set.Spec) {
		return nil
	}
	if err := workset.CheckName(client.ObjectKeyFromObject(set)); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if err := validatePlacementRefs(set); err != nil {
		return err
	}
	var oldTemplate *workv1.ManifestWorkSpec
	if old != nil {
		oldTemplate = &old.Spec.ManifestWorkTemplate
	}
	if err := validateWorkSpec(ctx, r, "spec.manifestWorkTemplate", &set.Spec.ManifestWorkTemplate, oldTemplate); err != nil {
		return err
	}
	if _, err := workset.NewTemplate(set); err != nil {
		return apierrors.NewBadRequest("spec.manifestWorkTemplate: " + err.Error())
	}
	if option := set.Spec.ManifestWorkTemplate.DeleteOption; option != nil && option.TTLSecondsAfterFinished != nil {
		warning.AddWarning(ctx, "", "ttlSecondsAfterFinished has no effect in a template: the set would only create the work again")
	}
	return nil
}

func validatePlacementRefs(set *workset.Set) error {
	seen := map[string]bool{}
	for i, ref := range set.Spec.PlacementRefs {
		if seen[ref.Name] {
			return apierrors.NewBadRequest(fmt.Sprintf("spec.placementRefs[%d]: Placement %q is listed twice", i, ref.Name))
		}
		seen[ref.Name] = true
		if _, err := rollout.Parse(ref.RolloutStrategy); err != nil {
			return apierrors.NewBadRequest(fmt.Sprintf("spec.placementRefs[%d].rolloutStrategy: %v", i, err))
		}
	}
	return nil
}

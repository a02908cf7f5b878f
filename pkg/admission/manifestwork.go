package admission

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/limits"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// maxWorkName leaves room for the hub's hash in an AppliedManifestWork's name.
const maxWorkName = validation.DNS1123SubdomainMaxLength - 65

func validateManifestWork(ctx context.Context, r request, work, old *workv1.ManifestWork) error {
	if old != nil {
		return validateWorkSpec(ctx, r, "spec", &work.Spec, &old.Spec)
	}
	if len(work.Name) > maxWorkName {
		return apierrors.NewBadRequest(fmt.Sprintf("the name has %d characters, and an agent can apply a work only up to %d: shorten it", len(work.Name), maxWorkName))
	}
	return validateWorkSpec(ctx, r, "spec", &work.Spec, nil)
}

// validateWorkSpec judges the spec of a work, or a template for works, that
// lies at path. The old one is nil on create.
func validateWorkSpec(ctx context.Context, r request, path string, spec, old *workv1.ManifestWorkSpec) error {
	if old != nil && equality.Semantic.DeepEqual(spec, old) {
		return nil
	}
	if err := validateManifests(spec.Workload.Manifests); err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("%s.workload.%v", path, err))
	}
	if option := spec.DeleteOption; option != nil && option.TTLSecondsAfterFinished != nil && *option.TTLSecondsAfterFinished < 0 {
		return apierrors.NewBadRequest(path + ".deleteOption.ttlSecondsAfterFinished must not be negative")
	}
	if old != nil && equality.Semantic.DeepEqual(spec.Executor, old.Executor) {
		return nil
	}
	return validateExecutor(ctx, r, path, spec.Executor)
}

// validateManifests returns an error that starts with the field's name.
func validateManifests(manifests []workv1.Manifest) error {
	if len(manifests) == 0 {
		return errors.New("manifests should not be empty: give at least one object")
	}
	size := 0
	for i := range manifests {
		size += manifests[i].Size()
	}
	if size > workset.MaxManifestBytes {
		return fmt.Errorf("manifests: the size of manifests is %d bytes, which exceeds the limit of %d: split them over several works", size, workset.MaxManifestBytes)
	}

	type head struct {
		metav1.TypeMeta
		Metadata struct {
			Namespace    string `json:"namespace"`
			Name         string `json:"name"`
			GenerateName string `json:"generateName"`
		} `json:"metadata"`
	}
	first := make(map[head]int, len(manifests))
	for i, manifest := range manifests {
		var object head
		err := utiljson.Unmarshal(manifest.Raw, &object)
		earlier, repeated := first[object]
		switch {
		case err != nil:
			return fmt.Errorf("manifests[%d] is not a Kubernetes object: %w", i, err)
		case limits.TooDeep(manifest.Raw):
			return fmt.Errorf("manifests[%d] nests deeper than the limit of %d levels: flatten it", i, limits.MaxNesting)
		case object.Kind == "" || object.APIVersion == "":
			return fmt.Errorf("manifests[%d]: apiVersion and kind must be set", i)
		case object.Metadata.GenerateName != "":
			return fmt.Errorf("manifests[%d]: generateName must not be set, since the agent could not find the %s again: give it a name", i, object.Kind)
		case object.Metadata.Name == "":
			return fmt.Errorf("manifests[%d]: metadata.name must be set on the %s", i, object.Kind)
		case repeated:
			return fmt.Errorf("manifests[%d] is a duplicate of manifests[%d], %s %q: keep one of them", i, earlier, object.Kind, object.Metadata.Name)
		}
		first[object] = i
	}
	return nil
}

// validateExecutor requires the right to have the agent act as the executor.
func validateExecutor(ctx context.Context, r request, path string, executor *workv1.ManifestWorkExecutor) error {
	// This is the name under which OCM checks the agent's own identity.
	name := serviceaccount.MakeUsername("", "klusterlet-work-sa")
	switch {
	case executor == nil && !r.options.ValidateNilExecutor:
		return nil
	case executor == nil:
	case executor.Subject.ServiceAccount == nil:
		return apierrors.NewBadRequest(path + ".executor.subject.serviceAccount must be set for the type ServiceAccount")
	default:
		name = serviceaccount.MakeUsername(executor.Subject.ServiceAccount.Namespace, executor.Subject.ServiceAccount.Name)
	}
	right := authorizer.AttributesRecord{Verb: "execute-as", APIGroup: workv1.GroupName, APIVersion: "v1", Resource: "manifestworks", Name: name}
	// A template becomes works in the namespaces of any clusters.
	scope := "in all namespaces"
	if r.GetResource().Resource == right.Resource {
		right.Namespace, scope = r.GetNamespace(), "in the namespace "+r.GetNamespace()
	}
	if ok, err := r.allowed(ctx, right); ok || err != nil {
		return err
	}
	return apierrors.NewBadRequest(fmt.Sprintf("user %q cannot manipulate a work with the executor %s: that needs the verb execute-as on manifestworks.%s of that name %s",
		r.GetUserInfo().GetName(), name, workv1.GroupName, scope))
}

package native

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/operation"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/registry/rest"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
)

// crdStrategy is the CRD handler's strategy, whose own type is private.
type crdStrategy interface {
	rest.RESTCreateUpdateStrategy
	rest.ResetFieldsStrategy
}

// strategy takes a short way to say that an object is valid. Whatever that
// does not settle goes to the CRD's strategy, so every error is the CRD's own.
type strategy struct {
	crdStrategy
	resource *Resource
}

func (s strategy) PrepareForCreate(_ context.Context, object runtime.Object) {
	o := object.(*Object)
	o.Status, o.Generation = "", 1
}

func (s strategy) PrepareForUpdate(_ context.Context, object, oldObject runtime.Object) {
	o, old := object.(*Object), oldObject.(*Object)
	o.Status = old.Status
	if o.Spec != old.Spec {
		o.Generation = old.Generation + 1
	}
}

func (s strategy) Validate(ctx context.Context, object runtime.Object) field.ErrorList {
	o := object.(*Object)
	if !s.validMetadata(ctx, operation.Create, &o.ObjectMeta, nil, validation.NameIsDNSSubdomain) || !s.validContent(o, &Object{}) {
		full, err := o.unstructured()
		if err != nil {
			return field.ErrorList{field.InternalError(nil, err)}
		}
		if errs := s.crdStrategy.Validate(ctx, full); len(errs) > 0 {
			return errs
		}
	}
	return s.readable(o, &Object{})
}

func (s strategy) ValidateUpdate(ctx context.Context, object, oldObject runtime.Object) field.ErrorList {
	o, old := object.(*Object), oldObject.(*Object)
	if !s.validMetadata(ctx, operation.Update, &o.ObjectMeta, &old.ObjectMeta, nil) || !s.validContent(o, old) {
		full, err := o.unstructured()
		if err != nil {
			return field.ErrorList{field.InternalError(nil, err)}
		}
		oldFull, err := old.unstructured()
		if err != nil {
			return field.ErrorList{field.InternalError(nil, err)}
		}
		if errs := s.crdStrategy.ValidateUpdate(ctx, full, oldFull); len(errs) > 0 {
			return errs
		}
	}
	return s.readable(o, old)
}

func (s strategy) validMetadata(ctx context.Context, op operation.Type, metadata, old *metav1.ObjectMeta, name validation.ValidateNameFunc) bool {
	declarative := utilfeature.DefaultFeatureGate.Enabled(features.DeclarativeValidationBeta)
	return len(validation.ValidateObjectMetaDeclaratively(ctx, op, metadata, old, s.resource.namespaced, name, field.NewPath("metadata"), declarative)) == 0
}

// validContent checks the sections that changed. The CRD, too, lets an
// unchanged value through.
func (s strategy) validContent(o, old *Object) bool {
	r := s.resource
	valid := func(section *section, text, oldText string) bool {
		if text == "" {
			return !slices.Contains(r.required, section.name)
		}
		return text == oldText || section.valid(text)
	}
	return o.GroupVersionKind() == r.kind && valid(r.spec, o.Spec, old.Spec) && valid(r.status, o.Status, old.Status)
}

// readable refuses the rare value that passes the schema but not OCM's Go
// types. The CRD would store it, and every client that lists would then fail.
func (s strategy) readable(o, old *Object) field.ErrorList {
	for section, text := range s.resource.sectionsOf(o) {
		if *text == old.Spec || *text == old.Status {
			continue
		}
		if _, err := section.typed(*text); err != nil {
			return field.ErrorList{field.Invalid(field.NewPath(section.name), field.OmitValueType{}, "OCM's clients could not read it: "+err.Error())}
		}
	}
	return nil
}

// statusStrategy lets only the status change.
type statusStrategy struct{ strategy }

func (statusStrategy) PrepareForUpdate(_ context.Context, object, oldObject runtime.Object) {
	o := object.(*Object)
	status, managedFields := o.Status, o.ManagedFields
	*o = *oldObject.DeepCopyObject().(*Object)
	o.Status, o.ManagedFields = status, managedFields
}

package native

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Resource is one natively served kind.
type Resource struct {
	crd            *apiextensionsv1.CustomResourceDefinition
	kind, listKind schema.GroupVersionKind
	namespaced     bool
	goType         reflect.Type

	spec, status *section
	// required are the sections that an object must have.
	required                 []string
	strategy, statusStrategy strategy

	// store is set by Open.
	store *registry.Store
}

// New prepares a CRD to be served. The prototype is its type in OCM's API.
func New(crd *apiextensionsv1.CustomResourceDefinition, prototype client.Object) (*Resource, error) {
	version := crd.Spec.Versions[0]
	groupVersion := schema.GroupVersion{Group: crd.Spec.Group, Version: version.Name}
	r := &Resource{
		crd: crd, kind: groupVersion.WithKind(crd.Spec.Names.Kind), listKind: groupVersion.WithKind(crd.Spec.Names.ListKind),
		namespaced: crd.Spec.Scope == apiextensionsv1.NamespaceScoped, goType: reflect.TypeOf(prototype).Elem(),
		required: version.Schema.OpenAPIV3Schema.Required,
	}
	if err := r.compile(version); err != nil {
		return nil, fmt.Errorf("serve %s natively: %w", crd.Name, err)
	}
	return r, nil
}

func (r *Resource) compile(version apiextensionsv1.CustomResourceDefinitionVersion) error {
	var props apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, &props, nil); err != nil {
		return err
	}
	structural, err := structuralschema.NewStructural(&props)
	if err != nil {
		return err
	}
	structural = structural.DeepCopy()
	if err := errors.Join(r.checkSupported(version, structural), defaulting.PruneDefaults(structural)); err != nil {
		return err
	}

	whole, err := r.newCRDStrategies(props, structural)
	if err != nil {
		return err
	}
	r.strategy, r.statusStrategy = strategy{whole[0], r}, strategy{whole[1], r}

	props.Required = nil
	partial := sync.OnceValues(func() ([2]crdStrategy, error) { return r.newCRDStrategies(props, structural) })
	passes := func(content map[string]any) bool {
		strategies, err := partial()
		object := &unstructured.Unstructured{Object: content}
		object.SetGroupVersionKind(r.kind)
		object.SetName("any")
		if r.namespaced {
			object.SetNamespace("any")
		}
		return err == nil && len(strategies[0].Validate(context.Background(), object)) == 0
	}
	newSection := func(name, goName string) *section {
		field, _ := r.goType.FieldByName(goName)
		return &section{name: name, goName: goName, schema: structural, goType: field.Type, passes: passes}
	}
	r.spec, r.status = newSection("spec", "Spec"), newSection("status", "Status")
	return nil
}

// newCRDStrategies returns what the CRD handler would use for the resource and for its status.
func (r *Resource) newCRDStrategies(props apiextensions.JSONSchemaProps, structural *structuralschema.Structural) ([2]crdStrategy, error) {
	status := props.Properties["status"]
	validator, _, err := validation.NewSchemaValidator(&props)
	statusValidator, _, statusErr := validation.NewSchemaValidator(&status)
	if err := errors.Join(err, statusErr); err != nil {
		return [2]crdStrategy{}, err
	}
	main := customresource.NewStrategy(scheme{resource: r}, r.namespaced, r.kind, validator, statusValidator, structural,
		&apiextensions.CustomResourceSubresourceStatus{}, nil, nil)
	return [2]crdStrategy{main, customresource.NewStatusStrategy(main)}, nil
}

// checkSupported refuses a CRD whose sections cannot be judged each by itself.
func (r *Resource) checkSupported(version apiextensionsv1.CustomResourceDefinitionVersion, root *structuralschema.Structural) error {
	subresources := version.Subresources
	if len(r.crd.Spec.Versions) > 1 || len(version.SelectableFields) > 0 || subresources == nil || subresources.Status == nil || subresources.Scale != nil {
		return errors.New("it needs one version, a status subresource, and neither scale nor selectable fields")
	}
	for name, property := range root.Properties {
		if !slices.Contains([]string{"apiVersion", "kind", "metadata", "spec", "status"}, name) || property.Default.Object != nil || property.Nullable {
			return fmt.Errorf("the top-level field %s is unusual", name)
		}
	}
	entangled := len(root.XValidations) > 0 || root.XPreserveUnknownFields
	(&structuralschema.Visitor{Structural: func(s *structuralschema.Structural) bool {
		for _, rule := range s.XValidations {
			entangled = entangled || strings.Contains(rule.Rule, "oldSelf")
		}
		return false
	}}).Visit(root)
	if entangled {
		return errors.New("a rule spans both sections, or an object's old and new value")
	}
	return nil
}

// GroupVersionResource names the resource.
func (r *Resource) GroupVersionResource() schema.GroupVersionResource {
	return r.kind.GroupVersion().WithResource(r.crd.Spec.Names.Plural)
}

func (r *Resource) newObject() *Object {
	object := &Object{}
	object.SetGroupVersionKind(r.kind)
	return object
}

// sectionsOf yields the sections that an object has, each with its place in the object.
func (r *Resource) sectionsOf(o *Object) iter.Seq2[*section, *string] {
	return func(yield func(*section, *string) bool) {
		if o.Spec != "" && !yield(r.spec, &o.Spec) {
			return
		}
		if o.Status != "" {
			yield(r.status, &o.Status)
		}
	}
}

package native

import (
	"fmt"
	"sync"

	apiextensionsapiserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	crdopenapi "k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

// scheme stands in for a runtime.Scheme that knows this one resource.
type scheme struct {
	resource *Resource
	// untracked makes the blank object that a create is compared with look
	// stored. Field tracking then stays off until somebody applies.
	untracked bool
}

func (s scheme) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	if kind != s.resource.kind {
		return apiextensionsapiserver.Scheme.New(kind)
	}
	object := s.resource.newObject()
	if s.untracked {
		object.UID = "untracked"
	}
	return object, nil
}

func (s scheme) ObjectKinds(object runtime.Object) ([]schema.GroupVersionKind, bool, error) {
	switch object.(type) {
	case *Object:
		return []schema.GroupVersionKind{s.resource.kind}, false, nil
	case *List:
		return []schema.GroupVersionKind{s.resource.listKind}, false, nil
	}
	return apiextensionsapiserver.Scheme.ObjectKinds(object)
}

func (s scheme) Recognizes(kind schema.GroupVersionKind) bool {
	return kind == s.resource.kind || kind == s.resource.listKind || apiextensionsapiserver.Scheme.Recognizes(kind)
}

// Default puts sections in order that did not come through a decoder.
func (s scheme) Default(object runtime.Object) {
	o, ok := object.(*Object)
	if !ok {
		return
	}
	for section, text := range s.resource.sectionsOf(o) {
		*text = section.settle(*text)
	}
}

func (s scheme) Convert(in, out, _ any) error {
	from, fromOK := in.(*Object)
	to, toOK := out.(*Object)
	if !fromOK || !toOK {
		return fmt.Errorf("cannot convert a %T to a %T", in, out)
	}
	*to = *from
	return nil
}

func (s scheme) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	if kind, ok := target.KindForGroupVersionKinds([]schema.GroupVersionKind{s.resource.kind}); !ok || kind != s.resource.kind {
		return nil, runtime.NewNotRegisteredGVKErrForTarget("native", s.resource.kind, target)
	}
	switch in := in.(type) {
	case *Object, *List:
		return in, nil
	case *unstructured.Unstructured: // the result of a server-side apply
		object := &Object{}
		return object, s.fill(object, in)
	}
	return nil, fmt.Errorf("cannot convert a %T to %s", in, s.resource.kind)
}

// fill gives object the content of parsed, pruned and defaulted.
func (s scheme) fill(object *Object, parsed *unstructured.Unstructured) error {
	text, err := parsed.MarshalJSON()
	if err != nil {
		return err
	}
	if err := object.UnmarshalJSON(text); err != nil {
		return err
	}
	s.Default(object)
	return nil
}

func (s scheme) ConvertFieldLabel(_ schema.GroupVersionKind, label, value string) (string, string, error) {
	if label == "metadata.name" || label == "metadata.namespace" && s.resource.namespaced {
		return label, value, nil
	}
	return "", "", fmt.Errorf("field label not supported: %s", label)
}

// typeConverter describes the resource to field tracking, from the first time that is needed.
type typeConverter struct {
	build func() (managedfields.TypeConverter, error)
}

func (r *Resource) newTypeConverter() typeConverter {
	return typeConverter{sync.OnceValues(func() (managedfields.TypeConverter, error) {
		document, err := crdopenapi.BuildOpenAPIV3(r.crd, r.kind.Version, crdopenapi.Options{})
		if err != nil {
			return nil, err
		}
		return managedfields.NewTypeConverter(document.Components.Schemas, false)
	})}
}

func (c typeConverter) ObjectToTyped(object runtime.Object, options ...typed.ValidationOptions) (*typed.TypedValue, error) {
	converter, err := c.build()
	if err != nil {
		return nil, err
	}
	if o, ok := object.(*Object); ok {
		if object, err = o.unstructured(); err != nil {
			return nil, err
		}
	}
	return converter.ObjectToTyped(object, options...)
}

func (c typeConverter) TypedToObject(value *typed.TypedValue) (runtime.Object, error) {
	converter, err := c.build()
	if err != nil {
		return nil, err
	}
	return converter.TypedToObject(value)
}

// blindConverter shows field tracking the same blank object before and after a
// write, so that it records nothing and keeps what others own.
type blindConverter struct {
	typeConverter
	resource *Resource
}

func (c blindConverter) ObjectToTyped(_ runtime.Object, options ...typed.ValidationOptions) (*typed.TypedValue, error) {
	blank := &unstructured.Unstructured{}
	blank.SetGroupVersionKind(c.resource.kind)
	return c.typeConverter.ObjectToTyped(blank, options...)
}

package native

import (
	"cmp"
	"context"
	"encoding/json"
	"reflect"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
)

// TypedAdmission shows a plugin natively served objects as their types in OCM's
// API, and carries its changes back.
func TypedAdmission(plugin admission.Interface, resources []*Resource) admission.Interface {
	return typedAdmission{plugin, resources}
}

type typedAdmission struct {
	admission.Interface
	resources []*Resource
}

type typedAttributes struct {
	admission.Attributes
	object, old runtime.Object
}

func (a typedAttributes) GetObject() runtime.Object    { return a.object }
func (a typedAttributes) GetOldObject() runtime.Object { return a.old }

// view returns the request with typed objects, and its resource; nil if that is not a native one.
func (t typedAdmission) view(request admission.Attributes) (typedAttributes, *Resource) {
	view := typedAttributes{request, request.GetObject(), request.GetOldObject()}
	for _, r := range t.resources {
		if r.kind == request.GetKind() {
			view.object, view.old = r.typedOrUnstructured(view.object), r.typedOrUnstructured(view.old)
			return view, r
		}
	}
	return view, nil
}

// typedOrUnstructured leaves it to the plugin to refuse an object with a field of the wrong type.
func (r *Resource) typedOrUnstructured(object runtime.Object) runtime.Object {
	o, ok := object.(*Object)
	if !ok {
		return object
	}
	if typed, err := r.typed(o); err == nil {
		return typed
	}
	parsed, _ := o.unstructured() // its sections were parsed once already
	return parsed
}

func (t typedAdmission) Validate(ctx context.Context, request admission.Attributes, o admission.ObjectInterfaces) error {
	validator, ok := t.Interface.(admission.ValidationInterface)
	if !ok {
		return nil
	}
	view, _ := t.view(request)
	return validator.Validate(ctx, view, o)
}

func (t typedAdmission) Admit(ctx context.Context, request admission.Attributes, o admission.ObjectInterfaces) error {
	mutator, ok := t.Interface.(admission.MutationInterface)
	if !ok {
		return nil
	}
	view, r := t.view(request)
	target, native := request.GetObject().(*Object)
	if !native {
		return mutator.Admit(ctx, view, o)
	}
	// The section at fault may be one that this write drops, so the write may yet succeed.
	if parsed, ok := view.object.(*unstructured.Unstructured); ok {
		if err := mutator.Admit(ctx, view, o); err != nil {
			return err
		}
		return scheme{resource: r}.fill(target, parsed)
	}
	before := reflect.ValueOf(view.object).Elem()
	view.object = view.object.DeepCopyObject()
	if err := mutator.Admit(ctx, view, o); err != nil {
		return err
	}

	after := reflect.ValueOf(view.object).Elem()
	target.ObjectMeta = after.FieldByName("ObjectMeta").Interface().(metav1.ObjectMeta)
	for section, text := range map[*section]*string{r.spec: &target.Spec, r.status: &target.Status} {
		if section.goType == nil {
			continue
		}
		if err := section.carryChange(text, before.FieldByName(section.goName).Addr().Interface(), after.FieldByName(section.goName).Addr().Interface()); err != nil {
			return err
		}
	}
	return nil
}

// carryChange applies to text only what differs between two typed values. The
// Go types cannot tell an absent field from an empty one, and the rest must stay as sent.
func (s *section) carryChange(text *string, before, after any) error {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	from, err := json.Marshal(before)
	if err != nil {
		return err
	}
	to, err := json.Marshal(after)
	if err != nil {
		return err
	}
	patch, err := jsonpatch.CreateMergePatch(from, to)
	if err != nil {
		return err
	}
	patched, err := jsonpatch.MergePatch([]byte(cmp.Or(*text, string(from))), patch)
	if err == nil {
		*text, _, err = s.decode(patched, lenient)
	}
	return err
}

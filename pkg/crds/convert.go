package crds

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	addonv1beta1 "open-cluster-management.io/api/addon/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// residueAnnotation carries the fields that the other API version cannot
// express, so that reading and writing an object there loses nothing.
const residueAnnotation = wire.Prefix + "conversion-residue"

// object is decoded JSON. Conversion works on it rather than on OCM's Go types,
// which turn absent fields into empty ones that the schemas refuse.
type object = map[string]any

// mapping rewrites an object in place, from one version's fields to the other's.
type mapping func(*unstructured.Unstructured)

type converter struct{ up, down mapping }

func converterFor(kind string) (converter, bool) {
	switch kind {
	case "ClusterManagementAddOn":
		return converter{up: clusterManagementAddOnUp, down: clusterManagementAddOnDown}, true
	case "ManagedClusterAddOn":
		return converter{up: managedClusterAddOnUp, down: managedClusterAddOnDown}, true
	}
	return converter{}, false
}

// Convert returns an add-on object in the given API version. Converting the
// result back gives the original.
func Convert(in *unstructured.Unstructured, apiVersion string) (*unstructured.Unstructured, error) {
	if in.GetAPIVersion() == apiVersion {
		return in, nil
	}
	kind, known := converterFor(in.GetKind())
	forward, back := kind.up, kind.down
	switch {
	case known && apiVersion == addonv1beta1.GroupVersion.String():
	case known && apiVersion == addonv1alpha1.GroupVersion.String():
		forward, back = back, forward
	default:
		return nil, fmt.Errorf("cannot convert %s to %s", in.GetKind(), apiVersion)
	}

	in = in.DeepCopy()
	carried, _ := takeAnnotation(in, residueAnnotation)
	out := restore(in, forward.applied(in), carried, back)

	if lost := differences(in, back.applied(out)); len(lost) > 0 {
		residue, err := json.Marshal(lost)
		if err != nil {
			return nil, err
		}
		putAnnotation(out, residueAnnotation, string(residue))
	}
	out.SetAPIVersion(apiVersion)
	return out, nil
}

func (m mapping) applied(in *unstructured.Unstructured) *unstructured.Unstructured {
	out := in.DeepCopy()
	m(out)
	return out
}

// restore puts back each carried field that the other version cannot tell from
// the present one. That drops a field which was edited meanwhile, and keeps a
// forged annotation from changing anything that its author could not see.
func restore(in, out *unstructured.Unstructured, residue string, back mapping) *unstructured.Unstructured {
	var carried object
	if json.Unmarshal([]byte(residue), &carried) != nil {
		return out
	}
	plain := back.applied(out)
	inexact := differences(in, plain)
	for _, path := range slices.Sorted(maps.Keys(carried)) {
		section, field, _ := strings.Cut(path, ".")
		candidate := out.DeepCopy()
		fields := child(candidate.Object, section)
		if fields == nil || section != "spec" && section != "status" {
			continue
		}
		if fields[field] = carried[path]; carried[path] == nil {
			delete(fields, field)
		}
		seen := back.applied(candidate)
		changed := differences(seen, plain)
		// A change towards the object as it was sent is no change to its author.
		maps.DeleteFunc(changed, func(path string, value any) bool {
			sent, differs := inexact[path]
			return differs && reflect.DeepEqual(value, sent)
		})
		if len(changed) == 0 && maps.Equal(seen.GetAnnotations(), plain.GetAnnotations()) {
			out = candidate
		}
	}
	return out
}

// differences returns, by path, want's value wherever got has another.
func differences(want, got *unstructured.Unstructured) object {
	wanted, present, differing := sections(want), sections(got), object{}
	for _, fields := range []object{wanted, present} {
		for path := range fields {
			if !reflect.DeepEqual(wanted[path], present[path]) {
				differing[path] = wanted[path]
			}
		}
	}
	return differing
}

// sections returns the fields of spec and status by path, such as "spec.configs".
func sections(from *unstructured.Unstructured) object {
	fields := object{}
	for _, section := range []string{"spec", "status"} {
		for name, value := range child(from.Object, section) {
			fields[section+"."+name] = value
		}
	}
	return fields
}

func takeAnnotation(from *unstructured.Unstructured, key string) (string, bool) {
	annotations := from.GetAnnotations()
	value, found := annotations[key]
	if found {
		if delete(annotations, key); len(annotations) == 0 {
			annotations = nil
		}
		from.SetAnnotations(annotations)
	}
	return value, found
}

func putAnnotation(on *unstructured.Unstructured, key, value string) {
	annotations := map[string]string{}
	maps.Copy(annotations, on.GetAnnotations())
	annotations[key] = value
	on.SetAnnotations(annotations)
}

// child returns a nested object, or nil, which reads as empty.
func child(parent object, name string) object {
	nested, _ := parent[name].(object)
	return nested
}

// ensureChild returns a nested object, adding it if need be.
func ensureChild(parent object, name string) object {
	if child(parent, name) == nil {
		parent[name] = object{}
	}
	return child(parent, name)
}

// children returns the objects of a nested list.
func children(parent object, name string) []object {
	list, _ := parent[name].([]any)
	var items []object
	for _, item := range list {
		if nested, ok := item.(object); ok {
			items = append(items, nested)
		}
	}
	return items
}

// move relocates a field if it is present.
func move(from object, fromName string, to object, toName string) {
	if value, present := from[fromName]; present {
		delete(from, fromName)
		to[toName] = value
	}
}

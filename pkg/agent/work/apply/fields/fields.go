// Package fields compares and merges Kubernetes objects by the fields that a
// manifest names. Maps, and lists whose items Kubernetes identifies by a key,
// are taken apart; every other list is one value. Null counts as omitted.
// Results share memory with the arguments, which are never changed.
package fields

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"
)

// Object is a decoded JSON object.
type Object = map[string]any

// Schema knows which lists of a kind have keys. The zero value knows none.
type Schema struct {
	meta strategicpatch.LookupPatchMeta
	// key identifies the items, if this is the schema of a list.
	key string
}

// SchemaFor returns the schema of a built-in kind, or else the zero Schema.
func SchemaFor(kind schema.GroupVersionKind) Schema {
	object, err := scheme.Scheme.New(kind)
	if err != nil {
		return Schema{}
	}
	return Schema{meta: strategicpatch.PatchMetaFromStruct{T: reflect.TypeOf(object).Elem()}}
}

func (s Schema) field(name string, value any) Schema {
	if s.meta == nil {
		return Schema{}
	}
	switch value.(type) {
	case Object:
		if child, _, err := s.meta.LookupPatchMetadataForStruct(name); err == nil {
			return Schema{meta: child}
		}
	case []any:
		if child, patch, err := s.meta.LookupPatchMetadataForSlice(name); err == nil {
			return Schema{meta: child, key: patch.GetPatchMergeKey()}
		}
	}
	return Schema{}
}

func (s Schema) item() Schema { return Schema{meta: s.meta} }

// itemIDs names the items of a list by key. Keys can repeat, as with one port
// number for TCP and UDP, so repeats are numbered.
func itemIDs(list []any, key string) []string {
	ids, seen := make([]string, len(list)), map[string]int{}
	for i, item := range list {
		object, _ := item.(Object)
		id := fmt.Sprintf("%s=%v", key, object[key])
		if seen[id]++; seen[id] > 1 {
			id = fmt.Sprintf("%s#%d", id, seen[id])
		}
		ids[i] = id
	}
	return ids
}

func itemsByID(value any, key string) Object {
	list, _ := value.([]any)
	items := make(Object, len(list))
	for i, id := range itemIDs(list, key) {
		items[id] = list[i]
	}
	return items
}

// compare lists the paths of the values in want for which differ is true.
func (s Schema) compare(want, other any, path string, differ func(want, other any) bool) []string {
	var paths []string
	list, isList := want.([]any)
	switch object, isObject := want.(Object); {
	case want == nil:
	case isObject:
		otherObject, _ := other.(Object)
		for _, name := range slices.Sorted(maps.Keys(object)) {
			paths = append(paths, s.field(name, object[name]).compare(object[name], otherObject[name], path+"."+name, differ)...)
		}
	case isList && s.key != "":
		items := itemsByID(other, s.key)
		for i, id := range itemIDs(list, s.key) {
			paths = append(paths, s.item().compare(list[i], items[id], path+"["+id+"]", differ)...)
		}
	case differ(want, other):
		paths = append(paths, path)
	}
	return paths
}

// Missing returns the paths at which live lacks the value that want gives.
func (s Schema) Missing(want, live Object) []string {
	return s.compare(want, live, "", func(want, live any) bool { return !covers(live, want) })
}

// Conflicts returns the paths to which a and b give different values.
func (s Schema) Conflicts(a, b Object) []string {
	return s.compare(a, b, "", func(a, b any) bool { return b != nil && (!covers(a, b) || !covers(b, a)) })
}

// covers reports whether live is want, give or take defaulted fields.
func covers(live, want any) bool {
	switch want := want.(type) {
	case nil:
		return true
	case Object:
		object, _ := live.(Object)
		for name, value := range want {
			if !covers(object[name], value) {
				return false
			}
		}
		return true
	case []any:
		list, _ := live.([]any)
		return slices.EqualFunc(list, want, covers)
	default:
		return live == want
	}
}

// Project returns live's values for the fields that want names.
func (s Schema) Project(want, live Object) Object {
	projected := Object{}
	for name, value := range want {
		if value != nil && live[name] != nil {
			projected[name] = s.field(name, value).project(value, live[name])
		}
	}
	return projected
}

func (s Schema) project(want, live any) any {
	switch want := want.(type) {
	case Object:
		if live, ok := live.(Object); ok {
			return s.Project(want, live)
		}
	case []any:
		if s.key != "" {
			items, projected := itemsByID(live, s.key), []any{}
			for i, id := range itemIDs(want, s.key) {
				if item, found := items[id]; found {
					projected = append(projected, s.item().project(want[i], item))
				}
			}
			return projected
		}
	}
	return live
}

// Overlay returns base with every field of want set.
func (s Schema) Overlay(base, want Object) Object {
	merged := make(Object, len(base))
	maps.Copy(merged, base)
	for name, value := range want {
		if value != nil {
			merged[name] = s.field(name, value).overlay(base[name], value)
		}
	}
	return merged
}

func (s Schema) overlay(base, want any) any {
	switch want := want.(type) {
	case Object:
		object, _ := base.(Object)
		return s.Overlay(object, want)
	case []any:
		if list, _ := base.([]any); s.key != "" {
			return s.overlayItems(list, want)
		} else if list != nil && covers(list, want) {
			return list
		}
	}
	return want
}

// overlayItems keeps the order of base unless an item has to be put back, since
// order matters to init containers and environment variables.
func (s Schema) overlayItems(base, want []any) []any {
	items, order := itemsByID(base, s.key), itemIDs(base, s.key)
	wantIDs := itemIDs(want, s.key)
	for i, id := range wantIDs {
		items[id] = s.item().overlay(items[id], want[i])
	}
	if len(items) > len(base) {
		order = append(wantIDs, slices.DeleteFunc(order, func(id string) bool { return slices.Contains(wantIDs, id) })...)
	}
	merged := make([]any, len(order))
	for i, id := range order {
		merged[i] = items[id]
	}
	return merged
}

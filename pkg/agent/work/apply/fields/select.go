package fields

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/itchyny/gojq"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/jsonpath"
)

// jqTimeLimit bounds one jq expression.
const jqTimeLimit = time.Second

// Selection is a set of places in one object. The zero value is empty.
type Selection struct {
	whole bool
	// below is keyed by field name or list index.
	below map[string]*Selection
}

func (s *Selection) add(path []string) {
	for _, step := range path {
		if s.below[step] == nil {
			if s.below == nil {
				s.below = map[string]*Selection{}
			}
			s.below[step] = &Selection{}
		}
		s = s.below[step]
	}
	s.whole = true
}

// AddPointer selects the place that an RFC 6901 pointer names.
func (s *Selection) AddPointer(pointer string) error {
	rest, ok := strings.CutPrefix(pointer, "/")
	if !ok {
		return fmt.Errorf("JSON pointer %q must start with a slash", pointer)
	}
	path := strings.Split(rest, "/")
	for i, step := range path {
		path[i] = strings.NewReplacer("~1", "/", "~0", "~").Replace(step)
	}
	s.add(path)
	return nil
}

// AddJSONPath selects in object. The text after the last dot is a field name,
// and the text before it a Kubernetes JSONPath to the maps that hold it.
func (s *Selection) AddJSONPath(object Object, expression string) error {
	dot := strings.LastIndex(expression, ".")
	head, name := expression[:max(dot, 0)], expression[dot+1:]
	if dot < 0 || name == "" || strings.HasSuffix(name, "]") || strings.HasSuffix(head, `\`) {
		return fmt.Errorf("JSONPath %q must end in a dot and a plain field name; use a JSON pointer or jq for list items and names with dots", expression)
	}
	if head == "" {
		s.add([]string{name})
		return nil
	}
	finder := jsonpath.New("").AllowMissingKeys(true)
	if err := finder.Parse("{" + head + "}"); err != nil {
		return fmt.Errorf("JSONPath %q: %w", expression, err)
	}
	results, err := finder.FindResults(object)
	if err != nil {
		return fmt.Errorf("JSONPath %q: %w", expression, err)
	}
	// The library returns the maps but not where they are.
	holders := map[uintptr]bool{}
	for _, result := range slices.Concat(results...) {
		if holder, ok := result.Interface().(Object); ok {
			holders[reflect.ValueOf(holder).Pointer()] = true
		}
	}
	eachObject(object, nil, func(path []string, candidate Object) {
		if holders[reflect.ValueOf(candidate).Pointer()] {
			s.add(append(path, name))
		}
	})
	return nil
}

func eachObject(value any, path []string, visit func(path []string, object Object)) {
	switch value := value.(type) {
	case Object:
		visit(path, value)
		for name, child := range value {
			eachObject(child, append(path, name), visit)
		}
	case []any:
		for i, child := range value {
			eachObject(child, append(path, strconv.Itoa(i)), visit)
		}
	}
}

// AddJQ selects the places in object that jq's del(expression) would remove.
func (s *Selection) AddJQ(ctx context.Context, object Object, expression string) error {
	query, err := gojq.Parse("path(" + expression + ")")
	if err != nil {
		return fmt.Errorf("jq expression %q: %w", expression, err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, jqTimeLimit, fmt.Errorf("took more than %s", jqTimeLimit))
	defer cancel()
	results := query.RunWithContext(ctx, forJQ(object))
	for result, more := results.Next(); more; result, more = results.Next() {
		if err, failed := result.(error); failed {
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			return fmt.Errorf("jq expression %q: %w", expression, err)
		}
		steps, _ := result.([]any)
		if len(steps) == 0 {
			return fmt.Errorf("jq expression %q must name a part of the object", expression)
		}
		s.addSteps(object, nil, steps)
	}
	return nil
}

// addSteps resolves a jq path, whose indexes may be negative or slices.
func (s *Selection) addSteps(value any, path []string, steps []any) {
	if len(steps) == 0 {
		s.add(path)
		return
	}
	switch value := value.(type) {
	case Object:
		if name, ok := steps[0].(string); ok {
			s.addSteps(value[name], append(path, name), steps[1:])
		}
	case []any:
		index := func(step any, fallback int) int {
			i, ok := step.(int)
			if !ok {
				return fallback
			} else if i < 0 {
				return i + len(value)
			}
			return i
		}
		first := index(steps[0], -1)
		end := first + 1
		if bounds, ok := steps[0].(Object); ok {
			first, end = index(bounds["start"], 0), index(bounds["end"], len(value))
			if len(steps) > 1 { // An index into the slice follows.
				first += index(steps[1], 0)
				end, steps = first+1, steps[1:]
			}
		}
		for i := max(first, 0); i < min(end, len(value)); i++ {
			s.addSteps(value[i], append(path, strconv.Itoa(i)), steps[1:])
		}
	}
}

// forJQ copies a value, with int in place of int64, which gojq does not take.
func forJQ(value any) any {
	switch value := value.(type) {
	case Object:
		copied := make(Object, len(value))
		for name, child := range value {
			copied[name] = forJQ(child)
		}
		return copied
	case []any:
		copied := make([]any, len(value))
		for i, child := range value {
			copied[i] = forJQ(child)
		}
		return copied
	case int64:
		return int(value)
	default:
		return value
	}
}

// Without returns a deep copy of object that lacks the selected places.
func (s *Selection) Without(object Object) Object { return s.From(object, nil, Schema{}) }

// From returns a deep copy of object in which the selected places have the
// values of live, or are left out if live has none.
func (s *Selection) From(object, live Object, schema Schema) Object {
	copied, _ := s.from(object, live, schema).(Object)
	return copied
}

func (s *Selection) from(value, live any, schema Schema) any {
	if s == nil {
		return runtime.DeepCopyJSONValue(value)
	}
	if s.whole {
		return runtime.DeepCopyJSONValue(live)
	}
	switch value := value.(type) {
	case Object:
		liveObject, _ := live.(Object)
		copied := make(Object, len(value))
		for name, child := range value {
			if result := s.below[name].from(child, liveObject[name], schema.field(name, child)); result != nil || s.below[name] == nil {
				copied[name] = result
			}
		}
		return copied
	case []any:
		// With no key in the schema, items pair up by name, or else by position.
		key := schema.key
		if key == "" {
			key = "name"
		}
		items, copied := itemsByID(live, key), make([]any, 0, len(value))
		for i, id := range itemIDs(value, key) {
			below := s.below[strconv.Itoa(i)]
			if result := below.from(value[i], items[id], schema.item()); result != nil || below == nil {
				copied = append(copied, result)
			}
		}
		return copied
	default:
		return value
	}
}

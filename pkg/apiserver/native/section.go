package native

import (
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	strictjson "sigs.k8s.io/json"
)

// generationBytes bounds the text that a section remembers, to twice this.
const generationBytes = 2 << 20

// section is the spec or the status of one kind. It remembers the values that
// it has seen lately: each is seen several times on its way through a write,
// storage and the watches, and a rollout sends one spec to every cluster.
type section struct {
	name, goName string
	schema       *structuralschema.Structural
	// goType is the section's type in OCM's API, nil if the kind has no such section.
	goType reflect.Type
	// passes reports whether an object with this one section passes the schema.
	passes func(map[string]any) bool

	mu            sync.Mutex
	recent, older map[string]*value
	recentBytes   int
}

// value is a section after pruning and defaulting.
type value struct {
	// text has sorted keys, so that equal values have equal text.
	text string
	// coerced is false for text that only validation or a reader has brought here.
	coerced atomic.Bool

	checked sync.Once
	valid   bool

	decoded  sync.Once
	typed    reflect.Value
	typedErr error
}

// coerce prunes and defaults raw. The complaints are its unknown and repeated fields.
// A value that a client sent is validated now, while it is parsed.
func (s *section) coerce(raw []byte, fromClient bool) (_ *value, complaints []error, _ error) {
	if known := s.recall(string(raw)); known != nil && known.coerced.Load() {
		return known, nil, nil
	}
	var object map[string]any
	complaints, err := strictjson.UnmarshalStrict(fmt.Appendf(nil, `{%q:%s}`, s.name, raw), &object)
	if err != nil {
		return nil, nil, err
	}
	unknown := pruning.PruneWithOptions(object, s.schema, true, structuralschema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	defaulting.PruneNonNullableNullsWithoutDefaults(object, s.schema)
	fieldErr, unknownMetadata := objectmeta.CoerceWithOptions(nil, object, s.schema, false,
		objectmeta.CoerceOptions{DropInvalidFields: !fromClient, ReturnUnknownFieldPaths: true})
	if fieldErr != nil {
		return nil, nil, fieldErr
	}
	defaulting.Default(object, s.schema)
	for _, path := range append(unknown, unknownMetadata...) {
		complaints = append(complaints, unknownField(path))
	}

	var text []byte
	if content, present := object[s.name]; present {
		if text, err = json.Marshal(content); err != nil {
			return nil, nil, err
		}
	}
	coerced := s.valueOf(string(text))
	coerced.coerced.Store(true)
	if fromClient {
		coerced.checked.Do(func() { coerced.valid = s.passes(object) })
		if len(complaints) == 0 && string(raw) != coerced.text {
			s.remember(string(raw), coerced)
		}
	}
	return coerced, complaints, nil
}

// settle coerces the result of an apply or of a mutating webhook. The CRD
// handler validates those before it prunes them, so one that fails only
// unpruned is left for validation to refuse.
func (s *section) settle(text string) string {
	coerced, _, err := s.coerce([]byte(text), true)
	if err != nil {
		return text
	}
	var content any
	if coerced.text == text || utiljson.Unmarshal([]byte(text), &content) != nil {
		return coerced.text
	}
	object := map[string]any{s.name: content}
	defaulting.Default(object, s.schema)
	if defaulted, err := json.Marshal(object[s.name]); err == nil && string(defaulted) != coerced.text && !s.passes(object) {
		return string(defaulted)
	}
	return coerced.text
}

func unknownField(path string) error { return fmt.Errorf(`unknown field "%s"`, path) }

// valueOf returns the one value for an object's text.
func (s *section) valueOf(text string) *value {
	known := s.recall(text)
	if known == nil || known.text != text {
		known = &value{text: text}
		s.remember(text, known)
	}
	return known
}

// valid reports whether text passes the schema by itself.
func (s *section) valid(text string) bool {
	v := s.valueOf(text)
	v.checked.Do(func() {
		var content any
		v.valid = utiljson.Unmarshal([]byte(text), &content) == nil && s.passes(map[string]any{s.name: content})
	})
	return v.valid
}

// typed returns text as OCM's Go type. Its maps and slices are shared, and must not be changed.
func (s *section) typed(text string) (reflect.Value, error) {
	v := s.valueOf(text)
	v.decoded.Do(func() {
		target := reflect.New(s.goType)
		v.typed, v.typedErr = target.Elem(), utiljson.Unmarshal([]byte(text), target.Interface())
	})
	return v.typed, v.typedErr
}

func (s *section) recall(text string) *value {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known, ok := s.recent[text]; ok {
		return known
	}
	known := s.older[text]
	if known != nil && known.text == text {
		s.store(known.text, known)
	}
	return known
}

func (s *section) remember(text string, v *value) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store(text, v)
}

func (s *section) store(text string, v *value) {
	if s.recent == nil || s.recentBytes > generationBytes {
		s.older, s.recent, s.recentBytes = s.recent, map[string]*value{}, 0
	}
	const overhead = 200
	s.recent[text] = v
	s.recentBytes += len(text) + overhead
}

// Package crdtest makes random objects from a CRD's schema, for property tests.
package crdtest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
)

// Schema returns the structural schema of a CRD's version.
func Schema(version apiextensionsv1.CustomResourceDefinitionVersion) (*schema.Structural, error) {
	var props apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, &props, nil); err != nil {
		return nil, err
	}
	return schema.NewStructural(&props)
}

// Generator makes objects that have the schema's shape, required fields and
// enumerations. Patterns and CEL rules are not its concern.
type Generator struct {
	Rand *rand.Rand
	// Words gives, by field name, the strings to choose from.
	Words map[string][]string
}

// Object returns spec and status for a resource with the given schema.
func (g Generator) Object(root *schema.Structural) map[string]any {
	object := map[string]any{}
	for _, section := range []string{"spec", "status"} {
		if property, ok := root.Properties[section]; ok {
			object[section] = g.value(section, &property)
		}
	}
	return object
}

func (g Generator) value(name string, s *schema.Structural) any {
	rules := s.ValueValidation
	if rules == nil {
		rules = &schema.ValueValidation{}
	}
	switch {
	case len(rules.Enum) > 0:
		return rules.Enum[g.Rand.IntN(len(rules.Enum))].Object
	case s.XEmbeddedResource:
		return map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": g.word(name)}, "data": map[string]any{"key": g.word(name)}}
	case s.XIntOrString:
		return fmt.Sprint(g.Rand.IntN(100))
	case s.Type == "object":
		return g.fields(s, rules.Required)
	case s.Type == "array":
		items := []any{}
		for range g.Rand.IntN(4) {
			items = append(items, g.value(name, s.Items))
		}
		return items
	case s.Type == "integer":
		return g.Rand.Int64N(100)
	case s.Type == "boolean":
		return g.Rand.IntN(2) == 0
	case rules.Format == "date-time":
		return fmt.Sprintf("2026-01-%02dT00:00:00Z", 1+g.Rand.IntN(28))
	case rules.Format == "byte":
		return "Y2E="
	}
	return g.word(name)
}

func (g Generator) fields(s *schema.Structural, required []string) map[string]any {
	object := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		if property := s.Properties[name]; slices.Contains(required, name) || g.Rand.IntN(3) > 0 {
			object[name] = g.value(name, &property)
		}
	}
	if extra := s.AdditionalProperties; extra != nil && extra.Structural != nil {
		for range g.Rand.IntN(3) {
			object[g.word("")] = g.value("", extra.Structural)
		}
	}
	return object
}

func (g Generator) word(field string) string {
	if words := g.Words[field]; len(words) > 0 {
		return words[g.Rand.IntN(len(words))]
	}
	return fmt.Sprintf("word%d", g.Rand.IntN(1000))
}

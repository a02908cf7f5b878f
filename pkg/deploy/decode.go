package deploy

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"unicode/utf8"

	goyaml "go.yaml.in/yaml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// Manifest is one object of the input.
type Manifest struct {
	unstructured.Unstructured
	// Origin names its file and document.
	Origin string
}

// decode reads the objects in a stream of YAML or JSON documents.
func decode(file string, data []byte, warn func(string)) ([]Manifest, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(data) {
		return nil, fmt.Errorf("%s is not UTF-8 text: save it as UTF-8", file)
	}
	// Files that were joined with cat keep a mark each.
	data = bytes.ReplaceAll(data, []byte("\n\ufeff"), []byte("\n"))
	documents, err := splitJSON(data)
	if err != nil && !strings.EqualFold(filepath.Ext(file), ".json") {
		documents, err = splitYAML(data, func(document int, key string) {
			warn(fmt.Sprintf("%s, document %d: the key %s appears twice, and the last one counts", file, document, key))
		})
	}
	if err != nil {
		return nil, fmt.Errorf("%s, document %d: %w", file, len(documents)+1, err)
	}
	var manifests []Manifest
	for i, document := range documents {
		origin := fmt.Sprintf("%s, document %d", file, i+1)
		var value any
		if err := utiljson.Unmarshal(document, &value); err != nil {
			return nil, fmt.Errorf("%s: %w", origin, err)
		}
		if manifests, err = appendObjects(manifests, origin, value); err != nil {
			return nil, err
		}
	}
	return manifests, nil
}

// splitJSON returns the documents before the first error.
func splitJSON(data []byte) ([]json.RawMessage, error) {
	var documents []json.RawMessage
	for decoder := json.NewDecoder(bytes.NewReader(data)); ; {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			err = fmt.Errorf("line %d: %w", 1+bytes.Count(data[:min(int(syntax.Offset), len(data))], []byte("\n")), err)
		}
		if err != nil {
			return documents, fmt.Errorf("not valid JSON: %w", err)
		}
		documents = append(documents, document)
	}
}

// yamlDocument keeps a document's keys as they were written beside its value.
type yamlDocument struct {
	value any
	keys  goyaml.MapSlice
}

func (d *yamlDocument) UnmarshalYAML(unmarshal func(any) error) error {
	if err := unmarshal(&d.value); err != nil {
		return err
	}
	if _, isMap := d.value.(map[any]any); !isMap {
		return nil
	}
	return unmarshal(&d.keys)
}

// splitYAML returns the documents before the first error, as JSON.
func splitYAML(data []byte, repeated func(document int, key string)) ([]json.RawMessage, error) {
	var documents []json.RawMessage
	for decoder := goyaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yamlDocument
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return documents, err
		}
		for _, path := range repeatedKeys(document.keys, "") {
			// Charts often repeat a label. At the top, a whole object would be lost.
			if strings.Count(path, ".") == 1 {
				return documents, fmt.Errorf("the key %s appears twice: put a line with --- between two objects", path[1:])
			}
			repeated(len(documents)+1, path)
		}
		text, err := goyaml.Marshal(document.value)
		if err == nil {
			text, err = yaml.YAMLToJSON(text)
		}
		if err != nil {
			return documents, err
		}
		documents = append(documents, text)
	}
}

func repeatedKeys(value any, path string) []string {
	var paths []string
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			paths = append(paths, repeatedKeys(item, fmt.Sprintf("%s[%d]", path, i))...)
		}
	case goyaml.MapSlice:
		seen := map[string]bool{}
		for _, item := range value {
			key := fmt.Sprintf("%s.%v", path, item.Key)
			if seen[key] {
				paths = append(paths, key)
			}
			seen[key] = true
			paths = append(paths, repeatedKeys(item.Value, key)...)
		}
	}
	return paths
}

// appendObjects adds an object, or the items of a List or an array.
func appendObjects(manifests []Manifest, origin string, value any) ([]Manifest, error) {
	switch value := value.(type) {
	case nil:
		return manifests, nil
	case []any:
		var err error
		for i, item := range value {
			if manifests, err = appendObjects(manifests, fmt.Sprintf("%s, item %d", origin, i+1), item); err != nil {
				return nil, err
			}
		}
		return manifests, nil
	case map[string]any:
		if len(value) == 0 {
			return manifests, nil
		}
		m := Manifest{unstructured.Unstructured{Object: value}, origin}
		if items, found := value["items"]; found && strings.HasSuffix(m.GetKind(), "List") && (m.GetKind() == "List" || m.GetName() == "") {
			return appendObjects(manifests, origin, items)
		}
		for _, field := range [][]string{{"apiVersion"}, {"kind"}, {"metadata", "name"}} {
			if text, _, err := unstructured.NestedString(value, field...); err != nil || text == "" {
				return nil, fmt.Errorf("%s: %s is missing or is not a string, in an object of kind %q; each needs apiVersion, kind and metadata.name",
					origin, strings.Join(field, "."), m.GetKind())
			}
		}
		return append(manifests, m), nil
	default:
		return nil, fmt.Errorf("%s is plain text, not a Kubernetes object: remove it, or make it a comment", origin)
	}
}

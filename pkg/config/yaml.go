package config

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// singleDocument returns the one YAML document of text that has content. A
// parser would read the first and drop the others without a word.
func singleDocument(text []byte) ([]byte, error) {
	decoded := transform.NewReader(bytes.NewReader(text), unicode.BOMOverride(transform.Nop))
	reader := utilyaml.NewYAMLReader(bufio.NewReader(decoded))
	var found []byte
	for {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		if err != nil {
			return nil, err
		}
		if asJSON, err := yaml.YAMLToJSON(document); err == nil && string(asJSON) == "null" {
			continue
		}
		if found != nil {
			return nil, errors.New("the file has more than one YAML document: merge them into one")
		}
		found = document
	}
}

func explainType(err error) error {
	var mismatch *json.UnmarshalTypeError
	if !errors.As(err, &mismatch) {
		return err
	}
	want := map[reflect.Kind]string{
		reflect.String: "text", reflect.Int: "a whole number without quotes", reflect.Slice: "a list", reflect.Struct: "a set of keys",
	}[mismatch.Type.Kind()]
	if mismatch.Field == "" {
		return fmt.Errorf("the file must be %s, not a YAML %s", want, mismatch.Value)
	}
	return fmt.Errorf("%s: must be %s, not a YAML %s", mismatch.Field, want, mismatch.Value)
}

// Command synccrds writes CRD files as JSON, which the hub parses several times
// faster than YAML at every start. Usage: synccrds DIR FILE...
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"
)

func main() {
	for _, source := range os.Args[2:] {
		if err := convert(source, os.Args[1]); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", source, err)
			os.Exit(1)
		}
	}
}

func convert(source, dir string) error {
	text, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	compact, err := yaml.YAMLToJSON(text)
	if err != nil {
		return err
	}
	var crd struct{ Metadata struct{ Name string } }
	if err := json.Unmarshal(compact, &crd); err != nil {
		return err
	}
	var out bytes.Buffer
	if err := json.Indent(&out, compact, "", "\t"); err != nil {
		return err
	}
	out.WriteByte('\n')
	return os.WriteFile(filepath.Join(dir, crd.Metadata.Name+".json"), out.Bytes(), 0o644)
}

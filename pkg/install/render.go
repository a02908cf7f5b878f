// Package install puts the agent into a cluster and takes it out again: what
// join and unjoin do, free of cobra. It installs the agent's Helm chart, whose
// templates it runs itself, so that the manifests exist once.
package install

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"text/template"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	agentchart "github.com/multicluster-controlplane/controlplane/charts/multicluster-controlplane-agent"
	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
	"github.com/multicluster-controlplane/controlplane/pkg/version"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	// Name is that of the agent's objects, and of its default namespace.
	Name = "multicluster-controlplane-agent"
	// DefaultImage is what `make image` builds.
	DefaultImage = "controlplane:" + version.Release

	// namespaceLabel is on each object of an agent, with the agent's namespace as value.
	namespaceLabel = wire.Prefix + "agent-namespace"
	managedByLabel = "app.kubernetes.io/managed-by"
	manager        = "controlplane"
)

// Values are those of the chart's values that join can set.
type Values struct {
	ClusterName string      `json:"clusterName"`
	Hub         Hub         `json:"hub"`
	Token       string      `json:"token"`
	HTTPSProxy  string      `json:"httpsProxy"`
	RBAC        RBAC        `json:"rbac"`
	Tunnel      tunnel.Mode `json:"tunnel,omitempty"`
	Image       string      `json:"image"`
}

// Hub is the hub's address, with its CA or the hash of that.
type Hub struct {
	URL    string `json:"url"`
	CAHash string `json:"caHash"`
	CA     string `json:"ca"`
}

// RBAC narrows what the hub may do. The zero value allows anything.
type RBAC struct {
	ClusterRoles []string `json:"clusterRoles"`
}

// Render returns the agent's objects in an order in which they can be applied.
// Its namespace comes first.
func Render(namespace string, values Values) ([]*unstructured.Unstructured, error) {
	merged, err := withDefaults(values)
	if err != nil {
		return nil, err
	}
	input := map[string]any{
		"Values":  merged,
		"Release": map[string]string{"Namespace": namespace, "Service": manager},
		"Chart":   map[string]string{"AppVersion": version.Release},
	}
	templates, err := template.New("").Funcs(helmFunctions()).ParseFS(agentchart.Files, "templates/*")
	if err != nil {
		return nil, err
	}
	files, err := fs.Glob(agentchart.Files, "templates/*.yaml")
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	fmt.Fprintf(&text, "apiVersion: v1\nkind: Namespace\nmetadata: {name: %q, labels: {%q: %[1]q}}", namespace, namespaceLabel)
	for _, file := range files {
		text.WriteString("\n---\n")
		if err := templates.ExecuteTemplate(&text, path.Base(file), input); err != nil {
			return nil, err
		}
	}
	return Decode(&text)
}

// Decode reads the objects in a stream of YAML documents.
func Decode(text io.Reader) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for decoder := utilyaml.NewYAMLToJSONDecoder(text); ; {
		var object *unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if object != nil {
			objects = append(objects, object)
		}
	}
}

func withDefaults(values Values) (map[string]any, error) {
	defaults, err := agentchart.Files.ReadFile("values.yaml")
	if err != nil {
		return nil, err
	}
	given, err := json.Marshal(values)
	if err != nil {
		return nil, err
	}
	var merged map[string]any
	if err := yaml.Unmarshal(defaults, &merged); err != nil {
		return nil, err
	}
	return merged, json.Unmarshal(given, &merged)
}

// helmFunctions are the functions of Helm that the chart uses.
func helmFunctions() template.FuncMap {
	return template.FuncMap{
		"b64enc":    func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) },
		"fail":      func(message string) (string, error) { return "", errors.New(message) },
		"list":      func(items ...any) []any { return items },
		"sha256sum": func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) },
		"toJson": func(value any) (string, error) {
			encoded, err := json.Marshal(value)
			return string(encoded), err
		},
	}
}

package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const (
	firstYAML  = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    é\n    two\n"
	secondYAML = "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: b\nspec:\n  replicas: 3\n"
	firstJSON  = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":{"text":"\u00e9\ntwo\n"}}`
	secondJSON = "{\n\t\"apiVersion\": \"apps\\/v1\", \"kind\":\"Deployment\",\"metadata\":{\"name\":\"b\"},\"spec\":{\"replicas\":3}}"
	cleanYAML  = firstYAML + "---\n" + secondYAML
)

type packed struct {
	content  workset.Content
	warnings []string
}

func (p packed) names() string {
	changes, _ := diffContent(workset.Content{}, p.content)
	var names []string
	for _, change := range changes {
		names = append(names, change.Object)
	}
	return strings.Join(names, ", ")
}

func packSource(source Source, p packing) (result packed, err error) {
	p.namespace, p.warn = "ns", func(w string) { result.warnings = append(result.warnings, w) }
	manifests, err := source.Read(p.warn)
	if err == nil {
		result.content, _, err = p.pack(manifests)
	}
	return result, err
}

func packText(text string) (packed, error) {
	return packSource(Source{Paths: []string{"-"}, Stdin: strings.NewReader(text)}, packing{})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := must(packText(cleanYAML))
	if got := want.names(); got != "ConfigMap ns/a, Deployment ns/b" {
		t.Fatalf("the clean input gave %s", got)
	}
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(cleanYAML, "\n", "\r\n"),
		"BOM":             "\ufeff" + cleanYAML,
		"BOM in each":     "\ufeff" + firstYAML + "---\n\ufeff" + secondYAML,
		"UTF-16":          must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(cleanYAML)),
		"empty documents": "# head\n---\n---\n# Source: x\n\n---\n" + firstYAML + "--- # next\n" + secondYAML + "...\n---\n{}\n---\nnull\n",
		"JSON stream":     "\ufeff" + firstJSON + "\n" + secondJSON,
		"JSON array":      "[" + firstJSON + "," + secondJSON + "]",
		"JSON among YAML": firstJSON + "\n---\n" + secondYAML,
		"List":            `{"apiVersion":"v1","kind":"List","items":[` + firstJSON + "," + secondJSON + "]}",
		"merge key":       firstYAML + "---\n<<: {apiVersion: apps/v1, kind: Other}\nkind: Deployment\nmetadata: {name: b}\nspec: {replicas: 3}\n",
		"export":          firstYAML + "---\n" + strings.Replace(secondYAML, "name: b", "name: b\n  uid: x\n  resourceVersion: '7'", 1) + "status: {replicas: 1}\n",
	} {
		got, err := packText(text)
		if diff := cmp.Diff(want.content, got.content); err != nil || diff != "" || len(got.warnings) > 0 {
			t.Errorf("%s: %v %v %s", name, err, got.warnings, diff)
		}
	}
}

func TestBrokenInputIsNamed(t *testing.T) {
	big := fmt.Sprintf("%s  big: %s\n", firstYAML, strings.Repeat("x", sizeLimit))
	for text, want := range map[string]string{
		"":                                         "standard input is empty",
		"# nothing\n---\n":                         "holds no manifests",
		firstYAML + "---\nkind: [\n":               "standard input, document 2: yaml: line 10",
		firstYAML + secondYAML:                     "document 1: the key apiVersion appears twice",
		firstYAML + "---\nkind: Pod\n":             "document 2: apiVersion is missing",
		firstYAML + "---\nno such chart\n":         "document 2 is plain text",
		"[" + firstJSON + `,{"kind":"Pod"}]`:       "document 1, item 2: apiVersion",
		cleanYAML + "---\n" + firstYAML:            "document 3: ConfigMap ns/a is also in standard input, document 1",
		strings.Replace(cleanYAML, "é", "\xe9", 1): "not UTF-8",
		big:                                 "the limit is 512000, so nothing was changed: split",
		strings.Repeat("#\n", maxInput/2+1): "past 16 MiB",
	} {
		if _, err := packText(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFolders(t *testing.T) {
	root := folder(t, map[string]string{"a.YML": firstYAML, "sub/b.json": secondJSON, "README.md": "text", ".git/c.yaml": "[", "empty.yaml": ""})
	if got := must(packSource(Source{Paths: []string{root}}, packing{})).names(); got != "ConfigMap ns/a, Deployment ns/b" {
		t.Errorf("got %s", got)
	}
	// One empty input among several must not prune what it used to hold.
	if _, err := packSource(Source{Paths: []string{root, "-"}, Stdin: strings.NewReader("")}, packing{}); err == nil {
		t.Error("an empty pipe beside a folder was accepted")
	}
	broken := folder(t, map[string]string{"b.json": firstJSON + "\n{\n,"})
	if _, err := packSource(Source{Paths: []string{broken}}, packing{}); err == nil || !strings.Contains(err.Error(), "b.json, document 2: not valid JSON: line 3") {
		t.Errorf("got %v", err)
	}

	overlay := folder(t, map[string]string{"a.yaml": firstYAML, "kustomization.yaml": "resources: [a.yaml]\nnamePrefix: x-\nnamespace: own\n"})
	if got := must(packSource(Source{Kustomization: overlay}, packing{})).names(); got != "ConfigMap own/x-a" {
		t.Errorf("got %s", got)
	}
	if _, err := packSource(Source{Paths: []string{overlay}}, packing{}); err == nil || !strings.Contains(err.Error(), "-k") {
		t.Errorf("got %v", err)
	}
}

func TestNamespacesAndHooks(t *testing.T) {
	hook := func(name, events string) string {
		return fmt.Sprintf("---\n{apiVersion: batch/v1, kind: Job, metadata: {name: %s, annotations: {helm.sh/hook: %q}}}\n", name, events)
	}
	got := must(packText(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: r}}
---
{apiVersion: v1, kind: Service, metadata: {name: s, namespace: own, labels: {a: x, a: z}}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: d}, spec: {group: g.io, scope: Cluster, names: {kind: Wide}}}
---
{apiVersion: g.io/v1, kind: Wide, metadata: {name: w}}
---
{apiVersion: g.io/v1, kind: Other, metadata: {name: o}}
` + hook("check", "test") + hook("wipe", "pre-delete") + hook("migrate", "pre-install,pre-upgrade")))
	if want := "ClusterRole r, Service own/s, CustomResourceDefinition d, Wide w, Other ns/o, Job ns/migrate"; got.names() != want {
		t.Errorf("got %s", got.names())
	}
	for _, want := range []string{".metadata.labels.a appears twice", "skipped Job check", "skipped Job wipe", "Job migrate is a Helm"} {
		if !strings.Contains(strings.Join(got.warnings, "\n"), want) {
			t.Errorf("no warning has %q: %v", want, got.warnings)
		}
	}
	if _, err := packText(hook("check", "test")); err == nil {
		t.Error("an input of nothing but tests was accepted")
	}
}

func TestDiffHidesSecrets(t *testing.T) {
	secret := func(data string) workset.Content {
		return must(packText("{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {" + data + "}}")).content
	}
	changes := must(diffContent(secret("same: pw1, differs: pw2, gone: pw3"), secret("same: pw1, differs: pw4, added: pw5")))
	if len(changes) != 1 || strings.Contains(changes[0].Diff, "pw") || !strings.Contains(changes[0].Diff, "+  differs: (hidden, changed)") {
		t.Errorf("got %v", changes)
	}
}

func TestChooseRevision(t *testing.T) {
	history := []workset.Revision{
		{Number: 1, Hash: "a", Outcome: workset.Passed}, {Number: 2, Hash: "b", Outcome: workset.Failed}, {Number: 3, Hash: "c"},
	}
	if got := must(chooseRevision(history, "c", 0)); got.Number != 1 {
		t.Errorf("undo chose revision %d, which failed", got.Number)
	}
	if got := must(chooseRevision(history, "c", 2)); got.Number != 2 {
		t.Errorf("asked for 2, got %d", got.Number)
	}
	if _, err := chooseRevision(history[1:], "c", 0); err == nil {
		t.Error("undo went back to a failed revision")
	}
}

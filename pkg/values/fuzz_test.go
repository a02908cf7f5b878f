package values

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
)

func renderForFuzz(manifest []byte, value string) ([]byte, error) {
	template, err := Parse(&workv1.ManifestWorkSpec{Workload: workv1.ManifestsTemplate{Manifests: []workv1.Manifest{{Raw: manifest}}}})
	if err != nil {
		return nil, err
	}
	spec, err := template.Render(&clusterv1.ManagedCluster{Name: "edge", Labels: map[string]string{"v": value}})
	if err != nil {
		return nil, err
	}
	return spec.Workload.Manifests[0].Raw, nil
}

// FuzzValuesStayText requires that a cluster's value is inserted as it is, and is never read as a template or as JSON.
func FuzzValuesStayText(f *testing.F) {
	f.Add(`a ${cluster.labels.v} $${cluster.name} ${cluster.claims.x:-y}`, `","kind":"${cluster.name}`)
	f.Add(`${cluster.labels.v`, "\n")
	f.Fuzz(func(t *testing.T, text, value string) {
		const marker = "\uE000"
		if !utf8.ValidString(text) || !utf8.ValidString(value) || strings.Contains(text, marker) {
			return
		}
		manifest, _ := json.Marshal(map[string]string{"apiVersion": "v1", "kind": "Thing", "text": text})
		render := func(value string) (object map[string]string, err error) {
			raw, err := renderForFuzz(manifest, value)
			if err == nil {
				err = json.Unmarshal(raw, &object)
			}
			return object, err
		}
		marked, markedErr := render(marker)
		got, err := render(value)
		if (err == nil) != (markedErr == nil) {
			t.Fatalf("the value decides on success: %v, %v", err, markedErr)
		}
		if err == nil && (len(got) != 3 || got["kind"] != "Thing" || got["text"] != strings.ReplaceAll(marked["text"], marker, value)) {
			t.Fatalf("%q with %q gives %q", text, value, got)
		}
	})
}

func FuzzManifests(f *testing.F) {
	f.Add([]byte(`{"kind":"A","metadata":{"name":"${cluster.name}","labels":{"a":"${cluster.labels.v}"}},"list":[1,null,{"b":"$${cluster."}]}`))
	f.Fuzz(func(t *testing.T, manifest []byte) {
		if rendered, err := renderForFuzz(manifest, "x"); err == nil && Mentioned(manifest) && !json.Valid(rendered) {
			t.Fatalf("%s gives %s", manifest, rendered)
		}
	})
}

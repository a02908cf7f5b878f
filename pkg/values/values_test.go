package values

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
)

func specOf(manifest string) *workv1.ManifestWorkSpec {
	return &workv1.ManifestWorkSpec{Workload: workv1.ManifestsTemplate{
		Manifests: []workv1.Manifest{{Raw: []byte(manifest)}}}}
}

func clusterWith(claim string) *clusterv1.ManagedCluster {
	return &clusterv1.ManagedCluster{
		Name: "east", Labels: map[string]string{"example.com/zone": "a"},
		Status: clusterv1.ManagedClusterStatus{ClusterClaims: []clusterv1.ManagedClusterClaim{{Name: "id.k8s.io", Value: claim}}},
	}
}

func render(t *testing.T, spec *workv1.ManifestWorkSpec, cluster *clusterv1.ManagedCluster) *workv1.ManifestWorkSpec {
	t.Helper()
	template, err := Parse(spec)
	if err != nil {
		t.Fatal(err)
	}
	rendered, err := template.Render(cluster)
	if err != nil {
		t.Fatal(err)
	}
	return rendered
}

func TestRender(t *testing.T) {
	spec := specOf(`{"a":["${cluster.name}-${cluster.labels.example.com/zone}","${cluster.labels.tier:-low}${cluster.claims.x:-}"],` +
		`"b":"$${cluster.name} ${HOME} {{ .x }}","n":9007199254740993}`)
	spec.ManifestConfigs = []workv1.ManifestConfigOption{{ResourceIdentifier: workv1.ResourceIdentifier{Name: "${cluster.name}"}}}
	got := render(t, spec, clusterWith(""))
	want := `{"a":["east-a","low"],"b":"${cluster.name} ${HOME} {{ .x }}","n":9007199254740993}`
	if diff := cmp.Diff(want, string(got.Workload.Manifests[0].Raw)); diff != "" {
		t.Error(diff)
	}
	if name := got.ManifestConfigs[0].ResourceIdentifier.Name; name != "east" {
		t.Errorf("the config refers to %q", name)
	}
}

func TestValuesStayData(t *testing.T) {
	for _, claim := range []string{`","admin":"true`, "x\nkind: Secret", `\`, "${cluster.name}", "$1", "\x00<é>"} {
		var got map[string]string
		raw := render(t, specOf(`{"v":"[${cluster.claims.id.k8s.io}]"}`), clusterWith(claim)).Workload.Manifests[0].Raw
		if err := json.Unmarshal(raw, &got); err != nil || len(got) != 1 || got["v"] != "["+claim+"]" {
			t.Errorf("claim %q gave %s", claim, raw)
		}
	}
}

func TestMissingValue(t *testing.T) {
	template, err := Parse(specOf(`{"v":"${cluster.labels.region}"}`))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := template.Values(clusterWith("")); err == nil || !strings.Contains(err.Error(), `no label "region"`) {
		t.Errorf("got %v", err)
	}
}

func TestBadPlaceholders(t *testing.T) {
	for manifest, want := range map[string]string{
		`{"a":{"b":["${cluster.nmae}"]}}`: ".a.b[0]: a placeholder is malformed",
		`{"a":"${cluster.name hunter2"}`:  "malformed",
		`{"a":"${cluster.labels.}"}`:      "malformed",
		`{"${cluster.name}":"x"}`:         "only values",
		`{"kind":"${cluster.name}"}`:      "kind cannot",
	} {
		if _, err := Parse(specOf(manifest)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v, want %q", manifest, err, want)
		}
	}
}

func TestFoldedMetadataRendersLikeTheOriginal(t *testing.T) {
	const original = `{"metadata":{"labels":{"zone":"${cluster.labels.example.com/zone}"},"name":"app","namespace":"ns-${cluster.name}"}}`
	var object map[string]any
	if err := json.Unmarshal([]byte(original), &object); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if err := Fold(object); err != nil {
			t.Fatal(err)
		}
	}
	if namespace := object["metadata"].(map[string]any)["namespace"].(string); strings.Contains(namespace, "$") {
		t.Errorf("the namespace is still %q", namespace)
	}
	folded, err := json.Marshal(object)
	if err != nil {
		t.Fatal(err)
	}
	got := render(t, specOf(string(folded)), clusterWith("")).Workload.Manifests[0].Raw
	if want := `{"metadata":{"labels":{"zone":"a"},"name":"app","namespace":"ns-east"}}`; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

package scheduler

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/yaml"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func parse[T any](t testing.TB, text string) *T {
	t.Helper()
	value := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

func rulesOf(t testing.TB, spec string) *Rules {
	t.Helper()
	return mustCompile(t, parse[clusterv1beta1.PlacementSpec](t, spec))
}

func mustCompile(t testing.TB, spec *clusterv1beta1.PlacementSpec) *Rules {
	t.Helper()
	rules, err := Compile(spec)
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

// fleet maps names to clusters in YAML, which may have a further key "load"
// for the status of an AddOnPlacementScore.
type fleet map[string]string

func (f fleet) build(t testing.TB) []*Cluster {
	t.Helper()
	var clusters []*Cluster
	for name, text := range f {
		parsed := parse[struct {
			clusterv1.ManagedCluster
			Load *clusterv1alpha1.AddOnPlacementScoreStatus `json:"load"`
		}](t, text)
		parsed.Name = name
		c := &Cluster{ManagedCluster: &parsed.ManagedCluster}
		if parsed.Load != nil {
			c.Scores = Scores{"load": {Status: *parsed.Load}}
		}
		clusters = append(clusters, c)
	}
	slices.SortFunc(clusters, func(a, b *Cluster) int { return strings.Compare(a.Name, b.Name) })
	return clusters
}

// scopeOf has one set with the given label selector.
func scopeOf(t testing.TB, selector string) Scope {
	t.Helper()
	set := parse[clusterv1beta2.ManagedClusterSet](t,
		"{metadata: {name: all}, spec: {clusterSelector: {selectorType: LabelSelector, labelSelector: "+selector+"}}}")
	scope, err := NewScope(nil, []string{"all"}, []clusterv1beta2.ManagedClusterSet{*set})
	if err != nil {
		t.Fatal(err)
	}
	return scope
}

// run takes others as the usage by other Placements.
func run(t testing.TB, rules *Rules, in Input, others Usage) Result {
	t.Helper()
	usage := make(Usage, len(others)+len(in.Current))
	maps.Copy(usage, others)
	for _, name := range in.Current {
		usage[name]++
	}
	shortlist, err := rules.Filter(t.Context(), in)
	if err != nil {
		t.Fatal(err)
	}
	return shortlist.Choose(usage)
}

func verdicts(result Result) map[string]Verdict {
	all := map[string]Verdict{}
	for _, group := range append(result.Groups, Group{Clusters: result.Rejected}) {
		for _, verdict := range group.Clusters {
			all[verdict.Cluster] = verdict
		}
	}
	return all
}

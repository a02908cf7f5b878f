package clustersets

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
)

func TestManagedNamespacesIgnoreOrderAndBadSets(t *testing.T) {
	set := func(name string, selector map[string]string, namespaces ...string) clusterv1beta2.ManagedClusterSet {
		s := clusterv1beta2.ManagedClusterSet{Name: name}
		s.Spec.ClusterSelector = clusterv1beta2.ManagedClusterSelector{SelectorType: clusterv1beta2.LabelSelector, LabelSelector: &metav1.LabelSelector{MatchLabels: selector}}
		for _, namespace := range namespaces {
			s.Spec.ManagedNamespaces = append(s.Spec.ManagedNamespaces, clusterv1.ManagedNamespaceConfig{Name: namespace})
		}
		return s
	}
	sets := []clusterv1beta2.ManagedClusterSet{
		set("leaving", nil, "x"), set("b", nil, "web", "db"), set("a", nil, "web"),
		set("other", map[string]string{"gpu": "yes"}, "x"), set("bad", map[string]string{"a b": ""}, "x"),
	}
	sets[0].DeletionTimestamp = &metav1.Time{}
	cluster := &clusterv1.ManagedCluster{}
	cluster.Status.ManagedNamespaces = []managedNamespace{
		{ClusterSet: "b", Name: "web", Conditions: make([]metav1.Condition, 1)},
		{ClusterSet: "gone", Name: "db", Conditions: make([]metav1.Condition, 1)},
	}
	random := rand.New(rand.NewPCG(6, 6))
	for range 20 {
		random.Shuffle(len(sets), func(i, j int) { sets[i], sets[j] = sets[j], sets[i] })
		var got []string
		for _, entry := range managedNamespaces(cluster, sets) {
			got = append(got, fmt.Sprintf("%s/%s/%d", entry.ClusterSet, entry.Name, len(entry.Conditions)))
		}
		if want := []string{"a/web/0", "b/db/0", "b/web/1"}; !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

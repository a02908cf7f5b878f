package rollout

import (
	"testing"

	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
)

func TestIsMassRemoval(t *testing.T) {
	for _, c := range []struct {
		removed, total int
		want           bool
	}{
		{0, 0, false}, {1, 1, true}, {1, 2, false}, {5, 6, false}, {5, 5, true},
		{6, 11, true}, {6, 12, false}, {500, 1000, false}, {501, 1000, true},
	} {
		if got := IsMassRemoval(c.removed, c.total); got != c.want {
			t.Errorf("%d of %d: got %v", c.removed, c.total, got)
		}
	}
}

func TestRetain(t *testing.T) {
	unreachable := clusterv1.Taint{Key: clusterv1.ManagedClusterTaintUnreachable, Effect: clusterv1.TaintEffectNoSelect}
	leavers := []Leaver{{Name: "a", Outages: []clusterv1.Taint{unreachable}}, {Name: "b"}}
	tolerating := func(key string) clusterv1beta1.PlacementSpec {
		return clusterv1beta1.PlacementSpec{Tolerations: []clusterv1beta1.Toleration{{Key: key, TolerationSeconds: new(int64(30))}}}
	}
	three := clusterv1beta1.PlacementSpec{NumberOfClusters: new(int32(3))}
	for _, c := range []struct {
		name               string
		spec               clusterv1beta1.PlacementSpec
		selected, unserved int
		want               string
	}{
		{"no failover", clusterv1beta1.PlacementSpec{}, 0, 0, "ab"},
		{"eviction spares a cluster that is back", tolerating(unreachable.Key), 0, 0, "b"},
		{"toleration of another taint", tolerating("maintenance"), 0, 0, "ab"},
		{"replaced", three, 3, 0, ""},
		{"replacement has no work yet", three, 3, 1, "a"},
		{"nowhere to go", three, 0, 0, "ab"},
	} {
		got := ""
		for _, leaver := range Retain(&c.spec, c.selected, c.unserved, leavers) {
			got += leaver.Name
		}
		if got != c.want {
			t.Errorf("%s: kept %q, want %q", c.name, got, c.want)
		}
	}
}

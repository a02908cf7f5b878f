package placement

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/scheduler"
)

// book stands for the pages of one Placement on the server.
type book map[string][]entry

func (b book) clusters() sets.Set[string] {
	all := sets.New[string]()
	for _, entries := range b {
		for _, e := range entries {
			all.Insert(e.ClusterName)
		}
	}
	return all
}

// publish follows the plan in a random order that it allows, breaks off after
// budget writes, and returns how many it made.
func (b book) publish(t *testing.T, random *rand.Rand, placement *clusterv1beta1.Placement, groups []scheduler.Group, budget int) int {
	t.Helper()
	recorded := map[string]recordedEntry{}
	for _, name := range slices.Sorted(maps.Keys(b)) {
		for _, e := range b[name] {
			recorded[e.ClusterName] = recordedEntry{page: name}
		}
	}
	target, wanted := layOut(placement, groups, recorded), book{}
	var changed []page
	for _, p := range target {
		wanted[p.name] = p.entries
		if standing, found := b[p.name]; !found || !slices.Equal(standing, p.entries) {
			changed = append(changed, p)
		}
	}
	staying := b.clusters().Intersection(wanted.clusters())
	plan := planWrites(placement.Name, maps.Clone(b), target, changed)

	writes := 0
	for _, wave := range plan.waves {
		for _, i := range random.Perm(len(wave)) {
			if writes == budget {
				return writes
			}
			b[wave[i].name] = wave[i].entries
			writes++
			if lost := staying.Difference(b.clusters()); len(lost) > 0 || len(wave[i].entries) > pageSize {
				t.Fatalf("writing %s with %d entries leaves %v on no page", wave[i].name, len(wave[i].entries), sets.List(lost))
			}
		}
	}
	for _, name := range plan.surplus {
		delete(b, name)
	}
	if !maps.EqualFunc(b, wanted, slices.Equal) {
		t.Fatalf("ended with pages %v, want %v", slices.Sorted(maps.Keys(b)), slices.Sorted(maps.Keys(wanted)))
	}
	for i, status := range groupStatus(target) {
		if count := len(groups[i].Clusters); int(status.ClustersCount) != count || len(status.Decisions) != max((count+pageSize-1)/pageSize, 1) {
			t.Fatalf("a group of %d has status %+v", count, status)
		}
	}
	return writes + len(plan.surplus)
}

func TestNoClusterIsEverOffThePages(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, pages := rand.New(rand.NewPCG(seed, 0)), book{}
			placement := &clusterv1beta1.Placement{Name: "p"}
			for range 8 {
				placement.Spec.SortBy = []clusterv1beta1.PlacementSortByType{"", clusterv1beta1.PlacementSortByScore}[random.IntN(2)]
				groups := make([]scheduler.Group, 1+random.IntN(3))
				share := random.Float64()
				for i := range 500 {
					if group := &groups[random.IntN(len(groups))]; random.Float64() < share {
						group.Clusters = append(group.Clusters, scheduler.Verdict{Cluster: fmt.Sprintf("c%03d", i), Score: random.Int64N(9)})
					}
				}
				// Some rounds end early, as when the hub is killed.
				pages.publish(t, random, placement, groups, random.IntN(20))
			}
		})
	}
}

func TestOneClusterChangesOnePage(t *testing.T) {
	random, pages := rand.New(rand.NewPCG(1, 0)), book{}
	placement := &clusterv1beta1.Placement{Name: "p"}
	between := func(first, last int) []scheduler.Group {
		var group scheduler.Group
		for i := first; i <= last; i++ {
			group.Clusters = append(group.Clusters, scheduler.Verdict{Cluster: fmt.Sprintf("c%03d", i)})
		}
		return []scheduler.Group{group}
	}
	for _, step := range []struct{ first, last, writes int }{{10, 949, 10}, {9, 949, 1}, {11, 949, 2}, {11, 949, 0}} {
		if writes := pages.publish(t, random, placement, between(step.first, step.last), -1); writes != step.writes {
			t.Errorf("%+v took %d writes", step, writes)
		}
	}
}

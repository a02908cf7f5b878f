package dashboard

import (
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"slices"
	"testing"

	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/fleet"
)

func TestPagesAndMapHoldEachMatchOnceWithTheWorstFirst(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		var summary fleet.Summary
		var clusters []clusterv1.ManagedCluster
		var want []string
		for i := range random.IntN(300) {
			cluster := fleet.Cluster{Name: fmt.Sprintf("edge-%03d", i), State: []fleet.State{fleet.Available, fleet.Offline, fleet.Pending}[random.IntN(3)]}
			labels := map[string]string{"env": []string{"prod", "dev"}[random.IntN(2)], "id": cluster.Name}
			if random.IntN(4) > 0 {
				labels["zone"] = fmt.Sprint(random.IntN(3))
			}
			if labels["env"] == "prod" {
				want = append(want, cluster.Name)
			}
			summary.Clusters = append(summary.Clusters, cluster)
			clusters = append(clusters, clusterv1.ManagedCluster{Name: cluster.Name, Labels: labels})
		}
		c := newCensus(summary, clusters)
		ask := func(number int) *fleetPage {
			return c.page(httptest.NewRequest("GET", fmt.Sprintf("/?q=env%%3Dprod&by=zone&page=%d", number), nil))
		}
		var listed, mapped []string
		var ranks []int
		first := ask(-1)
		for number := range first.Clusters.Pages {
			for _, row := range ask(number + 1).Clusters.Items {
				listed, ranks = append(listed, row.Name), append(ranks, slices.Index(healthOrder, row.Health))
			}
		}
		for _, group := range first.Map {
			mapped = append(mapped, group.Names...)
		}
		slices.Sort(listed)
		slices.Sort(mapped)
		if !slices.Equal(listed, want) || !slices.Equal(mapped, want) || !slices.IsSorted(ranks) {
			t.Errorf("seed %d: want %v, got the rows %v ranked %v and the map %v", seed, want, listed, ranks, mapped)
		}
		if last := ask(1 << 40).Clusters; last.Page != last.Pages {
			t.Errorf("seed %d: a page past the end gave page %d of %d", seed, last.Page, last.Pages)
		}
		if len(clusters) > maxGroups && slices.Contains(c.groupings, "id") {
			t.Errorf("seed %d: a label with %d values divides the map", seed, len(clusters))
		}
	}
}

func TestAWideOutageDoesNotHideAnotherProblem(t *testing.T) {
	var summary fleet.Summary
	for i := range 100 {
		summary.Clusters = append(summary.Clusters, fleet.Cluster{Name: fmt.Sprint("edge-", i), State: fleet.Offline, Problems: []fleet.Problem{{Reason: "Offline"}}})
	}
	summary.Clusters = append(summary.Clusters, fleet.Cluster{Name: "shop", State: fleet.Available, Problems: []fleet.Problem{{Object: "work web", Reason: "Failing"}}})
	got := newCensus(summary, nil).page(httptest.NewRequest("GET", "/", nil)).Trouble
	if len(got) != 2 || got[0].Others != 99 || got[1].Cluster != "shop" || got[1].Health != degraded {
		t.Errorf("got %+v", got)
	}
}

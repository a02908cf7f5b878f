package placement

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/scheduler"
)

// pageSize is the most entries that the API allows in a PlacementDecision.
const pageSize = 100

type entry = clusterv1beta1.ClusterDecision

// page is the wanted content of one PlacementDecision.
type page struct {
	name       string
	groupIndex int
	groupName  string
	entries    []entry
}

// recordedEntry is what the standing pages say of a cluster.
type recordedEntry struct {
	page  string
	score int64
}

func recordedEntries(pages []clusterv1beta1.PlacementDecision) map[string]recordedEntry {
	count := 0
	for i := range pages {
		count += len(pages[i].Status.Decisions)
	}
	recorded := make(map[string]recordedEntry, count)
	for i := range pages {
		for _, e := range pages[i].Status.Decisions {
			recorded[e.ClusterName] = recordedEntry{pages[i].Name, e.Score}
		}
	}
	return recorded
}

func pageName(placement string, number int) string {
	return placement + "-decision-" + strconv.Itoa(number)
}

// layOut gives each group as few pages as it needs, numbered on from 1. Unless
// the order is by score, a cluster stays on its page where it can, so that a
// joining cluster changes one page and not every later one.
func layOut(placement *clusterv1beta1.Placement, groups []scheduler.Group, recorded map[string]recordedEntry) []page {
	var pages []page
	for index, group := range groups {
		first, count := len(pages), max((len(group.Clusters)+pageSize-1)/pageSize, 1)
		for range count {
			pages = append(pages, page{
				name:       pageName(placement.Name, len(pages)+1),
				groupIndex: index,
				groupName:  group.Name,
				entries:    make([]entry, 0, min(len(group.Clusters), pageSize)),
			})
		}
		if placement.Spec.SortBy == clusterv1beta1.PlacementSortByScore {
			ranked := slices.Clone(group.Clusters)
			slices.SortStableFunc(ranked, func(a, b scheduler.Verdict) int { return cmp.Compare(b.Score, a.Score) })
			fill(pages[first:], ranked)
		} else {
			fillInPlace(pages[first:], group.Clusters, recorded)
		}
	}
	return pages
}

func (p *page) add(verdict *scheduler.Verdict) {
	p.entries = append(p.entries, entry{ClusterName: verdict.Cluster, Reason: string(verdict.Reason), Score: verdict.Score})
}

// fill puts clusters in the first free places.
func fill(pages []page, clusters []scheduler.Verdict) {
	for i := range clusters {
		for len(pages[0].entries) == pageSize {
			pages = pages[1:]
		}
		pages[0].add(&clusters[i])
	}
}

func fillInPlace(pages []page, clusters []scheduler.Verdict, recorded map[string]recordedEntry) {
	byName := make(map[string]*page, len(pages))
	for i := range pages {
		byName[pages[i].name] = &pages[i]
	}
	var homeless []scheduler.Verdict
	for i := range clusters {
		if home := byName[recorded[clusters[i].Cluster].page]; home != nil && len(home.entries) < pageSize {
			home.add(&clusters[i])
		} else {
			homeless = append(homeless, clusters[i])
		}
	}
	if len(homeless) == 0 {
		return
	}
	fill(pages, homeless)
	for _, p := range pages {
		slices.SortFunc(p.entries, func(a, b entry) int { return strings.Compare(a.ClusterName, b.ClusterName) })
	}
}

// plan is the way from the standing pages to the wanted ones.
type plan struct {
	// waves run one after another, and the pages of one wave in any order.
	waves [][]page
	// surplus names the pages to delete after the last wave.
	surplus []string
}

// planWrites orders the writes of changed so that a cluster which stays
// selected is on some page at every moment. OCM's consumers read pages one by
// one, and delete the workload of a cluster that they find on none.
func planWrites(placement string, standing map[string][]entry, target, changed []page) plan {
	var result plan
	taken := sets.New[string]()
	for _, p := range target {
		taken.Insert(p.name)
	}
	// unsettled clusters are wanted on a page that does not hold them yet.
	unsettled := sets.New[string]()
	for _, p := range changed {
		held := namesOf(standing[p.name])
		for _, e := range p.entries {
			if !held.Has(e.ClusterName) {
				unsettled.Insert(e.ClusterName)
			}
		}
	}
	settle := func(entries []entry) {
		for _, e := range entries {
			unsettled.Delete(e.ClusterName)
		}
	}
	for name, entries := range standing {
		if !taken.Has(name) {
			taken.Insert(name)
			result.surplus = append(result.surplus, name)
			settle(entries)
		}
	}

	isUnsettled := func(e entry) bool { return unsettled.Has(e.ClusterName) }
	for spare := len(target) + 1; len(changed) > 0; {
		var wave, blocked []page
		for _, p := range changed {
			if slices.ContainsFunc(standing[p.name], isUnsettled) {
				blocked = append(blocked, p)
			} else {
				wave = append(wave, p)
			}
		}
		if len(wave) == 0 {
			// The pages wait for each other. Shelter the leavers of one on a spare page.
			for taken.Has(pageName(placement, spare)) {
				spare++
			}
			shelter := blocked[0]
			shelter.name = pageName(placement, spare)
			shelter.entries = slices.DeleteFunc(slices.Clone(standing[blocked[0].name]), func(e entry) bool { return !isUnsettled(e) })
			taken.Insert(shelter.name)
			result.surplus = append(result.surplus, shelter.name)
			wave = []page{shelter}
		}
		for _, p := range wave {
			settle(p.entries)
		}
		result.waves, changed = append(result.waves, wave), blocked
	}
	return result
}

func namesOf(entries []entry) sets.Set[string] {
	names := make(sets.Set[string], len(entries))
	for _, e := range entries {
		names.Insert(e.ClusterName)
	}
	return names
}

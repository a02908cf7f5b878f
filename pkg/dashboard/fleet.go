package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/fleet"
)

const (
	shownProblems = 6
	// maxGroups is the most values that a label may have to divide the map.
	maxGroups = 24
	// degraded is the health of an available cluster that has a problem.
	degraded = "Degraded"
)

// healthOrder puts the worst first.
var healthOrder = []string{
	string(fleet.Offline), string(fleet.Unavailable), degraded, string(fleet.Pending),
	string(fleet.Joining), string(fleet.Removing), string(fleet.Denied), string(fleet.Available),
}

func healthOf(cluster *fleet.Cluster) string {
	if cluster.State == fleet.Available && len(cluster.Problems) > 0 {
		return degraded
	}
	return string(cluster.State)
}

// member is a cluster with what the overview searches and sorts by.
type member struct {
	*fleet.Cluster
	Health string            `json:"health"`
	Labels map[string]string `json:"labels"`
}

// census is the whole fleet, summed up once for all searches and tabs.
type census struct {
	// members is sorted by name.
	members  []member
	problems []fleet.Problem
	// groupings are the label keys by which the map can be divided.
	groupings []string
}

type fleetMemo struct {
	mu      sync.Mutex
	version uint64
	taken   time.Time
	census  *census
}

func (m *fleetMemo) get(ctx context.Context, now snapshot) (*census, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.version >= now.version && time.Since(m.taken) < refreshInterval {
		return m.census, nil
	}
	summary, err := fleet.Read(ctx, lenient{now.copy}, "")
	if err != nil {
		return nil, err
	}
	var clusters clusterv1.ManagedClusterList
	if err := (lenient{now.copy}).List(ctx, &clusters); err != nil {
		return nil, err
	}
	m.census, m.version, m.taken = newCensus(summary, clusters.Items), now.version, time.Now()
	return m.census, nil
}

func newCensus(summary fleet.Summary, clusters []clusterv1.ManagedCluster) *census {
	labelsOf, values := make(map[string]map[string]string, len(clusters)), map[string]map[string]bool{}
	for i := range clusters {
		labelsOf[clusters[i].Name] = clusters[i].Labels
		for key, value := range clusters[i].Labels {
			if values[key] == nil {
				values[key] = map[string]bool{}
			}
			if len(values[key]) <= maxGroups {
				values[key][value] = true
			}
		}
	}
	c := &census{problems: summary.Problems, members: make([]member, len(summary.Clusters))}
	for i := range summary.Clusters {
		cluster := &summary.Clusters[i]
		c.members[i] = member{Cluster: cluster, Health: healthOf(cluster), Labels: labelsOf[cluster.Name]}
	}
	slices.SortFunc(c.members, func(a, b member) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(c.problems, func(a, b fleet.Problem) int { return cmp.Compare(a.Object, b.Object) })
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if n := len(values[key]); n > 1 && n <= maxGroups {
			c.groupings = append(c.groupings, key)
		}
	}
	return c
}

type fleetPage struct {
	// Total is the size of the fleet; all else is about the search's matches.
	Total       int            `json:"total"`
	SearchError string         `json:"searchError,omitempty"`
	Counts      map[string]int `json:"counts"`
	Trouble     []trouble      `json:"trouble"`
	// MoreTrouble counts the entries left out of Trouble.
	MoreTrouble int              `json:"moreTrouble"`
	Groupings   []string         `json:"groupings"`
	Map         []*tiles         `json:"map"`
	Clusters    rows[clusterRow] `json:"clusters"`
}

type clusterRow struct {
	member
	ReadyWorks int `json:"readyWorks"`
}

// trouble is a problem that one or more clusters have, or one of no cluster.
type trouble struct {
	// Problem has the message of the first cluster.
	fleet.Problem
	Health  string `json:"health,omitempty"`
	Cluster string `json:"cluster,omitempty"`
	Others  int    `json:"others,omitempty"`
}

func (s *server) fleetPage(r *http.Request, now snapshot) (*fleetPage, error) {
	c, err := s.fleet.get(r.Context(), now)
	if err != nil {
		return nil, err
	}
	return c.page(r), nil
}

func (c *census) page(r *http.Request) *fleetPage {
	p := &fleetPage{Total: len(c.members), Counts: map[string]int{}, Groupings: c.groupings}
	query, health := strings.TrimSpace(r.FormValue("q")), r.FormValue("state")
	matches, err := parseSearch(query)
	if err != nil {
		p.SearchError, matches = err.Error(), func(member) bool { return false }
	}
	var found []clusterRow
	for _, m := range c.members {
		if !matches(m) {
			continue
		}
		p.Counts[m.Health]++
		if health == "" || health == m.Health {
			found = append(found, clusterRow{m, m.ReadyWorks()})
		}
	}
	p.Map = divide(found, r.FormValue("by"), c.groupings)
	slices.SortStableFunc(found, func(a, b clusterRow) int {
		return cmp.Compare(slices.Index(healthOrder, a.Health), slices.Index(healthOrder, b.Health))
	})
	p.Clusters = paged(r, found)

	all := []trouble{}
	if query == "" && health == "" {
		for _, problem := range c.problems {
			all = append(all, trouble{Problem: problem})
		}
	}
	all = append(all, foldProblems(found)...)
	p.Trouble, p.MoreTrouble = all[:min(len(all), shownProblems)], max(0, len(all)-shownProblems)
	return p
}

// parseSearch reads a label selector, or else a word to find in names and labels.
func parseSearch(query string) (func(member) bool, error) {
	if strings.ContainsAny(query, "=!(),<> ") {
		selector, err := labels.Parse(query)
		if err != nil {
			return nil, fmt.Errorf("this is not a label selector such as env=prod,region in (eu,us): %w", err)
		}
		return func(m member) bool { return selector.Matches(labels.Set(m.Labels)) }, nil
	}
	part := strings.ToLower(query)
	return func(m member) bool {
		if strings.Contains(m.Name, part) {
			return true
		}
		for key, value := range m.Labels {
			if strings.EqualFold(key, query) || strings.EqualFold(value, query) {
				return true
			}
		}
		return false
	}, nil
}

// divide groups the clusters by a label, if it is one of groupings.
func divide(clusters []clusterRow, key string, groupings []string) []*tiles {
	groups, divided := map[string]*tiles{}, slices.Contains(groupings, key)
	for _, c := range clusters {
		title := ""
		if divided {
			title = cmp.Or(c.Labels[key], "(none)")
		}
		if groups[title] == nil {
			groups[title] = &tiles{Title: title}
		}
		groups[title].add(c.Name, c.Health)
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b *tiles) int { return cmp.Compare(a.Title, b.Title) })
}

// foldProblems tells once of a problem that many clusters share, so that one
// outage does not hide the next.
func foldProblems(clusters []clusterRow) []trouble {
	var folded []trouble
	position := map[[2]string]int{}
	for _, c := range clusters {
		for _, problem := range c.Problems {
			// No two clusters share a request.
			key := [2]string{problem.Reason, problem.Object}
			if strings.HasPrefix(problem.Object, "request ") {
				key[1] = "request"
			}
			if i, seen := position[key]; !seen {
				position[key] = len(folded)
				folded = append(folded, trouble{Problem: problem, Health: c.Health, Cluster: c.Name})
			} else if folded[i].Cluster != c.Name {
				folded[i].Others++
			}
		}
	}
	return folded
}

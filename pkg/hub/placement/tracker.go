package placement

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/scheduler"
)

// A Placement follows changes at once, until calmChanges have come without a
// pause of quietPeriod. From then on, as when a fleet joins, each pass waits to
// gather more of them: the longer, the more Placements have to be rewritten.
const (
	calmChanges        = 50
	quietPeriod        = time.Second
	gatherPerPlacement = 50 * time.Millisecond
	shortestGather     = 200 * time.Millisecond
	longestGather      = 5 * time.Second
)

// tracker mirrors the fleet and knows when each Placement is due for a pass.
// It points into the shared cache and copies no object.
type tracker struct {
	mu sync.Mutex
	// clusters is sorted by name.
	clusters []*scheduler.Cluster
	// scores is by namespace. Its values are replaced, never changed.
	scores     map[string]scheduler.Scores
	revision   uint64
	placements map[client.ObjectKey]*tracked
}

// tracked is a Placement that we schedule.
type tracked struct {
	// memory belongs to the worker that is reconciling the Placement.
	memory memory

	// rules is nil while the Placement is misconfigured.
	rules   *scheduler.Rules
	outlook scheduler.Outlook
	// due is when the next pass should run, or zero for never.
	due time.Time
	// streak counts the changes since the last pause.
	streak     int
	lastChange time.Time
}

func newTracker() *tracker {
	return &tracker{
		scores:     map[string]scheduler.Scores{},
		placements: map[client.ObjectKey]*tracked{},
	}
}

func (t *tracker) observeCluster(cluster *clusterv1.ManagedCluster, exists bool, q queue) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if exists {
		t.replace(cluster.Name, cluster, q)
	} else {
		t.replace(cluster.Name, nil, q)
	}
}

func (t *tracker) observeScore(score *clusterv1alpha1.AddOnPlacementScore, exists bool, q queue) {
	t.mu.Lock()
	defer t.mu.Unlock()
	scores := scheduler.Scores{}
	maps.Copy(scores, t.scores[score.Namespace])
	scores[score.Name] = score
	if !exists {
		delete(scores, score.Name)
	}
	t.scores[score.Namespace] = scores
	if len(scores) == 0 {
		delete(t.scores, score.Namespace)
	}
	if at, found := t.find(score.Namespace); found {
		t.replace(score.Namespace, t.clusters[at].ManagedCluster, q)
	}
}

// observeSet also wakes the Placements without rules, whose scope is not known.
func (t *tracker) observeSet(set *clusterv1beta2.ManagedClusterSet, _ bool, q queue) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, p := range t.placements {
		if p.rules == nil || p.outlook.Scope.DependsOn(set.Name) {
			p.wake(key, 0, q)
		}
	}
}

func (t *tracker) observeBinding(binding *clusterv1beta2.ManagedClusterSetBinding, _ bool, q queue) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, p := range t.placements {
		if key.Namespace == binding.Namespace {
			p.wake(key, 0, q)
		}
	}
}

func (t *tracker) find(name string) (int, bool) {
	return slices.BinarySearchFunc(t.clusters, name, func(c *scheduler.Cluster, name string) int { return strings.Compare(c.Name, name) })
}

// replace stores a new version of a cluster, or removes it if that is nil.
func (t *tracker) replace(name string, cluster *clusterv1.ManagedCluster, q queue) {
	var before, after *scheduler.Cluster
	at, found := t.find(name)
	if found {
		before = t.clusters[at]
	}
	if cluster != nil {
		t.revision++
		after = &scheduler.Cluster{ManagedCluster: cluster, Scores: t.scores[name], Revision: t.revision}
	}
	switch {
	case found && after != nil:
		t.clusters[at] = after
	case found:
		t.clusters = slices.Delete(t.clusters, at, at+1)
	case after != nil:
		t.clusters = slices.Insert(t.clusters, at, after)
	}
	if len(t.placements) > 0 {
		t.wakeAffected(scheduler.NewChange(before, after), q)
	}
}

func (t *tracker) wakeAffected(change scheduler.Change, q queue) {
	var affected []client.ObjectKey
	for key, p := range t.placements {
		if p.rules != nil && p.rules.Affects(change, p.outlook) {
			affected = append(affected, key)
		}
	}
	now := time.Now()
	gather := min(max(time.Duration(len(affected))*gatherPerPlacement, shortestGather), longestGather)
	for _, key := range affected {
		p := t.placements[key]
		if now.Sub(p.lastChange) >= quietPeriod {
			p.streak = 0
		}
		p.streak, p.lastChange = p.streak+1, now
		if p.streak > calmChanges {
			p.wake(key, gather, q)
		} else {
			p.wake(key, 0, q)
		}
	}
}

func (p *tracked) wake(key client.ObjectKey, delay time.Duration, q queue) {
	if due := time.Now().Add(delay); p.due.IsZero() || due.Before(p.due) {
		p.due = due
		q.AddAfter(reconcile.Request{NamespacedName: key}, delay)
	}
}

// track returns the record of a Placement, which it makes if need be.
func (t *tracker) track(key client.ObjectKey) *tracked {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.placements[key] == nil {
		t.placements[key] = &tracked{}
	}
	return t.placements[key]
}

func (t *tracker) forget(key client.ObjectKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.placements, key)
}

// begin starts a pass, before it reads any input. Until watch is called, a
// change to any set makes another pass due.
func (t *tracker) begin(p *tracked) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.rules, p.due = nil, time.Time{}
}

// watch returns the fleet, and from that instant tests each change against rules.
func (t *tracker) watch(p *tracked, rules *scheduler.Rules, outlook scheduler.Outlook) []*scheduler.Cluster {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.rules, p.outlook = rules, outlook
	return slices.Clone(t.clusters)
}

// selectsSome records that the pass has selected at least one cluster.
func (t *tracker) selectsSome(p *tracked) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.outlook.SelectsSome = true
}

// dueBy brings the next pass forward to latest, unless that is zero, and
// returns when it is due.
func (t *tracker) dueBy(p *tracked, latest time.Time) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.due = scheduler.Earliest(p.due, latest)
	return p.due
}

package replicaset

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// removalSettle is how long no further cluster must leave before any loses its
// work. Relabelling a fleet takes a write per cluster, and is one change.
const removalSettle = 2 * time.Second

// departure is what is known about a cluster that has a work and is not selected.
type departure struct {
	// removed is true if the cluster itself is being removed, which decides
	// the fate of its works.
	removed bool
	outages []clusterv1.Taint
	// eligible lists the targets that would take it if it were healthy.
	eligible []*target
}

// removal says what happens to the clusters that are no longer selected.
type removal struct {
	retained, leaving []string
	// held is true while leaving awaits confirmation.
	held   bool
	writes []write
}

// planRemoval also brings the record's account of the removal up to date.
func (t *tracker) planRemoval(ctx context.Context, record *workset.Record) (removal, error) {
	var departed []*member
	served := 0
	for name, m := range t.members {
		switch {
		case m.target == nil && len(m.works) == 0:
			delete(t.members, name)
		case m.served():
			served++
			if m.target == nil {
				departed = append(departed, m)
			}
		}
	}
	t.hasDeparted = len(departed) > 0
	slices.SortFunc(departed, func(a, b *member) int { return cmp.Compare(a.name, b.name) })
	if err := t.examine(ctx, departed); err != nil {
		return removal{}, err
	}

	var r removal
	retained := t.retain(departed)
	for _, m := range departed {
		wasLeaving := m.leaving
		m.leaving = false
		switch {
		case m.departure.removed:
			served--
		case retained.Has(m.name):
			r.retained = append(r.retained, m.name)
		default:
			m.leaving, r.leaving = true, append(r.leaving, m.name)
			if !wasLeaving {
				t.leavingSince = time.Time{}
			}
		}
	}
	record.HeldRemoval = ""
	if len(r.leaving) == 0 {
		record.Baseline = 0
		return r, nil
	}

	// Clusters that the same change adds must not dilute the share that leaves.
	record.Baseline = cmp.Or(record.Baseline, served)
	if rollout.IsMassRemoval(len(r.leaving), record.Baseline) {
		if token := workset.Digest(r.leaving...)[:12]; t.set.Annotations[workset.ConfirmRemoval] != token {
			record.HeldRemoval, r.held = token, true
			return r, nil
		}
	} else if !t.lasted(&t.leavingSince, removalSettle) {
		return r, nil
	}
	for _, name := range r.leaving {
		r.writes = append(r.writes, write{kind: deleteAll, member: t.members[name]})
	}
	return r, nil
}

// examine works out the departure of each member that has none. It asks the
// scheduler's filters rather than looking for a taint, because a returning
// cluster loses its taint before it is back in the decisions.
func (t *tracker) examine(ctx context.Context, departed []*member) error {
	found := map[string]*departure{}
	var names []string
	for _, m := range departed {
		if m.departure != nil {
			continue
		}
		cluster, err := t.cluster(ctx, m.name)
		if err != nil {
			return err
		}
		found[m.name], names = &departure{}, append(names, m.name)
		if cluster != nil {
			found[m.name] = &departure{removed: cluster.DeletionTimestamp != nil, outages: rollout.Outages(cluster)}
		}
	}
	if len(names) == 0 {
		return nil
	}
	for _, target := range t.targets {
		// The rules of another scheduler are unknown, so only the taint can tell.
		eligible := func(name string) bool { return len(found[name].outages) > 0 }
		if !decisions.External(target.Placement) {
			passing, err := decisions.Eligible(ctx, t.client, target.Placement, names)
			if err != nil {
				return err
			}
			eligible = passing.Has
		}
		for _, name := range names {
			if d := found[name]; !d.removed && eligible(name) {
				d.eligible = append(d.eligible, target)
			}
		}
	}
	for name, d := range found {
		t.members[name].departure = d
	}
	return nil
}

// retain returns the departed clusters that some Placement still wants, and
// tells each target which of them are away from its rollout.
func (t *tracker) retain(departed []*member) sets.Set[string] {
	retained := sets.New[string]()
	for _, target := range t.targets {
		target.away = nil
		var leavers []rollout.Leaver
		for _, m := range departed {
			if slices.Contains(m.departure.eligible, target) && !retained.Has(m.name) {
				leavers = append(leavers, rollout.Leaver{Name: m.name, Outages: m.departure.outages})
			}
		}
		if len(leavers) == 0 {
			continue
		}
		spec := &target.Placement.Spec
		for _, leaver := range rollout.Retain(spec, target.Decided, target.unserved(), leavers) {
			retained.Insert(leaver.Name)
			// With failover it must not take the turn of its own replacement.
			if spec.NumberOfClusters == nil {
				target.away = append(target.away, t.members[leaver.Name])
			}
		}
	}
	return retained
}

func (t *target) unserved() int {
	n := 0
	for _, members := range t.groups {
		for _, m := range members {
			if !m.served() {
				n++
			}
		}
	}
	return n
}

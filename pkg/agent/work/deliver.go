package work

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/apply"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/kinds"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/observe"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/tracker"
)

const (
	// resyncPeriod is a safety net: watches bring every change much sooner.
	resyncPeriod = 10 * time.Minute

	// A work gets passBurst passes at once, then one every passInterval, which
	// bounds the reads that an object with a racing status can cause.
	passBurst    = 20
	passInterval = 250 * time.Millisecond

	// parallelObjects of one kind and one work are written at a time.
	parallelObjects = 8

	// failureGrace is how long the first failures of a new spec go unreported.
	// Some are over by the retry, as when a new namespace still lacks its service
	// account, and reporting those could halt a rollout.
	failureGrace = 500 * time.Millisecond

	// spokeTimeout bounds the dealings with one object.
	spokeTimeout = time.Minute
)

// delivery is what the delivery loop remembers of a work between passes.
type delivery struct {
	appliedName  string
	applied      *workv1.AppliedManifestWork
	appliedStale bool

	// revision is the spec that manifests belongs to.
	revision  revision
	renewedAt time.Time
	manifests []*manifest
	leftovers leftovers
	// recheck makes the next pass read every object.
	recheck  bool
	resyncAt time.Time
	pace     *rate.Limiter
}

func (e *Engine) delivery(name string) *delivery {
	d, found := e.deliveries.Load(name)
	if !found {
		d = &delivery{appliedName: e.appliedNameOf(name), pace: rate.NewLimiter(rate.Every(passInterval), passBurst)}
		e.deliveries.Store(name, d)
	}
	return d.(*delivery)
}

// pass is one look at one work.
type pass struct {
	*Engine
	*delivery
	rec     *record
	changes map[tracker.Key]tracker.Change
	// renewed is set if this work, or one that shares with it, has changed.
	renewed bool
	// first is set if the pass has created the AppliedManifestWork.
	first bool
	// inventory holds the UIDs that the AppliedManifestWork lists.
	inventory map[workv1.ResourceIdentifier]string
	// kindsDue is how long the kinds of a CRD that was just written may take.
	kindsDue atomic.Pointer[time.Time]
}

func (p *pass) owner() apply.Owner { return apply.Owner{Work: p.rec.Name, Applied: p.applied} }

// deliver makes the cluster match the record of one work.
func (e *Engine) deliver(ctx context.Context, name string) error {
	confirmed := e.ledger.confirmed(name)
	rec, _ := e.ledger.get(name)
	if rec == nil {
		return nil
	}
	d := e.delivery(name)
	delay := untilToken(d.pace)
	if !confirmed {
		delay = max(delay, hubHeadStart-time.Since(e.loadedAt))
	}
	if delay > 0 {
		e.queue.AddAfter(name, delay)
		return nil
	}

	p := &pass{Engine: e, delivery: d, rec: rec, changes: e.tracker.Take(name), renewed: e.ledger.takeDisturbed(name)}
	if change, found := p.changes[d.appliedKey()]; found && (d.applied == nil || change.Since(d.applied.ResourceVersion)) {
		d.appliedStale = true
	}
	if time.Now().After(d.resyncAt) {
		d.recheck, d.resyncAt = true, time.Now().Add(wait.Jitter(resyncPeriod, 0.5))
	}
	// A stored work whose AppliedManifestWork is gone was removed while the agent
	// was not running. It comes back only on the hub's word.
	err := p.run(ctx, rec.wanted() && confirmed)
	if err != nil {
		d.recheck = true
		p.reportFailure(err)
	}
	return err
}

func (p *pass) run(ctx context.Context, create bool) error {
	if err := p.refreshApplied(ctx, create); err != nil {
		return err
	}
	var err error
	switch {
	case p.applied == nil && p.rec.wanted():
		return nil
	case p.applied == nil:
		return p.forget(ctx)
	case p.rec.Deleting || p.applied.DeletionTimestamp != nil:
		var done bool
		if done, err = p.remove(ctx); done && p.rec.Deleting {
			return p.forget(ctx)
		}
	case p.rec.Spec == nil:
		err = p.writeApplied(ctx, p.applied.Status.AppliedResources)
	default:
		err = p.enforce(ctx)
	}
	p.schedule()
	return err
}

// enforce looks at the manifests that need it, and lets go of what has left.
func (p *pass) enforce(ctx context.Context) error {
	if p.revision != p.rec.revision {
		p.renew()
	}
	if p.renewed || p.recheck {
		if err := p.takeOverApplied(ctx); err != nil {
			return err
		}
	}
	due := slices.DeleteFunc(slices.Clone(p.manifests), func(m *manifest) bool { return !p.renewed && !p.recheck && !m.due(p.changes) })
	if len(due) == 0 && !p.leftovers.due(p.changes) {
		return p.writeApplied(ctx, p.resources())
	}
	p.pace.Reserve()
	p.inventory = map[workv1.ResourceIdentifier]string{}
	for _, resource := range p.applied.Status.AppliedResources {
		p.inventory[resource.ResourceIdentifier] = resource.UID
	}
	slices.SortStableFunc(due, func(a, b *manifest) int { return a.rank() - b.rank() })
	byKind(due, func(m *manifest) string { return m.id.Kind }, func(m *manifest) { p.sync(ctx, m) })
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if p.recheck || p.leftovers.any {
		p.prune(ctx)
	}
	p.recheck = false

	result := p.outcome()
	if err := p.remember(ctx, result); err != nil {
		return err
	}
	if time.Since(p.renewedAt) > failureGrace || !slices.ContainsFunc(p.manifests, func(m *manifest) bool { return m.failures > 0 && m.failures < 4 }) {
		p.publish(result)
	}
	return p.writeApplied(ctx, p.resources())
}

// renew starts on a new spec, keeping what is known of the objects that stay.
func (p *pass) renew() {
	known := map[objectID]objectMemory{}
	for _, m := range p.manifests {
		known[m.id] = m.objectMemory
	}
	p.revision, p.manifests, p.renewed, p.recheck = p.rec.revision, nil, true, true
	p.renewedAt, p.leftovers.released = time.Now(), nil
	for i, id := range p.rec.objects {
		m := newManifest(i, id, known[id])
		if len(p.rec.Completed) > 0 {
			m.seen = p.rec.Completed[digest(p.rec.Spec.Workload.Manifests[i])]
			m.completed = m.seen != nil
		}
		p.manifests = append(p.manifests, m)
	}
}

// byKind handles items in order, each run of one kind in parallel.
func byKind[T any](items []T, kind func(T) string, handle func(T)) {
	var group errgroup.Group
	group.SetLimit(parallelObjects)
	for i, item := range items {
		if i+1 < len(items) && kind(items[i+1]) == kind(item) {
			group.Go(func() error { handle(item); return nil })
		} else {
			handle(item)
			_ = group.Wait() // nothing in it fails
		}
	}
}

func (m *manifest) rank() int {
	if m.id.Name == "" {
		return kinds.LastRank + 1
	}
	return kinds.Rank(m.id.Kind)
}

// resources lists what exists of the work, and of its earlier specs.
func (p *pass) resources() []workv1.AppliedManifestResourceMeta {
	resources := slices.Clone(p.leftovers.resources)
	for _, m := range p.manifests {
		if m.uid != "" && m.resolved() {
			resources = append(resources, workv1.AppliedManifestResourceMeta{ResourceIdentifier: m.identifier(), Version: m.meta.Version, UID: string(m.uid)})
		}
	}
	return resources
}

func (p *pass) outcome() *outcome {
	result := &outcome{revision: p.rec.revision, blockers: p.leftovers.blockers, reports: make([]report, len(p.manifests))}
	var objects []workv1.ResourceIdentifier
	for i, m := range p.manifests {
		result.reports[i] = m.report
		if m.resolved() {
			objects = append(objects, m.identifier())
		}
	}
	if len(objects) == len(p.manifests) {
		result.unusedConfigs = unusedConfigs(p.rec.Spec, objects)
	}
	result.complete = p.rec.Complete || result.completedByRules()
	return result
}

// remember stores what a restart must not forget: what has completed, and that
// nothing of the earlier specs is left.
func (p *pass) remember(ctx context.Context, result *outcome) error {
	completed := map[string]*observe.Result{}
	for _, m := range p.manifests {
		if m.completed {
			completed[digest(p.rec.Spec.Workload.Manifests[m.meta.Ordinal])] = m.seen
		}
	}
	return p.ledger.update(ctx, p.rec.Name, func(old *record) *record {
		if old == nil || old.revision != p.rec.revision {
			return old
		}
		// Specs that came and went during the pass may have added to Leaving.
		left := !p.leftovers.any && len(old.Leaving) > 0 && slices.Equal(old.Leaving, p.rec.Leaving)
		if !left && old.Complete == result.complete && maps.EqualFunc(old.Completed, completed, func(_, _ *observe.Result) bool { return true }) {
			return old
		}
		return old.with(func(r *record) {
			if r.Completed, r.Complete = completed, result.complete; left {
				r.Leaving = nil
			}
		})
	})
}

func (p *pass) publish(result *outcome) {
	p.ledger.publish(p.rec.Name, result)
	p.tellHub()
}

func (p *pass) tellHub() {
	if s := p.hub.Load(); s != nil {
		s.inbox.Add(p.rec.Name)
	}
}

// reportFailure tells the hub of a failure that keeps a spec from being applied
// or removed at all. What was reported before stays true through any other.
func (p *pass) reportFailure(err error) {
	_, last := p.ledger.get(p.rec.Name)
	switch {
	case p.queue.NumRequeues(p.rec.Name) == 0: // A retry is imminent.
	case p.rec.Deleting:
		p.publish(&outcome{revision: p.rec.revision, removing: true, blockers: []string{err.Error()}})
	case last == nil || last.revision != p.rec.revision || last.failure != "":
		p.publish(&outcome{revision: p.rec.revision, failure: err.Error()})
	}
}

// schedule keeps the watches and the timer that the work needs from here on.
func (p *pass) schedule() {
	keys := sets.New(p.appliedKey()).Insert(p.leftovers.watches...)
	next := earliest(p.resyncAt, p.leftovers.retryAt)
	for _, m := range p.manifests {
		keys.Insert(m.key).Insert(m.watches...)
		next = earliest(next, m.retryAt)
	}
	p.tracker.Keep(p.rec.Name, keys)
	p.queue.AddAfter(p.rec.Name, time.Until(next))
}

// earliest ignores zero times.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// forget drops a work of which nothing is left on the cluster.
func (p *pass) forget(ctx context.Context) error {
	// This outcome tells the hub loop that the work has been seen to.
	p.ledger.publish(p.rec.Name, &outcome{revision: p.rec.revision, removing: true})
	err := p.ledger.update(ctx, p.rec.Name, func(old *record) *record {
		if old == p.rec {
			return nil
		}
		return old
	})
	if err != nil {
		return err
	}
	p.deliveries.Delete(p.rec.Name)
	p.tracker.Keep(p.rec.Name, nil)
	p.tellHub()
	return nil
}

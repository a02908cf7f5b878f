package replicaset

import (
	"context"
	"errors"
	"maps"
	"time"

	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// tracker is the controller's memory of one set. All of it can be rebuilt from
// the API, and only the inbox is shared with other goroutines.
type tracker struct {
	client client.Client
	live   client.Reader
	now    func() time.Time
	inbox  inbox

	// set is the latest version seen or written. It may be the cache's own copy.
	set     *workset.Set
	members map[string]*member
	// template and targets are nil until worked out from set.
	template *workset.Template
	targets  []*target

	// changed is true while a pass is due, and wake is when one is due anyway.
	changed bool
	wake    time.Time
	// hasDeparted is true while a cluster that is not selected has a work.
	hasDeparted bool

	started, reported time.Time
	// Each of these is when its state began, or zero outside it.
	unsettledSince, leavingSince, breachSince time.Time
}

// target is a selection with its members.
type target struct {
	workset.Selection
	// groups runs parallel to Selection.Groups.
	groups [][]*member
	// away holds the members that this Placement wants but cannot reach.
	away       []*member
	labels     map[string]string
	labelsHash string
}

func newTracker(r *reconciler, set *workset.Set) *tracker {
	return &tracker{client: r.client, live: r.live, now: r.now, set: set, members: map[string]*member{}, changed: true, started: r.now()}
}

// step takes in the news, and makes a pass if they or the time call for one.
func (t *tracker) step(ctx context.Context, cached *workset.Set) error {
	t.adopt(cached)
	t.read(t.inbox.take())
	if t.changed || (!t.wake.IsZero() && !t.now().Before(t.wake)) {
		t.wake = time.Time{}
		err := t.pass(ctx)
		if t.changed = err != nil; err != nil {
			return err
		}
	}
	t.inbox.tune(len(t.members), !t.hasDeparted && !workset.Enabled(t.set, workset.Templated))
	return nil
}

// adopt replaces t.set by a newer version, and drops what no longer follows.
func (t *tracker) adopt(set *workset.Set) {
	if !newer(set.ResourceVersion, t.set.ResourceVersion) {
		return
	}
	old := t.set
	t.set, t.changed = set, true
	differs := func(annotation string) bool { return old.Annotations[annotation] != set.Annotations[annotation] }
	if old.Generation != set.Generation || differs(workset.Templated) {
		t.template, t.targets = nil, nil
	}
	if !maps.Equal(old.Labels, set.Labels) || differs(workset.Selector) || differs(workset.SkipFailed) {
		t.targets = nil
	}
}

func (t *tracker) read(n news) {
	for _, e := range n.works {
		if e.gone {
			t.observeGone(e.work)
		} else {
			t.observe(e.work)
		}
	}
	for name := range n.clusters {
		if m := t.members[name]; m != nil {
			m.reconsider()
			t.changed = true
		}
	}
	if n.placements {
		t.targets, t.changed = nil, true
	}
}

func (t *tracker) wakeAt(when time.Time) { t.wake = rollout.Earlier(t.wake, when) }

// lasted reports whether a state that began at *since, or begins now, has gone
// on for a period. If not, it arranges a pass for when it will have.
func (t *tracker) lasted(since *time.Time, period time.Duration) bool {
	now := t.now()
	if since.IsZero() {
		*since = now
	}
	end := since.Add(period)
	if now.Before(end) {
		t.wakeAt(end)
	}
	return !now.Before(end)
}

func (t *tracker) pass(ctx context.Context) error {
	if t.set.DeletionTimestamp != nil {
		return t.finalize(ctx)
	}
	err := t.advance(ctx)
	if problem, ok := errors.AsType[*workset.Problem](err); ok {
		return t.reportProblem(ctx, problem)
	}
	return err
}

// advance reads, decides, writes and reports. What a restart must know is
// saved before any work is touched.
func (t *tracker) advance(ctx context.Context) error {
	if err := t.prepare(ctx); err != nil {
		return err
	}
	record, err := t.recordRevision(ctx)
	if err != nil {
		return err
	}
	removal, err := t.planRemoval(ctx, &record)
	if err != nil {
		return err
	}
	if err := t.save(ctx, record); err != nil {
		return err
	}
	survey, err := t.survey(ctx)
	if err != nil {
		return err
	}
	var writeErr error
	if writes := append(survey.writes, removal.writes...); len(writes) > 0 && !workset.Enabled(t.set, workset.Paused) {
		writeErr = t.perform(ctx, writes)
		if survey, err = t.survey(ctx); err != nil {
			return err
		}
		if len(survey.writes) > 0 || t.hasDeparted {
			t.wakeAt(t.now()) // the hub's own writes bring no news
		}
	}
	t.wakeAt(survey.recheck)
	verdict, err := t.conclude(ctx, survey)
	if err != nil {
		return err
	}
	if err := t.report(ctx, survey, removal, verdict); err != nil {
		return err
	}
	if verdict.rollBack != nil {
		return t.rollBack(ctx, survey, *verdict.rollBack)
	}
	return writeErr
}

// prepare works out the template and the targets, unless they are known.
func (t *tracker) prepare(ctx context.Context) error {
	if t.template == nil {
		if err := workset.CheckName(client.ObjectKeyFromObject(t.set)); err != nil {
			return err
		}
		var err error
		if t.template, err = workset.NewTemplate(t.set); err != nil {
			return err
		}
		for _, m := range t.members {
			m.reconsider()
		}
	}
	if t.targets != nil {
		return nil
	}
	selections, err := workset.ReadSelections(ctx, t.client, t.set)
	if err != nil {
		return err
	}
	t.unsettledSince = time.Time{}
	for _, m := range t.members {
		if m.target == nil {
			m.selectedAt = time.Time{}
		}
		m.target, m.departure = nil, nil
	}
	for _, selection := range selections {
		t.targets = append(t.targets, t.newTarget(selection))
	}
	return nil
}

func (t *tracker) newTarget(selection workset.Selection) *target {
	result := &target{Selection: selection, labels: map[string]string{}}
	maps.Copy(result.labels, t.set.Labels)
	result.labels[setLabel] = workset.ID(client.ObjectKeyFromObject(t.set))
	result.labels[workv1alpha1.ManifestWorkReplicaSetPlacementNameLabelKey] = selection.Placement.Name
	result.labelsHash = workset.LabelsHash(result.labels)
	for _, group := range selection.Groups {
		members := make([]*member, len(group.Clusters))
		mandatory := selection.Strategy.IsMandatory(group.Name, group.Index)
		for i, name := range group.Clusters {
			m := t.member(name)
			m.target, m.mandatory, m.leaving = result, mandatory, false
			if m.selectedAt.IsZero() {
				m.selectedAt = t.now()
			}
			members[i] = m
		}
		result.groups = append(result.groups, members)
	}
	return result
}

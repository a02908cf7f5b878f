package placement

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/pkg/scheduler"
)

const (
	// filterLimit keeps costly CEL from holding a worker. Outcomes are
	// remembered, so the pass after filterPause goes on where this one stopped.
	filterLimit = 30 * time.Second
	filterPause = time.Minute
	// rebalancePeriod applies where Balance can displace a cluster. Reacting to
	// each choice of another Placement would let two of them chase each other.
	rebalancePeriod = 10 * time.Minute
)

// pass is one round of scheduling one Placement.
type pass struct {
	*reconciler
	tracked   *tracked
	placement *clusterv1beta1.Placement
	// pages may belong to the cache.
	pages []clusterv1beta1.PlacementDecision
	now   time.Time
	// next is when time alone calls for another pass, or zero for never.
	next time.Time
}

func (p *pass) run(ctx context.Context) (*footprint, error) {
	p.tracker.begin(p.tracked)
	m := &p.tracked.memory
	if m.uid != p.placement.UID {
		*m = memory{uid: p.placement.UID}
	}
	if m.compile(p.placement); m.fault != nil {
		return p.hold(ctx, m.fault)
	}
	scope, err := decisions.ScopeOf(ctx, p.client, p.placement)
	if fault, ok := errors.AsType[*scheduler.SetError](err); ok {
		return p.hold(ctx, fault)
	}
	if err != nil {
		return nil, err
	}

	current := m.selected
	if current == nil {
		current = decisions.Clusters(p.pages)
	}
	limited, cancel := context.WithTimeout(ctx, filterLimit)
	defer cancel()
	shortlist, err := m.rules.Filter(limited, scheduler.Input{
		Scope:        scope,
		Clusters:     p.tracker.watch(p.tracked, m.rules, scheduler.Outlook{Scope: scope, OfflineGrace: p.OfflineGrace}),
		Current:      current,
		SpecChanged:  decisions.SpecChanged(p.placement),
		OfflineGrace: p.OfflineGrace,
		Now:          p.now,
		Memo:         m.memo,
	})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		p.tracker.begin(p.tracked)
		p.next = time.Now().Add(filterPause)
		return p.hold(ctx, fmt.Errorf("spec.predicates: the CEL expressions take more than %s over the fleet; simplify them, or narrow the clusters with a labelSelector", filterLimit))
	}

	result := p.ledger.choose(client.ObjectKeyFromObject(p.placement), current, shortlist)
	m.selected, p.next = result.Selected, result.Expires
	if len(result.Selected) > 0 {
		p.tracker.selectsSome(p.tracked)
	}
	if m.rules.FollowsUsage() {
		p.next = scheduler.Earliest(p.next, p.now.Add(rebalancePeriod))
	}
	p.announce(current, result)
	return p.publish(ctx, scope, result)
}

func (p *pass) publish(ctx context.Context, scope scheduler.Scope, result scheduler.Result) (*footprint, error) {
	status := p.placement.Status.DeepCopy()
	recorded := recordedEntries(p.pages)
	status.LastScoreUpdateTime = p.limitScores(result, recorded)
	target := layOut(p.placement, result.Groups, recorded)
	versions, err := p.writePages(ctx, target)
	if err != nil {
		return nil, err
	}
	setScheduled(status, p.placement, scope, result, target)
	return p.writeStatus(ctx, status, versions)
}

// hold keeps the decisions as they are and reports fault.
func (p *pass) hold(ctx context.Context, fault error) (*footprint, error) {
	status := p.placement.Status.DeepCopy()
	versions := versionsOf(p.pages)
	if len(p.pages) == 0 && status.NumberOfSelectedClusters == 0 {
		// OCM's clients expect a page for every Placement.
		target := layOut(p.placement, []scheduler.Group{{}}, nil)
		var err error
		if versions, err = p.writePages(ctx, target); err != nil {
			return nil, err
		}
		status.DecisionGroups = groupStatus(target)
	}
	setMisconfigured(status, p.placement, fault)
	return p.writeStatus(ctx, status, versions)
}

// limitScores applies scoreRateLimit: if it is too soon to publish scores that
// change no selection, it puts the recorded ones back into result. It returns
// when scores were last published.
func (p *pass) limitScores(result scheduler.Result, recorded map[string]recordedEntry) *metav1.Time {
	rules, last := p.tracked.memory.rules, p.placement.Status.LastScoreUpdateTime
	if !rules.Scored() {
		return nil
	}
	now := new(metav1.NewTime(p.now).Rfc3339Copy())
	if last == nil || len(recorded) != len(result.Selected) || decisions.SpecChanged(p.placement) {
		return now
	}
	changed := false
	for _, group := range result.Groups {
		for _, verdict := range group.Clusters {
			entry, found := recorded[verdict.Cluster]
			if !found {
				return now
			}
			changed = changed || entry.score != verdict.Score
		}
	}
	if !changed {
		return last
	}
	allowed := last.Add(rules.ScoreInterval())
	if !p.now.Before(allowed) {
		return now
	}
	p.next = scheduler.Earliest(p.next, allowed)
	for _, group := range result.Groups {
		for i := range group.Clusters {
			group.Clusters[i].Score = recorded[group.Clusters[i].Cluster].score
		}
	}
	return last
}

// announce records an event whenever a cluster leaves the selection. Additions
// alone get none: a joining fleet would cause one per cluster and Placement.
func (p *pass) announce(before []string, result scheduler.Result) {
	if len(result.Rejected) == 0 {
		return
	}
	note := "Deselected " + someOf(result.Rejected, func(v scheduler.Verdict) string { return fmt.Sprintf("%s (%s)", v.Cluster, v.Detail) })
	if added, _ := difference(before, result.Selected); len(added) > 0 {
		note = "Selected " + someOf(added, func(name string) string { return name }) + ". " + note
	}
	p.events.Eventf(p.placement.DeepCopy(), nil, corev1.EventTypeNormal, "DecisionUpdate", "DecisionUpdated", "%s", clip(note, maxEventBytes))
}

// someOf describes the first few items and counts the rest.
func someOf[T any](items []T, describe func(T) string) string {
	const shown = 5
	var texts []string
	for _, item := range items[:min(len(items), shown)] {
		texts = append(texts, describe(item))
	}
	text := strings.Join(texts, ", ")
	if len(items) > shown {
		text += fmt.Sprintf(" and %d more", len(items)-shown)
	}
	return text
}

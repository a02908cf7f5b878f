package replicaset

import (
	"context"
	"fmt"
	"slices"
	"time"

	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// maxNamed is how many clusters a condition names.
const maxNamed = 5

// survey is the state of a set's rollout, and the writes that come next.
type survey struct {
	// restoring is the current revision if it brings back the last good one.
	restoring int

	counts rollout.Counts
	breach *rollout.Breach
	// failures describes the first clusters that went wrong.
	failures []string
	// starting counts the writes that give a cluster the template.
	starting int
	writes   []write
	recheck  time.Time

	total      workv1alpha1.ManifestWorkReplicaSetSummary
	placements []workv1alpha1.PlacementSummary
}

func (s *survey) ready() int { return s.counts[rollout.Succeeded] + s.counts[rollout.Soaking] }

func (s *survey) failed() int {
	return s.counts[rollout.Failed] + s.counts[rollout.TimedOut] + s.counts[rollout.Blocked]
}

func (s *survey) complete() bool { return s.ready() == s.total.DesiredTotal }

// ended reports whether every cluster is either ready or has failed.
func (s *survey) ended() bool { return s.ready()+s.failed() == s.total.DesiredTotal }

func (t *tracker) survey(ctx context.Context) (*survey, error) {
	s := &survey{}
	if record := workset.ReadRecord(t.set); record.Hash == record.GoodHash {
		s.restoring = record.Revision
	}
	now := t.now()
	for _, target := range t.targets {
		var summary workv1alpha1.ManifestWorkReplicaSetSummary
		var groups []rollout.Group
		for _, members := range target.groups {
			group := rollout.Group{Clusters: make([]rollout.Cluster, len(members))}
			for i, m := range members {
				if err := t.resolve(ctx, m); err != nil {
					return nil, err
				}
				group.Mandatory, group.Clusters[i] = m.mandatory, s.note(target, m, now)
				count(&summary, m)
				count(&s.total, m)
				s.writes = appendUpkeep(s.writes, m, now)
			}
			groups = append(groups, group)
		}
		away, err := t.awayGroups(ctx, s, target, now)
		if err != nil {
			return nil, err
		}

		plan := target.Strategy.Next(append(groups, away...), now)
		s.counts.Add(plan.Counts)
		s.recheck = rollout.Earlier(s.recheck, plan.Recheck)
		if s.breach == nil {
			s.breach = plan.Breach
		}
		s.starting += len(plan.Start)
		for _, name := range plan.Start {
			s.writes = append(s.writes, write{kind: writeSpec, member: t.members[name]})
		}
		s.placements = append(s.placements, workv1alpha1.PlacementSummary{
			Name:                    target.Placement.Name,
			AvailableDecisionGroups: fmt.Sprintf("%d (%d / %d clusters applied)", len(groups), summary.Total, summary.DesiredTotal),
			Summary:                 summary,
		})
	}
	if s.complete() {
		s.breach = nil // only clusters that are away can have caused it
	}
	return s, nil
}

// awayGroups returns the clusters that got the template and then dropped out.
func (t *tracker) awayGroups(ctx context.Context, s *survey, target *target, now time.Time) ([]rollout.Group, error) {
	canaries, others := rollout.Group{Away: true, Mandatory: true}, rollout.Group{Away: true}
	for _, m := range target.away {
		if err := t.resolve(ctx, m); err != nil {
			return nil, err
		}
		if !m.upToDate() {
			continue
		}
		group := &others
		if m.work().Mandatory {
			group = &canaries
		}
		group.Clusters = append(group.Clusters, s.note(target, m, now))
	}
	return []rollout.Group{canaries, others}, nil
}

// note returns a member as the planner sees it, and keeps what went wrong.
func (s *survey) note(target *target, m *member, now time.Time) rollout.Cluster {
	cluster, message := m.standing(now)
	if now.Before(m.refusal.until) {
		s.recheck = rollout.Earlier(s.recheck, m.refusal.until)
	}
	state, _ := target.Strategy.At(cluster, now)
	if state != rollout.Failed && state != rollout.Blocked && state != rollout.TimedOut {
		return cluster
	}
	if len(s.failures) < maxNamed {
		if state == rollout.TimedOut {
			message = fmt.Sprintf("not ready within %s: %s", target.Strategy.Deadline, message)
		}
		s.failures = append(s.failures, m.name+": "+message)
	}
	// A cluster that never left the good revision must not keep the others from
	// returning to it.
	if m.upToDate() && m.work().Revision < s.restoring {
		cluster.State = rollout.Blocked
	}
	return cluster
}

// appendUpkeep adds the writes that change no workload, and so need no turn.
func appendUpkeep(writes []write, m *member, now time.Time) []write {
	if !m.upToDate() || now.Before(m.refusal.until) {
		return writes
	}
	if m.work().Labels != m.target.labelsHash {
		return append(writes, write{kind: writeLabels, member: m})
	}
	// A duplicate goes once the first work owns the same objects.
	if m.work().Applied && slices.ContainsFunc(m.works[1:], func(w trackedWork) bool { return !w.Terminating }) {
		return append(writes, write{kind: deleteDuplicates, member: m})
	}
	return writes
}

func count(summary *workv1alpha1.ManifestWorkReplicaSetSummary, m *member) {
	summary.DesiredTotal++
	if !m.upToDate() {
		return
	}
	work := m.work()
	summary.Total++
	if work.Applied {
		summary.Applied++
		summary.Updated++
	}
	if work.Available {
		summary.Available++
	}
	if work.Progressing {
		summary.Progressing++
	}
	if work.Degraded {
		summary.Degraded++
	}
}

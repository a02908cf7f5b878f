package rollout

import (
	"time"

	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
)

// State is where a cluster stands with the change that is being rolled out.
type State uint8

// The states of a cluster.
const (
	// Pending has not been given the change.
	Pending State = iota
	// Blocked cannot be given the change, for a reason of its own. It says
	// nothing about the change, so it stops nobody, unless it is mandatory.
	Blocked
	// Progressing has the change and is not ready yet.
	Progressing
	// Succeeded is ready with the change.
	Succeeded
	// Failed reports that the change does not work.
	Failed
	// Soaking is Succeeded within the soak time. Only Strategy.At returns it.
	Soaking
	// TimedOut is Progressing past the deadline. Only Strategy.At returns it.
	TimedOut

	stateCount
)

func (s State) String() string {
	return [stateCount]string{"Pending", "Blocked", "Progressing", "Succeeded", "Failed", "Soaking", "TimedOut"}[s]
}

// Counts holds a number of clusters for each State.
type Counts [stateCount]int

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	for state, n := range other {
		c[state] += n
	}
}

// Cluster is one target of a rollout.
type Cluster struct {
	Name  string
	State State
	// Since is when the cluster succeeded, or else when it began to try.
	Since time.Time
}

// Group is a decision group, with its clusters in the order to start them.
type Group struct {
	Mandatory bool
	// Away marks clusters that were started and then dropped out of reach.
	// They still count: the change itself may be what cut them off.
	Away     bool
	Clusters []Cluster
}

// Plan is the next step of a rollout.
type Plan struct {
	// Start names the pending clusters to start now.
	Start []string
	// Counts is the state before Start, without clusters that are away.
	Counts Counts
	// Breach is set if failures have passed their limit.
	Breach *Breach
	// Recheck is when the plan changes with no other news, or zero.
	Recheck time.Time
}

// Breach describes the first phase of a rollout that has too many failures.
type Breach struct {
	// Failed and TimedOut add up to more than Limit.
	Failed, TimedOut, Limit int
}

// At applies the soak time and the deadline to a cluster's state. It also
// returns when the cluster leaves the window by time alone, or zero.
func (s Strategy) At(cluster Cluster, now time.Time) (State, time.Time) {
	switch {
	case cluster.State == Succeeded && s.Soak > 0:
		if end := cluster.Since.Add(s.Soak); now.Before(end) {
			return Soaking, end
		}
	case (cluster.State == Progressing || cluster.State == Failed) && s.Deadline > 0:
		if end := cluster.Since.Add(s.Deadline); now.Before(end) {
			return cluster.State, end
		}
		if cluster.State == Progressing {
			return TimedOut, time.Time{}
		}
	}
	return cluster.State, time.Time{}
}

// phase is a part of the fleet that must finish before the next one starts,
// and that is judged on its own failures.
type phase struct {
	groups    []Group
	mandatory bool
	// window is the most clusters in flight; zero is no limit.
	window, limit int
}

// Next plans the next step. Groups come in index order.
func (s Strategy) Next(groups []Group, now time.Time) Plan {
	var plan Plan
	open := true
	for _, p := range s.phases(groups) {
		counts, inFlight := s.tally(p, now, &plan)
		failed := counts[Failed]
		if p.mandatory {
			failed += counts[Blocked]
		}
		if failed+counts[TimedOut] > p.limit {
			if plan.Breach == nil {
				plan.Breach = &Breach{Failed: failed, TimedOut: counts[TimedOut], Limit: p.limit}
			}
			open = open && s.atOnce()
		}
		room := counts[Pending]
		if p.window > 0 {
			room = min(room, p.window-inFlight)
		}
		if open {
			plan.Start = appendPending(plan.Start, p.groups, room)
		}
		open = open && counts[Pending]+counts[Progressing]+counts[Soaking] == 0
	}
	return plan
}

func (s Strategy) atOnce() bool { return s.Type == clusterv1alpha1.All || s.Type == "" }

func (s Strategy) phases(groups []Group) []phase {
	var phases []phase
	var rest []Group
	var total, optional, largest int
	for _, away := range []bool{true, false} {
		for _, group := range groups {
			if group.Away != away {
				continue
			}
			total += len(group.Clusters)
			if group.Mandatory && !s.atOnce() {
				phases = append(phases, phase{groups: []Group{group}, mandatory: true})
				continue
			}
			rest = append(rest, group)
			optional += len(group.Clusters)
			largest = max(largest, len(group.Clusters))
		}
	}
	if s.Type != clusterv1alpha1.ProgressivePerGroup {
		return append(phases, phase{groups: rest, window: share(s.Window, optional), limit: share(s.MaxFailures, total)})
	}
	for i, group := range rest {
		size := len(group.Clusters)
		if group.Away {
			size = largest // the groups that they came from are not known any more
		}
		phases = append(phases, phase{groups: rest[i : i+1], limit: share(s.MaxFailures, size)})
	}
	return phases
}

// tally counts a phase, and adds its counts and its next timer to plan.
func (s Strategy) tally(p phase, now time.Time, plan *Plan) (counts Counts, inFlight int) {
	for _, group := range p.groups {
		for _, cluster := range group.Clusters {
			state, until := s.At(cluster, now)
			counts[state]++
			if !group.Away {
				plan.Counts[state]++
			}
			failedInFlight := state == Failed && !s.SkipFailed && (s.Deadline == 0 || !until.IsZero())
			if state == Progressing || state == Soaking || failedInFlight {
				inFlight++
			}
			plan.Recheck = Earlier(plan.Recheck, until)
		}
	}
	return counts, inFlight
}

func appendPending(names []string, groups []Group, room int) []string {
	for _, group := range groups {
		for _, cluster := range group.Clusters {
			if room <= 0 {
				return names
			}
			if cluster.State == Pending {
				names = append(names, cluster.Name)
				room--
			}
		}
	}
	return names
}

// Earlier returns the earlier of two times, where zero means never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

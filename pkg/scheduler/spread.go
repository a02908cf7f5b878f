package scheduler

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
)

// maxConstraints is the limit in the Placement schema.
const maxConstraints = 8

// noDomain stands for a cluster that lacks a constraint's label or claim.
const noDomain = -1

func isHard(constraint clusterv1beta1.SpreadConstraintsTerm) bool {
	return constraint.WhenUnsatisfiable == clusterv1beta1.DoNotSchedule
}

func topologyValue(c *Cluster, constraint clusterv1beta1.SpreadConstraintsTerm) (string, bool) {
	if constraint.TopologyKeyType == clusterv1beta1.TopologyKeyTypeClaim {
		return claimsOf(c).Lookup(constraint.TopologyKey)
	}
	value, found := c.Labels[constraint.TopologyKey]
	return value, found
}

// topology counts the picks in each domain of one constraint. A domain is a
// value of the constraint's key among the eligible clusters.
type topology struct {
	clusterv1beta1.SpreadConstraintsTerm
	domains map[string]int
	picks   []int
	// fewest and most are the extremes of picks.
	fewest, most int
}

func (t *topology) domainOf(c *Cluster) int {
	value, found := topologyValue(c, t.SpreadConstraintsTerm)
	if !found {
		return noDomain
	}
	domain, known := t.domains[value]
	if !known {
		domain = len(t.picks)
		t.domains[value] = domain
		t.picks = append(t.picks, 0)
	}
	return domain
}

func (t *topology) add(domain int) {
	if domain != noDomain {
		t.picks[domain]++
		t.fewest, t.most = slices.Min(t.picks), max(t.most, t.picks[domain])
	}
}

// excess is how far one more pick would take a domain past maxSkew.
func (t *topology) excess(domain int) int {
	if domain == noDomain {
		return math.MaxInt
	}
	return max(t.picks[domain]+1-t.fewest-int(max(t.MaxSkew, 1)), 0)
}

// score runs from 100 in the emptiest domain to -100 in the fullest.
func (t *topology) score(domain int) int64 {
	switch {
	case domain == noDomain:
		return -maxScore
	case t.most == t.fewest:
		return maxScore
	default:
		return int64(maxScore - 2*maxScore*(t.picks[domain]-t.fewest)/(t.most-t.fewest))
	}
}

// location is a cluster's domain under each constraint.
type location [maxConstraints]int

// cell holds the unpicked clusters of one location, best first. Each round
// then compares a cluster per cell instead of all clusters.
type cell struct {
	location location
	waiting  []*candidate
}

// spreader picks clusters one at a time under the spread constraints.
type spreader struct {
	*Shortlist
	topologies []*topology
	cells      []*cell
	// scoreAt is the position of the Spread prioritizer, or -1.
	scoreAt int
}

func (s *Shortlist) pickSpread(ranking []*candidate, wanted int) {
	p := spreader{Shortlist: s, scoreAt: s.rules.position(spread)}
	for _, constraint := range s.rules.constraints {
		p.topologies = append(p.topologies, &topology{SpreadConstraintsTerm: constraint, domains: map[string]int{}})
	}

	kept := map[*candidate]location{}
	cells := map[location]*cell{}
	for _, c := range ranking {
		if len(kept) < wanted && p.keeps(c) {
			kept[c] = p.locate(c)
			continue
		}
		if p.refuseUnlocated(c) {
			continue
		}
		at := p.locate(c)
		if cells[at] == nil {
			cells[at] = &cell{location: at}
			p.cells = append(p.cells, cells[at])
		}
		cells[at].waiting = append(cells[at].waiting, c)
	}
	for c, at := range kept {
		p.take(c, at)
	}
	for taken := len(kept); taken < wanted; taken++ {
		best := p.bestCell()
		if best == nil {
			p.refuseWaiting()
			break
		}
		p.take(best.waiting[0], best.location)
		best.waiting = best.waiting[1:]
	}
	if p.scoreAt >= 0 {
		for _, c := range ranking {
			if c.Reason != SpreadLimit {
				p.setScore(c, p.scoreAt, p.score(p.locate(c)))
			}
		}
	}
}

// keeps reports whether a selected cluster stays whatever the skew. Evening
// out a selection deletes workloads, so it takes a new spec or a prioritizer
// policy, and a replacement.
func (p *spreader) keeps(c *candidate) bool {
	return c.current && (p.rules.limit == nil || (p.rules.sticky && !p.in.SpecChanged && c.avoided == nil))
}

func (p *spreader) locate(c *candidate) location {
	var at location
	for i, t := range p.topologies {
		at[i] = t.domainOf(c.cluster)
	}
	return at
}

func (p *spreader) take(c *candidate, at location) {
	c.picked = true
	for i, t := range p.topologies {
		t.add(at[i])
	}
}

// score is the mean over the constraints.
func (p *spreader) score(at location) int64 {
	var sum int64
	for i, t := range p.topologies {
		sum += t.score(at[i])
	}
	return sum / int64(len(p.topologies))
}

// barrier returns a DoNotSchedule constraint that forbids a pick, if any does.
func (p *spreader) barrier(at location) *topology {
	for i, t := range p.topologies {
		if isHard(t.SpreadConstraintsTerm) && t.excess(at[i]) > 0 {
			return t
		}
	}
	return nil
}

func (p *spreader) bestCell() *cell {
	var best *cell
	for _, c := range p.cells {
		if len(c.waiting) > 0 && p.barrier(c.location) == nil && (best == nil || p.compare(c, best) < 0) {
			best = c
		}
	}
	return best
}

func (p *spreader) compare(a, b *cell) int {
	first, second := a.waiting[0], b.waiting[0]
	order := compareAvoided(first, second)
	for i, t := range p.topologies {
		order = cmp.Or(order, cmp.Compare(t.excess(a.location[i]), t.excess(b.location[i])))
	}
	return cmp.Or(order, p.rules.compareSticky(first, second), cmp.Compare(p.total(b), p.total(a)), strings.Compare(first.Cluster, second.Cluster))
}

// total is the score of a cell's best cluster, with Spread as it stands.
func (p *spreader) total(c *cell) int64 {
	if p.scoreAt < 0 {
		return c.waiting[0].Score
	}
	return c.waiting[0].Score + p.rules.prioritizers[p.scoreAt].Weight*p.score(c.location)
}

// refuseUnlocated rules c out if it lacks the key of a DoNotSchedule constraint.
func (p *spreader) refuseUnlocated(c *candidate) bool {
	for _, constraint := range p.rules.constraints {
		if _, found := topologyValue(c.cluster, constraint); !found && isHard(constraint) {
			c.Reason = SpreadLimit
			c.Detail = fmt.Sprintf("has no %s %s to spread over", strings.ToLower(string(constraint.TopologyKeyType)), constraint.TopologyKey)
			return true
		}
	}
	return false
}

func (p *spreader) refuseWaiting() {
	for _, cell := range p.cells {
		if len(cell.waiting) == 0 {
			continue
		}
		t := p.barrier(cell.location)
		value, _ := topologyValue(cell.waiting[0].cluster, t.SpreadConstraintsTerm)
		detail := fmt.Sprintf("another cluster with %s=%q would exceed maxSkew %d", t.TopologyKey, shorten(value, 63), max(t.MaxSkew, 1))
		for _, c := range cell.waiting {
			c.Reason, c.Detail = SpreadLimit, detail
		}
	}
}

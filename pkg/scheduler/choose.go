package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Choose ranks the eligible clusters, picks as many as the Placement asks for,
// and groups them. It may be called once.
func (s *Shortlist) Choose(usage Usage) Result {
	r := s.rules
	scored := r.scored || s.in.Explain
	if scored {
		s.score(usage)
	}
	wanted := len(s.candidates)
	if r.limit != nil {
		wanted = int(*r.limit)
	}
	s.pick(wanted)

	picked := make([]*candidate, 0, min(wanted, len(s.candidates)))
	s.result.Selected = make([]string, 0, cap(picked))
	steadyAt := r.position(steady)
	for i := range s.candidates {
		c := &s.candidates[i]
		if scored && steadyAt >= 0 {
			// Otherwise publishing a result would change its own scores.
			s.setScore(c, steadyAt, steadyScore(c.picked))
		}
		if c.picked {
			picked = append(picked, c)
			s.result.Selected = append(s.result.Selected, c.Cluster)
		} else if c.current || s.in.Explain {
			s.result.Rejected = append(s.result.Rejected, s.passOver(c, wanted))
			if c.current && s.needsItsPlace(c) {
				// Without it, scores are scaled over other clusters.
				s.result.Expires = s.in.Now
			}
		}
	}
	if r.limit != nil {
		s.result.Shortfall = wanted - len(picked)
	}
	s.result.Groups = r.group(picked)
	slices.SortFunc(s.result.Rejected, func(a, b Verdict) int { return strings.Compare(a.Cluster, b.Cluster) })
	return s.result
}

// needsItsPlace reports whether c is eligible only because it is selected.
func (s *Shortlist) needsItsPlace(c *candidate) bool {
	return c.unknown || s.rules.checkTaints(c.cluster, false, &s.in).blocking != nil
}

func (s *Shortlist) pick(wanted int) {
	r := s.rules
	if wanted >= len(s.candidates) && !slices.ContainsFunc(r.constraints, isHard) {
		for i := range s.candidates {
			s.candidates[i].picked = true
		}
		return
	}
	ranking := make([]*candidate, len(s.candidates))
	for i := range s.candidates {
		ranking[i] = &s.candidates[i]
	}
	slices.SortFunc(ranking, func(a, b *candidate) int {
		if order := cmp.Or(compareAvoided(a, b), r.compareSticky(a, b), cmp.Compare(b.Score, a.Score)); order != 0 {
			return order
		}
		return strings.Compare(a.Cluster, b.Cluster)
	})
	if len(r.constraints) > 0 {
		s.pickSpread(ranking, wanted)
		return
	}
	for _, c := range ranking[:wanted] {
		c.picked = true
	}
}

func compareAvoided(a, b *candidate) int { return trueFirst(a.avoided == nil, b.avoided == nil) }

func (r *Rules) compareSticky(a, b *candidate) int {
	return trueFirst(r.sticky && a.current, r.sticky && b.current)
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

// passOver says why an eligible cluster was not picked.
func (s *Shortlist) passOver(c *candidate, wanted int) Verdict {
	verdict := c.Verdict
	if verdict.Reason == SpreadLimit {
		return verdict
	}
	verdict.Reason = Outranked
	verdict.Detail = fmt.Sprintf("numberOfClusters is %d, and ", wanted)
	switch {
	case wanted == 0:
		verdict.Detail += "so nothing is selected"
	case c.avoided != nil:
		verdict.Detail += fmt.Sprintf("taint %s puts it last", describeTaint(c.avoided))
	case s.rules.sticky && !c.current && len(s.in.Current) >= wanted:
		verdict.Detail += "selected clusters keep their places"
	case len(s.rules.constraints) > 0:
		verdict.Detail += "others spread better or rank higher"
	default:
		verdict.Detail += "others rank higher by score, then name"
	}
	return verdict
}

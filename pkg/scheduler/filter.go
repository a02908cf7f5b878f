package scheduler

import (
	"context"
	"fmt"
	"strings"
	"time"

	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

// Shortlist holds the clusters that are eligible for a Placement.
type Shortlist struct {
	rules *Rules
	in    Input
	// candidates is sorted by name.
	candidates []candidate
	result     Result
}

type candidate struct {
	cluster *Cluster
	Verdict
	// avoided is a PreferNoSelect taint that is not tolerated.
	avoided *clusterv1.Taint
	current bool
	// unknown is true if a CEL expression failed.
	unknown bool
	picked  bool
}

// Filter applies the scope, the predicates and the taints. It fails only if ctx ends.
func (r *Rules) Filter(ctx context.Context, in Input) (*Shortlist, error) {
	if in.Memo != nil && len(in.Memo.matches) > 2*len(in.Clusters) {
		// Most of it is about clusters that are gone.
		in.Memo.matches = nil
	}
	s := &Shortlist{rules: r, in: in, candidates: make([]candidate, 0, len(in.Current))}
	current := in.Current
	gone := func() {
		s.result.Rejected = append(s.result.Rejected, Verdict{Cluster: current[0], Reason: Deleted, Detail: "the cluster is gone"})
		current = current[1:]
	}
	for _, c := range in.Clusters {
		for len(current) > 0 && current[0] < c.Name {
			gone()
		}
		selected := len(current) > 0 && current[0] == c.Name
		if selected {
			current = current[1:]
		}
		s.consider(ctx, c, selected)
	}
	for len(current) > 0 {
		gone()
	}
	if err := ctx.Err(); err != nil {
		// An interrupted expression says nothing about its cluster.
		return nil, err
	}
	return s, nil
}

func (s *Shortlist) consider(ctx context.Context, c *Cluster, current bool) {
	r, in := s.rules, &s.in
	reject := func(reason Reason, detail func() string) {
		if current || in.Explain {
			s.result.Rejected = append(s.result.Rejected, Verdict{Cluster: c.Name, Reason: reason, Detail: detail()})
		}
	}
	if c.DeletionTimestamp != nil {
		reject(Deleted, func() string { return "the cluster is being deleted" })
		return
	}
	if !in.Scope.admits(c) {
		reject(NotInClusterSet, in.Scope.describeOutsider)
		return
	}
	s.result.Members++
	if r.reads.cel != 0 && ctx.Err() != nil {
		return
	}

	match := r.matchWithMemo(ctx, c, in.Memo)
	if !match.ok && match.err == nil {
		reject(NoPredicateMatches, func() string { return r.mismatch(ctx, c) })
		return
	}
	taints := r.checkTaints(c, current, in)
	if taints.blocking != nil {
		reject(Tainted, func() string { return r.describeBlocking(taints.blocking, in.Now) })
		return
	}
	s.result.Expires = Earliest(s.result.Expires, taints.expires)
	if match.err != nil {
		s.result.Failures = append(s.result.Failures, Failure{c.Name, match.err})
		if !current {
			reject(CELError, match.err.Error)
			return
		}
	}

	verdict := Verdict{Cluster: c.Name, Reason: r.reasonFor(match, taints)}
	if in.Explain {
		verdict.Detail = s.describeEligible(c, match, taints)
	}
	s.candidates = append(s.candidates, candidate{cluster: c, Verdict: verdict, avoided: taints.avoided, current: current, unknown: match.err != nil})
}

// reasonFor names the most telling cause for selecting an eligible cluster.
func (r *Rules) reasonFor(match match, taints taintCheck) Reason {
	switch {
	case match.err != nil:
		return KeptAfterCELError
	case taints.excused != nil:
		return taints.excuse
	case r.limit != nil:
		return Ranked
	case match.predicate > 0:
		return MatchesPredicate
	default:
		return InClusterSet
	}
}

func (s *Shortlist) describeEligible(c *Cluster, match match, taints taintCheck) string {
	facts := []string{"in set " + s.in.Scope.setOf(c)}
	if match.err != nil {
		facts = append(facts, "stays selected because "+match.err.Error())
	} else if match.predicate > 0 {
		facts = append(facts, fmt.Sprintf("matches predicate %d", match.predicate))
	}
	if taints.excused != nil {
		fact := fmt.Sprintf("taint %s is tolerated", describeTaint(taints.excused))
		if !taints.expires.IsZero() {
			fact += " until " + timestamp(taints.expires)
		}
		facts = append(facts, fact)
	}
	return strings.Join(facts, "; ")
}

// EligibleIfOnline reports whether c could stay selected if the hub had not
// tainted it unreachable or unavailable. A CEL error counts as a match.
func (r *Rules) EligibleIfOnline(ctx context.Context, scope Scope, c *Cluster, now time.Time) bool {
	if !scope.admits(c) {
		return false
	}
	for i := range c.Spec.Taints {
		taint := &c.Spec.Taints[i]
		if taint.Effect == clusterv1.TaintEffectNoSelect && !isOffline(taint) && !r.tolerance(taint, now).holds {
			return false
		}
	}
	match := r.match(ctx, c)
	return match.ok || match.err != nil
}

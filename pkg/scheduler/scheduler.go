// Package scheduler decides which clusters a Placement selects. It has no
// client and no clock: the same input always gives the same result.
//
// Compile turns a spec into Rules. Rules.Filter finds the eligible clusters,
// and Shortlist.Choose ranks, picks and groups them. The two steps are apart
// because only the second depends on other Placements, and only the first
// runs expressions that users wrote.
package scheduler

import (
	"time"

	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
)

// Cluster is all that is known about one cluster. It is never changed in place.
type Cluster struct {
	*clusterv1.ManagedCluster
	Scores Scores
	// Revision tells versions of a cluster apart. Only a Memo needs it.
	Revision uint64
}

// Scores holds the AddOnPlacementScores of a cluster's namespace, by name.
type Scores map[string]*clusterv1alpha1.AddOnPlacementScore

// Input is the state of the fleet as one Placement sees it.
type Input struct {
	Scope Scope
	// Clusters is the whole fleet, sorted by name.
	Clusters []*Cluster
	// Current names the clusters selected so far, sorted and without repeats.
	Current []string
	// SpecChanged is true if Current was chosen under another spec.
	SpecChanged bool
	// OfflineGrace is how long a selected cluster stays selected once the hub
	// has tainted it unreachable or unavailable.
	OfflineGrace time.Duration
	Now          time.Time
	// Explain asks for a verdict on every cluster, and for scores even where
	// they decide nothing.
	Explain bool
	// Memo, if set, carries the outcome of CEL expressions from one call of
	// the same Rules to the next.
	Memo *Memo
}

// Reason says in a word why a cluster is in or out.
type Reason string

// Why a cluster is selected. These appear in the entries of a PlacementDecision.
const (
	InClusterSet       Reason = "InClusterSet"
	MatchesPredicate   Reason = "MatchesPredicate"
	Ranked             Reason = "Ranked"
	TaintTolerated     Reason = "TaintTolerated"
	WithinOfflineGrace Reason = "WithinOfflineGrace"
	KeptAfterCELError  Reason = "KeptAfterCELError"
)

// Why a cluster is not selected.
const (
	Deleted            Reason = "Deleted"
	NotInClusterSet    Reason = "NotInClusterSet"
	NoPredicateMatches Reason = "NoPredicateMatches"
	CELError           Reason = "CELError"
	Tainted            Reason = "Tainted"
	Outranked          Reason = "Outranked"
	SpreadLimit        Reason = "SpreadLimit"
)

// Verdict is the outcome for one cluster.
type Verdict struct {
	Cluster string
	Reason  Reason
	// Detail puts Reason in words. For a selected cluster it may be empty
	// unless Input.Explain is set.
	Detail string
	// Score is the weighted sum of Scores.
	Score int64
	// Scores has an unweighted value for each of Rules.Prioritizers. It is nil
	// if the cluster was not scored. Steady is given as it stands once the
	// result is published.
	Scores []int64
}

// Group is one decision group. Its index is its position in Result.Groups.
type Group struct {
	Name string
	// Clusters is sorted by name.
	Clusters []Verdict
}

// Result is what a Placement selects.
type Result struct {
	// Groups holds the selected clusters. There is always at least one.
	Groups []Group
	// Selected names the same clusters, sorted.
	Selected []string
	// Rejected covers the clusters that leave the selection, or with
	// Input.Explain all that are outside it. It is sorted by name.
	Rejected []Verdict
	// Members counts the clusters in scope.
	Members int
	// Shortfall is how many more clusters the Placement asks for.
	Shortfall int
	// Failures lists the clusters that keep their last outcome because a CEL
	// expression failed on them, sorted by name.
	Failures []Failure
	// Expires is when time alone may change the result, or zero for never.
	Expires time.Time
}

// Failure is a CEL run-time error on one cluster.
type Failure struct {
	Cluster string
	Err     error
}

// Earliest returns the earlier of two times, of which zero means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

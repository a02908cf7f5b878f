package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
)

// Rules is a checked and compiled Placement spec. It is safe for concurrent use.
type Rules struct {
	limit        *int32
	predicates   []predicate
	tolerations  []clusterv1beta1.Toleration
	prioritizers []Prioritizer
	constraints  []clusterv1beta1.SpreadConstraintsTerm
	groups       []groupRule
	groupSize    groupSize
	// sticky is true if the spec configures no prioritizer. The default scores
	// then only fill free places: Balance outweighs Steady, and would move a
	// workload because a cluster came back or another Placement appeared.
	sticky bool
	// scored is true if scores decide something or were asked for.
	scored bool
	// scoreInterval is scoreRateLimit.
	scoreInterval time.Duration
	reads         reads
}

// Compile checks spec. The error names every faulty field.
func Compile(spec *clusterv1beta1.PlacementSpec) (*Rules, error) {
	policy := spec.PrioritizerPolicy
	r := &Rules{
		limit:       spec.NumberOfClusters,
		tolerations: spec.Tolerations,
		constraints: spec.SpreadPolicy.SpreadConstraints,
		sticky:      policy.Mode != clusterv1beta1.PrioritizerPolicyModeExact && len(policy.Configurations) == 0,
	}
	r.scored = r.mayLeaveOut() || len(policy.Configurations) > 0 || spec.SortBy == clusterv1beta1.PlacementSortByScore

	path := field.NewPath("spec")
	var errs field.ErrorList
	if r.limit != nil && *r.limit < 0 {
		errs = append(errs, field.Invalid(path.Child("numberOfClusters"), *r.limit, "must not be negative; leave it out to select every match"))
	}
	var err error
	if r.scoreInterval, err = time.ParseDuration(cmp.Or(spec.ScoreRateLimit, "1m")); err != nil {
		errs = append(errs, field.Invalid(path.Child("scoreRateLimit"), spec.ScoreRateLimit, `must be a duration such as "30s" or "1h"`))
	}
	if len(r.constraints) > maxConstraints {
		errs = append(errs, field.TooMany(path.Child("spreadPolicy", "spreadConstraints"), len(r.constraints), maxConstraints))
	}
	errs = slices.Concat(errs,
		r.compilePredicates(spec.Predicates, path.Child("predicates")),
		checkTolerations(spec.Tolerations, path.Child("tolerations")),
		r.compilePrioritizers(policy, path.Child("prioritizerPolicy")),
		r.compileGroups(spec.DecisionStrategy.GroupStrategy, path.Child("decisionStrategy", "groupStrategy")),
	)
	if len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	for _, constraint := range r.constraints {
		if constraint.TopologyKeyType == clusterv1beta1.TopologyKeyTypeClaim {
			r.reads.claims = append(r.reads.claims, constraint.TopologyKey)
		} else {
			r.reads.labels = append(r.reads.labels, constraint.TopologyKey)
		}
	}
	return r, nil
}

// Prioritizers lists those with a weight, in the order of Verdict.Scores.
func (r *Rules) Prioritizers() []Prioritizer { return r.prioritizers }

// Scored reports whether results carry scores without Input.Explain. A
// Placement that takes every match and configures no prioritizer has none.
func (r *Rules) Scored() bool { return r.scored }

// ScoreInterval is the least time between two updates of recorded scores alone.
func (r *Rules) ScoreInterval() time.Duration { return r.scoreInterval }

// ReadsScores reports whether Cluster.Scores can matter.
func (r *Rules) ReadsScores() bool { return r.reads.anyScore || len(r.reads.scores) > 0 }

// ReadsUsage reports whether the decisions of other Placements count in scores.
func (r *Rules) ReadsUsage() bool { return r.position(balance) >= 0 }

// FollowsUsage reports whether the decisions of other Placements can displace
// a selected cluster.
func (r *Rules) FollowsUsage() bool { return r.limit != nil && !r.sticky && r.ReadsUsage() }

// mayLeaveOut reports whether an eligible cluster can go unselected.
func (r *Rules) mayLeaveOut() bool {
	return r.limit != nil || slices.ContainsFunc(r.constraints, isHard)
}

// shorten keeps text that users control from filling a condition or a table.
func shorten(text string, limit int) string {
	if short := fmt.Sprintf("%.*s", limit, text); len(short) < len(text) {
		return short + "..."
	}
	return text
}

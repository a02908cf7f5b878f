package scheduler

import (
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
)

// The built-in prioritizers.
const (
	balance           = "Balance"
	steady            = "Steady"
	allocatableCPU    = "ResourceAllocatableCPU"
	allocatableMemory = "ResourceAllocatableMemory"
	spread            = "Spread"
)

const maxScore = 100

// Prioritizer is one term of a cluster's score.
type Prioritizer struct {
	// Name is that of a built-in, or "AddOn/<resourceName>/<scoreName>".
	Name   string `json:"name"`
	Weight int64  `json:"weight"`

	addOn    *clusterv1beta1.AddOnScore
	resource clusterv1.ResourceName
}

// Usage counts, for each cluster, the Placements that select it. That includes
// the Placement being scheduled, as given by Input.Current.
type Usage map[string]int

func (r *Rules) compilePrioritizers(policy clusterv1beta1.PrioritizerPolicy, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	switch policy.Mode {
	case clusterv1beta1.PrioritizerPolicyModeAdditive, "":
		r.prioritizers = []Prioritizer{{Name: balance, Weight: 1}, {Name: steady, Weight: 1}}
	case clusterv1beta1.PrioritizerPolicyModeExact:
	default:
		errs = append(errs, field.NotSupported(path.Child("mode"), policy.Mode, []clusterv1beta1.PrioritizerPolicyModeType{
			clusterv1beta1.PrioritizerPolicyModeAdditive, clusterv1beta1.PrioritizerPolicyModeExact}))
	}
	for i, config := range policy.Configurations {
		if err := r.addPrioritizer(config, path.Child("configurations").Index(i).Child("scoreCoordinate")); err != nil {
			errs = append(errs, err)
		}
	}
	for _, p := range r.prioritizers {
		if p.addOn != nil {
			r.reads.scores = append(r.reads.scores, p.addOn.ResourceName)
		}
		if p.resource != "" {
			r.reads.resources = append(r.reads.resources, p.resource)
		}
	}
	return errs
}

// addPrioritizer replaces an earlier entry of the same built-in, and adds to
// one of the same add-on score.
func (r *Rules) addPrioritizer(config clusterv1beta1.PrioritizerConfig, path *field.Path) *field.Error {
	coordinate := config.ScoreCoordinate
	if coordinate == nil {
		return field.Required(path, "name a built-in prioritizer or an add-on score")
	}
	isAddOn := coordinate.Type == clusterv1beta1.ScoreCoordinateTypeAddOn
	if at := r.position(coordinate.BuiltIn); at >= 0 && !isAddOn {
		r.prioritizers = slices.Delete(r.prioritizers, at, at+1)
	}
	if config.Weight == 0 {
		return nil
	}

	p := Prioritizer{Name: coordinate.BuiltIn, Weight: int64(config.Weight)}
	switch {
	case isAddOn && coordinate.AddOn == nil:
		return field.Required(path.Child("addOn"), "type AddOn needs a resourceName and a scoreName")
	case isAddOn:
		p.addOn = coordinate.AddOn
		p.Name = "AddOn/" + p.addOn.ResourceName + "/" + p.addOn.ScoreName
		if at := r.position(p.Name); at >= 0 {
			r.prioritizers[at].Weight += p.Weight
			return nil
		}
	case p.Name == allocatableCPU:
		p.resource = clusterv1.ResourceCPU
	case p.Name == allocatableMemory:
		p.resource = clusterv1.ResourceMemory
	case p.Name == spread && len(r.constraints) == 0:
		return field.Invalid(path.Child("builtIn"), spread, "needs spec.spreadPolicy.spreadConstraints to say what to spread over")
	case p.Name != balance && p.Name != steady && p.Name != spread:
		return field.NotSupported(path.Child("builtIn"), p.Name, []string{balance, steady, allocatableCPU, allocatableMemory, spread})
	}
	r.prioritizers = append(r.prioritizers, p)
	return nil
}

// position returns the index of the named prioritizer, or -1.
func (r *Rules) position(name string) int {
	return slices.IndexFunc(r.prioritizers, func(p Prioritizer) bool { return p.Name == name })
}

// score runs every prioritizer but Spread, which depends on the picks so far.
func (s *Shortlist) score(usage Usage) {
	count := len(s.rules.prioritizers)
	table := make([]int64, count*len(s.candidates))
	for i := range s.candidates {
		s.candidates[i].Scores = table[i*count : (i+1)*count]
	}
	for at, p := range s.rules.prioritizers {
		var scorer func(*candidate) int64
		switch {
		case p.addOn != nil:
			scorer = s.addOnScorer(p.addOn)
		case p.resource != "":
			scorer = s.resourceScorer(p.resource)
		case p.Name == balance:
			scorer = s.balanceScorer(usage)
		case p.Name == steady:
			scorer = func(c *candidate) int64 { return steadyScore(c.current) }
		default:
			continue
		}
		for i := range s.candidates {
			s.setScore(&s.candidates[i], at, scorer(&s.candidates[i]))
		}
	}
}

func (s *Shortlist) setScore(c *candidate, at int, score int64) {
	c.Score += (score - c.Scores[at]) * s.rules.prioritizers[at].Weight
	c.Scores[at] = score
}

func steadyScore(selected bool) int64 {
	if selected {
		return maxScore
	}
	return 0
}

// The two formulas below round as OCM's do, so that a fleet keeps its
// decisions when it changes hubs.

func (s *Shortlist) balanceScorer(usage Usage) func(*candidate) int64 {
	busiest := 0
	for name, count := range usage {
		if count > busiest {
			if _, own := slices.BinarySearch(s.in.Current, name); own {
				count--
			}
			busiest = max(busiest, count)
		}
	}
	return func(c *candidate) int64 {
		others := usage[c.Cluster]
		if c.current {
			others--
		}
		if others <= 0 {
			return maxScore
		}
		return 2 * int64(maxScore*(0.5-float64(others)/float64(busiest)))
	}
}

func (s *Shortlist) resourceScorer(name clusterv1.ResourceName) func(*candidate) int64 {
	least, most := math.Inf(1), math.Inf(-1)
	for i := range s.candidates {
		if amount, known := allocatable(s.candidates[i].cluster, name); known {
			least, most = min(least, amount), max(most, amount)
		}
	}
	return func(c *candidate) int64 {
		amount, known := allocatable(c.cluster, name)
		switch {
		case !known:
			return 0
		case least == most:
			return maxScore
		default:
			return int64(((amount-least)/(most-least) - 0.5) * 2 * maxScore)
		}
	}
}

// allocatable treats an amount beyond the range of a float as unknown, so that
// one cluster's report cannot spoil the scores of all.
func allocatable(c *Cluster, name clusterv1.ResourceName) (float64, bool) {
	quantity, reported := c.Status.Allocatable[name]
	_, hasCapacity := c.Status.Capacity[name]
	if amount := quantity.AsApproximateFloat64(); reported && hasCapacity && math.Abs(amount) < math.MaxFloat64/2 {
		return amount, true
	}
	return 0, false
}

func (s *Shortlist) addOnScorer(source *clusterv1beta1.AddOnScore) func(*candidate) int64 {
	return func(c *candidate) int64 {
		score := c.cluster.Scores[source.ResourceName]
		if score == nil {
			return 0
		}
		if until := score.Status.ValidUntil; until != nil {
			if !s.in.Now.Before(until.Time) {
				return 0
			}
			s.result.Expires = Earliest(s.result.Expires, until.Time)
		}
		for _, item := range score.Status.Scores {
			if item.Name == source.ScoreName {
				return int64(item.Value)
			}
		}
		return 0
	}
}

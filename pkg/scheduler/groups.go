package scheduler

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
)

type groupRule struct {
	name string
	selector
}

// groupSize is clustersPerDecisionGroup. The zero value means no limit.
type groupSize struct{ count, percent int }

func (r *Rules) compileGroups(strategy clusterv1beta1.GroupStrategy, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, group := range strategy.DecisionGroups {
		compiled, faults := r.compileSelector(group.ClusterSelector.LabelSelector, group.ClusterSelector.ClaimSelector,
			path.Child("decisionGroups").Index(i).Child("groupClusterSelector"))
		errs = append(errs, faults...)
		r.groups = append(r.groups, groupRule{group.GroupName, compiled})
	}

	size := strategy.ClustersPerDecisionGroup
	if size.Type == intstr.Int {
		r.groupSize.count = size.IntValue()
		return errs
	}
	digits, isPercentage := strings.CutSuffix(size.StrVal, "%")
	percent, err := strconv.Atoi(digits)
	if !isPercentage || err != nil {
		return append(errs, field.Invalid(path.Child("clustersPerDecisionGroup"), size.StrVal, `must be a number without quotes, or a percentage such as "25%"`))
	}
	r.groupSize.percent = percent
	return errs
}

func (g groupSize) of(selected int) int {
	size := g.count
	if g.percent > 0 {
		// Dividing first rounds as OCM does, where 7% of 100 clusters is 8.
		size = int(math.Ceil(float64(g.percent) / 100 * float64(selected)))
	}
	if size <= 0 {
		return max(selected, 1)
	}
	return size
}

// group takes the picked clusters in name order.
func (r *Rules) group(picked []*candidate) []Group {
	if len(picked) == 0 {
		return []Group{{}}
	}
	// The last list is for the clusters that no rule claims.
	claimed := make([][]Verdict, len(r.groups)+1)
	claimed[len(r.groups)] = make([]Verdict, 0, len(picked))
	for _, c := range picked {
		at := slices.IndexFunc(r.groups, func(rule groupRule) bool { return rule.matches(c.cluster) })
		if at < 0 {
			at = len(r.groups)
		}
		claimed[at] = append(claimed[at], c.Verdict)
	}

	var groups []Group
	for i, clusters := range claimed {
		name := ""
		if i < len(r.groups) {
			name = r.groups[i].name
		}
		for chunk := range slices.Chunk(clusters, r.groupSize.of(len(picked))) {
			groups = append(groups, Group{Name: name, Clusters: chunk})
		}
	}
	return groups
}

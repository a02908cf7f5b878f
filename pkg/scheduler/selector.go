package scheduler

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
)

// selector is the label and claim part of a predicate or a decision group.
type selector struct{ labels, claims labels.Requirements }

func (r *Rules) compileSelector(byLabel metav1.LabelSelector, byClaim clusterv1beta1.ClusterClaimSelector, path *field.Path) (selector, field.ErrorList) {
	var errs field.ErrorList
	compile := func(name string, source metav1.LabelSelector, keys *[]string) labels.Requirements {
		compiled, err := metav1.LabelSelectorAsSelector(&source)
		if err != nil {
			errs = append(errs, field.Invalid(path.Child(name), field.OmitValueType{}, err.Error()))
			return nil
		}
		requirements, _ := compiled.Requirements()
		for i := range requirements {
			*keys = append(*keys, requirements[i].Key())
		}
		return requirements
	}
	compiled := selector{
		labels: compile("labelSelector", byLabel, &r.reads.labels),
		claims: compile("claimSelector", metav1.LabelSelector{MatchExpressions: byClaim.MatchExpressions}, &r.reads.claims),
	}
	return compiled, errs
}

func (s selector) matches(c *Cluster) bool {
	return firstUnmet(s.labels, labels.Set(c.Labels)) == nil && firstUnmet(s.claims, claimsOf(c)) == nil
}

// mismatch describes the first requirement that c fails, if there is one.
func (s selector) mismatch(c *Cluster) string {
	kind, values := "label", labels.Labels(labels.Set(c.Labels))
	unmet := firstUnmet(s.labels, values)
	if unmet == nil {
		kind, values = "claim", claimsOf(c)
		unmet = firstUnmet(s.claims, values)
	}
	if unmet == nil {
		return ""
	}
	if value, found := values.Lookup(unmet.Key()); found {
		return fmt.Sprintf("needs %s %s, has %q", kind, unmet, shorten(value, 63))
	}
	return fmt.Sprintf("needs %s %s, has none", kind, unmet)
}

func firstUnmet(requirements labels.Requirements, values labels.Labels) *labels.Requirement {
	for i := range requirements {
		if !requirements[i].Matches(values) {
			return &requirements[i]
		}
	}
	return nil
}

// claims lets selectors read a cluster's claims without building a map.
type claims clusterv1.ManagedClusterStatus

func claimsOf(c *Cluster) *claims { return (*claims)(&c.Status) }

func (c *claims) Lookup(name string) (string, bool) {
	for _, claim := range slices.Backward(c.ClusterClaims) {
		if claim.Name == name {
			return claim.Value, true
		}
	}
	return "", false
}

func (c *claims) Has(name string) bool {
	_, found := c.Lookup(name)
	return found
}

func (c *claims) Get(name string) string {
	value, _ := c.Lookup(name)
	return value
}

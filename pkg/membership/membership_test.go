package membership

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
)

func TestSelector(t *testing.T) {
	type selector = clusterv1beta2.ManagedClusterSelector
	member, other := labels.Set{clusterv1beta2.ClusterSetLabel: "prod"}, labels.Set{clusterv1beta2.ClusterSetLabel: "dev", "gpu": "yes"}
	for name, test := range map[string]struct {
		selector               selector
		member, other, invalid bool
	}{
		"no type":        {member: true},
		"exclusive":      {selector: selector{SelectorType: "ExclusiveClusterSetLabel"}, member: true},
		"no selector":    {selector: selector{SelectorType: "LabelSelector"}},
		"empty selector": {selector: selector{SelectorType: "LabelSelector", LabelSelector: &metav1.LabelSelector{}}, member: true, other: true},
		"labels":         {selector: selector{SelectorType: "LabelSelector", LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"gpu": "yes"}}}, other: true},
		"bad label":      {selector: selector{SelectorType: "LabelSelector", LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"a b": ""}}}, invalid: true},
		"unknown type":   {selector: selector{SelectorType: "Other"}, invalid: true},
	} {
		set := &clusterv1beta2.ManagedClusterSet{Name: "prod"}
		set.Spec.ClusterSelector = test.selector
		got, err := Selector(set)
		if (err != nil) != test.invalid || got.Matches(member) != test.member || got.Matches(other) != test.other {
			t.Errorf("%s: selector %q, error %v", name, got, err)
		}
	}
}

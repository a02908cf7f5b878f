// Package membership says which clusters a ManagedClusterSet selects. Only
// labels count: clusters that are unaccepted or being deleted are members too.
package membership

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
)

const (
	// DefaultSet holds the clusters that nobody has put in another exclusive set.
	DefaultSet = "default"
	// GlobalSet holds every cluster.
	GlobalSet = "global"
)

// Exclusive reports whether the set's members are the clusters whose set label
// names it.
func Exclusive(set *clusterv1beta2.ManagedClusterSet) bool {
	selectorType := set.Spec.ClusterSelector.SelectorType
	return selectorType == "" || selectorType == clusterv1beta2.ExclusiveClusterSetLabel
}

// Selector returns what the labels of the set's members match. With an error
// it returns a selector that matches nothing.
func Selector(set *clusterv1beta2.ManagedClusterSet) (labels.Selector, error) {
	if Exclusive(set) {
		return labels.SelectorFromValidatedSet(labels.Set{clusterv1beta2.ClusterSetLabel: set.Name}), nil
	}
	if selectorType := set.Spec.ClusterSelector.SelectorType; selectorType != clusterv1beta2.LabelSelector {
		return labels.Nothing(), fmt.Errorf("cluster set %q has the unknown selector type %q", set.Name, selectorType)
	}
	selector, err := metav1.LabelSelectorAsSelector(set.Spec.ClusterSelector.LabelSelector)
	if err != nil {
		return labels.Nothing(), fmt.Errorf("cluster set %q has an invalid label selector: %w", set.Name, err)
	}
	return selector, nil
}

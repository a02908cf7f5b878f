package scheduler

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"

	"github.com/multicluster-controlplane/controlplane/pkg/membership"
)

// Scope is the cluster sets that a Placement draws from.
type Scope struct {
	// bound has the name of every binding in the namespace.
	bound       []string
	hasBindings bool
	// sets is sorted by name.
	sets []scopedSet
}

type scopedSet struct {
	name     string
	selector labels.Selector
}

// SetError says that a set in scope has a selector that cannot be used.
type SetError struct{ error }

// NewScope keeps those of the existing sets that are bound and, unless wanted
// is empty, wanted. Its error is a *SetError.
func NewScope(wanted, bound []string, existing []clusterv1beta2.ManagedClusterSet) (Scope, error) {
	scope := Scope{bound: bound}
	var usable []*clusterv1beta2.ManagedClusterSet
	for i := range existing {
		if set := &existing[i]; slices.Contains(bound, set.Name) {
			scope.hasBindings = true
			if len(wanted) == 0 || slices.Contains(wanted, set.Name) {
				usable = append(usable, set)
			}
		}
	}
	slices.SortFunc(usable, func(a, b *clusterv1beta2.ManagedClusterSet) int { return strings.Compare(a.Name, b.Name) })
	for _, set := range usable {
		selector, err := membership.Selector(set)
		if err != nil {
			return Scope{}, &SetError{err}
		}
		scope.sets = append(scope.sets, scopedSet{set.Name, selector})
	}
	return scope, nil
}

// HasBindings reports whether the namespace binds any existing set.
func (s Scope) HasBindings() bool { return s.hasBindings }

// DependsOn reports whether the named set's coming, changing or going can matter.
func (s Scope) DependsOn(set string) bool { return slices.Contains(s.bound, set) }

// Sets returns the names of the sets, sorted.
func (s Scope) Sets() []string {
	names := make([]string, len(s.sets))
	for i, set := range s.sets {
		names[i] = set.name
	}
	return names
}

// admits reports whether c exists, is not being deleted and is in one of the sets.
func (s Scope) admits(c *Cluster) bool {
	return c != nil && c.DeletionTimestamp == nil && s.setOf(c) != ""
}

func (s Scope) setOf(c *Cluster) string {
	for _, set := range s.sets {
		if set.selector.Matches(labels.Set(c.Labels)) {
			return set.name
		}
	}
	return ""
}

func (s Scope) describeOutsider() string {
	if len(s.sets) == 0 {
		return "the Placement has no bound cluster set"
	}
	return "not in set " + shorten(strings.Join(s.Sets(), " or "), 120)
}

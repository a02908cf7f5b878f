package scheduler

import (
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

// fields is a set of parts of a ManagedCluster.
type fields uint16

const (
	// identity is the name, and whether the cluster exists and is not being deleted.
	identity fields = 1 << iota
	labelsField
	annotationsField
	taintsField
	specField
	claimsField
	allocatableField
	capacityField
	versionField
	conditionsField
	// otherFields is whatever is left, such as the resource version.
	otherFields

	allFields = otherFields<<1 - 1
)

type managedCluster = clusterv1.ManagedCluster

// part ties a member of fields to its JSON path and its Go field.
type part struct {
	field fields
	path  string
	equal func(a, b *managedCluster) bool
	copy  func(to, from *managedCluster)
}

func newPart[T any](field fields, path string, at func(*managedCluster) *T) part {
	return part{
		field: field,
		path:  path,
		equal: func(a, b *managedCluster) bool { return reflect.DeepEqual(at(a), at(b)) },
		copy:  func(to, from *managedCluster) { *at(to) = *at(from) },
	}
}

// parts has longer paths before their prefixes.
var parts = []part{
	newPart(identity, "metadata.name.", func(c *managedCluster) *string { return &c.Name }),
	newPart(labelsField, "metadata.labels.", func(c *managedCluster) *map[string]string { return &c.Labels }),
	newPart(annotationsField, "metadata.annotations.", func(c *managedCluster) *map[string]string { return &c.Annotations }),
	newPart(taintsField, "spec.taints.", func(c *managedCluster) *[]clusterv1.Taint { return &c.Spec.Taints }),
	newPart(specField, "spec.", func(c *managedCluster) *clusterv1.ManagedClusterSpec { return &c.Spec }),
	newPart(claimsField, "status.clusterClaims.", func(c *managedCluster) *[]clusterv1.ManagedClusterClaim { return &c.Status.ClusterClaims }),
	newPart(allocatableField, "status.allocatable.", func(c *managedCluster) *clusterv1.ResourceList { return &c.Status.Allocatable }),
	newPart(capacityField, "status.capacity.", func(c *managedCluster) *clusterv1.ResourceList { return &c.Status.Capacity }),
	newPart(versionField, "status.version.", func(c *managedCluster) *clusterv1.ManagedClusterVersion { return &c.Status.Version }),
	newPart(conditionsField, "status.conditions.", func(c *managedCluster) *[]metav1.Condition { return &c.Status.Conditions }),
}

// fieldsAt returns the fields that hold a path such as "status.version.kubernetes.".
func fieldsAt(path string) fields {
	for _, p := range parts {
		if strings.HasPrefix(path, p.path) {
			return p.field
		}
	}
	return allFields
}

// project returns a shallow copy of c that has at least the wanted fields.
func project(c *managedCluster, wanted fields) *managedCluster {
	if wanted&otherFields != 0 {
		return c
	}
	projection := &managedCluster{}
	for _, p := range parts {
		if wanted&p.field != 0 {
			p.copy(projection, c)
		}
	}
	return projection
}

// reads is what Rules look at, besides set membership and taints.
type reads struct {
	// labels and claims hold the keys of selectors and spread constraints.
	labels, claims []string
	// cel is what expressions read. It is zero only if there are none.
	cel       fields
	resources []clusterv1.ResourceName
	scores    []string
	anyScore  bool
}

// Change is the difference between two versions of a cluster.
type Change struct {
	before, after *Cluster
	fields        fields
	scores        []string
}

// NewChange compares two versions, of which nil means that there is no such cluster.
func NewChange(before, after *Cluster) Change {
	change := Change{before: before, after: after}
	if before == nil || after == nil || (before.DeletionTimestamp == nil) != (after.DeletionTimestamp == nil) {
		change.fields = allFields
		return change
	}
	if before.ManagedCluster != after.ManagedCluster {
		change.fields = otherFields
		for _, p := range parts {
			if !p.equal(before.ManagedCluster, after.ManagedCluster) {
				change.fields |= p.field
			}
		}
	}
	for name, was := range before.Scores {
		is := after.Scores[name]
		if is == nil || !slices.Equal(was.Status.Scores, is.Status.Scores) || !was.Status.ValidUntil.Equal(is.Status.ValidUntil) {
			change.scores = append(change.scores, name)
		}
	}
	for name := range after.Scores {
		if before.Scores[name] == nil {
			change.scores = append(change.scores, name)
		}
	}
	return change
}

// Outlook is what Rules.Affects must know about a Placement's last result.
type Outlook struct {
	Scope Scope
	// SelectsSome may be left false when in doubt.
	SelectsSome bool
	// OfflineGrace is as in Input.
	OfflineGrace time.Duration
}

// Affects reports whether change can alter the result. It runs no CEL, so it
// is quick enough to ask of every Placement on every change.
func (r *Rules) Affects(change Change, outlook Outlook) bool {
	if change.fields&(identity|labelsField|taintsField|claimsField|allocatableField|capacityField|r.reads.cel) == 0 && len(change.scores) == 0 {
		return false
	}
	before, after := change.before, change.after
	wasMember, isMember := outlook.Scope.admits(before), outlook.Scope.admits(after)
	if wasMember != isMember && !outlook.SelectsSome {
		// The status tells empty sets from sets without a match.
		return true
	}
	was := wasMember && r.mayMatch(before) && r.mayTolerate(before, outlook.OfflineGrace)
	is := isMember && r.mayMatch(after) && r.mayTolerate(after, outlook.OfflineGrace)
	if !was || !is {
		return was != is
	}
	return change.fields&(taintsField|r.reads.cel) != 0 ||
		differ(r.reads.labels, labels.Set(before.Labels), labels.Set(after.Labels)) ||
		differ(r.reads.claims, claimsOf(before), claimsOf(after)) ||
		slices.ContainsFunc(r.reads.resources, func(name clusterv1.ResourceName) bool {
			a, hadIt := allocatable(before, name)
			b, hasIt := allocatable(after, name)
			return a != b || hadIt != hasIt
		}) ||
		slices.ContainsFunc(change.scores, func(name string) bool {
			return r.reads.anyScore || slices.Contains(r.reads.scores, name)
		})
}

func differ(keys []string, before, after labels.Labels) bool {
	return slices.ContainsFunc(keys, func(key string) bool {
		a, hadIt := before.Lookup(key)
		b, hasIt := after.Lookup(key)
		return a != b || hadIt != hasIt
	})
}

// Package decisions reads what a Placement has decided, and why, through any
// client. Those who act on decisions use it to tell a complete result from one
// that is half written or out of date.
package decisions

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ConditionPublished is the Placement condition that is written after the
// last PlacementDecision. Its message ends in a checksum of all of them.
const ConditionPublished = "DecisionsPublished"

// Group is one decision group.
type Group struct {
	Index int32
	Name  string
	// Clusters is sorted by name.
	Clusters []string
}

// UnsettledError says that a Placement has no result to act on. Its consumer
// keeps what it has until the Placement or its decisions change.
type UnsettledError struct {
	// Misconfigured is true if somebody must correct the Placement, and false
	// if the scheduler is about to finish.
	Misconfigured bool
	Message       string
}

func (e *UnsettledError) Error() string { return e.Message }

// Read returns the groups of placement in index order, or an *UnsettledError.
func Read(ctx context.Context, reader client.Reader, placement *clusterv1beta1.Placement) ([]Group, error) {
	pages, err := List(ctx, reader, client.ObjectKeyFromObject(placement))
	if err != nil {
		return nil, err
	}
	return settled(placement, pages)
}

// List returns the PlacementDecisions of a Placement as they stand. They may
// share memory with a cache and must not be changed.
func List(ctx context.Context, reader client.Reader, placement client.ObjectKey) ([]clusterv1beta1.PlacementDecision, error) {
	var list clusterv1beta1.PlacementDecisionList
	err := reader.List(ctx, &list, client.InNamespace(placement.Namespace),
		client.MatchingLabels{clusterv1beta1.PlacementLabel: placement.Name}, client.UnsafeDisableDeepCopy)
	if err != nil {
		return nil, fmt.Errorf("list the decisions of Placement %s: %w", placement, err)
	}
	return list.Items, nil
}

// External reports whether the Placement leaves its decisions to another scheduler.
func External(placement *clusterv1beta1.Placement) bool {
	return placement.Annotations[clusterv1beta1.PlacementDisableAnnotation] == "true"
}

func settled(placement *clusterv1beta1.Placement, pages []clusterv1beta1.PlacementDecision) ([]Group, error) {
	waiting := func(why string) error {
		return &UnsettledError{Message: fmt.Sprintf("Placement %s %s", placement.Name, why)}
	}
	if placement.DeletionTimestamp != nil {
		return nil, waiting("is being deleted")
	}
	if External(placement) {
		// Another scheduler promises nothing but its pages.
		if len(pages) == 0 || slices.ContainsFunc(pages, unwritten) {
			return nil, waiting("waits for its external scheduler to write PlacementDecisions")
		}
		return Groups(pages), nil
	}

	conditions := placement.Status.Conditions
	check := meta.FindStatusCondition(conditions, clusterv1beta1.PlacementConditionMisconfigured)
	if check == nil || check.ObservedGeneration != placement.Generation {
		return nil, waiting("has not been scheduled yet")
	}
	if check.Status == metav1.ConditionTrue {
		return nil, misconfigured(placement, check.Message)
	}
	groups := Groups(pages)
	published := meta.FindStatusCondition(conditions, ConditionPublished)
	if published == nil || published.Status != metav1.ConditionTrue || !strings.HasSuffix(published.Message, checksum(groups)) {
		return nil, waiting("is writing its decisions")
	}
	return groups, nil
}

func misconfigured(placement *clusterv1beta1.Placement, cause string) error {
	return &UnsettledError{Misconfigured: true, Message: fmt.Sprintf("Placement %s is misconfigured: %s", placement.Name, cause)}
}

// unwritten is true between a page's creation and its first status.
func unwritten(page clusterv1beta1.PlacementDecision) bool { return page.Status.Decisions == nil }

// Groups joins pages into groups, whether or not they are complete. A page
// without a numeric index counts as group 0.
func Groups(pages []clusterv1beta1.PlacementDecision) []Group {
	var groups []Group
	position := map[int64]int{}
	for i := range pages {
		page := &pages[i]
		if page.DeletionTimestamp != nil {
			continue
		}
		index, _ := strconv.ParseInt(page.Labels[clusterv1beta1.DecisionGroupIndexLabel], 10, 32)
		at, found := position[index]
		if !found {
			at = len(groups)
			position[index] = at
			groups = append(groups, Group{Index: int32(index), Name: page.Labels[clusterv1beta1.DecisionGroupNameLabel]})
		}
		for _, entry := range page.Status.Decisions {
			if entry.ClusterName != "" {
				groups[at].Clusters = append(groups[at].Clusters, entry.ClusterName)
			}
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Compare(a.Index, b.Index) })
	for _, group := range groups {
		slices.Sort(group.Clusters)
	}
	return groups
}

// Published returns the condition that vouches for groups. Counting entries
// would not do: pages can add up while a cluster is between two of them.
func Published(groups []Group) metav1.Condition {
	return metav1.Condition{
		Type:    ConditionPublished,
		Status:  metav1.ConditionTrue,
		Reason:  "Published",
		Message: "All PlacementDecisions are written; checksum " + checksum(groups),
	}
}

func checksum(groups []Group) string {
	hash := fnv.New64a()
	var line []byte
	for _, group := range groups {
		line = fmt.Appendf(line[:0], "\n%d %s:", group.Index, group.Name)
		for _, cluster := range group.Clusters {
			line = append(append(line, ' '), cluster...)
		}
		_, _ = hash.Write(line)
	}
	return fmt.Sprintf("%016x", hash.Sum64())
}

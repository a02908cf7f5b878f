package decisions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/scheduler"
)

// Explanation says of every cluster why a Placement selects it or not.
type Explanation struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Sets are the bound cluster sets that the Placement draws from.
	Sets []string `json:"clusterSets"`
	// Misconfigured is true if the Placement cannot be scheduled. Clusters then
	// lists only the decisions that it keeps.
	Misconfigured bool `json:"misconfigured"`
	// External is true if another scheduler decides. Clusters then lists only
	// its decisions.
	External bool `json:"external"`
	// Notes concern the Placement as a whole.
	Notes        []string                `json:"notes,omitempty"`
	Prioritizers []scheduler.Prioritizer `json:"prioritizers,omitempty"`
	// Clusters has the selected ones first, and is then by score and name.
	Clusters []ClusterExplanation `json:"clusters"`
}

// ClusterExplanation is the part of an Explanation about one cluster.
type ClusterExplanation struct {
	Name string `json:"name"`
	// Selected is the outcome of scheduling now.
	Selected bool `json:"selected"`
	// Published is whether a PlacementDecision lists the cluster.
	Published bool   `json:"published"`
	Reason    string `json:"reason"`
	Detail    string `json:"detail"`
	// Group is set for a selected cluster.
	Group *GroupRef `json:"group,omitempty"`
	// Score is set for an eligible cluster. It is the weighted sum of Scores,
	// which is by prioritizer.
	Score  *int64           `json:"score,omitempty"`
	Scores map[string]int64 `json:"scores,omitempty"`
}

// GroupRef names a decision group.
type GroupRef struct {
	Index int32  `json:"index"`
	Name  string `json:"name,omitempty"`
}

// Explain schedules placement as the hub does, and changes nothing.
func Explain(ctx context.Context, reader client.Reader, placement *clusterv1beta1.Placement) (*Explanation, error) {
	pages, err := List(ctx, reader, client.ObjectKeyFromObject(placement))
	if err != nil {
		return nil, err
	}
	e := &Explanation{Namespace: placement.Namespace, Name: placement.Name, Sets: []string{}, Clusters: []ClusterExplanation{}}
	if e.External = External(placement); e.External {
		e.Notes = append(e.Notes, fmt.Sprintf("The hub does not schedule this Placement, because of its annotation %s", clusterv1beta1.PlacementDisableAnnotation))
		e.addStanding(pages, "External", "chosen by another scheduler")
		return e, nil
	}
	rules, scope, err := prepare(ctx, reader, placement)
	if fault, ok := errors.AsType[*UnsettledError](err); ok {
		e.Misconfigured, e.Notes = true, append(e.Notes, fault.Message)
		e.addStanding(pages, "Kept", "stays selected until the Placement is corrected")
		return e, nil
	}
	if err != nil {
		return nil, err
	}

	in := standingInput(placement, scope, pages)
	in.Explain = true
	result, err := schedule(ctx, reader, rules, in)
	if err != nil {
		return nil, err
	}
	e.Sets, e.Prioritizers = scope.Sets(), rules.Prioritizers()
	for _, name := range placement.Spec.ClusterSets {
		if !slices.Contains(e.Sets, name) {
			e.Notes = append(e.Notes, fmt.Sprintf("Cluster set %q does not exist or is not bound to namespace %s", name, placement.Namespace))
		}
	}
	if !scope.HasBindings() {
		e.Notes = append(e.Notes, fmt.Sprintf("No cluster set is bound to namespace %s; create a ManagedClusterSetBinding there, named after a set", placement.Namespace))
	}
	if result.Shortfall > 0 {
		e.Notes = append(e.Notes, fmt.Sprintf("numberOfClusters asks for %d more than can be selected", result.Shortfall))
	}
	if check := meta.FindStatusCondition(placement.Status.Conditions, clusterv1beta1.PlacementConditionMisconfigured); check != nil &&
		check.Status == metav1.ConditionTrue && check.ObservedGeneration == placement.Generation {
		e.Notes = append(e.Notes, "The hub keeps its last decisions: "+check.Message)
	}
	e.addResult(result, in.Current)
	return e, nil
}

func (e *Explanation) addStanding(pages []clusterv1beta1.PlacementDecision, reason, detail string) {
	for _, group := range Groups(pages) {
		for _, name := range group.Clusters {
			e.Clusters = append(e.Clusters, ClusterExplanation{
				Name: name, Selected: true, Published: true, Reason: reason, Detail: detail, Group: &GroupRef{group.Index, group.Name}})
		}
	}
}

func (e *Explanation) addResult(result scheduler.Result, published []string) {
	add := func(verdict scheduler.Verdict, group *GroupRef) {
		c := ClusterExplanation{Name: verdict.Cluster, Selected: group != nil, Reason: string(verdict.Reason), Detail: verdict.Detail, Group: group}
		_, c.Published = slices.BinarySearch(published, c.Name)
		if verdict.Scores != nil {
			c.Score, c.Scores = &verdict.Score, map[string]int64{}
			for i, p := range e.Prioritizers {
				c.Scores[p.Name] = verdict.Scores[i]
			}
		}
		e.Clusters = append(e.Clusters, c)
	}
	for i, group := range result.Groups {
		for _, verdict := range group.Clusters {
			add(verdict, &GroupRef{int32(i), group.Name})
		}
	}
	for _, verdict := range result.Rejected {
		add(verdict, nil)
	}
	slices.SortFunc(e.Clusters, func(a, b ClusterExplanation) int {
		return cmp.Or(cmp.Compare(a.tier(), b.tier()), cmp.Compare(ptr.Deref(b.Score, 0), ptr.Deref(a.Score, 0)), strings.Compare(a.Name, b.Name))
	})
}

// tier orders selected before eligible before all other clusters.
func (c ClusterExplanation) tier() int {
	switch {
	case c.Selected:
		return 0
	case c.Score != nil:
		return 1
	default:
		return 2
	}
}

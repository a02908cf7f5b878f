package workset

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
)

// Selection is what one of a set's Placements has decided.
type Selection struct {
	Placement *clusterv1beta1.Placement
	Strategy  rollout.Strategy
	// Groups leaves out clusters of an earlier selection: a cluster has one work.
	Groups []decisions.Group
	// Decided counts the Placement's clusters, those left out included.
	Decided int
}

// ReadSelections returns the selections of set. It returns a *Problem unless
// all of them are complete and current.
func ReadSelections(ctx context.Context, reader client.Reader, set *Set) ([]Selection, error) {
	var selections []Selection
	taken := sets.New[string]()
	for _, ref := range set.Spec.PlacementRefs {
		selection, err := readSelection(ctx, reader, set, ref)
		if err != nil {
			return nil, err
		}
		for i := range selection.Groups {
			group := &selection.Groups[i]
			group.Clusters = slices.DeleteFunc(group.Clusters, func(cluster string) bool {
				defer taken.Insert(cluster)
				return taken.Has(cluster)
			})
		}
		selections = append(selections, selection)
	}
	return selections, nil
}

func readSelection(ctx context.Context, reader client.Reader, set *Set, ref workv1alpha1.LocalPlacementReference) (Selection, error) {
	s := Selection{Placement: &clusterv1beta1.Placement{}}
	var err error
	if s.Strategy, err = rollout.Parse(ref.RolloutStrategy); err != nil {
		return s, &Problem{ReasonInvalidStrategy, fmt.Sprintf("the rollout strategy for Placement %s: %v", ref.Name, err)}
	}
	s.Strategy.SkipFailed = Enabled(set, SkipFailed)

	err = reader.Get(ctx, client.ObjectKey{Namespace: set.Namespace, Name: ref.Name}, s.Placement)
	if apierrors.IsNotFound(err) {
		return s, &Problem{ReasonPlacementMissing, fmt.Sprintf("Placement %s does not exist in namespace %s: create it, or correct placementRefs", ref.Name, set.Namespace)}
	}
	if err != nil {
		return s, fmt.Errorf("read Placement %s: %w", ref.Name, err)
	}
	if want, have := set.Annotations[Selector], s.Placement.Annotations[Selector]; want != "" && have != "" && ref.Name == set.Name && want != have {
		return s, &Problem{ReasonPlacementUnsettled, fmt.Sprintf("the set is meant for %s and Placement %s for %s: run the interrupted deploy again", want, ref.Name, have)}
	}

	s.Groups, err = decisions.Read(ctx, reader, s.Placement)
	if unsettled, ok := errors.AsType[*decisions.UnsettledError](err); ok {
		if unsettled.Misconfigured {
			return s, &Problem{ReasonPlacementInvalid, unsettled.Message}
		}
		return s, &Problem{ReasonPlacementUnsettled, unsettled.Message}
	}
	if err != nil {
		return s, err
	}
	for _, group := range s.Groups {
		s.Decided += len(group.Clusters)
	}
	if announced := int(s.Placement.Status.NumberOfSelectedClusters); s.Decided < announced {
		return s, &Problem{ReasonPlacementUnsettled, fmt.Sprintf("the decisions of Placement %s list %d clusters, and its status says %d", ref.Name, s.Decided, announced)}
	}
	return s, nil
}

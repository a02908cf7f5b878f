package dashboard

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
)

type placementRow struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Created   time.Time `json:"created"`
	Selected  int32     `json:"selected"`
	State     string    `json:"state"`
	Message   string    `json:"message"`
	troubled  bool
}

func newPlacementRow(placement *clusterv1beta1.Placement) placementRow {
	row := placementRow{Namespace: placement.Namespace, Name: placement.Name, Created: placement.CreationTimestamp.UTC(), Selected: placement.Status.NumberOfSelectedClusters}
	fault := meta.FindStatusCondition(placement.Status.Conditions, clusterv1beta1.PlacementConditionMisconfigured)
	satisfied := meta.FindStatusCondition(placement.Status.Conditions, clusterv1beta1.PlacementConditionSatisfied)
	switch {
	case decisions.External(placement):
		row.State, row.Message = "External", "Another scheduler decides"
	case fault != nil && fault.Status == metav1.ConditionTrue:
		row.State, row.Message, row.troubled = "Misconfigured", fault.Message, true
	case satisfied == nil:
		row.State = "Pending"
	case satisfied.Status == metav1.ConditionTrue:
		row.State, row.Message = "Satisfied", satisfied.Message
	default:
		row.State, row.Message, row.troubled = "Unsatisfied", satisfied.Message, true
	}
	return row
}

func (s *server) placementsPage(r *http.Request, now snapshot) (*rows[placementRow], error) {
	var placements clusterv1beta1.PlacementList
	if err := now.copy.List(r.Context(), &placements); err != nil {
		return nil, fmt.Errorf("%w; 'controlplane ui -n NAMESPACE' shows one namespace", err)
	}
	all := make([]placementRow, len(placements.Items))
	for i := range placements.Items {
		all[i] = newPlacementRow(&placements.Items[i])
	}
	slices.SortFunc(all, func(a, b placementRow) int {
		return cmp.Or(trueFirst(a.troubled, b.troubled), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return new(paged(r, all)), nil
}

type placementPage struct {
	Placement   placementRow           `json:"placement"`
	Explanation *decisions.Explanation `json:"explanation"`
	// Counts is by reason.
	Counts   map[string]int                     `json:"counts"`
	Selected int                                `json:"selected"`
	Clusters rows[decisions.ClusterExplanation] `json:"clusters"`
}

func (s *server) placementPage(r *http.Request, now snapshot) (*placementPage, error) {
	placement := &clusterv1beta1.Placement{}
	if err := now.copy.Get(r.Context(), keyOf(r), placement); err != nil {
		return nil, err
	}
	explanation, err := decisions.Explain(r.Context(), now.copy, placement)
	if err != nil {
		return nil, err
	}
	p := &placementPage{Placement: newPlacementRow(placement), Explanation: explanation, Counts: map[string]int{}}
	var found []decisions.ClusterExplanation
	query, reason := nameQuery(r), r.FormValue("state")
	for _, cluster := range explanation.Clusters {
		p.Counts[cluster.Reason]++
		if cluster.Selected {
			p.Selected++
		}
		if strings.Contains(cluster.Name, query) && (reason == "" || reason == cluster.Reason) {
			found = append(found, cluster)
		}
	}
	explanation.Clusters, p.Clusters = nil, paged(r, found)
	return p, nil
}

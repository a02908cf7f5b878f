package main

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/simulator"
)

const (
	globalSet = "global"
	// groupLabel is on the Placements that one phase has made.
	groupLabel = "bench-group"
)

func benchNamespace() *corev1.Namespace {
	return &corev1.Namespace{Name: prefix}
}

// prepare makes the namespace from which Placements can select any cluster.
func (r *run) prepare(ctx context.Context) error {
	if r.prepared {
		return nil
	}
	if err := r.client.Create(ctx, benchNamespace()); err != nil {
		return err
	}
	r.prepared = true
	binding := &clusterv1beta2.ManagedClusterSetBinding{
		Namespace: prefix, Name: globalSet,
		Spec: clusterv1beta2.ManagedClusterSetBindingSpec{ClusterSet: globalSet},
	}
	if err := r.client.Create(ctx, binding); err != nil {
		return err
	}
	return r.await(ctx, func(ctx context.Context) error {
		err := r.client.Get(ctx, client.ObjectKeyFromObject(binding), binding)
		if err == nil && !meta.IsStatusConditionTrue(binding.Status.Conditions, clusterv1beta2.ClusterSetBindingBoundType) {
			return errors.New("the set global is not bound")
		}
		return err
	})
}

func excludedLabel(group string) string { return "excluded-from-" + group }

// placement selects each simulated cluster that is not excluded from the group.
func placement(group string, index int) *clusterv1beta1.Placement {
	return &clusterv1beta1.Placement{
		Namespace: prefix, Name: fmt.Sprintf("%s-%d", group, index), Labels: map[string]string{groupLabel: group},
		Spec: clusterv1beta1.PlacementSpec{Predicates: []clusterv1beta1.ClusterPredicate{{
			RequiredClusterSelector: clusterv1beta1.ClusterSelector{LabelSelector: metav1.LabelSelector{
				MatchLabels:      map[string]string{simulator.Label: "true"},
				MatchExpressions: []metav1.LabelSelectorRequirement{{Key: excludedLabel(group), Operator: metav1.LabelSelectorOpDoesNotExist}},
			}},
		}}},
	}
}

func (r *run) place(ctx context.Context) error {
	return r.placeAndRelabel(ctx, "few", 20, rowPlacements, rowRelabel)
}

func (r *run) manyPlacements(ctx context.Context) error {
	return r.placeAndRelabel(ctx, "many", 500, "500 Placements", "Relabel one cluster, with 500 more Placements")
}

// placeAndRelabel creates Placements that each select the whole fleet, then takes
// the middle cluster out of them all.
func (r *run) placeAndRelabel(ctx context.Context, group string, count int, placeRow, relabelRow string) error {
	if err := r.prepare(ctx); err != nil {
		return err
	}
	err := r.measureDecisions(ctx, placeRow, group, count, r.clusters, func() error {
		return r.write(ctx, count, func(ctx context.Context, i int) error { return r.client.Create(ctx, placement(group, i)) })
	})
	if err != nil {
		return err
	}
	return r.measureDecisions(ctx, relabelRow, group, count, r.clusters-1, func() error {
		patch := client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"labels":{%q:"true"}}}`, excludedLabel(group)))
		return r.write(ctx, 1, func(ctx context.Context, _ int) error { return r.client.Patch(ctx, clusterAt(r.clusters/2), patch) })
	})
}

// measureDecisions times a change until each Placement's status shows the number
// of clusters. Hubs write that last, which is checked afterwards.
func (r *run) measureDecisions(ctx context.Context, row, group string, count, selected int, change func() error) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	changes, err := r.client.Watch(ctx, &clusterv1beta1.PlacementList{}, client.InNamespace(prefix), client.MatchingLabels{groupLabel: group},
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	if err != nil {
		return err
	}
	defer changes.Stop()
	done := sets.New[string]()
	// The watch is read all along, since a hub cuts one that falls behind.
	finished := make(chan error, 1)
	go func() {
		for event := range changes.ResultChan() {
			if p, ok := event.Object.(*clusterv1beta1.Placement); ok && len(p.Status.Conditions) > 0 && int(p.Status.NumberOfSelectedClusters) == selected {
				if done.Insert(p.Name); done.Len() == count {
					finished <- nil
					return
				}
			}
		}
		finished <- fmt.Errorf("the watch ended when %d of %d Placements had selected %d clusters", done.Len(), count, selected)
	}()
	err = r.measure(ctx, row, func(*measurement) error {
		if err := change(); err != nil {
			return err
		}
		return <-finished
	})
	if err != nil {
		return err
	}
	return r.checkDecisions(ctx, placement(group, count-1).Name, selected)
}

func (r *run) checkDecisions(ctx context.Context, name string, selected int) error {
	var pages clusterv1beta1.PlacementDecisionList
	if err := r.client.List(ctx, &pages, client.InNamespace(prefix), client.MatchingLabels{clusterv1beta1.PlacementLabel: name}); err != nil {
		return err
	}
	decided := 0
	for _, page := range pages.Items {
		decided += len(page.Status.Decisions)
	}
	if decided != selected {
		return fmt.Errorf("the decisions of %s hold %d clusters, not %d", name, decided, selected)
	}
	return nil
}

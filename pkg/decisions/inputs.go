package decisions

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/scheduler"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// offlineGraceAnnotation on a page gives the hub's setting, which a client
// needs in order to schedule as the hub does.
const offlineGraceAnnotation = wire.Prefix + "offline-grace"

// OfflineGrace returns the grace period under which page was written.
func OfflineGrace(page *clusterv1beta1.PlacementDecision) time.Duration {
	grace, _ := time.ParseDuration(page.Annotations[offlineGraceAnnotation])
	return grace
}

// SetOfflineGrace records the hub's grace period on page.
func SetOfflineGrace(page *clusterv1beta1.PlacementDecision, grace time.Duration) {
	delete(page.Annotations, offlineGraceAnnotation)
	if grace != 0 {
		metav1.SetMetaDataAnnotation(&page.ObjectMeta, offlineGraceAnnotation, grace.String())
	}
}

// SpecChanged reports whether the standing decisions stem from another spec.
func SpecChanged(placement *clusterv1beta1.Placement) bool {
	published := meta.FindStatusCondition(placement.Status.Conditions, ConditionPublished)
	return published == nil || published.ObservedGeneration != placement.Generation
}

// PlacementOf returns the Placement that a page's label names, if it has one.
func PlacementOf(page client.Object) (client.ObjectKey, bool) {
	name := page.GetLabels()[clusterv1beta1.PlacementLabel]
	return client.ObjectKey{Namespace: page.GetNamespace(), Name: name}, name != ""
}

// Clusters returns the clusters on pages, sorted and without repeats.
func Clusters(pages []clusterv1beta1.PlacementDecision) []string {
	var names []string
	for _, group := range Groups(pages) {
		names = append(names, group.Clusters...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Selections returns the Clusters of every Placement on the hub.
func Selections(ctx context.Context, reader client.Reader) (map[client.ObjectKey][]string, error) {
	var list clusterv1beta1.PlacementDecisionList
	if err := reader.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list PlacementDecisions: %w", err)
	}
	pages := map[client.ObjectKey][]clusterv1beta1.PlacementDecision{}
	for i := range list.Items {
		if key, labelled := PlacementOf(&list.Items[i]); labelled {
			pages[key] = append(pages[key], list.Items[i])
		}
	}
	selections := make(map[client.ObjectKey][]string, len(pages))
	for key := range pages {
		selections[key] = Clusters(pages[key])
	}
	return selections, nil
}

// ScopeOf returns the sets that placement draws from, as if those named in
// assumeBound were bound too. A faulty set gives a *scheduler.SetError.
func ScopeOf(ctx context.Context, reader client.Reader, placement *clusterv1beta1.Placement, assumeBound ...string) (scheduler.Scope, error) {
	var bindings clusterv1beta2.ManagedClusterSetBindingList
	if err := reader.List(ctx, &bindings, client.InNamespace(placement.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return scheduler.Scope{}, fmt.Errorf("list ManagedClusterSetBindings: %w", err)
	}
	bound := slices.Clone(assumeBound)
	for i := range bindings.Items {
		bound = append(bound, bindings.Items[i].Name)
	}
	var sets clusterv1beta2.ManagedClusterSetList
	if err := reader.List(ctx, &sets, client.UnsafeDisableDeepCopy); err != nil {
		return scheduler.Scope{}, fmt.Errorf("list ManagedClusterSets: %w", err)
	}
	return scheduler.NewScope(placement.Spec.ClusterSets, bound, sets.Items)
}

// readFleet returns all clusters, sorted by name.
func readFleet(ctx context.Context, reader client.Reader, rules *scheduler.Rules) ([]*scheduler.Cluster, error) {
	var list clusterv1.ManagedClusterList
	if err := reader.List(ctx, &list, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list ManagedClusters: %w", err)
	}
	scores, err := readScores(ctx, reader, rules, metav1.NamespaceAll)
	if err != nil {
		return nil, err
	}
	clusters := make([]*scheduler.Cluster, len(list.Items))
	for i := range list.Items {
		clusters[i] = &scheduler.Cluster{ManagedCluster: &list.Items[i], Scores: scores[list.Items[i].Name]}
	}
	slices.SortFunc(clusters, func(a, b *scheduler.Cluster) int { return strings.Compare(a.Name, b.Name) })
	return clusters, nil
}

// readScores returns scores by cluster, or none if rules have no use for them.
func readScores(ctx context.Context, reader client.Reader, rules *scheduler.Rules, namespace string) (map[string]scheduler.Scores, error) {
	if !rules.ReadsScores() {
		return nil, nil
	}
	var list clusterv1alpha1.AddOnPlacementScoreList
	if err := reader.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list AddOnPlacementScores: %w", err)
	}
	scores := map[string]scheduler.Scores{}
	for i := range list.Items {
		score := &list.Items[i]
		if scores[score.Namespace] == nil {
			scores[score.Namespace] = scheduler.Scores{}
		}
		scores[score.Namespace][score.Name] = score
	}
	return scores, nil
}

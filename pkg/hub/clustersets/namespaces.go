package clustersets

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/membership"
)

type managedNamespace = clusterv1.ClusterSetManagedNamespaceConfig

type namespaceReconciler struct{ client client.Client }

func setupNamespaces(mgr manager.Manager) error {
	r := &namespaceReconciler{client: mgr.GetClient()}
	relevant := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		old, cluster := e.ObjectOld.(*clusterv1.ManagedCluster), e.ObjectNew.(*clusterv1.ManagedCluster)
		return !maps.Equal(old.Labels, cluster.Labels) || !slices.EqualFunc(old.Status.ManagedNamespaces, cluster.Status.ManagedNamespaces, sameEntry)
	}}
	return builder.ControllerManagedBy(mgr).
		Named("managednamespaces").
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		For(&clusterv1.ManagedCluster{}, builder.WithPredicates(relevant)).
		Watches(&clusterv1beta2.ManagedClusterSet{}, handler.EnqueueRequestsFromMapFunc(r.affectedBy), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(reconcile.AsReconciler(r.client, r))
}

// affectedBy is called with both the old and the new version of a changed set.
func (r *namespaceReconciler) affectedBy(ctx context.Context, object client.Object) []reconcile.Request {
	set := object.(*clusterv1beta2.ManagedClusterSet)
	selector, err := membership.Selector(set)
	if err != nil || len(set.Spec.ManagedNamespaces) == 0 {
		return nil
	}
	names, err := members(ctx, r.client, set, selector)
	if err != nil {
		log.FromContext(ctx).Error(err, "Cannot update managed namespaces")
	}
	requests := make([]reconcile.Request, len(names))
	for i, name := range names {
		requests[i] = keyOf(name)
	}
	return requests
}

// Reconcile implements reconcile.ObjectReconciler.
func (r *namespaceReconciler) Reconcile(ctx context.Context, cluster *clusterv1.ManagedCluster) (reconcile.Result, error) {
	var sets clusterv1beta2.ManagedClusterSetList
	if err := r.client.List(ctx, &sets, client.MatchingFields{namespacesIndex: "true"}, client.UnsafeDisableDeepCopy); err != nil {
		return outcome(ctx, err)
	}
	wanted := managedNamespaces(cluster, sets.Items)
	if cluster.DeletionTimestamp != nil || equality.Semantic.DeepEqual(wanted, cluster.Status.ManagedNamespaces) {
		return reconcile.Result{}, nil
	}
	old := cluster.DeepCopy()
	cluster.Status.ManagedNamespaces = wanted
	return outcome(ctx, r.client.Status().Patch(ctx, cluster, client.MergeFromWithOptions(old, client.MergeFromWithOptimisticLock{})))
}

// managedNamespaces returns the entries that the sets give a cluster, with the
// conditions that its agent has put on those it already has.
func managedNamespaces(cluster *clusterv1.ManagedCluster, sets []clusterv1beta2.ManagedClusterSet) []managedNamespace {
	var entries []managedNamespace
	for i := range sets {
		set := &sets[i]
		if selector, err := membership.Selector(set); err != nil || set.DeletionTimestamp != nil || !selects(selector, cluster) {
			continue
		}
		for _, config := range set.Spec.ManagedNamespaces {
			entry := managedNamespace{ManagedNamespaceConfig: config, ClusterSet: set.Name}
			if known := slices.IndexFunc(cluster.Status.ManagedNamespaces, func(e managedNamespace) bool { return sameEntry(e, entry) }); known >= 0 {
				entry.Conditions = cluster.Status.ManagedNamespaces[known].Conditions
			}
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b managedNamespace) int {
		return cmp.Or(cmp.Compare(a.ClusterSet, b.ClusterSet), cmp.Compare(a.Name, b.Name))
	})
	return entries
}

func sameEntry(a, b managedNamespace) bool {
	return a.ClusterSet == b.ClusterSet && a.Name == b.Name
}

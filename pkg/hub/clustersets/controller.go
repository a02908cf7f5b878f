// Package clustersets keeps the status of cluster sets and their bindings, the
// built-in sets, and each cluster's list of managed namespaces.
package clustersets

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/membership"
)

const (
	// The cache's indexes: clusters by set label, bindings by set, and the sets
	// that manage namespaces.
	memberIndex     = "clustersets.set"
	bindingIndex    = "clustersets.bound"
	namespacesIndex = "clustersets.managesNamespaces"

	workers = 4
)

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Setup adds the controllers to the manager.
func Setup(ctx context.Context, mgr manager.Manager) error {
	indexer := mgr.GetFieldIndexer()
	err := errors.Join(
		indexer.IndexField(ctx, &clusterv1.ManagedCluster{}, memberIndex, func(cluster client.Object) []string {
			return []string{cluster.GetLabels()[clusterv1beta2.ClusterSetLabel]}
		}),
		indexer.IndexField(ctx, &clusterv1beta2.ManagedClusterSetBinding{}, bindingIndex, func(binding client.Object) []string {
			return []string{binding.(*clusterv1beta2.ManagedClusterSetBinding).Spec.ClusterSet}
		}),
		indexer.IndexField(ctx, &clusterv1beta2.ManagedClusterSet{}, namespacesIndex, func(set client.Object) []string {
			if len(set.(*clusterv1beta2.ManagedClusterSet).Spec.ManagedNamespaces) == 0 {
				return nil
			}
			return []string{"true"}
		}),
	)
	if err != nil {
		return fmt.Errorf("index cluster sets: %w", err)
	}
	return errors.Join(setupSets(mgr), setupBindings(mgr), setupNamespaces(mgr))
}

// members returns the names of the clusters that a set selects.
func members(ctx context.Context, reader client.Reader, set *clusterv1beta2.ManagedClusterSet, selector labels.Selector) ([]string, error) {
	var scope client.ListOption = client.MatchingLabelsSelector{Selector: selector}
	if membership.Exclusive(set) {
		scope = client.MatchingFields{memberIndex: set.Name}
	}
	var clusters clusterv1.ManagedClusterList
	if err := reader.List(ctx, &clusters, scope, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list the members of %q: %w", set.Name, err)
	}
	names := make([]string, len(clusters.Items))
	for i := range clusters.Items {
		names[i] = clusters.Items[i].Name
	}
	return names, nil
}

func keyOf(name string) reconcile.Request {
	return reconcile.Request{Name: name}
}

// outcome turns a write that lost a race into a quiet retry.
func outcome(ctx context.Context, err error) (reconcile.Result, error) {
	switch {
	case apierrors.IsConflict(err):
		return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
	case apierrors.IsNotFound(err), ctx.Err() != nil:
		return reconcile.Result{}, nil
	default:
		return reconcile.Result{}, err
	}
}

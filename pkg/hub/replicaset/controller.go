// Package replicaset keeps one ManifestWork on each cluster that a
// ManifestWorkReplicaSet selects, and rolls changes out to them.
//
// Each set has a tracker that holds a small digest of each of its works. An
// event updates one digest; only a digest that changed leads to a pass over
// the set, and passes are spaced out in proportion to the set's size.
package replicaset

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const (
	setLabel = workv1alpha1.ManifestWorkReplicaSetControllerNameLabelKey
	// worksBySet indexes works by the value of setLabel.
	worksBySet = "replicaset"
	// setsByPlacement indexes sets by the names in their placementRefs.
	setsByPlacement = "placementRefs"

	// retryDelay follows a write that lost a race; the cache catches up meanwhile.
	retryDelay = 50 * time.Millisecond
)

// Setup adds the controller to mgr.
func Setup(ctx context.Context, mgr manager.Manager) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &workv1.ManifestWork{}, worksBySet, setOfWork); err != nil {
		return fmt.Errorf("index works by set: %w", err)
	}
	if err := mgr.GetFieldIndexer().IndexField(ctx, &workset.Set{}, setsByPlacement, placementsOfSet); err != nil {
		return fmt.Errorf("index sets by placement: %w", err)
	}
	r := &reconciler{client: mgr.GetClient(), live: mgr.GetAPIReader(), now: time.Now, trackers: map[client.ObjectKey]*tracker{}}
	return builder.ControllerManagedBy(mgr).
		Named("replicaset").
		For(&workset.Set{}).
		Watches(&workv1.ManifestWork{}, r.workEvents()).
		Watches(&clusterv1.ManagedCluster{}, r.clusterEvents()).
		Watches(&clusterv1beta1.Placement{}, r.placementEvents(client.Object.GetName)).
		Watches(&clusterv1beta1.PlacementDecision{}, r.placementEvents(placementOfDecision)).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](retryDelay, 30*time.Second),
		}).
		Complete(r)
}

func setOfWork(work client.Object) []string {
	if id, found := work.GetLabels()[setLabel]; found {
		return []string{id}
	}
	return nil
}

func placementsOfSet(set client.Object) []string {
	var names []string
	for _, ref := range set.(*workset.Set).Spec.PlacementRefs {
		names = append(names, ref.Name)
	}
	return names
}

func placementOfDecision(decision client.Object) string {
	return decision.GetLabels()[clusterv1beta1.PlacementLabel]
}

// Reconcile brings one set a step closer to its spec.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	set := &workset.Set{}
	if err := r.client.Get(ctx, request.NamespacedName, set, client.UnsafeDisableDeepCopy); err != nil {
		if apierrors.IsNotFound(err) {
			r.forget(request.NamespacedName)
		}
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	t, err := r.track(ctx, set)
	if err != nil {
		return reconcile.Result{}, err
	}
	switch err := t.step(ctx, set); {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return reconcile.Result{RequeueAfter: retryDelay}, nil
	case ctx.Err() != nil:
		return reconcile.Result{}, nil
	case err != nil || t.wake.IsZero():
		return reconcile.Result{}, err
	default:
		return reconcile.Result{RequeueAfter: max(t.wake.Sub(r.now()), time.Nanosecond)}, nil
	}
}

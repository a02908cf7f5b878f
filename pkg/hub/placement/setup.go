// Package placement keeps the PlacementDecisions and the status of every
// Placement up to date.
//
// A tracker mirrors the fleet from cluster events and wakes only the Placements
// that a change can affect. A pass runs the scheduler on that mirror, writes
// the pages that differ in an order that never drops a cluster in between, and
// writes the Placement's status last.
package placement

import (
	"context"
	"time"

	"k8s.io/client-go/util/workqueue"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
)

const (
	workers       = 8
	longestRetry  = 30 * time.Second
	shortestRetry = 10 * time.Millisecond
)

// Options configures the controller.
type Options struct {
	// OfflineGrace is how long a selected cluster stays selected after it turns
	// unreachable or unavailable, whatever the Placement tolerates.
	OfflineGrace time.Duration
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// Setup adds the controller to mgr.
func Setup(_ context.Context, mgr manager.Manager, opts Options) error {
	t := newTracker()
	r := &reconciler{
		Options: opts,
		client:  mgr.GetClient(),
		live:    mgr.GetAPIReader(),
		events:  mgr.GetEventRecorder("placement"),
		tracker: t,
	}
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return builder.ControllerManagedBy(mgr).
		Named("placement").
		For(&clusterv1beta1.Placement{}).
		Watches(&clusterv1beta1.PlacementDecision{}, handler.EnqueueRequestsFromMapFunc(placementOf)).
		Watches(&clusterv1.ManagedCluster{}, observe(t.observeCluster)).
		Watches(&clusterv1alpha1.AddOnPlacementScore{}, observe(t.observeScore)).
		Watches(&clusterv1beta2.ManagedClusterSet{}, observe(t.observeSet), specChanged).
		Watches(&clusterv1beta2.ManagedClusterSetBinding{}, observe(t.observeBinding), specChanged).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](shortestRetry, longestRetry),
		}).
		Complete(r)
}

// observe calls see with the latest version of each object, and whether it still exists.
func observe[T client.Object](see func(object T, exists bool, q queue)) handler.EventHandler {
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { see(e.Object.(T), true, q) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) { see(e.ObjectNew.(T), true, q) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { see(e.Object.(T), false, q) },
	}
}

func placementOf(_ context.Context, page client.Object) []reconcile.Request {
	if key, labelled := decisions.PlacementOf(page); labelled {
		return []reconcile.Request{{NamespacedName: key}}
	}
	return nil
}

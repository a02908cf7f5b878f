package clustersets

import (
	"context"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/multicluster-controlplane/controlplane/pkg/membership"
)

const (
	autoUpdateAnnotation = "cluster.open-cluster-management.io/autoupdate"

	// A count takes time in proportion to the fleet, and so does the wait that
	// gathers changes before one. The share of CPU then stays the same.
	recountDelay           = 200 * time.Millisecond
	recountDelayPerCluster = 500 * time.Microsecond
)

// DefaultSets returns the sets that always exist.
func DefaultSets() []client.Object {
	return []client.Object{builtin(membership.DefaultSet), builtin(membership.GlobalSet)}
}

// builtin returns the built-in set of that name, or nil.
func builtin(name string) *clusterv1beta2.ManagedClusterSet {
	set := &clusterv1beta2.ManagedClusterSet{
		APIVersion: clusterv1beta2.GroupVersion.String(), Kind: "ManagedClusterSet",
		Name: name,
	}
	switch name {
	case membership.DefaultSet:
		set.Spec.ClusterSelector.SelectorType = clusterv1beta2.ExclusiveClusterSetLabel
	case membership.GlobalSet:
		set.Spec.ClusterSelector = clusterv1beta2.ManagedClusterSelector{SelectorType: clusterv1beta2.LabelSelector, LabelSelector: &metav1.LabelSelector{}}
	default:
		return nil
	}
	set.Status.Conditions = []metav1.Condition{}
	return set
}

type setReconciler struct {
	client    client.Client
	fleetSize atomic.Int64
}

func setupSets(mgr manager.Manager) error {
	r := &setReconciler{client: mgr.GetClient()}
	return builder.ControllerManagedBy(mgr).
		Named("clusterset").
		For(&clusterv1beta2.ManagedClusterSet{}, builder.WithPredicates(predicate.Or[client.Object](
			predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}))).
		WatchesRawSource(source.Func(func(_ context.Context, q queue) error {
			for _, set := range DefaultSets() {
				q.Add(keyOf(set.GetName()))
			}
			return nil
		})).
		Watches(&clusterv1.ManagedCluster{}, handler.Funcs{
			CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) {
				r.fleetSize.Add(1)
				if !e.IsInInitialList {
					r.recount(ctx, q, func(s labels.Selector) bool { return selects(s, e.Object) })
				}
			},
			UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) {
				if !maps.Equal(e.ObjectOld.GetLabels(), e.ObjectNew.GetLabels()) {
					r.recount(ctx, q, func(s labels.Selector) bool { return selects(s, e.ObjectOld) != selects(s, e.ObjectNew) })
				}
			},
			DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) {
				r.fleetSize.Add(-1)
				r.recount(ctx, q, func(s labels.Selector) bool { return selects(s, e.Object) })
			},
		}).
		Complete(r)
}

func selects(selector labels.Selector, cluster client.Object) bool {
	return selector.Matches(labels.Set(cluster.GetLabels()))
}

// recount queues the sets whose selectors a change affects.
func (r *setReconciler) recount(ctx context.Context, q queue, affected func(labels.Selector) bool) {
	var sets clusterv1beta2.ManagedClusterSetList
	if err := r.client.List(ctx, &sets, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list cluster sets")
		return
	}
	delay := recountDelay + time.Duration(r.fleetSize.Load())*recountDelayPerCluster
	for i := range sets.Items {
		if selector, err := membership.Selector(&sets.Items[i]); err == nil && affected(selector) {
			q.AddAfter(keyOf(sets.Items[i].Name), delay)
		}
	}
}

// Reconcile implements reconcile.Reconciler.
func (r *setReconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	return outcome(ctx, r.sync(ctx, request.Name))
}

func (r *setReconciler) sync(ctx context.Context, name string) error {
	set, wanted := &clusterv1beta2.ManagedClusterSet{}, builtin(name)
	err := r.client.Get(ctx, client.ObjectKey{Name: name}, set)
	if apierrors.IsNotFound(err) && wanted != nil {
		return client.IgnoreAlreadyExists(r.client.Create(ctx, wanted))
	}
	if err != nil || set.DeletionTimestamp != nil {
		return err
	}
	old := set.DeepCopy()
	if wanted != nil && set.Annotations[autoUpdateAnnotation] != "false" && !equality.Semantic.DeepEqual(set.Spec.ClusterSelector, wanted.Spec.ClusterSelector) {
		set.Spec.ClusterSelector = wanted.Spec.ClusterSelector
		return r.client.Patch(ctx, set, client.MergeFromWithOptions(old, client.MergeFromWithOptimisticLock{}))
	}

	condition, err := r.emptyCondition(ctx, set)
	if err != nil || !meta.SetStatusCondition(&set.Status.Conditions, condition) {
		return err
	}
	return r.client.Status().Patch(ctx, set, client.MergeFromWithOptions(old, client.MergeFromWithOptimisticLock{}))
}

func (r *setReconciler) emptyCondition(ctx context.Context, set *clusterv1beta2.ManagedClusterSet) (metav1.Condition, error) {
	// clusteradm prints these messages.
	condition := metav1.Condition{
		Type: clusterv1beta2.ManagedClusterSetConditionEmpty, Status: metav1.ConditionTrue,
		Reason: "NoClusterMatched", Message: "No ManagedCluster selected",
	}
	selector, invalid := membership.Selector(set)
	if invalid != nil {
		condition.Message += ": " + invalid.Error()
		return condition, nil
	}
	names, err := members(ctx, r.client, set, selector)
	if len(names) > 0 {
		condition.Status, condition.Reason = metav1.ConditionFalse, "ClustersSelected"
		condition.Message = fmt.Sprintf("%d ManagedClusters selected", len(names))
	}
	return condition, err
}

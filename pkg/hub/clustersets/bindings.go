package clustersets

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
)

type bindingReconciler struct{ client client.Client }

func setupBindings(mgr manager.Manager) error {
	r := &bindingReconciler{client: mgr.GetClient()}
	existenceOnly := predicate.Funcs{UpdateFunc: func(event.UpdateEvent) bool { return false }}
	return builder.ControllerManagedBy(mgr).
		Named("clustersetbinding").
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		For(&clusterv1beta2.ManagedClusterSetBinding{}).
		Watches(&clusterv1beta2.ManagedClusterSet{}, handler.EnqueueRequestsFromMapFunc(r.bindingsOf), builder.WithPredicates(existenceOnly)).
		Complete(reconcile.AsReconciler(r.client, r))
}

func (r *bindingReconciler) bindingsOf(ctx context.Context, set client.Object) []reconcile.Request {
	var bindings clusterv1beta2.ManagedClusterSetBindingList
	if err := r.client.List(ctx, &bindings, client.MatchingFields{bindingIndex: set.GetName()}, client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list the bindings of a cluster set", "set", set.GetName())
	}
	requests := make([]reconcile.Request, len(bindings.Items))
	for i := range bindings.Items {
		requests[i].NamespacedName = client.ObjectKeyFromObject(&bindings.Items[i])
	}
	return requests
}

// Reconcile implements reconcile.ObjectReconciler.
func (r *bindingReconciler) Reconcile(ctx context.Context, binding *clusterv1beta2.ManagedClusterSetBinding) (reconcile.Result, error) {
	condition := metav1.Condition{Type: clusterv1beta2.ClusterSetBindingBoundType, Status: metav1.ConditionTrue, Reason: "ClusterSetBound"}
	err := r.client.Get(ctx, client.ObjectKey{Name: binding.Spec.ClusterSet}, &clusterv1beta2.ManagedClusterSet{}, client.UnsafeDisableDeepCopy)
	if client.IgnoreNotFound(err) != nil {
		return outcome(ctx, err)
	}
	if err != nil {
		condition.Status, condition.Reason = metav1.ConditionFalse, "ClusterSetNotFound"
		condition.Message = "There is no ManagedClusterSet of this name."
	}
	old := binding.DeepCopy()
	if !meta.SetStatusCondition(&binding.Status.Conditions, condition) {
		return reconcile.Result{}, nil
	}
	return outcome(ctx, r.client.Status().Patch(ctx, binding, client.MergeFromWithOptions(old, client.MergeFromWithOptimisticLock{})))
}

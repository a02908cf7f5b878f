package addon

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// A survey costs time in proportion to the fleet, so surveys are spaced out
// likewise, and the planner's share of the CPU stays flat.
const (
	surveyPause           = 10 * time.Millisecond
	surveyPausePerCluster = 250 * time.Microsecond
)

// onChange handles every event alike. Old is nil for a new object, and current for a deleted one.
func onChange(handle func(ctx context.Context, old, current client.Object, q queue)) handler.EventHandler {
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { handle(ctx, nil, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) { handle(ctx, e.ObjectOld, e.ObjectNew, q) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { handle(ctx, e.Object, nil, q) },
	}
}

func either(old, current client.Object) client.Object {
	if current != nil {
		return current
	}
	return old
}

func (p *planner) addTo(mgr manager.Manager) error {
	anyConfig := p.definitions(func(def *definition, _ client.Object) bool { return templated(def) })
	return builder.ControllerManagedBy(mgr).
		Named("addon-planner").
		For(&definition{}, builder.WithPredicates(predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
			// Only another manager writes hashes into the status.
			return !templated(e.ObjectNew.(*definition)) || e.ObjectOld.GetGeneration() != e.ObjectNew.GetGeneration() ||
				!maps.Equal(e.ObjectOld.GetAnnotations(), e.ObjectNew.GetAnnotations())
		}})).
		Watches(&installation{}, onChange(func(_ context.Context, old, current client.Object, q queue) {
			p.soon(either(old, current).GetName(), q)
		})).
		Watches(&addonv1alpha1.AddOnTemplate{}, anyConfig).
		Watches(&addonv1alpha1.AddOnDeploymentConfig{}, anyConfig).
		Watches(&clusterv1beta1.Placement{}, p.definitions(func(def *definition, placement client.Object) bool {
			return uses(def, client.ObjectKeyFromObject(placement))
		})).
		Watches(&clusterv1beta1.PlacementDecision{}, p.definitions(func(def *definition, page client.Object) bool {
			placement, _ := decisions.PlacementOf(page)
			return uses(def, placement)
		})).
		// A cluster that is away changes no decision when it stops being eligible.
		Watches(&clusterv1.ManagedCluster{}, p.definitions(func(def *definition, cluster client.Object) bool {
			return p.plans.of(def).departed.Has(cluster.GetName())
		})).
		WithOptions(controller.Options{MaxConcurrentReconciles: 2}).
		Complete(p)
}

func (p *planner) soon(addOn string, q queue) {
	q.AddAfter(requestFor("", addOn), surveyPause+time.Duration(p.plans.size(addOn))*surveyPausePerCluster)
}

// definitions wakes the planner for each add-on that an object concerns.
func (p *planner) definitions(concerns func(*definition, client.Object) bool) handler.EventHandler {
	return onChange(func(ctx context.Context, old, current client.Object, q queue) {
		var list addonv1alpha1.ClusterManagementAddOnList
		_ = p.client.List(ctx, &list, client.UnsafeDisableDeepCopy) // the cache fails only at shutdown
		for i := range list.Items {
			if concerns(&list.Items[i], either(old, current)) {
				p.soon(list.Items[i].Name, q)
			}
		}
	})
}

func uses(def *definition, placement client.ObjectKey) bool {
	return slices.ContainsFunc(placementsOf(def), func(strategy addonv1alpha1.PlacementStrategy) bool {
		return strategy.Namespace == placement.Namespace && strategy.Name == placement.Name
	})
}

func (r *installer) addTo(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).
		Named("addon-installer").
		For(&installation{}).
		WatchesRawSource(source.Func(r.plans.subscribe)).
		Watches(&workv1.ManifestWork{}, ownerOf(addOnOfWork)).
		Watches(&rbacv1.RoleBinding{}, ownerOf(addOnOfBinding)).
		Watches(&corev1.ServiceAccount{}, ownerOf(addOnOfAccount)).
		Watches(&clusterv1.ManagedCluster{}, onChange(r.clusterChanged)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 16}).
		Complete(r)
}

func ownerOf(keyOf keyFunc) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
		if key, found := keyOf(object); found {
			return []reconcile.Request{{NamespacedName: key}}
		}
		return nil
	})
}

func addOnOfAccount(account client.Object) (client.ObjectKey, bool) {
	name, found := strings.CutSuffix(account.GetName(), identity.TokenAccountSuffix)
	return client.ObjectKey{Namespace: account.GetNamespace(), Name: name}, found
}

func (r *installer) clusterChanged(ctx context.Context, oldObject, object client.Object, q queue) {
	if object == nil {
		return
	}
	cluster := object.(*clusterv1.ManagedCluster)
	if old, ok := oldObject.(*clusterv1.ManagedCluster); ok && maps.Equal(old.Annotations, cluster.Annotations) &&
		standing.Availability(old) == standing.Availability(cluster) && hasReported(old) == hasReported(cluster) {
		return
	}
	var addOns addonv1alpha1.ManagedClusterAddOnList
	_ = r.client.List(ctx, &addOns, client.InNamespace(cluster.Name), client.UnsafeDisableDeepCopy) // the cache fails only at shutdown
	for i := range addOns.Items {
		q.Add(requestFor(cluster.Name, addOns.Items[i].Name))
	}
}

func hasReported(cluster *clusterv1.ManagedCluster) bool {
	return meta.FindStatusCondition(cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable) != nil
}

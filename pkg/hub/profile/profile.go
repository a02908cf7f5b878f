// Package profile keeps a ClusterProfile for each cluster in every namespace
// that is bound to one of its sets.
package profile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/apis/profilev1alpha1"
	"github.com/multicluster-controlplane/controlplane/pkg/membership"
)

const (
	managerLabel = "x-k8s.io/cluster-manager"
	managerName  = "open-cluster-management"
	setLabel     = "multicluster.x-k8s.io/clusterset"

	profilesByName = "profile.name"
	// retryDelay follows a write that lost a race; the cache catches up meanwhile.
	retryDelay = 100 * time.Millisecond
)

type reconciler struct{ client client.Client }

// Setup adds the controller to mgr.
func Setup(ctx context.Context, mgr manager.Manager) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, &profilev1alpha1.ClusterProfile{}, profilesByName, func(profile client.Object) []string {
		return []string{profile.GetName()}
	})
	if err != nil {
		return fmt.Errorf("index profiles: %w", err)
	}
	r := &reconciler{client: mgr.GetClient()}
	fleet, specChanged := handler.EnqueueRequestsFromMapFunc(r.allClusters), builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return builder.ControllerManagedBy(mgr).
		Named("profile").
		For(&clusterv1.ManagedCluster{}).
		Watches(&profilev1alpha1.ClusterProfile{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, profile client.Object) []reconcile.Request {
			return []reconcile.Request{{Name: profile.GetName()}}
		})).
		Watches(&clusterv1beta2.ManagedClusterSet{}, fleet, specChanged).
		Watches(&clusterv1beta2.ManagedClusterSetBinding{}, fleet, specChanged).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
		Complete(r)
}

func (r *reconciler) allClusters(ctx context.Context, _ client.Object) []reconcile.Request {
	var clusters clusterv1.ManagedClusterList
	_ = r.client.List(ctx, &clusters, client.UnsafeDisableDeepCopy) // the cache fails only at shutdown
	requests := make([]reconcile.Request, len(clusters.Items))
	for i := range clusters.Items {
		requests[i].Name = clusters.Items[i].Name
	}
	return requests
}

// Reconcile brings all the profiles of one cluster up to date.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	cluster := &clusterv1.ManagedCluster{}
	if err := r.client.Get(ctx, request.NamespacedName, cluster, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	wanted, err := r.namespacesOf(ctx, cluster)
	if err != nil {
		return reconcile.Result{}, err
	}
	var profiles profilev1alpha1.ClusterProfileList
	if err := r.client.List(ctx, &profiles, client.MatchingFields{profilesByName: request.Name}); err != nil {
		return reconcile.Result{}, err
	}

	var errs []error
	var result reconcile.Result
	note := func(err error) {
		if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
			result.RequeueAfter = retryDelay
		} else if err != nil && ctx.Err() == nil {
			errs = append(errs, err)
		}
	}
	for i := range profiles.Items {
		switch profile := &profiles.Items[i]; {
		case profile.Spec.ClusterManager.Name != managerName:
		case wanted.Has(profile.Namespace):
			note(r.update(ctx, profile, cluster))
		case profile.Labels[managerLabel] == managerName && profile.DeletionTimestamp == nil:
			note(r.client.Delete(ctx, profile, client.Preconditions{UID: &profile.UID}))
		}
		wanted.Delete(profiles.Items[i].Namespace)
	}
	for namespace := range wanted {
		// Its event leads to the status.
		profile := &profilev1alpha1.ClusterProfile{Namespace: namespace, Name: cluster.Name}
		describe(profile, cluster)
		if err := r.client.Create(ctx, profile); !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			note(err)
		}
	}
	if len(errs) > 0 {
		return reconcile.Result{}, errors.Join(errs...)
	}
	return result, nil
}

// namespacesOf returns the namespaces that are bound to a set of the cluster.
func (r *reconciler) namespacesOf(ctx context.Context, cluster *clusterv1.ManagedCluster) (sets.Set[string], error) {
	namespaces := sets.New[string]()
	if cluster.Name == "" || cluster.DeletionTimestamp != nil {
		return namespaces, nil
	}
	var bindings clusterv1beta2.ManagedClusterSetBindingList
	if err := r.client.List(ctx, &bindings, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	for i := range bindings.Items {
		set := &clusterv1beta2.ManagedClusterSet{}
		err := r.client.Get(ctx, client.ObjectKey{Name: bindings.Items[i].Spec.ClusterSet}, set, client.UnsafeDisableDeepCopy)
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		// A faulty set selects nothing, and says so in its own status.
		if selector, _ := membership.Selector(set); err == nil && selector.Matches(labels.Set(cluster.Labels)) {
			namespaces.Insert(bindings.Items[i].Namespace)
		}
	}
	return namespaces, nil
}

func (r *reconciler) update(ctx context.Context, profile *profilev1alpha1.ClusterProfile, cluster *clusterv1.ManagedCluster) error {
	old := profile.DeepCopy()
	if describe(profile, cluster); profile.Spec != old.Spec || !maps.Equal(profile.Labels, old.Labels) {
		return r.client.Patch(ctx, profile, client.MergeFrom(old))
	}
	if report(&profile.Status, cluster); equality.Semantic.DeepEqual(profile.Status, old.Status) {
		return nil
	}
	return r.client.Status().Patch(ctx, profile, client.MergeFromWithOptions(old, client.MergeFromWithOptimisticLock{}))
}

func describe(profile *profilev1alpha1.ClusterProfile, cluster *clusterv1.ManagedCluster) {
	profile.Spec = profilev1alpha1.Spec{DisplayName: cluster.Name, ClusterManager: profilev1alpha1.ClusterManager{Name: managerName}}
	profile.Labels = labels.Merge(profile.Labels, labels.Set{
		managerLabel: managerName, clusterv1.ClusterNameLabelKey: cluster.Name, setLabel: cluster.Labels[clusterv1beta2.ClusterSetLabel],
	})
}

func report(status *profilev1alpha1.Status, cluster *clusterv1.ManagedCluster) {
	status.Version.Kubernetes, status.Properties = cluster.Status.Version.Kubernetes, nil
	for _, claim := range cluster.Status.ClusterClaims {
		if claim.Name != "" && claim.Value != "" {
			status.Properties = append(status.Properties, profilev1alpha1.Property{Name: claim.Name, Value: claim.Value})
		}
	}
	for _, mirror := range [][2]string{{clusterv1.ManagedClusterConditionAvailable, "ControlPlaneHealthy"}, {clusterv1.ManagedClusterConditionJoined, "Joined"}} {
		if source := meta.FindStatusCondition(cluster.Status.Conditions, mirror[0]); source != nil {
			meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: mirror[1], Status: source.Status, Reason: source.Reason, Message: source.Message})
		}
	}
}

// Package addon is OCM's add-on manager, and the manager of every add-on that
// an AddOnTemplate describes.
//
// The planner looks at one add-on across the fleet, and assigns each cluster
// its part: install, take these configs, wait, or uninstall. The installer acts
// on one cluster's part, and is the hub's only writer of a ManagedClusterAddOn.
// Two small controllers sign certificates and label clusters. None of them
// runs before the hub has an add-on.
package addon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/certify"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/dormant"
)

const (
	// addOnsByName indexes ManagedClusterAddOns across clusters.
	addOnsByName = "addon.name"
	// byAddOn indexes works and role bindings by cluster and add-on.
	byAddOn = "addon.key"

	// raceDelay follows a write that lost a race; the cache catches up meanwhile.
	raceDelay = 50 * time.Millisecond
	// faultDelay follows a failure that a condition reports and no event will end.
	faultDelay = 10 * time.Second
)

type (
	// definition is an add-on as the whole fleet has it.
	definition = addonv1alpha1.ClusterManagementAddOn
	// installation is an add-on on one cluster.
	installation = addonv1alpha1.ManagedClusterAddOn

	queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
)

// Options are what the controllers need from the hub.
type Options struct {
	// Signer returns what issues the certificates with which add-ons sign in to the hub.
	Signer func() certify.Signer
}

// Setup adds the controllers to mgr.
func Setup(mgr manager.Manager, opts Options) error {
	return dormant.Feature{
		Kinds:      []client.Object{&definition{}, &installation{}},
		Unfinished: func(ctx context.Context) (bool, error) { return hasLeftovers(ctx, mgr.GetClient()) },
		Setup:      func(ctx context.Context) error { return start(ctx, mgr, opts) },
	}.AddTo(mgr)
}

func start(ctx context.Context, mgr manager.Manager, opts Options) error {
	indexer := mgr.GetFieldIndexer()
	err := errors.Join(
		indexer.IndexField(ctx, &installation{}, addOnsByName, func(addOn client.Object) []string { return []string{addOn.GetName()} }),
		indexer.IndexField(ctx, &workv1.ManifestWork{}, byAddOn, indexBy(addOnOfWork)),
		indexer.IndexField(ctx, &rbacv1.RoleBinding{}, byAddOn, indexBy(addOnOfBinding)),
	)
	if err != nil {
		return fmt.Errorf("index add-ons: %w", err)
	}
	library, plans := newLibrary(mgr.GetClient(), mgr.GetAPIReader()), newPlans()
	return errors.Join(
		(&installer{client: mgr.GetClient(), library: library, plans: plans}).addTo(mgr),
		(&planner{client: mgr.GetClient(), library: library, plans: plans}).addTo(mgr),
		(&signer{client: mgr.GetClient(), hub: opts.Signer}).addTo(mgr),
		(&labeler{client: mgr.GetClient()}).addTo(mgr),
	)
}

// hasLeftovers looks for what the garbage collector cannot clear after the last add-on.
func hasLeftovers(ctx context.Context, cache client.Reader) (bool, error) {
	var clusters clusterv1.ManagedClusterList
	var bindings rbacv1.RoleBindingList
	err := errors.Join(
		cache.List(ctx, &clusters, client.UnsafeDisableDeepCopy),
		cache.List(ctx, &bindings, client.HasLabels{bindingLabel}, client.UnsafeDisableDeepCopy),
	)
	labelled := slices.ContainsFunc(clusters.Items, func(cluster clusterv1.ManagedCluster) bool { return len(featureLabels(&cluster)) > 0 })
	return labelled || len(bindings.Items) > 0, err
}

// keyFunc returns the installation that an object belongs to, if any.
type keyFunc func(client.Object) (client.ObjectKey, bool)

func indexBy(keyOf keyFunc) client.IndexerFunc {
	return func(object client.Object) []string {
		if key, found := keyOf(object); found {
			return []string{key.String()}
		}
		return nil
	}
}

// cached returns an object that must not be changed, or nil if there is none.
func cached[T any, P interface {
	*T
	client.Object
}](ctx context.Context, cache client.Reader, namespace, name string) (P, error) {
	object := P(new(T))
	if err := cache.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, object, client.UnsafeDisableDeepCopy); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}

func lostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// outcome keeps races and shutdown out of the log. Again is zero for never.
func outcome(ctx context.Context, again time.Duration, err error) (reconcile.Result, error) {
	switch {
	case ctx.Err() != nil:
		return reconcile.Result{}, nil
	case lostRace(err):
		return reconcile.Result{RequeueAfter: raceDelay}, nil
	case apierrors.IsNotFound(err):
		return reconcile.Result{RequeueAfter: time.Second}, nil
	case err != nil:
		return reconcile.Result{}, err
	default:
		return reconcile.Result{RequeueAfter: again}, nil
	}
}

func requestFor(namespace, name string) reconcile.Request {
	return reconcile.Request{Namespace: namespace, Name: name}
}

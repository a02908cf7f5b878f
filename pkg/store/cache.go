package store

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/multicluster-controlplane/controlplane/pkg/apis/accountv1beta1"
	"github.com/multicluster-controlplane/controlplane/pkg/apis/profilev1alpha1"
)

// Store is the hub's one cache. The built-in kinds in it are the API server's
// own informers. Reading a kind that it does not hold is an error, so that a
// stray Get cannot start another copy.
type Store struct {
	cache.Cache
	Scheme *runtime.Scheme
	// Mapper knows every kind that the hub serves by itself, with no discovery.
	Mapper meta.RESTMapper

	informers map[schema.GroupResource]toolscache.SharedIndexInformer
	running   sync.WaitGroup
}

func cachedKinds() []client.Object {
	return []client.Object{
		&corev1.Namespace{}, &corev1.Secret{}, &corev1.ConfigMap{}, &corev1.ServiceAccount{},
		&certificatesv1.CertificateSigningRequest{}, &coordinationv1.Lease{},
		&clusterv1.ManagedCluster{}, &clusterv1beta2.ManagedClusterSet{}, &clusterv1beta2.ManagedClusterSetBinding{},
		&clusterv1beta1.Placement{}, &clusterv1beta1.PlacementDecision{}, &clusterv1alpha1.AddOnPlacementScore{},
		&workv1.ManifestWork{}, &workv1alpha1.ManifestWorkReplicaSet{}, &addonv1alpha1.ManagedClusterAddOn{},
		&addonv1alpha1.ClusterManagementAddOn{}, &addonv1alpha1.AddOnTemplate{}, &addonv1alpha1.AddOnDeploymentConfig{},
		&rbacv1.RoleBinding{}, &accountv1beta1.ManagedServiceAccount{}, &profilev1alpha1.ClusterProfile{},
	}
}

// New returns a cache over the hub at config, or, for the kinds that direct
// knows, over a source in this process. It reads nothing until Run, so it can
// be built before the API server.
func New(ctx context.Context, config *rest.Config, builtin informers.SharedInformerFactory, direct func(runtime.Object) (toolscache.ListerWatcher, bool)) (*Store, error) {
	s := &Store{Scheme: NewScheme(), informers: map[schema.GroupResource]toolscache.SharedIndexInformer{}}
	s.Mapper = newMapper(s.Scheme)

	shared := map[reflect.Type]toolscache.SharedIndexInformer{}
	var err error
	s.Cache, err = cache.New(config, cache.Options{
		Scheme: s.Scheme, Mapper: s.Mapper,
		ReaderFailOnMissingInformer: true,
		DefaultTransform:            cache.TransformStripManagedFields(),
		NewInformer: func(source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			if informer, ok := shared[reflect.TypeOf(kind)]; ok {
				return promptInformer{borrowedInformer{informer}}
			}
			if shortcut, ok := direct(kind); ok {
				source = shortcut
			}
			return promptInformer{toolscache.NewSharedIndexInformer(source, kind, resync, indexers)}
		},
	})
	if err != nil {
		return nil, err
	}

	for _, object := range cachedKinds() {
		kind, err := apiutil.GVKForObject(object, s.Scheme)
		if err != nil {
			return nil, err
		}
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		if generic, err := builtin.ForResource(resource); err == nil {
			shared[reflect.TypeOf(object)] = generic.Informer()
		}
		informer, err := s.GetInformer(ctx, object)
		if err != nil {
			return nil, fmt.Errorf("cache %s: %w", kind.Kind, err)
		}
		s.informers[resource.GroupResource()], _ = informer.(toolscache.SharedIndexInformer)
	}
	return s, nil
}

// Informer returns the informer of a resource, in whichever version it is cached.
func (s *Store) Informer(resource schema.GroupResource) (toolscache.SharedIndexInformer, bool) {
	informer, ok := s.informers[resource]
	return informer, ok
}

// Run starts the informers, which run until ctx ends.
func (s *Store) Run(ctx context.Context) {
	s.running.Go(func() { _ = s.Cache.Start(ctx) }) // fails only when called twice
}

// WaitForSync waits for every informer's first list, without polling.
func (s *Store) WaitForSync(ctx context.Context) error {
	for _, informer := range s.informers {
		if !toolscache.WaitFor(ctx, "", informer.HasSyncedChecker()) {
			return ctx.Err()
		}
	}
	return nil
}

// Start only waits. A manager calls it, and may come and go while the cache stays.
func (s *Store) Start(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

// Wait returns once the informers have stopped.
func (s *Store) Wait() { s.running.Wait() }

// borrowedInformer belongs to the API server, which configures and runs it.
type borrowedInformer struct{ toolscache.SharedIndexInformer }

func (borrowedInformer) SetTransform(toolscache.TransformFunc) error { return nil }
func (borrowedInformer) RunWithContext(context.Context)              {}

func (borrowedInformer) SetWatchErrorHandlerWithContext(toolscache.WatchErrorHandlerWithContext) error {
	return nil
}

// promptInformer returns from adding a controller's handler once the handler has
// seen the existing objects. The controller would otherwise poll for that, and
// start 100 ms later.
type promptInformer struct{ toolscache.SharedIndexInformer }

func (i promptInformer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	registration, err := i.SharedIndexInformer.AddEventHandlerWithOptions(handler, options)
	if err == nil && i.HasSynced() {
		select {
		case <-registration.HasSyncedChecker().Done():
		case <-time.After(100 * time.Millisecond):
		}
	}
	return registration, err
}

package dashboard

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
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

	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// kind is a kind of object that the pages read.
type kind struct {
	plural string
	object client.Object
	list   client.ObjectList
	// namespace narrows the copy, if set.
	namespace string
	// refusal is set if the user may not list and watch the kind.
	refusal error
}

func copiedKinds(namespace string) []*kind {
	return []*kind{
		{plural: "clusters", object: &clusterv1.ManagedCluster{}, list: &clusterv1.ManagedClusterList{}},
		{plural: "join requests", object: &certificatesv1.CertificateSigningRequest{}, list: &certificatesv1.CertificateSigningRequestList{}},
		{plural: "works", object: &workv1.ManifestWork{}, list: &workv1.ManifestWorkList{}},
		{plural: "add-ons", object: &addonv1alpha1.ManagedClusterAddOn{}, list: &addonv1alpha1.ManagedClusterAddOnList{}},
		{plural: "add-on definitions", object: &addonv1alpha1.ClusterManagementAddOn{}, list: &addonv1alpha1.ClusterManagementAddOnList{}},
		{plural: "cluster sets", object: &clusterv1beta2.ManagedClusterSet{}, list: &clusterv1beta2.ManagedClusterSetList{}},
		{plural: "scores", object: &clusterv1alpha1.AddOnPlacementScore{}, list: &clusterv1alpha1.AddOnPlacementScoreList{}},
		{plural: "rollouts", object: &workset.Set{}, list: &workv1alpha1.ManifestWorkReplicaSetList{}, namespace: namespace},
		{plural: "Placements", object: &clusterv1beta1.Placement{}, list: &clusterv1beta1.PlacementList{}, namespace: namespace},
		{plural: "decisions", object: &clusterv1beta1.PlacementDecision{}, list: &clusterv1beta1.PlacementDecisionList{}, namespace: namespace},
		{plural: "set bindings", object: &clusterv1beta2.ManagedClusterSetBinding{}, list: &clusterv1beta2.ManagedClusterSetBindingList{}, namespace: namespace},
	}
}

// hubCopy is a client that reads the copied kinds from memory, and asks the hub
// for all else. Its lists share memory with the copy and must not be changed.
type hubCopy struct {
	client.WithWatch
	cache cache.Cache
	kinds []*kind
}

// newHubCopy prepares a copy of the kinds that the user may read.
func newHubCopy(ctx context.Context, live client.WithWatch, config *rest.Config, namespace string, onError toolscache.WatchErrorHandlerWithContext) (*hubCopy, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	c := &hubCopy{WithWatch: live, kinds: copiedKinds(namespace)}
	narrowed := map[client.Object]cache.ByObject{}
	for _, k := range c.kinds {
		switch err := k.tryReading(ctx, live); {
		case apierrors.IsForbidden(err):
			k.refusal = err
		case err != nil:
			return nil, fmt.Errorf("list %s: %w", k.plural, err)
		case k.namespace != "":
			narrowed[k.object] = cache.ByObject{Namespaces: map[string]cache.Config{k.namespace: {}}}
		}
	}
	var err error
	c.cache, err = cache.New(config, cache.Options{
		Scheme: live.Scheme(), Mapper: live.RESTMapper(), ByObject: narrowed,
		DefaultTransform: slim, DefaultWatchErrorHandler: onError, ReaderFailOnMissingInformer: true,
		NewInformer: func(source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			return toolscache.NewSharedIndexInformer(listFirst{source, toolscache.ToListerWatcherWithContext(source)}, kind, resync, indexers)
		},
	})
	return c, err
}

// listFirst has an informer start from a list. As a stream of events, each
// object would be parsed several times.
type listFirst struct {
	toolscache.ListerWatcher
	toolscache.ListerWatcherWithContext
}

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }

// tryReading lists and watches a name that no object has, which costs the hub
// next to nothing. Only a right to the whole kind covers that name.
func (k *kind) tryReading(ctx context.Context, live client.WithWatch) error {
	scope := []client.ListOption{client.InNamespace(k.namespace), client.MatchingFields{"metadata.name": "-"}}
	if err := live.List(ctx, k.list, scope...); err != nil {
		return err
	}
	watch, err := live.Watch(ctx, k.list, scope...)
	if err == nil {
		watch.Stop()
	}
	return err
}

// slim drops the bulk that no page shows.
func slim(in any) (any, error) {
	switch object := in.(type) {
	case *workv1.ManifestWork:
		// The stamp holds the hash by which a rollout knows the spec.
		workset.Observe(object, nil).WriteTo(object)
		object.Spec = workv1.ManifestWorkSpec{}
	case *certificatesv1.CertificateSigningRequest:
		if len(object.Status.Certificate) > 0 {
			object.Spec.Request = nil
		}
	}
	return cache.TransformStripManagedFields()(in)
}

// onChange sets up the informers, which call notify for each change.
func (c *hubCopy) onChange(ctx context.Context, notify func()) error {
	for _, k := range c.kinds {
		if k.refusal != nil {
			continue
		}
		informer, err := c.cache.GetInformer(ctx, k.object)
		if err != nil {
			return fmt.Errorf("watch %s: %w", k.plural, err)
		}
		if _, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { notify() }, UpdateFunc: func(_, _ any) { notify() }, DeleteFunc: func(any) { notify() },
		}); err != nil {
			return fmt.Errorf("watch %s: %w", k.plural, err)
		}
	}
	return nil
}

// refused names the kinds that the user may not read.
func (c *hubCopy) refused() []string {
	var plurals []string
	for _, k := range c.kinds {
		if k.refusal != nil {
			plurals = append(plurals, k.plural)
		}
	}
	return plurals
}

// Get implements client.Reader.
func (c *hubCopy) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	i := slices.IndexFunc(c.kinds, func(k *kind) bool { return reflect.TypeOf(k.object) == reflect.TypeOf(object) })
	if i < 0 || c.kinds[i].refusal != nil {
		return c.WithWatch.Get(ctx, key, object, opts...)
	}
	return c.cache.Get(ctx, key, object, opts...)
}

// List implements client.Reader. A copied kind comes in one page.
func (c *hubCopy) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	i := slices.IndexFunc(c.kinds, func(k *kind) bool { return reflect.TypeOf(k.list) == reflect.TypeOf(list) })
	if i < 0 {
		return c.WithWatch.List(ctx, list, opts...)
	}
	if refusal := c.kinds[i].refusal; refusal != nil {
		return refusal
	}
	err := c.cache.List(ctx, list, append(slices.Clone(opts), client.Limit(0), client.UnsafeDisableDeepCopy)...)
	list.SetContinue("")
	return err
}

// lenient reads a forbidden list as empty. Every page names such kinds.
type lenient struct{ client.Reader }

// List implements client.Reader.
func (l lenient) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	if err := l.Reader.List(ctx, list, opts...); !apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

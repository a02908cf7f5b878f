package builtin

import (
	"context"
	"sync"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
)

const (
	garbageWorkers = 8
	// discoveryPeriod is how long a new CRD's objects may go uncollected, and
	// how long an aggregated API that is down may delay the start.
	discoveryPeriod = 10 * time.Second
)

func (c *Controllers) collectGarbage(ctx context.Context) error {
	discovery := c.opts.Client.Discovery()
	started := make(chan struct{})
	close(started)
	collector, err := garbagecollector.NewGarbageCollector(ctx, c.opts.Client, c.metadata,
		restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(discovery)),
		garbagecollector.DefaultIgnoredResources(), garbageInformers{c}, started)
	if err != nil {
		return err
	}

	var group sync.WaitGroup
	group.Go(func() { collector.Run(ctx, garbageWorkers, discoveryPeriod) })
	group.Go(func() { collector.Sync(ctx, discovery, discoveryPeriod) })
	// Past the period the collector, too, goes ahead with what has synced.
	_ = wait.PollUntilContextTimeout(ctx, 2*time.Millisecond, discoveryPeriod, true, func(context.Context) (bool, error) {
		return collector.IsSynced(klog.FromContext(ctx)), nil
	})
	close(c.running)
	group.Wait()
	return nil
}

// garbageInformers gives the collector the hub's own informers, and for other
// resources one of metadata alone.
type garbageInformers struct{ controllers *Controllers }

func (g garbageInformers) ForResource(resource schema.GroupVersionResource) (informers.GenericInformer, error) {
	opts := g.controllers.opts
	if informer, ok := opts.Cached(resource.GroupResource()); ok {
		return genericInformer{informer, resource.GroupResource()}, nil
	}
	// Authorization, flow control and admission already watch every kind of these groups.
	if builtinGroups().Has(resource.Group) {
		return opts.Informers.ForResource(resource)
	}
	informer := metadatainformer.NewFilteredMetadataInformer(g.controllers.metadata, resource, "", 0, nil, nil).Informer()
	if err := informer.SetTransform(ctrlcache.TransformStripManagedFields()); err != nil {
		return nil, err
	}
	return genericInformer{monitoredInformer{informer}, resource.GroupResource()}, nil
}

func builtinGroups() sets.Set[string] {
	return sets.New(rbacv1.GroupName, flowcontrolv1.GroupName, admissionregistrationv1.GroupName)
}

func (garbageInformers) Start(<-chan struct{}) {}

type genericInformer struct {
	informer cache.SharedIndexInformer
	resource schema.GroupResource
}

func (i genericInformer) Informer() cache.SharedIndexInformer { return i.informer }

func (i genericInformer) Lister() cache.GenericLister {
	return cache.NewGenericLister(i.informer.GetIndexer(), i.resource)
}

// monitoredInformer lets the collector run the informer itself, so that it
// stops when its resource leaves discovery.
type monitoredInformer struct{ cache.SharedIndexInformer }

func (i monitoredInformer) GetController() cache.Controller { return i.SharedIndexInformer }

package apiserver

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	certificatesv1 "k8s.io/api/certificates/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsapiserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/registry/generic"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/etcd3"
	etcdmetrics "k8s.io/apiserver/pkg/storage/etcd3/metrics"
	etcdfeature "k8s.io/apiserver/pkg/storage/feature"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
)

const etcdTimeout = 10 * time.Second

// storageProvider puts every resource on one etcd client. Kubernetes' own
// dials a connection for each, which an etcd without a socket cannot offer.
type storageProvider struct {
	store     *etcd.Store
	prefix    string
	compactor etcd3.Compactor

	mu       sync.Mutex
	destroys []factory.DestroyFunc
}

func newStorageProvider(ctx context.Context, store *etcd.Store, opts *genericoptions.EtcdOptions) (*storageProvider, error) {
	p := &storageProvider{store: store, prefix: opts.StorageConfig.Prefix}
	member := namedMember{store.Client.Client}

	// Streaming lists and consistent reads from the cache need progress
	// notifications, which count as unsupported until a member has been asked.
	checker := etcdfeature.DefaultFeatureSupportChecker
	checker.CheckClient(store.Client.Ctx(), member, storage.RequestWatchProgress)
	err := wait.PollUntilContextTimeout(ctx, time.Millisecond, etcdTimeout, true, func(context.Context) (bool, error) {
		return checker.Supports(storage.RequestWatchProgress), nil
	})
	if err != nil {
		return nil, fmt.Errorf("etcd must be version 3.5.13 or later, and did not say that it is: %w", err)
	}

	etcdmetrics.SetStorageMonitorGetter(func() ([]etcdmetrics.Monitor, error) { return []etcdmetrics.Monitor{sizeMonitor{member}}, nil })
	if interval := opts.StorageConfig.CompactionInterval; interval > 0 {
		compactor := etcd3.NewCompactor(store.Client.Client, interval, clock.RealClock{}, nil)
		p.compactor = compactor
		p.track(compactor.Stop)
	}
	return p, nil
}

// namedMember gives the embedded member, which has no address, a name to be asked by.
type namedMember struct{ *clientv3.Client }

func (m namedMember) Endpoints() []string {
	if endpoints := m.Client.Endpoints(); len(endpoints) > 0 {
		return endpoints
	}
	return []string{"embedded"}
}

type sizeMonitor struct{ member namedMember }

func (m sizeMonitor) Monitor(ctx context.Context) (metrics etcdmetrics.StorageMetrics, err error) {
	for _, endpoint := range m.member.Endpoints() {
		var status *clientv3.StatusResponse
		if status, err = m.member.Status(ctx, endpoint); err == nil {
			return etcdmetrics.StorageMetrics{Size: status.DbSize}, nil
		}
	}
	return metrics, err
}

func (sizeMonitor) Close() error { return nil }

func (p *storageProvider) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_, err := p.store.Client.KV.Get(ctx, p.prefix+"/health")
	return err
}

func (p *storageProvider) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, destroy := range p.destroys {
		destroy()
	}
}

func (p *storageProvider) wrap(getter generic.RESTOptionsGetter) generic.RESTOptionsGetter {
	return sharedClientOptions{getter, p}
}

type sharedClientOptions struct {
	delegate generic.RESTOptionsGetter
	provider *storageProvider
}

func (o sharedClientOptions) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	opts, err := o.delegate.GetRESTOptions(resource, example)
	if err != nil {
		return opts, err
	}
	if resource == apiextensionsv1.Resource("customresourcedefinitions") {
		// Schemas are most of what a start reads, and protobuf decodes them several times faster.
		scheme, codecs := apiextensionsapiserver.Scheme, apiextensionsapiserver.Codecs
		opts.StorageConfig.Codec = codecs.CodecForVersions(protobuf.NewSerializer(scheme, scheme), codecs.UniversalDeserializer(),
			apiextensionsv1.SchemeGroupVersion, runtime.InternalGroupVersioner)
		opts.StorageConfig.EncodeVersioner = apiextensionsv1.SchemeGroupVersion
	}
	// The delegate's choice of decorator is all that tells whether the watch cache is on.
	cached := reflect.ValueOf(opts.Decorator).Pointer() != reflect.ValueOf(generic.UndecoratedStorage).Pointer()
	opts.Decorator = o.provider.decorator(cached)
	return opts, nil
}

func transformerOf(config *storagebackend.ConfigForResource) value.Transformer {
	if config.Transformer == nil {
		return identity.NewEncryptCheckTransformer()
	}
	return config.Transformer
}

func (p *storageProvider) decorator(cached bool) generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, resourcePrefix string, keyFunc func(runtime.Object) (string, error),
		newFunc, newListFunc func() runtime.Object, attrs storage.AttrFunc, triggers storage.IndexerFuncs, indexers *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		versioner := storage.APIObjectVersioner{}
		raw, err := etcd3.New(p.store.WithOwnStream(), p.compactor, config.Codec, newFunc, newListFunc, config.Prefix, resourcePrefix, config.GroupResource,
			transformerOf(config), config.LeaseManagerConfig, etcd3.NewDefaultDecoder(config.Codec, versioner), versioner)
		if err != nil {
			return nil, nil, err
		}
		if !cached {
			return raw, p.track(raw.Close), nil
		}
		// Every agent watches the certificate requests that carry its cluster's name.
		indexedLabel := ""
		if config.GroupResource == certificatesv1.Resource("certificatesigningrequests") {
			indexedLabel = clusterv1.ClusterNameLabelKey
		}
		watchCache, err := newCachedStorage(cacher.Config{
			Storage: raw, Versioner: versioner, Codec: config.Codec,
			GroupResource: config.GroupResource, ResourcePrefix: resourcePrefix, EventsHistoryWindow: config.EventsHistoryWindow,
			KeyFunc: keyFunc, NewFunc: newFunc, NewListFunc: newListFunc,
			GetAttrsFunc: attrs, IndexerFuncs: triggers, Indexers: indexers,
		}, indexedLabel)
		if err != nil {
			raw.Close()
			return nil, nil, err
		}
		return watchCache, p.track(func() {
			watchCache.stop()
			raw.Close()
		}), nil
	}
}

// track remembers how to release a store, for a server that never ran and so
// never releases its own.
func (p *storageProvider) track(destroy func()) factory.DestroyFunc {
	once := sync.OnceFunc(destroy)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.destroys = append(p.destroys, once)
	return once
}

package apiserver

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/client-go/tools/cache"
)

// cacheWait bounds how long a reader waits for a watch cache to fill, before
// it is told to try again.
const cacheWait = 10 * time.Second

// cachedStorage is a resource's watch cache, with what a fleet needs of it:
// the cost of one agent's read must not depend on how many agents there are.
type cachedStorage struct {
	*cacher.CacheDelegator
	cache  *cacher.Cacher
	config cacher.Config
	// indexedLabel, if set, is the label that most watchers select by.
	indexedLabel string

	fanout  fanout
	feeding sync.Mutex
}

func newCachedStorage(config cacher.Config, indexedLabel string) (*cachedStorage, error) {
	config.Storage = &promptProgress{Interface: config.Storage}
	if indexedLabel != "" {
		indexByLabel(&config, indexedLabel)
	}
	watchCache, err := cacher.NewCacherFromConfig(config)
	if err != nil {
		return nil, err
	}
	s := &cachedStorage{CacheDelegator: cacher.NewCacheDelegator(watchCache, config.Storage), cache: watchCache, config: config, indexedLabel: indexedLabel}
	s.fanout.topicOf = s.topicOf
	return s, nil
}

func (s *cachedStorage) stop() {
	s.Stop()
	s.cache.Stop()
}

// indexByLabel indexes lists and watchers. The cache can index watchers only
// by a field, so the label also becomes a field of the same name.
func indexByLabel(config *cacher.Config, label string) {
	attributes := config.GetAttrsFunc
	config.GetAttrsFunc = func(object runtime.Object) (labels.Set, fields.Set, error) {
		labelSet, fieldSet, err := attributes(object)
		if err == nil {
			fieldSet[label] = labelSet[label]
		}
		return labelSet, fieldSet, err
	}
	valueOf := func(object runtime.Object) string { return object.(metav1.Object).GetLabels()[label] }
	config.IndexerFuncs = storage.IndexerFuncs{label: valueOf}
	config.Indexers = &cache.Indexers{storage.LabelIndex(label): func(object any) ([]string, error) {
		return []string{valueOf(object.(runtime.Object))}, nil
	}}
}

// await lets a new cache fill, where Kubernetes answers 429 and costs the client a second.
func (s *cachedStorage) await(ctx context.Context) {
	if s.cache.Ready() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cacheWait)
	defer cancel()
	_ = s.cache.Wait(ctx) // the call that follows reports it
}

func (s *cachedStorage) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	s.await(ctx)
	if s.indexedLabel != "" {
		opts.Predicate.IndexLabels = []string{s.indexedLabel}
	}
	return s.CacheDelegator.GetList(ctx, key, opts, list)
}

func (s *cachedStorage) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	s.await(ctx)
	if standIn, err := s.watchLean(ctx, key, opts); standIn != nil || err != nil {
		return standIn, err
	}
	_, single := opts.Predicate.MatchesSingle()
	if value, selected := opts.Predicate.Label.RequiresExactMatch(s.indexedLabel); selected && !single {
		opts.Predicate.Field = fields.AndSelectors(opts.Predicate.Field, fields.OneTermEqualSelector(s.indexedLabel, value))
		opts.Predicate.IndexFields = []string{s.indexedLabel}
	}
	return s.CacheDelegator.Watch(ctx, key, opts)
}

// promptProgress shortens consistent reads. One asks for etcd's revision and
// waits until the cache has seen it; the cache by itself asks etcd to confirm
// that only every 100 ms.
type promptProgress struct {
	storage.Interface
	requested atomic.Uint64
}

func (p *promptProgress) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	version, err := p.Interface.GetCurrentResourceVersion(ctx)
	if err == nil && p.requested.Swap(version) != version {
		_ = p.RequestWatchProgress(ctx) // the cache asks again
	}
	return version, err
}

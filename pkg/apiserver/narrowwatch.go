package apiserver

import (
	"context"
	"encoding/json"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"
)

// listAttempts bounds how often a watch lists again because its topic changed meanwhile.
const listAttempts = 3

func (s *cachedStorage) topicOf(name types.NamespacedName, set labels.Set) string {
	switch {
	case s.indexedLabel != "":
		return set[s.indexedLabel]
	case name.Namespace != "":
		return name.Namespace
	default:
		return name.Name
	}
}

// subscriberFor returns nil unless the watch is within one topic of a resource that agents follow.
func (s *cachedStorage) subscriberFor(ctx context.Context, wanted storage.SelectionPredicate) *subscriber {
	sub := &subscriber{selector: wanted.Label}
	for _, field := range wanted.Field.Requirements() {
		if field.Field != metav1.ObjectNameField || field.Operator == selection.NotEquals || field.Value == "" || sub.name != "" {
			return nil
		}
		sub.name = field.Value
	}
	_, custom := s.config.NewFunc().(json.Marshaler)
	info, _ := request.RequestInfoFrom(ctx)
	switch {
	case s.indexedLabel != "":
		sub.topic, _ = wanted.Label.RequiresExactMatch(s.indexedLabel)
	case !custom:
	case info.Namespace != "":
		sub.topic = info.Namespace
	case sub.name != "" && s.clusterScoped(sub.name):
		sub.topic = sub.name
	}
	if sub.topic == "" {
		return nil
	}
	return sub
}

// clusterScoped tells by whether an object with no namespace has a key.
func (s *cachedStorage) clusterScoped(name string) bool {
	object := s.config.NewFunc()
	object.(metav1.Object).SetName(name)
	_, err := s.config.KeyFunc(object)
	return err == nil
}

// watchLean returns nil if the watch cache has to serve the watch.
func (s *cachedStorage) watchLean(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	lean, offered := leanWatchFrom(ctx)
	if !offered {
		return nil, nil
	}
	sub := s.subscriberFor(ctx, opts.Predicate)
	if sub == nil {
		return nil, nil
	}
	if err := s.feedFanout(ctx); err != nil {
		return nil, err
	}
	if opts.Predicate.AllowWatchBookmarks {
		lean.bookmark = s.bookmark
	}
	if opts.SendInitialEvents == nil || !*opts.SendInitialEvents {
		// A version that is absent, 0 or malformed is below every floor.
		if sub.since, _ = strconv.ParseUint(opts.ResourceVersion, 10, 64); !s.fanout.subscribe(sub) {
			return nil, nil
		}
		return lean.take(ctx, nil, &s.fanout, sub), nil
	}
	// The cache would find the first objects by walking all of the resource.
	for range listAttempts {
		initial, version, err := s.initialEvents(ctx, key, opts)
		if err != nil {
			return nil, err
		}
		if sub.since = version; s.fanout.subscribe(sub) {
			return lean.take(ctx, initial, &s.fanout, sub), nil
		}
	}
	return nil, nil
}

func (s *cachedStorage) initialEvents(ctx context.Context, key string, opts storage.ListOptions) (events []watch.Event, version uint64, err error) {
	opts.SendInitialEvents, opts.Predicate.Limit, opts.Predicate.Continue = nil, 0, ""
	if opts.ResourceVersion == "" {
		opts.ResourceVersionMatch = ""
	}
	list := s.config.NewListFunc()
	if err := s.GetList(ctx, key, opts, list); err != nil {
		return nil, 0, err
	}
	version = versionOf(list.(metav1.ListInterface))
	err = meta.EachListItem(list, func(object runtime.Object) error {
		// An encoder may set the kind of what it is given, and the items share memory with the cache.
		events = append(events, watch.Event{Type: watch.Added, Object: object.DeepCopyObject()})
		return nil
	})
	if err != nil || !opts.Predicate.AllowWatchBookmarks {
		return events, version, err
	}
	end := s.bookmark(version)
	return append(events, end), version, storage.AnnotateInitialEventsEndBookmark(end.Object)
}

func (s *cachedStorage) bookmark(version uint64) watch.Event {
	object := s.config.NewFunc()
	object.(metav1.Object).SetResourceVersion(strconv.FormatUint(version, 10))
	return watch.Event{Type: watch.Bookmark, Object: object}
}

// feedFanout starts the one watch behind the fanout, unless it runs.
func (s *cachedStorage) feedFanout(ctx context.Context) error {
	s.feeding.Lock()
	defer s.feeding.Unlock()
	if s.fanout.running() {
		return nil
	}
	list := s.config.NewListFunc()
	if err := s.cache.GetList(ctx, s.config.ResourcePrefix, wholeResource(0), list); err != nil {
		return err
	}
	labelsOf := map[types.NamespacedName]labels.Set{}
	err := meta.EachListItem(list, func(item runtime.Object) error {
		object := item.(metav1.Object)
		labelsOf[nameOf(object)] = object.GetLabels()
		return nil
	})
	if err != nil {
		return err
	}
	version := versionOf(list.(metav1.ListInterface))
	s.fanout.begin(version, labelsOf)
	go s.follow(version)
	return nil
}

// follow returns when the cache stops, or no longer has the next event.
func (s *cachedStorage) follow(version uint64) {
	defer s.fanout.end()
	// The cache closes a watch that is slow for a moment.
	for {
		changes, err := s.cache.Watch(context.Background(), s.config.ResourcePrefix, wholeResource(version))
		if err != nil {
			return
		}
		for event := range changes.ResultChan() {
			if event.Type == watch.Error {
				changes.Stop()
				return
			}
			version = s.fanout.publish(event)
		}
	}
}

func wholeResource(version uint64) storage.ListOptions {
	opts := storage.ListOptions{ResourceVersion: strconv.FormatUint(version, 10), Predicate: storage.Everything, Recursive: true}
	opts.Predicate.AllowWatchBookmarks = true
	return opts
}

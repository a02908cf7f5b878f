// Package tracker tells works when objects that they care about change. It
// watches metadata and neither lists nor stores objects, so its memory follows
// what works have asked for and not what the cluster holds.
package tracker

import (
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
)

const (
	// namespacedWatches is how many namespaces of one resource get a watch of
	// their own, which spares the agent other namespaces' events. The rest share one.
	namespacedWatches = 8

	// When many works share an object, a few hear of a change at once and the
	// rest after crowdDelay for each of them, so that a burst costs each one read.
	promptWorks = 4
	crowdDelay  = 5 * time.Millisecond
)

// Key is what a work cares about: one object, or with no name, all that match Selector.
type Key struct {
	Resource  schema.GroupVersionResource
	Namespace string
	Name      string
	Selector  string
	// KeepFinal asks for the last state of an object that gets deleted.
	KeepFinal bool
}

// Change is the latest news of a key. The zero value means that anything may
// have happened.
type Change struct {
	resourceVersion string
	// Final is the deleted object, if the key asked for it.
	Final *unstructured.Unstructured
}

// Since reports whether the change may be newer than the given resource version.
func (c Change) Since(resourceVersion string) bool {
	order, err := resourceversion.CompareResourceVersion(c.resourceVersion, resourceVersion)
	return err != nil || order > 0
}

// Tracker runs a watch for as long as some work has a key in its scope.
type Tracker struct {
	ctx      context.Context
	metadata metadata.Interface
	dynamic  dynamic.Interface
	notify   func(work string, delay time.Duration)
	running  sync.WaitGroup

	mu      sync.Mutex
	streams map[scope]*stream
	works   map[string]*subscriber
}

type subscriber struct {
	keys    map[Key]*stream
	changes map[Key]Change
}

// New returns a Tracker that works until ctx ends. It calls notify, which must
// not block, when Take has something for a work.
func New(ctx context.Context, metadata metadata.Interface, dynamic dynamic.Interface, notify func(work string, delay time.Duration)) *Tracker {
	return &Tracker{ctx: ctx, metadata: metadata, dynamic: dynamic, notify: notify, streams: map[scope]*stream{}, works: map[string]*subscriber{}}
}

// Wait returns once the context has ended and all watches have stopped.
func (t *Tracker) Wait() { t.running.Wait() }

// Watch adds a key to a work's. No change after a read that follows is missed.
func (t *Tracker) Watch(work string, key Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	sub := t.works[work]
	if sub == nil {
		sub = &subscriber{keys: map[Key]*stream{}}
		t.works[work] = sub
	}
	if sub.keys[key] != nil {
		return
	}
	s := t.streamFor(key)
	sub.keys[key] = s
	s.works[key] = append(s.works[key], work)
	if key.Name == "" {
		selector, err := labels.Parse(key.Selector)
		if err != nil {
			selector = labels.Everything()
		}
		s.selectors[key] = selector
	}
}

func (t *Tracker) streamFor(key Key) *stream {
	own := scope{resource: key.Resource, namespace: key.Namespace, whole: key.KeepFinal}
	all := scope{resource: key.Resource, whole: key.KeepFinal}
	for _, candidate := range []scope{own, all} {
		if s := t.streams[candidate]; s != nil {
			return s
		}
	}
	siblings := 0
	for other := range t.streams {
		if other.resource == key.Resource {
			siblings++
		}
	}
	if siblings >= namespacedWatches {
		own = all
	}
	ctx, stop := context.WithCancel(t.ctx)
	s := &stream{scope: own, stop: stop, works: map[Key][]string{}, selectors: map[Key]labels.Selector{}}
	t.streams[own] = s
	t.running.Go(func() { t.run(ctx, s) })
	return s
}

// Keep drops every key of the work but the given ones.
func (t *Tracker) Keep(work string, keys sets.Set[Key]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	sub := t.works[work]
	if sub == nil {
		return
	}
	for key, s := range sub.keys {
		if keys.Has(key) {
			continue
		}
		delete(sub.keys, key)
		if s.works[key] = slices.DeleteFunc(s.works[key], func(name string) bool { return name == work }); len(s.works[key]) == 0 {
			delete(s.works, key)
			delete(s.selectors, key)
		}
		if len(s.works) == 0 {
			s.stop()
			delete(t.streams, s.scope)
		}
	}
	if len(sub.keys) == 0 {
		delete(t.works, work)
	}
}

// Take returns the changes for a work since the last call.
func (t *Tracker) Take(work string) map[Key]Change {
	t.mu.Lock()
	defer t.mu.Unlock()
	sub := t.works[work]
	if sub == nil {
		return nil
	}
	changes := sub.changes
	sub.changes = nil
	return changes
}

func (t *Tracker) changed(s *stream, object metav1.Object, deleted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change := Change{resourceVersion: object.GetResourceVersion()}
	if deleted {
		final, _ := object.(*unstructured.Unstructured)
		change = Change{Final: final}
	}
	t.record(s, Key{Resource: s.resource, Namespace: object.GetNamespace(), Name: object.GetName(), KeepFinal: s.whole}, change)
	for key, selector := range s.selectors {
		if key.Namespace == object.GetNamespace() && selector.Matches(labels.Set(object.GetLabels())) {
			t.record(s, key, Change{})
		}
	}
}

func (t *Tracker) allChanged(s *stream) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key := range s.works {
		t.record(s, key, Change{})
	}
}

func (t *Tracker) record(s *stream, key Key, change Change) {
	for i, work := range s.works[key] {
		sub := t.works[work]
		if sub.changes == nil {
			sub.changes = map[Key]Change{}
		}
		if sub.changes[key].Final == nil || change.Final != nil {
			sub.changes[key] = change
		}
		var delay time.Duration
		if i >= promptWorks {
			delay = time.Duration(len(s.works[key])) * crowdDelay
		}
		t.notify(work, delay)
	}
}

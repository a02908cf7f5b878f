package apiserver

import (
	"slices"
	"strconv"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// maxBacklog is how many events a subscriber may leave unread before it is cut off.
	maxBacklog = 1000
	// maxTopics bounds what is remembered of topics that may be long gone.
	maxTopics = 1 << 17
)

// fanout hands the events of one watch on a whole resource to the agents, each
// of which follows one topic of it. The watch cache would give each a goroutine,
// two buffers and a bookmark every minute.
//
// It keeps no history, only when each topic last changed. A subscriber that has
// missed something is refused, and left to the watch cache.
type fanout struct {
	// topicOf gives the namespace, name or label value that an object goes by.
	topicOf func(types.NamespacedName, labels.Set) string

	mu sync.Mutex
	// Every change after floor and up to position is in changed.
	floor, position uint64
	changed         map[string]uint64
	// labelsOf tells which subscribers saw an object before its change.
	labelsOf    map[types.NamespacedName]labels.Set
	subscribers map[string][]*subscriber
}

// subscriber is one narrow watch.
type subscriber struct {
	topic string
	// name, if set, is the one object wanted.
	name     string
	selector labels.Selector
	since    uint64
	// ready has a value when there is something to take.
	ready chan struct{}

	// The fanout's lock guards these.
	backlog []watch.Event
	ended   bool
}

func versionOf(object interface{ GetResourceVersion() string }) uint64 {
	version, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64) // storage sets it
	return version
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

// begin takes subscribers from now on. It is given the labels of every object at a version.
func (f *fanout) begin(version uint64, labelsOf map[types.NamespacedName]labels.Set) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.floor, f.position, f.labelsOf = version, version, labelsOf
	f.changed, f.subscribers = map[string]uint64{}, map[string][]*subscriber{}
}

// end cuts every subscriber off, and takes no more until begin.
func (f *fanout) end() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, subscribers := range f.subscribers {
		for _, s := range subscribers {
			s.end()
		}
	}
	f.changed, f.labelsOf, f.subscribers = nil, nil, nil
}

func (f *fanout) running() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.subscribers != nil
}

// subscribe reports whether s will get every event after its version.
func (f *fanout) subscribe(s *subscriber) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.subscribers == nil || s.since < max(f.floor, f.changed[s.topic]) {
		return false
	}
	s.ready = make(chan struct{}, 1)
	f.subscribers[s.topic] = append(f.subscribers[s.topic], s)
	return true
}

// unsubscribe returns the events that s has not taken, and the version that it
// has reached with them. That is 0 if it was cut off, or has come no further.
func (f *fanout) unsubscribe(s *subscriber) (events []watch.Event, reached uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if others := slices.DeleteFunc(f.subscribers[s.topic], func(other *subscriber) bool { return other == s }); len(others) > 0 {
		f.subscribers[s.topic] = others
	} else {
		delete(f.subscribers, s.topic)
	}
	if !s.ended && f.position > s.since {
		reached = f.position
	}
	events, s.backlog, s.ended = s.backlog, nil, true
	return events, reached
}

// take returns the waiting events, and whether they are the last.
func (f *fanout) take(s *subscriber) (events []watch.Event, last bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	events, s.backlog = s.backlog, nil
	return events, s.ended
}

// publish passes an event on, and returns its version.
func (f *fanout) publish(event watch.Event) uint64 {
	object := event.Object.(metav1.Object)
	version := versionOf(object)
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.changed) >= maxTopics {
		f.floor, f.changed = f.position, map[string]uint64{}
	}
	f.position = version
	if event.Type == watch.Bookmark {
		return version
	}

	name, after := nameOf(object), labels.Set(object.GetLabels())
	before, existed := f.labelsOf[name]
	exists := event.Type != watch.Deleted
	if exists {
		f.labelsOf[name] = after
	} else {
		delete(f.labelsOf, name)
	}
	topics := []string{f.topicOf(name, after)}
	if earlier := f.topicOf(name, before); existed && earlier != topics[0] {
		topics = append(topics, earlier)
	}
	for _, topic := range topics {
		f.changed[topic] = version
		for _, s := range f.subscribers[topic] {
			if !s.ended && version > s.since && (s.name == "" || s.name == name.Name) {
				s.offer(event, existed && s.selector.Matches(before), exists && s.selector.Matches(after))
			}
		}
	}
	return version
}

// offer queues an event, given whether the subscriber saw the object before it and sees it after.
func (s *subscriber) offer(event watch.Event, saw, sees bool) {
	switch {
	case !saw && !sees:
		return
	// An object that leaves a selection must be sent as it was, which only the watch cache knows.
	case !sees && event.Type != watch.Deleted, len(s.backlog) >= maxBacklog:
		s.end()
		return
	case !saw:
		event.Type = watch.Added
	}
	s.backlog = append(s.backlog, event)
	s.signal()
}

func (s *subscriber) end() {
	s.ended = true
	s.signal()
}

func (s *subscriber) signal() {
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

package apiserver

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// change is a write, with the labels around it; nil where the object is absent.
type change struct {
	name          string
	version       uint64
	before, after labels.Set
}

func (c change) event() watch.Event {
	event, set := watch.Event{Type: watch.Modified}, c.after
	if c.before == nil {
		event.Type = watch.Added
	} else if c.after == nil {
		event.Type, set = watch.Deleted, c.before
	}
	event.Object = &metav1.PartialObjectMetadata{Name: c.name, Labels: set, ResourceVersion: strconv.FormatUint(c.version, 10)}
	return event
}

// owed returns what a Kubernetes watch would have sent to s.
func owed(history []change, s *subscriber) (events []string) {
	for _, c := range history {
		saw, sees := c.before != nil && s.selector.Matches(c.before), c.after != nil && s.selector.Matches(c.after)
		if kind := map[[2]bool]watch.EventType{{false, true}: watch.Added, {true, true}: watch.Modified, {true, false}: watch.Deleted}[[2]bool{saw, sees}]; kind != "" &&
			c.version > s.since && (s.name == "" || s.name == c.name) {
			events = append(events, fmt.Sprint(kind, c.version))
		}
	}
	return events
}

func described(events []watch.Event) (texts []string) {
	for _, event := range events {
		texts = append(texts, fmt.Sprint(event.Type, versionOf(event.Object.(metav1.Object))))
	}
	return texts
}

func newFanoutByOwner() *fanout {
	f := &fanout{topicOf: func(_ types.NamespacedName, set labels.Set) string { return set["owner"] }}
	f.begin(1, map[types.NamespacedName]labels.Set{})
	return f
}

func TestSubscribersMissNothingUnlessTheyAreCutOff(t *testing.T) {
	var refused, cutOff, whole int
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(values ...string) string { return values[random.IntN(len(values))] }
		f, objects, got := newFanoutByOwner(), map[string]labels.Set{}, map[*subscriber][]string{}
		var history []change
		const last = 30
		for version := uint64(2); version <= last; version++ {
			s := &subscriber{topic: pick("a", "b", "c"), name: pick("", "", "x"), since: version + 2 - min(random.Uint64N(6), version)}
			s.selector = labels.SelectorFromSet(labels.Set{"owner": s.topic, pick("owner", "colour"): s.topic})
			if f.subscribe(s) {
				got[s] = nil
			} else {
				refused++
			}

			c := change{name: pick("x", "y", "z", "w"), version: version, after: labels.Set{"owner": pick("a", "a", "b"), "colour": pick("a", "a", "b")}}
			if c.before = objects[c.name]; c.before != nil && random.IntN(2) == 0 {
				c.after = []labels.Set{nil, c.before}[random.IntN(2)]
			}
			objects[c.name], history = c.after, append(history, c)
			f.publish(c.event())
			if _, open := got[s]; open {
				events, _ := f.take(s)
				got[s] = described(events)
			}
		}
		for s, events := range got {
			ended := s.ended
			rest, reached := f.unsubscribe(s)
			events, want := append(events, described(rest)...), owed(history, s)
			if ended {
				cutOff++
				if len(events) >= len(want) || !slices.Equal(events, want[:len(events)]) || reached != 0 {
					t.Fatalf("seed %d: %+v was cut off at %d after %v, of %v", seed, s, reached, events, want)
				}
			} else if whole += len(events); !slices.Equal(events, want) || (reached == last) != (s.since < last) {
				t.Fatalf("seed %d: %+v reached %d with %v, want %v", seed, s, reached, events, want)
			}
		}
		if len(f.subscribers) > 0 {
			t.Fatalf("seed %d: still subscribed: %v", seed, f.subscribers)
		}
	}
	if refused == 0 || cutOff == 0 || whole == 0 {
		t.Errorf("a case never came up: %d refused, %d cut off, %d events in whole streams", refused, cutOff, whole)
	}
}

func TestASubscriberThatDoesNotReadIsCutOffAlone(t *testing.T) {
	f, set := newFanoutByOwner(), labels.Set{"owner": "a"}
	slow, quick := &subscriber{topic: "a", selector: labels.Everything(), since: 1}, &subscriber{topic: "a", selector: labels.Everything(), since: 1}
	if !f.subscribe(slow) || !f.subscribe(quick) {
		t.Fatal("refused")
	}
	for i := range uint64(2 * maxBacklog) {
		f.publish(change{name: fmt.Sprint(i), version: i + 2, after: set}.event())
		if events, last := f.take(quick); len(events) != 1 || last {
			t.Fatalf("event %d: got %d, last: %t", i, len(events), last)
		}
	}
	if events, last := f.take(slow); len(events) != maxBacklog || !last {
		t.Errorf("got %d events, last: %t", len(events), last)
	}
}

func TestForgottenTopicsAreLeftToTheWatchCache(t *testing.T) {
	f := newFanoutByOwner()
	for i := range uint64(maxTopics + 1) {
		f.publish(change{name: "x", version: i + 2, after: labels.Set{"owner": fmt.Sprint(i)}}.event())
	}
	if len(f.changed) > 2 || f.subscribe(&subscriber{topic: "0", since: 1}) || !f.subscribe(&subscriber{topic: "0", since: f.position}) {
		t.Errorf("%d topics are remembered, from version %d", len(f.changed), f.floor)
	}
}

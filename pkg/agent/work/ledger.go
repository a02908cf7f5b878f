package work

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/keymutex"
	workv1 "open-cluster-management.io/api/work/v1"
)

// ledger holds what the two loops share: records, outcomes, and which works
// name which objects.
type ledger struct {
	store Store
	codec codec
	// wake asks the delivery loop to look at a work.
	wake    func(name string)
	writing keymutex.KeyMutex

	mu       sync.Mutex
	records  map[string]*record
	outcomes map[string]*outcome
	claims   map[claimKey][]claim
	// unconfirmed are loaded records that have not been compared with the hub.
	unconfirmed sets.Set[string]
	// disturbed are works that share an object with a work that has changed.
	disturbed sets.Set[string]
}

// claim is one manifest of a work that is not being deleted.
type claim struct {
	*record
	ordinal int
}

func (c claim) manifest() workv1.Manifest { return c.Spec.Workload.Manifests[c.ordinal] }

// precedence puts the earlier claim first, and works that the hub has lost last.
func (c claim) precedence(other claim) int {
	if lost := c.MissingSince != nil; lost != (other.MissingSince != nil) {
		if lost {
			return 1
		}
		return -1
	}
	return cmp.Or(cmp.Compare(c.Since[c.ordinal], other.Since[other.ordinal]), cmp.Compare(c.Name, other.Name), cmp.Compare(c.ordinal, other.ordinal))
}

func newLedger(store Store, wake func(string)) *ledger {
	return &ledger{
		store: store, wake: wake, writing: keymutex.NewHashed(8 * workers),
		records: map[string]*record{}, outcomes: map[string]*outcome{}, claims: map[claimKey][]claim{},
		unconfirmed: sets.New[string](), disturbed: sets.New[string](),
	}
}

// load reads the stored records. A damaged one is left to the hub to replace.
func (l *ledger) load(ctx context.Context) error {
	keys, err := l.store.List(ctx, recordPrefix)
	if err != nil {
		return err
	}
	for _, key := range keys {
		encoded, err := l.store.Get(ctx, key)
		if err != nil {
			return err
		}
		rec, err := l.codec.decode(encoded)
		if errors.Is(err, errNewerFormat) {
			return fmt.Errorf("read the agent's state %s: %w", key, err)
		} else if err != nil {
			logFailure(ctx, err, "Skipping a damaged record; its workload stays, and the hub will send the work again", "key", key)
			continue
		}
		l.restore(rec)
	}
	return nil
}

// restore adds a record from before the agent's start, unless its work is known.
func (l *ledger) restore(rec *record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.records[rec.Name] == nil {
		l.replace(rec.Name, nil, rec)
		l.unconfirmed.Insert(rec.Name)
	}
}

// get returns nil for a record or outcome that does not exist.
func (l *ledger) get(name string) (*record, *outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.records[name], l.outcomes[name]
}

func (l *ledger) all() []*record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.records))
}

// update stores what change makes of a work's record, and only then lets others
// see it. Nil stands for no record, and the same pointer for no change.
func (l *ledger) update(ctx context.Context, name string, change func(old *record) *record) error {
	l.writing.LockKey(name)
	defer func() { _ = l.writing.UnlockKey(name) }() // never fails
	old, _ := l.get(name)
	next := change(old)
	if next == old {
		return nil
	}
	if err := l.persist(ctx, name, next); err != nil {
		return fmt.Errorf("store the desired state on the cluster: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replace(name, old, next)
	if old == nil || next == nil || old.revision != next.revision || old.wanted() != next.wanted() || old.Deleting != next.Deleting || old.Complete != next.Complete {
		l.disturbSharers(old)
		l.disturbSharers(next)
	}
	l.wake(name)
	return nil
}

func (l *ledger) persist(ctx context.Context, name string, rec *record) error {
	if rec == nil {
		return l.store.Delete(ctx, recordPrefix+name)
	}
	encoded, err := l.codec.encode(rec)
	if err != nil {
		return err
	}
	return l.store.Put(ctx, recordPrefix+name, encoded)
}

func (l *ledger) replace(name string, old, next *record) {
	if old != nil {
		for _, id := range old.objects {
			key := id.claimKey()
			if l.claims[key] = slices.DeleteFunc(l.claims[key], func(c claim) bool { return c.record == old }); len(l.claims[key]) == 0 {
				delete(l.claims, key)
			}
		}
	}
	if next == nil {
		delete(l.records, name)
		l.unconfirmed.Delete(name)
		l.disturbed.Delete(name)
		return
	}
	l.records[name] = next
	if !next.Deleting {
		for i, id := range next.objects {
			l.claims[id.claimKey()] = append(l.claims[id.claimKey()], claim{next, i})
		}
	}
}

// disturbSharers wakes the works that want something else of rec's objects.
func (l *ledger) disturbSharers(rec *record) {
	if rec == nil {
		return
	}
	for i, id := range rec.objects {
		for _, other := range l.claims[id.claimKey()] {
			namespace := other.objects[other.ordinal].Namespace
			sameObject := namespace == id.Namespace || namespace == "" || id.Namespace == ""
			if other.Name != rec.Name && sameObject && !bytes.Equal(other.manifest().Raw, claim{rec, i}.manifest().Raw) {
				l.disturbed.Insert(other.Name)
				l.wake(other.Name)
			}
		}
	}
}

// claimsOn returns the claims on an object, by precedence. The namespace is
// empty if the kind has none.
func (l *ledger) claimsOn(key claimKey, namespace string) []claim {
	l.mu.Lock()
	defer l.mu.Unlock()
	var claims []claim
	for _, c := range l.claims[key] {
		if namespace == "" || c.objects[c.ordinal].Namespace == namespace {
			claims = append(claims, c)
		}
	}
	slices.SortFunc(claims, claim.precedence)
	return claims
}

// takeDisturbed reports, once, that a sharer of the work has changed.
func (l *ledger) takeDisturbed(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.disturbed.Delete(name)
	return l.disturbed.Has(name)
}

// confirm notes that a work's record has been compared with the hub.
func (l *ledger) confirm(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unconfirmed.Has(name) {
		l.unconfirmed.Delete(name)
		l.wake(name)
	}
}

func (l *ledger) confirmed(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.unconfirmed.Has(name)
}

func (l *ledger) publish(name string, result *outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outcomes[name] = result
}

// dropOutcome forgets the outcome of a work that has no record any more.
func (l *ledger) dropOutcome(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.records[name] == nil {
		delete(l.outcomes, name)
	}
}

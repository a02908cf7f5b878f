package placement

import (
	"context"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/pkg/scheduler"
)

// ledger keeps a running count of the Placements on each cluster. It learns of
// a choice before that is written, so Placements that are scheduled at the
// same time still balance against each other.
type ledger struct {
	mu sync.Mutex
	// selected holds sorted names. It is nil until the ledger is loaded.
	selected map[client.ObjectKey][]string
	usage    scheduler.Usage
}

// load reads the decisions that stand at start. Later calls do nothing.
func (l *ledger) load(ctx context.Context, reader client.Reader) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.selected != nil {
		return nil
	}
	selected, err := decisions.Selections(ctx, reader)
	if err != nil {
		return err
	}
	l.selected, l.usage = map[client.ObjectKey][]string{}, scheduler.Usage{}
	for key, clusters := range selected {
		l.replace(key, clusters)
	}
	return nil
}

func (l *ledger) record(key client.ObjectKey, clusters []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replace(key, clusters)
}

// choose completes a pass whose selection so far is current.
func (l *ledger) choose(key client.ObjectKey, current []string, shortlist *scheduler.Shortlist) scheduler.Result {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.replace(key, current)
	result := shortlist.Choose(l.usage)
	l.replace(key, result.Selected)
	return result
}

func (l *ledger) replace(key client.ObjectKey, clusters []string) {
	added, removed := difference(l.selected[key], clusters)
	for _, name := range added {
		l.usage[name]++
	}
	for _, name := range removed {
		if l.usage[name]--; l.usage[name] == 0 {
			delete(l.usage, name)
		}
	}
	l.selected[key] = clusters
	if len(clusters) == 0 {
		delete(l.selected, key)
	}
}

// difference compares two sorted lists.
func difference(before, after []string) (added, removed []string) {
	for len(before) > 0 && len(after) > 0 {
		switch {
		case before[0] == after[0]:
			before, after = before[1:], after[1:]
		case before[0] < after[0]:
			removed, before = append(removed, before[0]), before[1:]
		default:
			added, after = append(added, after[0]), after[1:]
		}
	}
	return append(added, after...), append(removed, before...)
}

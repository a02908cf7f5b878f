package addon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/state"
)

const ledgerKey = "addons/objects"

// object names something on the cluster.
type object struct {
	Resource  string `json:"resource"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// For tells the object of a hub resource from that of a later namesake.
	For types.UID `json:"for,omitempty"`
}

// ledger lists the objects that the agent has made, so that it can clear up
// after a restart without searching the cluster, or touching another agent's.
type ledger struct {
	store   state.Store
	loaded  bool
	objects []object
}

// record adds the objects of the duties. It comes before they are made.
func (l *ledger) record(ctx context.Context, duties map[duty]bool) error {
	if !l.loaded {
		content, err := l.store.Get(ctx, ledgerKey)
		if err == nil {
			err = json.Unmarshal(content, &l.objects)
		}
		if err != nil && !errors.Is(err, state.ErrNotFound) {
			return fmt.Errorf("read %s in the agent's state: %w", ledgerKey, err)
		}
		l.loaded = true
	}
	objects := slices.Clone(l.objects)
	for d := range duties {
		if o := d.object(); o.Resource != leases && !slices.Contains(objects, o) {
			objects = append(objects, o)
		}
	}
	return l.save(ctx, objects)
}

// sweep offers remove each object that no duty has, and forgets those that it takes.
func (l *ledger) sweep(ctx context.Context, duties map[duty]bool, remove func(object) (bool, error)) error {
	wanted := map[object]bool{}
	for d := range duties {
		wanted[d.object()] = true
	}
	var errs []error
	kept := slices.DeleteFunc(slices.Clone(l.objects), func(o object) bool {
		if wanted[o] {
			return false
		}
		taken, err := remove(o)
		errs = append(errs, err)
		return taken && err == nil
	})
	return errors.Join(append(errs, l.save(ctx, kept))...)
}

func (l *ledger) save(ctx context.Context, objects []object) (err error) {
	switch {
	case slices.Equal(objects, l.objects):
		return nil
	case len(objects) == 0:
		err = l.store.Delete(ctx, ledgerKey)
	default:
		content, _ := json.Marshal(objects) // strings always encode
		err = l.store.Put(ctx, ledgerKey, content)
	}
	if err != nil {
		return fmt.Errorf("write %s in the agent's state: %w", ledgerKey, err)
	}
	l.objects = objects
	return nil
}

package registration

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/state"
)

// keeper holds the credential in memory and writes each change through.
type keeper struct {
	bundle state.Bundle

	mu      sync.Mutex
	current credential
}

func (k *keeper) get() credential {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.current
}

// load reads the stored credential and settles the two names: given ones win,
// then stored ones, then new ones.
func (k *keeper) load(ctx context.Context, clusterName, agentID string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	files, err := k.bundle.Load(ctx)
	if err != nil {
		return problem(SpokeUnavailable, "cannot read the agent's credential in %s: %v", k.bundle, err)
	}
	loaded, err := decodeCredential(files)
	if err != nil {
		return fatalError{fmt.Errorf("cannot use the agent's credential in %s: %w", k.bundle, err)}
	}
	if clusterName != "" && clusterName != loaded.clusterName {
		if loaded.certificate() != nil {
			return fatalError{fmt.Errorf("%s holds the credential of cluster %s, not %s: correct --cluster-name, give this agent its own --state-dir or --namespace, or delete that credential to join under the new name",
				k.bundle, loaded.clusterName, clusterName)}
		}
		loaded = credential{Format: recordFormat, agentID: loaded.agentID}
	}
	loaded.clusterName = cmp.Or(clusterName, loaded.clusterName, k.current.clusterName, string(uuid.NewUUID()))
	loaded.agentID = cmp.Or(agentID, loaded.agentID, k.current.agentID, string(uuid.NewUUID()))
	k.current = loaded
	return nil
}

// update applies a change, which takes effect only if it could be stored.
func (k *keeper) update(ctx context.Context, change func(*credential)) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	next := k.current
	change(&next)
	files, err := next.encode()
	if err != nil {
		return err
	}
	if !maps.EqualFunc(files, next.stored, bytes.Equal) {
		// A shutdown must not leave it in doubt whether a new key was stored.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), contactTimeout)
		defer cancel()
		if err := k.bundle.Save(ctx, files); err != nil {
			return problem(SpokeUnavailable, "cannot store the agent's credential in %s: %v", k.bundle, err)
		}
	}
	next.stored = files
	k.current = next
	return nil
}

// note applies a change that must hold even while the store is out of reach.
// The next successful write carries it.
func (k *keeper) note(ctx context.Context, change func(*credential)) {
	if k.update(ctx, change) != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		change(&k.current)
	}
}

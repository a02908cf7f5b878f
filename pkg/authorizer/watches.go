package authorizer

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	toolscache "k8s.io/client-go/tools/cache"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

type watch struct {
	agent  user.Info
	cancel context.CancelFunc
}

// watches holds the open watches of agents, by cluster.
type watches struct {
	mu        sync.Mutex
	byCluster map[string]sets.Set[*watch]
}

func (ws *watches) add(cluster string, w *watch) (remove func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byCluster == nil {
		ws.byCluster = map[string]sets.Set[*watch]{}
	}
	if ws.byCluster[cluster] == nil {
		ws.byCluster[cluster] = sets.New[*watch]()
	}
	ws.byCluster[cluster].Insert(w)
	return func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		if ws.byCluster[cluster].Delete(w).Len() == 0 {
			delete(ws.byCluster, cluster)
		}
	}
}

func (ws *watches) end(cluster string, lostAccess func(agent user.Info) bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for w := range ws.byCluster[cluster] {
		if lostAccess(w.agent) {
			w.cancel()
		}
	}
}

// Guard calls end if an agent or add-on loses its access before release, and
// fails if it already has. Other callers are not followed.
func (a *Authorizer) Guard(ctx context.Context, caller user.Info, end func()) (release func(), err error) {
	cluster, ok := clusterOf(caller)
	if !ok {
		return func() {}, nil
	}
	release = a.watches.add(cluster, &watch{agent: caller, cancel: end})
	// Access may have ended between authorization and the line above.
	if err := a.checkAccess(ctx, cluster, caller); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// Watch follows the clusters, to end the open watches of an agent that is
// denied, removed or replaced. Every replica of the hub must call it.
func (a *Authorizer) Watch(ctx context.Context, informers cache.Informers) error {
	informer, err := informers.GetInformer(ctx, &clusterv1.ManagedCluster{}, cache.BlockUntilSynced(false))
	if err != nil {
		return fmt.Errorf("watch clusters: %w", err)
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		UpdateFunc: func(oldObject, newObject any) {
			old, cluster := oldObject.(*clusterv1.ManagedCluster), newObject.(*clusterv1.ManagedCluster)
			if old.Spec.HubAcceptsClient != cluster.Spec.HubAcceptsClient || standing.Binding(old) != standing.Binding(cluster) {
				a.watches.end(cluster.Name, func(agent user.Info) bool { return access(cluster, agent) != nil })
			}
		},
		DeleteFunc: func(object any) {
			if name, err := toolscache.DeletionHandlingObjectToName(object); err == nil {
				a.watches.end(name.Name, func(user.Info) bool { return true })
			}
		},
	})
	if err != nil {
		return fmt.Errorf("watch clusters: %w", err)
	}
	return nil
}

package replicaset

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// spacingPerCluster is far above what a pass costs for each cluster, so passes
// take the same small share of the hub's time at any size.
const spacingPerCluster = 20 * time.Microsecond

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

type reconciler struct {
	// client reads from the cache, and live does not.
	client client.Client
	live   client.Reader
	now    func() time.Time

	mu       sync.RWMutex
	trackers map[client.ObjectKey]*tracker
}

// news is what has happened to a set since its tracker last looked.
type news struct {
	works      []workEvent
	clusters   sets.Set[string]
	placements bool
}

type workEvent struct {
	work *workv1.ManifestWork
	gone bool
}

// inbox passes news from the event handlers to a tracker.
type inbox struct {
	mu   sync.Mutex
	news news
	// ignoreClusters is true while no cluster's details matter to the set.
	ignoreClusters bool
	spacing        time.Duration
}

// take empties the inbox. It listens to clusters until told otherwise, so that
// a change during a pass is not missed.
func (i *inbox) take() news {
	i.mu.Lock()
	defer i.mu.Unlock()
	taken := i.news
	i.news, i.ignoreClusters = news{}, false
	return taken
}

func (i *inbox) tune(clusters int, ignoreClusters bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.spacing, i.ignoreClusters = time.Duration(clusters)*spacingPerCluster, ignoreClusters
}

// track returns the set's tracker. A new one listens before it lists, so it
// misses nothing.
func (r *reconciler) track(ctx context.Context, set *workset.Set) (*tracker, error) {
	key := client.ObjectKeyFromObject(set)
	if t := r.tracker(key); t != nil && t.set.UID == set.UID {
		return t, nil
	}
	t := newTracker(r, set)
	r.mu.Lock()
	r.trackers[key] = t
	r.mu.Unlock()

	var works workv1.ManifestWorkList
	if err := r.client.List(ctx, &works, client.MatchingFields{worksBySet: workset.ID(key)}, client.UnsafeDisableDeepCopy); err != nil {
		r.forget(key)
		return nil, fmt.Errorf("list the works of %s: %w", key, err)
	}
	for i := range works.Items {
		t.observe(&works.Items[i])
	}
	return t, nil
}

func (r *reconciler) tracker(key client.ObjectKey) *tracker {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.trackers[key]
}

func (r *reconciler) forget(key client.ObjectKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.trackers, key)
}

// tell adds news for a set. A set without a tracker needs none: its first pass
// is still to come, and reads everything.
func (r *reconciler) tell(q queue, key client.ObjectKey, add func(*news)) {
	t := r.tracker(key)
	if t == nil {
		return
	}
	t.inbox.mu.Lock()
	add(&t.inbox.news)
	spacing := t.inbox.spacing
	t.inbox.mu.Unlock()
	q.AddAfter(reconcile.Request{NamespacedName: key}, spacing)
}

func (r *reconciler) workEvents() handler.EventHandler {
	tell := func(q queue, work client.Object, gone bool) {
		if key, ok := workset.ParseID(work.GetLabels()[setLabel]); ok {
			r.tell(q, key, func(n *news) { n.works = append(n.works, workEvent{work.(*workv1.ManifestWork), gone}) })
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { tell(q, e.Object, false) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { tell(q, e.Object, true) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			if e.ObjectOld.GetLabels()[setLabel] != e.ObjectNew.GetLabels()[setLabel] {
				tell(q, e.ObjectOld, true)
			}
			tell(q, e.ObjectNew, false)
		},
	}
}

func (r *reconciler) placementEvents(placementName func(client.Object) string) handler.EventHandler {
	tell := func(ctx context.Context, q queue, object client.Object) {
		var list workv1alpha1.ManifestWorkReplicaSetList
		err := r.client.List(ctx, &list, client.InNamespace(object.GetNamespace()),
			client.MatchingFields{setsByPlacement: placementName(object)}, client.UnsafeDisableDeepCopy)
		if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot find the sets of a Placement", "namespace", object.GetNamespace(), "name", placementName(object))
		}
		for i := range list.Items {
			r.tell(q, client.ObjectKeyFromObject(&list.Items[i]), func(n *news) { n.placements = true })
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { tell(ctx, q, e.Object) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { tell(ctx, q, e.Object) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) {
			if placementName(e.ObjectOld) != placementName(e.ObjectNew) {
				tell(ctx, q, e.ObjectOld)
			}
			tell(ctx, q, e.ObjectNew)
		},
	}
}

func (r *reconciler) clusterEvents() handler.EventHandler {
	tell := func(q queue, cluster string) {
		for _, key := range r.listeningToClusters() {
			r.tell(q, key, func(n *news) {
				if n.clusters == nil {
					n.clusters = sets.New[string]()
				}
				n.clusters.Insert(cluster)
			})
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { tell(q, e.Object.GetName()) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { tell(q, e.Object.GetName()) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			if clusterChanged(e.ObjectOld.(*clusterv1.ManagedCluster), e.ObjectNew.(*clusterv1.ManagedCluster)) {
				tell(q, e.ObjectNew.GetName())
			}
		},
	}
}

func (r *reconciler) listeningToClusters() []client.ObjectKey {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var keys []client.ObjectKey
	for key, t := range r.trackers {
		t.inbox.mu.Lock()
		if !t.inbox.ignoreClusters {
			keys = append(keys, key)
		}
		t.inbox.mu.Unlock()
	}
	return keys
}

// clusterChanged ignores heartbeats. The generation covers taints and deletion.
func clusterChanged(before, after *clusterv1.ManagedCluster) bool {
	return before.Generation != after.Generation || before.UID != after.UID ||
		(before.DeletionTimestamp == nil) != (after.DeletionTimestamp == nil) ||
		!maps.Equal(before.Labels, after.Labels) ||
		!slices.Equal(before.Status.ClusterClaims, after.Status.ClusterClaims)
}

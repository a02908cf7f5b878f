package work

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	clusterv1client "open-cluster-management.io/api/client/cluster/clientset/versioned/typed/cluster/v1"
	workv1client "open-cluster-management.io/api/client/work/clientset/versioned/typed/work/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// hubTimeout bounds the hub loop's dealings with one work.
const hubTimeout = 30 * time.Second

// session is the hub loop for one call of Follow.
type session struct {
	*Engine
	works    workv1client.ManifestWorkInterface
	clusters clusterv1client.ManagedClusterInterface
	events   corev1client.EventInterface
	cluster  cache.SharedIndexInformer
	mirror   *mirror
	inbox    workqueue.TypedRateLimitingInterface[string]
	// paces maps names to the *rate.Limiter of their status writes.
	paces sync.Map
}

// Follow takes the desired state from hub and reports to it, until ctx ends.
// It may be called again once it has returned.
func (e *Engine) Follow(ctx context.Context, hub Hub) error {
	select {
	case <-ctx.Done():
		return nil
	case <-e.loaded:
	}
	s, err := e.newSession(hub)
	if err != nil {
		return fmt.Errorf("connect to the hub: %w", err)
	}
	defer s.inbox.ShutDown()
	var running sync.WaitGroup
	defer running.Wait()

	for failures := 0; ; failures++ {
		version, err := s.mirror.list(ctx)
		if err == nil {
			failures = 0
			// Until the first list, every work would look lost.
			if e.hub.Swap(s) != s {
				running.Go(func() { s.run(ctx) })
			}
			err = s.mirror.watch(ctx, version)
		}
		klog.FromContext(ctx).V(1).Info("Lost track of the hub's works", "err", err)
		if failures == 5 {
			logFailure(ctx, err, "Cannot list the works on the hub; those delivered stay in force")
		}
		if !sleep(ctx, retryDelay(min(failures, 5))) {
			return nil
		}
	}
}

func (e *Engine) newSession(hub Hub) (*session, error) {
	config := unthrottled(hub.Config)
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	works, errWorks := workv1client.NewForConfigAndClient(config, httpClient)
	clusters, errClusters := clusterv1client.NewForConfigAndClient(config, httpClient)
	core, errCore := corev1client.NewForConfigAndClient(config, httpClient)
	if err := errors.Join(errWorks, errClusters, errCore); err != nil {
		return nil, err
	}
	s := &session{
		Engine: e, cluster: hub.Cluster, inbox: newQueue(),
		works: works.ManifestWorks(e.config.ClusterName), clusters: clusters.ManagedClusters(), events: core.Events(e.config.ClusterName),
	}
	s.mirror = newMirror(s.works, s.inbox.Add)
	return s, nil
}

func (s *session) run(ctx context.Context) {
	registration, err := s.cluster.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { s.reviewRetention() },
		UpdateFunc: func(any, any) { s.reviewRetention() },
	})
	if err == nil { // It fails only once the informer has stopped.
		defer func() { _ = s.cluster.RemoveEventHandler(registration) }()
	}
	for _, rec := range s.ledger.all() {
		s.inbox.Add(rec.Name)
	}
	process(ctx, s.inbox, func(ctx context.Context, name string) error {
		ctx, cancel := context.WithTimeout(ctx, hubTimeout)
		defer cancel()
		if name == retentionItem {
			return s.syncRetention(ctx)
		}
		return s.sync(ctx, name)
	}, "Cannot bring a work up to date with the hub")
}

// sync takes in what the hub wants of one work, and reports how that went.
func (s *session) sync(ctx context.Context, name string) error {
	work, departed := s.mirror.get(name)
	if departed != nil {
		if err := s.ledger.update(ctx, name, func(old *record) *record { return deletion(old, departed) }); err != nil {
			return err
		}
		s.mirror.forget(departed)
	}
	if rec, _ := s.ledger.get(name); rec != nil && !rec.wanted() {
		defer s.reviewRetention()
	}
	var err error
	switch {
	case work == nil:
		err = s.syncMissing(ctx, name)
	case work.DeletionTimestamp != nil:
		err = s.syncDeleted(ctx, work)
	default:
		err = s.syncWanted(ctx, work)
	}
	if err == nil {
		s.ledger.confirm(name)
	}
	return err
}

func (s *session) syncWanted(ctx context.Context, work *hubWork) error {
	if !slices.Contains(work.Finalizers, workv1.ManifestWorkFinalizer) {
		if err := s.setFinalizers(ctx, work, append(slices.Clone(work.Finalizers), workv1.ManifestWorkFinalizer)); err != nil {
			return err
		}
		if work, _ = s.mirror.get(work.Name); work == nil || work.DeletionTimestamp != nil || !slices.Contains(work.Finalizers, workv1.ManifestWorkFinalizer) {
			return nil
		}
	}
	if err := s.ledger.update(ctx, work.Name, func(old *record) *record { return intake(old, work) }); err != nil {
		return errors.Join(err, s.writeStatus(ctx, work, stalledStatus(work, err.Error())))
	}
	switch rec, result := s.ledger.get(work.Name); {
	case rec == nil:
		return nil
	case rec.Deleting:
		if result == nil || len(result.blockers) == 0 {
			return nil
		}
		return s.writeStatus(ctx, work, stalledStatus(work, "An earlier work of this name is still being removed: "+summarize(result.blockers)))
	case held(rec, work):
		return s.writeStatus(ctx, work, heldStatus(work, rec))
	case result == nil || result.revision != rec.revision:
		return nil
	case result.failure != "":
		return s.writeStatus(ctx, work, stalledStatus(work, result.failure))
	case result.removing && len(result.blockers) > 0:
		return s.writeStatus(ctx, work, stalledStatus(work, "Its AppliedManifestWork was deleted, and the objects must go before they are applied again: "+summarize(result.blockers)))
	case result.removing:
		return nil
	default:
		return s.writeStatus(ctx, work, deliveredStatus(work, result))
	}
}

// intake returns the record for a work that the hub wants.
func intake(old *record, work *hubWork) *record {
	switch {
	case old != nil && old.Deleting:
		return old // The removal finishes first, under its own delete option.
	case old == nil || old.Spec == nil || old.UID != work.UID:
		return successor(old, work)
	case old.Complete && !equality.Semantic.DeepEqual(old.Spec.DeleteOption, work.Spec.DeleteOption):
		return old.with(func(r *record) {
			r.Spec, r.MissingSince = new(*r.Spec), nil
			r.Spec.DeleteOption = work.Spec.DeleteOption
		})
	case old.revision != work.revision() && !old.Complete && !held(old, work):
		return successor(old, work)
	case old.MissingSince != nil:
		return old.with(func(r *record) { r.MissingSince = nil })
	default:
		return old
	}
}

// held reports whether the hub shows an older spec than the cluster runs, as
// after a restore, and no admin has edited or confirmed it since.
func held(rec *record, work *hubWork) bool {
	if rec.UID != work.UID || work.Generation >= rec.Generation || work.specHash == rec.SpecHash || rec.Complete {
		return false
	}
	hold := meta.FindStatusCondition(work.Status.Conditions, wire.WorkHeld)
	edited := hold != nil && hold.ObservedGeneration < work.Generation
	return !edited && work.Annotations[confirmAnnotation] != confirmation(rec)
}

// confirmation names the spec to be given up, so that the annotation cannot
// come back with a later backup and give up another.
func confirmation(rec *record) string { return digest(rec.revision)[:8] }

// deletion returns the record for a work that somebody deleted.
func deletion(old *record, work *hubWork) *record {
	if old == nil || old.Deleting || old.Spec != nil && old.UID != work.UID {
		return old
	}
	if old.Spec == nil {
		old = successor(old, work)
	}
	return old.with(func(r *record) {
		r.Deleting, r.Spec = true, new(*r.Spec)
		// The last word on what stays may never have been applied. Deleting raises
		// the generation, so one that is not higher may come from a backup.
		if work.Generation > r.Generation || r.Spec.DeleteOption == nil {
			r.Spec.DeleteOption, r.Spec.ManifestConfigs = work.Spec.DeleteOption, work.Spec.ManifestConfigs
		}
	})
}

func (s *session) syncDeleted(ctx context.Context, work *hubWork) error {
	finalizers := slices.DeleteFunc(slices.Clone(work.Finalizers), func(name string) bool { return name == workv1.ManifestWorkFinalizer })
	waitsForAgent := len(finalizers) < len(work.Finalizers)
	err := s.ledger.update(ctx, work.Name, func(old *record) *record {
		if _, result := s.ledger.get(work.Name); old == nil && waitsForAgent && (result == nil || result.UID != work.UID) {
			old = &record{Name: work.Name} // Another agent may have applied it.
		}
		return deletion(old, work)
	})
	if err != nil {
		return errors.Join(err, s.writeStatus(ctx, work, deletingStatus(work, err.Error())))
	}
	rec, result := s.ledger.get(work.Name)
	switch {
	case rec != nil && rec.Deleting && result != nil && result.removing && len(result.blockers) > 0:
		return s.writeStatus(ctx, work, deletingStatus(work, summarize(result.blockers)))
	case rec != nil && rec.Deleting, !waitsForAgent:
		return nil
	}
	if status := deletingStatus(work, "The workload is removed; the work waits for its other finalizers"); len(finalizers) > 0 && !sameStatus(work, status) {
		return s.writeStatus(ctx, work, status) // and come back for the finalizer
	}
	if err := s.setFinalizers(ctx, work, finalizers); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// syncMissing keeps the workload of a work that went without being deleted.
func (s *session) syncMissing(ctx context.Context, name string) error {
	s.paces.Delete(name)
	s.ledger.dropOutcome(name)
	defer s.reviewRetention()
	err := s.ledger.update(ctx, name, func(old *record) *record {
		if old == nil || old.Deleting || old.MissingSince != nil {
			return old
		}
		return old.with(func(r *record) { r.MissingSince = new(metav1.Now().Rfc3339Copy()) })
	})
	rec, _ := s.ledger.get(name)
	if err != nil || rec == nil || !rec.retained() || s.config.EvictionGracePeriod == 0 {
		return err
	}
	if left := s.config.EvictionGracePeriod - time.Since(rec.MissingSince.Time); left > 0 {
		s.inbox.AddAfter(name, left)
		return nil
	}
	return s.prune(ctx, name)
}

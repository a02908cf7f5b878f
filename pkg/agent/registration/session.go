package registration

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

// session is the work of an accepted agent over one connection. It does not
// outlive a broken one: the next session lists afresh, so it catches up at once
// and is not misled by a hub that was restored to older resource versions.
type session struct {
	*Registrar
	conn     *connection
	hub      hubEntry
	name     string
	informer cache.SharedIndexInformer

	leaseDue, reportDue, namespacesDue, renewalDue, renewed signal

	// leaseHeld is false until the lease is renewed, and while that fails. The
	// agent must not claim to be available then, or it would fight the hub.
	leaseHeld atomic.Bool
	// renewalFailure and namespaces are results for the next report.
	renewalFailure atomic.Pointer[string]
	namespaces     atomic.Pointer[map[string]metav1.Condition]
}

func newSession(r *Registrar, conn *connection, hub hubEntry) *session {
	name := r.keeper.get().clusterName
	source := cache.NewListWatchFromClient(conn.clusters.RESTClient(), "managedclusters", "", fields.OneTermEqualSelector("metadata.name", name))
	return &session{
		Registrar: r, conn: conn, hub: hub, name: name,
		informer: cache.NewSharedIndexInformer(source, &clusterv1.ManagedCluster{}, 0, nil),
		leaseDue: newSignal(), reportDue: r.inventory.changed, namespacesDue: newSignal(), renewalDue: newSignal(), renewed: newSignal(),
	}
}

// run returns when the session is over, and tells whether that is because the
// certificate or the trust was renewed. While draining, only the works are within reach.
func (s *session) run(ctx context.Context, draining bool) (renewed bool) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	// Neither call fails on an informer that has not started.
	_ = s.informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, _ *cache.Reflector, err error) {
		klog.FromContext(ctx).V(1).Info("Cannot watch the ManagedCluster", "err", err)
	})
	_, _ = s.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { s.reportDue.raise() },
		UpdateFunc: func(old, current any) {
			s.clusterChanged(old.(*clusterv1.ManagedCluster), current.(*clusterv1.ManagedCluster))
		},
		DeleteFunc: func(any) { s.conn.doubtful.raise() },
	})
	running.Go(func() { s.informer.RunWithContext(ctx) })
	running.Go(func() { s.config.Delivery.Follow(ctx, s.conn.config, s.informer) })
	if !draining && s.config.AddOns != nil {
		link := Link{ClusterName: s.name, Config: s.conn.config, Cluster: s.informer, Endpoint: s.hub.Cluster, Certificate: s.keeper.get().certificate()}
		running.Go(func() { s.config.AddOns(ctx, link) })
	}
	if !draining {
		running.Go(func() { s.config.Tunnel.Listen(ctx, s.name, s.conn.direct, s.conn.transport) })
		for _, duty := range []func(context.Context){s.holdLease, s.report, s.manageNamespaces, s.renewCertificate, s.followAuthorities} {
			running.Go(func() {
				if cache.WaitFor(ctx, "", s.informer.HasSyncedChecker()) {
					duty(ctx)
				}
			})
		}
	}

	for {
		select {
		case <-ctx.Done():
			return false
		case <-s.renewed:
			return true
		case <-s.conn.broken:
			return false
		case <-s.conn.doubtful:
		}
		// A refusal here raises the signal again, so a draining session keeps asking.
		if cluster, err := s.askHub(ctx, s.conn, requestTimeout); err != nil || draining != (cluster == nil) {
			return false
		}
		pause(ctx, time.Second)
	}
}

func (s *session) clusterChanged(old, current *clusterv1.ManagedCluster) {
	if !accepted(current) || old.UID != current.UID {
		s.conn.doubtful.raise()
	}
	expired := availability(current) == metav1.ConditionUnknown && availability(old) != metav1.ConditionUnknown
	if expired {
		s.leaseHeld.Store(false)
	}
	if expired || old.Spec.LeaseDurationSeconds != current.Spec.LeaseDurationSeconds {
		s.leaseDue.raise()
	}
	if !managedNamespaces(old).Equal(managedNamespaces(current)) {
		s.namespacesDue.raise()
	}
	s.reportDue.raise()
}

// cluster returns the cached ManagedCluster, which must not be changed, or nil.
func (s *session) cluster() *clusterv1.ManagedCluster {
	item, _, _ := s.informer.GetStore().GetByKey(s.name)
	cluster, _ := item.(*clusterv1.ManagedCluster)
	return cluster
}

// complain reports a duty that keeps failing on a connection that works.
func (s *session) complain(ctx context.Context, failing *trouble, duty string, err error) {
	if failing.age() >= 2*patience && ctx.Err() == nil {
		s.announce(ctx, problem(Failing, "cannot %s on the hub: %v", duty, err))
	}
}

package registration

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// holdLease renews the lease, which the hub creates, once per lease duration.
func (s *session) holdLease(ctx context.Context) {
	var lease *coordinationv1.Lease
	var failing trouble
	for ctx.Err() == nil {
		var err error
		if lease, err = s.renewLease(ctx, lease); err != nil {
			lease = nil
			s.leaseHeld.Store(false)
			s.complain(ctx, &failing, "renew the lease", err)
			pause(ctx, failing.retryIn())
			continue
		}
		failing.clear()
		if !s.leaseHeld.Swap(true) {
			s.reportDue.raise()
		}
		duration := standing.DefaultLeaseSeconds * time.Second
		if cluster := s.cluster(); cluster != nil && cluster.Spec.LeaseDurationSeconds > 0 {
			duration = time.Duration(cluster.Spec.LeaseDurationSeconds) * time.Second
		}
		s.leaseDue.await(ctx, wait.Jitter(duration, 0.25))
	}
}

// renewLease writes over the last known lease, which saves the hub a read.
func (s *session) renewLease(ctx context.Context, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	leases := s.conn.leases.Leases(s.name)
	if lease == nil {
		var err error
		if lease, err = leases.Get(ctx, standing.LeaseName, metav1.GetOptions{}); err != nil {
			return nil, err
		}
	}
	lease.Spec.RenewTime = new(metav1.NowMicro())
	return leases.Update(ctx, lease, metav1.UpdateOptions{})
}

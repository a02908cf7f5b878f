package simulator

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// managedCluster is the part of a ManagedCluster that the cluster reads.
type managedCluster struct {
	header
	Spec struct {
		LeaseDurationSeconds int32   `json:"leaseDurationSeconds"`
		Taints               []taint `json:"taints"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

type taint struct {
	Key string `json:"key"`
}

func (m *managedCluster) is(conditionType string) bool {
	return meta.IsStatusConditionTrue(m.Status.Conditions, conditionType)
}

func (m *managedCluster) leaseDuration() time.Duration {
	return time.Duration(cmp.Or(m.Spec.LeaseDurationSeconds, standing.DefaultLeaseSeconds)) * time.Second
}

// keepAlive follows the ManagedCluster and, once that is accepted, keeps its
// status and its lease up to date.
func (s *session) keepAlive(ctx context.Context) error {
	updates := s.watchCluster(ctx)
	var current *managedCluster
	var renew, flap <-chan time.Time
	for {
		var err error
		select {
		case <-ctx.Done():
			return nil
		case update := <-updates:
			if renew != nil && update.leaseDuration() != current.leaseDuration() {
				renew = time.After(0)
			}
			if current = update; renew == nil && current.is(clusterv1.ManagedClusterConditionHubAccepted) {
				s.watchTheRest(ctx)
				renew, flap = time.After(time.Until(s.nextRenewal)), s.nextFlap()
			}
			err = s.reportHealth(ctx, current)
		case <-flap:
			s.down, flap = s.joined && !s.down, s.nextFlap()
			err = s.reportHealth(ctx, current)
		case <-renew:
			err = s.renewLease(ctx, current.leaseDuration())
			renew = time.After(time.Until(s.nextRenewal))
		}
		if err != nil {
			return err
		}
	}
}

// watchCluster returns a channel that holds the latest unread ManagedCluster.
func (s *session) watchCluster(ctx context.Context) <-chan *managedCluster {
	updates := make(chan *managedCluster, 1)
	own := jsonSource[managedCluster]("the cluster", clustersPath)
	own.fieldSelector = "metadata.name=" + s.name
	follow(ctx, s, own, func(_ context.Context, change watch.EventType, update *managedCluster) error {
		if change == watch.Deleted {
			return errRemoved
		}
		select {
		case <-updates:
		default:
		}
		updates <- update
		return nil
	})
	return updates
}

func (s *session) nextFlap() <-chan time.Time {
	if !s.flapping {
		return nil
	}
	return time.After(around(s.fleet.opts.FlapInterval))
}

// reportHealth takes the next of the stock agent's two status writes, if one is due.
func (s *session) reportHealth(ctx context.Context, current *managedCluster) error {
	if !current.is(clusterv1.ManagedClusterConditionHubAccepted) {
		return nil
	}
	unknown := meta.IsStatusConditionPresentAndEqual(current.Status.Conditions, clusterv1.ManagedClusterConditionAvailable, metav1.ConditionUnknown)
	if unknown && !s.unknown && s.joined {
		s.fleet.markedUnknown.Add(1)
	}
	s.unknown = unknown

	status := clusterv1.ManagedClusterStatus{Conditions: slices.Clone(current.Status.Conditions)}
	switch {
	case !current.is(clusterv1.ManagedClusterConditionJoined):
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: clusterv1.ManagedClusterConditionJoined, Status: metav1.ConditionTrue,
			Reason: "ManagedClusterJoined", Message: "The simulated cluster has joined.",
		})
	case meta.SetStatusCondition(&status.Conditions, availability(s.down)):
		s.describe(&status)
	default:
		// The hub is done with a join when it has lifted its taint.
		if !s.joined && !slices.Contains(current.Spec.Taints, taint{clusterv1.ManagedClusterTaintUnreachable}) {
			s.joined = true
			s.fleet.clusterJoined(ctx)
		}
		return nil
	}
	return s.retry(ctx, "report health", func() error {
		_, err := newPatch(current.Metadata, &status).send(ctx, s.conn, clustersPath+"/"+s.name+"/status")
		return err
	})
}

func availability(down bool) metav1.Condition {
	if down {
		return metav1.Condition{
			Type: clusterv1.ManagedClusterConditionAvailable, Status: metav1.ConditionFalse,
			Reason: "ManagedClusterKubeAPIServerUnavailable", Message: "The simulated cluster is flapping, and down for now.",
		}
	}
	return metav1.Condition{
		Type: clusterv1.ManagedClusterConditionAvailable, Status: metav1.ConditionTrue,
		Reason: "ManagedClusterAvailable", Message: "The simulated cluster is available.",
	}
}

func (s *session) renewLease(ctx context.Context, duration time.Duration) error {
	path := "/apis/coordination.k8s.io/v1/namespaces/" + s.name + "/leases/" + standing.LeaseName
	err := s.retry(ctx, "renew the lease", func() error {
		var lease coordinationv1.Lease
		if err := s.conn.getBuiltin(ctx, path, &lease); err != nil {
			return err
		}
		lease.Spec.RenewTime = new(metav1.NowMicro())
		return s.conn.sendBuiltin(ctx, http.MethodPut, path, &lease)
	})
	if err != nil {
		return err
	}
	period := wait.Jitter(duration, 0.25)
	if s.nextRenewal.IsZero() {
		// Clusters that joined together would otherwise renew in waves.
		period = rand.N(period)
	}
	s.nextRenewal = time.Now().Add(period)
	return nil
}

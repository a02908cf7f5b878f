package e2e

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// registrationGrace is five of the shortest lease durations.
const registrationGrace = 5 * time.Second

func TestRegistrationAvailabilityFollowsHeartbeats(t *testing.T) {
	t.Parallel()
	hub := harness.SharedHub(t)
	agent := hub.Enroll(t, harness.Name("beating"))
	cluster := agent.ManagedCluster()
	hub.Update(t, cluster, func() {
		cluster.Spec.LeaseDurationSeconds = 1
		cluster.Spec.Taints = []clusterv1.Taint{{Key: "gpu", Effect: clusterv1.TaintEffectNoSelect}}
	})
	registrationWantTaints(t, hub, agent, "gpu")
	version := ""
	harness.Consistently(t, registrationGrace+time.Second, "heartbeats to cost no other write", func() error {
		agent.Heartbeat(t, time.Now())
		harness.Must(t, hub.Get(t, cluster))
		if version != "" && cluster.ResourceVersion != version {
			return fmt.Errorf("the cluster changed: %+v", cluster.Status.Conditions)
		}
		version = cluster.ResourceVersion
		return nil
	})

	// A time far ahead does not keep a dead cluster alive.
	agent.Heartbeat(t, time.Now().Add(24*time.Hour))
	hub.WaitCondition(t, cluster, clusterv1.ManagedClusterConditionClockSynced, metav1.ConditionFalse)
	if lost := hub.WaitCondition(t, cluster, clusterv1.ManagedClusterConditionAvailable, metav1.ConditionUnknown); lost.Reason != "ManagedClusterLeaseUpdateStopped" {
		t.Errorf("lost with %+v", lost)
	}
	registrationWantTaints(t, hub, agent, "gpu", clusterv1.ManagedClusterTaintUnreachable)
	harness.Must(t, harness.Contains(hub.CLI(t, "status", agent.Cluster), "Offline", "No heartbeat", "ClockOutOfSync"))
	harness.Eventually(t, "an event", func() error {
		return harness.Contains(hub.Kubectl(t, "get", "events", "-n", agent.Cluster), "AvailableUnknown")
	})

	hub.Update(t, cluster, func() { cluster.Spec.LeaseDurationSeconds = 60 })
	agent.Heartbeat(t, time.Now())
	hub.WaitCondition(t, cluster, clusterv1.ManagedClusterConditionClockSynced, metav1.ConditionTrue)
	agent.Report(t, metav1.ConditionFalse)
	registrationWantTaints(t, hub, agent, "gpu", clusterv1.ManagedClusterTaintUnavailable)
	agent.Report(t, metav1.ConditionTrue)
	registrationWantTaints(t, hub, agent, "gpu")
}

func TestRegistrationRestoresLeaseAndNamespace(t *testing.T) {
	hub := harness.SharedHub(t)
	agent := hub.Enroll(t, harness.Name("mended"))
	lease := agent.Lease()
	for _, kind := range []string{"lease/" + lease.Name, "namespace/" + agent.Cluster} {
		harness.Must(t, hub.Get(t, lease))
		deleted := lease.UID
		hub.Kubectl(t, "delete", "-n", agent.Cluster, kind, "--wait=false")
		hub.WaitFor(t, lease, func() error {
			if lease.UID == deleted {
				return errors.New("the old lease is still there")
			}
			return nil
		})
		agent.Heartbeat(t, time.Now())
	}
}

func TestRegistrationHubOutageDoesNotLoseTheFleet(t *testing.T) {
	t.Parallel()
	hub := harness.StartHub(t)
	agent := hub.Enroll(t, "steady")
	cluster := agent.ManagedCluster()
	hub.Update(t, cluster, func() { cluster.Spec.LeaseDurationSeconds = 1 })

	for _, outage := range []struct {
		name       string
		begin, end func()
	}{
		{"a crash", func() { hub.Kill(t) }, func() { hub.Start(t) }},
		{"a freeze", func() { hub.Signal(t, syscall.SIGSTOP) }, func() { hub.Signal(t, syscall.SIGCONT) }},
	} {
		agent.Heartbeat(t, time.Now())
		agent.Report(t, metav1.ConditionTrue)
		registrationWantTaints(t, hub, agent)
		outage.begin()
		time.Sleep(registrationGrace + time.Second) // The outage itself.
		back := time.Now()
		outage.end()

		// The agent stays silent, so the hub does give it up, but a whole grace
		// period after its own return.
		hub.WaitCondition(t, cluster, clusterv1.ManagedClusterConditionAvailable, metav1.ConditionUnknown)
		lost := meta.FindStatusCondition(cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable).LastTransitionTime
		if earliest := back.Add(registrationGrace).Truncate(time.Second); lost.Time.Before(earliest) {
			t.Errorf("after %s that ended at %s, the cluster was given up at %s", outage.name, back, lost)
		}
	}
}

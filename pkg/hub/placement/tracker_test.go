package placement

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/util/workqueue"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/scheduler"
)

// The test runs on synctest's clock, so its sleeps take no time.
func TestJoinsAreGatheredAndUnrelatedChangesIgnored(t *testing.T) {
	rules, err := scheduler.Compile(&clusterv1beta1.PlacementSpec{})
	if err != nil {
		t.Fatal(err)
	}
	scope, err := scheduler.NewScope(nil, []string{"s"}, []clusterv1beta2.ManagedClusterSet{{Name: "s"}})
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		q := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
		defer q.ShutDown()
		tracker := newTracker()
		p := tracker.track(client.ObjectKey{Name: "p"})
		passes, seen := 0, 0
		pass := func() {
			tracker.begin(p)
			passes, seen = passes+1, len(tracker.watch(p, rules, scheduler.Outlook{Scope: scope}))
		}
		wait := func(d time.Duration) {
			time.Sleep(d)
			synctest.Wait()
			if q.Len() > 0 {
				request, _ := q.Get()
				pass()
				q.Done(request)
			}
		}
		join := func(i int) {
			tracker.observeCluster(&clusterv1.ManagedCluster{
				Name: fmt.Sprint("c", i), Labels: map[string]string{clusterv1beta2.ClusterSetLabel: "s"}}, true, q)
		}

		pass()
		for i := range 1000 {
			join(i)
			wait(2 * time.Millisecond)
		}
		wait(quietPeriod)
		if seen != 1000 || passes > calmChanges+15 {
			t.Errorf("%d passes saw %d of 1000 clusters", passes, seen)
		}
		join(1000)
		if wait(0); seen != 1001 {
			t.Error("a lone join after the burst was not scheduled at once")
		}

		before := passes
		for _, c := range slices.Clone(tracker.clusters) {
			updated := c.DeepCopy()
			updated.Status.Version.Kubernetes, updated.Labels["unused"] = "v1.35.0", "x"
			tracker.observeCluster(updated, true, q)
		}
		if wait(longestGather); passes != before {
			t.Error("changes that the Placement does not read caused a pass")
		}
	})
}

package work

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
)

func TestExplain(t *testing.T) {
	start := metav1.Now()
	cluster := func(available metav1.ConditionStatus) *clusterv1.ManagedCluster {
		return &clusterv1.ManagedCluster{Spec: clusterv1.ManagedClusterSpec{HubAcceptsClient: true}, Status: clusterv1.ManagedClusterStatus{
			Conditions: []metav1.Condition{{Type: clusterv1.ManagedClusterConditionAvailable, Status: available}}}}
	}
	online, offline := cluster(metav1.ConditionTrue), cluster(metav1.ConditionUnknown)
	for name, test := range map[string]struct {
		cluster   *clusterv1.ManagedCluster
		deleted   bool
		condition string
		age       time.Duration
		want      string
		waits     bool
	}{
		"new":                {cluster: online, age: time.Hour},
		"just created":       {waits: true},
		"no cluster":         {age: time.Minute, want: "Ready" + reasonNoCluster},
		"never delivered":    {cluster: offline, age: time.Minute, want: "Ready" + reasonAbsent},
		"delivered":          {cluster: offline, condition: workv1.WorkApplied, age: time.Hour},
		"just deleted":       {cluster: online, deleted: true, waits: true},
		"deleted, ignored":   {cluster: online, deleted: true, age: time.Minute, want: "Deleting" + reasonSilent},
		"deleted, explained": {cluster: online, deleted: true, condition: workv1.WorkDeleting, age: time.Minute},
		"deleted, offline":   {cluster: offline, deleted: true, condition: workv1.WorkDeleting, want: "Deleting" + reasonAbsent},
	} {
		work := &workv1.ManifestWork{CreationTimestamp: start, Finalizers: []string{workv1.ManifestWorkFinalizer}}
		if work.Status.Conditions = []metav1.Condition{{Type: test.condition}}; test.deleted {
			work.DeletionTimestamp = &start
		}
		if cause, wait := explain(work, test.cluster, start.Add(test.age)); cause.Type+cause.Reason != test.want || (wait > 0) != test.waits {
			t.Errorf("%s: got %v, and a wait of %s", name, cause, wait)
		}
	}
}

func TestExpiry(t *testing.T) {
	done := metav1.Now()
	work := &workv1.ManifestWork{Spec: workv1.ManifestWorkSpec{DeleteOption: &workv1.DeleteOption{TTLSecondsAfterFinished: new(int64(60))}}}
	if _, expires := expiry(work); expires {
		t.Error("a work expires before it is complete")
	}
	work.Status.Conditions = []metav1.Condition{{Type: workv1.WorkComplete, Status: metav1.ConditionTrue, LastTransitionTime: done}}
	if at, _ := expiry(work); !at.Equal(done.Add(time.Minute)) {
		t.Errorf("expires at %s", at)
	}
	work.Labels = map[string]string{workv1alpha1.ManifestWorkReplicaSetControllerNameLabelKey: "default.app"}
	if _, expires := expiry(work); expires {
		t.Error("a replica set's work expires")
	}
}

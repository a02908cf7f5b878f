package fleet

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

var (
	now     = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	hourAgo = metav1.NewTime(now.Add(-time.Hour))
)

// conditions turns "Type=Status ..." into conditions that last changed an hour ago.
func conditions(text string) []metav1.Condition {
	var result []metav1.Condition
	for pair := range strings.FieldsSeq(text) {
		kind, status, _ := strings.Cut(pair, "=")
		result = append(result, metav1.Condition{Type: kind, Status: metav1.ConditionStatus(status), Reason: "Why", Message: "about " + kind, LastTransitionTime: hourAgo})
	}
	return result
}

func newCluster(name, status string) clusterv1.ManagedCluster {
	return clusterv1.ManagedCluster{
		Name: name, CreationTimestamp: hourAgo,
		Spec:   clusterv1.ManagedClusterSpec{HubAcceptsClient: true},
		Status: clusterv1.ManagedClusterStatus{Conditions: conditions("ManagedClusterJoined=True ManagedClusterConditionAvailable=" + status)},
	}
}

func TestWorkStates(t *testing.T) {
	for _, test := range []struct {
		conditions         string
		deleted            bool
		available, offline WorkState
	}{
		{"Applied=True Available=True", false, WorkReady, WorkReady},
		{"Applied=True Progressing=False Degraded=True", false, WorkReady, WorkReady},
		{"Applied=True Available=False Complete=True", false, WorkReady, WorkReady},
		{"Applied=True Available=False Progressing=False", false, WorkReady, WorkReady},
		{"Applied=True Drifted=False", false, WorkReady, WorkReady},
		{"Applied=True Drifted=True", false, WorkFailing, WorkFailing},
		{"Applied=True Pruning=True", false, WorkStuck, WorkProgressing},
		{"Applied=False", false, WorkFailing, WorkFailing},
		{"Applied=True Progressing=True Degraded=True", false, WorkFailing, WorkFailing},
		{"Applied=True Held=True", false, WorkHeld, WorkHeld},
		{"", false, WorkStuck, WorkProgressing},
		{"Applied=True Progressing=True", false, WorkStuck, WorkProgressing},
		{"Applied=True Available=False", false, WorkStuck, WorkProgressing},
		{"Applied=True", true, WorkStuck, WorkDeleting},
	} {
		work := &workv1.ManifestWork{CreationTimestamp: hourAgo}
		if work.Status.Conditions = conditions(test.conditions); test.deleted {
			work.DeletionTimestamp = &hourAgo
		}
		available, offline, fresh := summarizeWork(work, true, now), summarizeWork(work, false, now), summarizeWork(work, true, hourAgo.Time)
		if available.State != test.available || offline.State != test.offline || fresh.State != test.offline || (available.Message == "") != (test.available == WorkReady) {
			t.Errorf("%+v: available %+v, offline %+v, fresh %+v", test, available, offline, fresh)
		}
	}
}

func TestOverviewPutsTroubleFirst(t *testing.T) {
	clusters := []clusterv1.ManagedCluster{newCluster("a", "True"), newCluster("b", "True"), newCluster("c", "Unknown"), newCluster("d", "True")}
	clusters[0].Status.Version.Kubernetes = "v1.30.0"
	clusters[1].Status.ClusterClaims = []clusterv1.ManagedClusterClaim{{Name: standing.AgentClaim, Value: "v1.0.0"}}
	clusters[3].Status.Conditions = append(clusters[3].Status.Conditions, conditions("WorksRetained=True")...)
	works := []workv1.ManifestWork{
		{Namespace: "b", Name: "web", Status: workv1.ManifestWorkStatus{Conditions: conditions("Applied=False")}},
		{Namespace: "b", Name: "db", Status: workv1.ManifestWorkStatus{Conditions: conditions("Applied=True")}},
		{Namespace: "no-cluster", Name: "db"},
	}
	summary := Summarize(clusters, works, nil, now)
	summary.Problems = rolloutProblems([]workv1alpha1.ManifestWorkReplicaSet{{
		Namespace: "default", Name: "shop",
		Status: workv1alpha1.ManifestWorkReplicaSetStatus{Conditions: conditions("Stalled=True Held=False")},
	}})
	var out strings.Builder
	if err := summary.Print(&out, now); err != nil {
		t.Fatal(err)
	}
	const want = `Needs attention:
  rollout default/shop: Stalled: about Stalled
  b, work web: Failing: about Applied
  c: Offline: about ManagedClusterConditionAvailable
  d: Why: about WorksRetained

NAME   STATE       WORKS READY   SET   KUBERNETES   AGENT    AGE
b      Available   1/2           -     -            v1.0.0   60m
c      Offline     0/0           -     -            -        60m
d      Available   0/0           -     -            -        60m
a      Available   0/0           -     v1.30.0      stock    60m

Clusters: 3 available, 1 offline

The stock agent deletes a workload an hour after the hub loses its work, as in a restore of old data. At risk: a
`
	if out.String() != want {
		t.Errorf("got:\n%s\nwant:\n%s", &out, want)
	}
}

func TestOverviewLimitsItsProblems(t *testing.T) {
	var clusters []clusterv1.ManagedCluster
	for i := range shownProblems + 7 {
		clusters = append(clusters, newCluster(fmt.Sprint("c", i), "False"))
	}
	var out strings.Builder
	if err := Summarize(clusters, nil, nil, now).Print(&out, now); err != nil {
		t.Fatal(err)
	}
	if text := out.String(); strings.Count(text, ": Unavailable:") != shownProblems || !strings.Contains(text, "and 7 more") {
		t.Errorf("got:\n%s", text)
	}
}

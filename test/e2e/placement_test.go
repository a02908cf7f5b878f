package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

const (
	placementSatisfied     = clusterv1beta1.PlacementConditionSatisfied
	placementMisconfigured = clusterv1beta1.PlacementConditionMisconfigured
	// placementQuiet is how long a test watches for something that must not happen.
	placementQuiet = time.Second
)

func TestPlacementFollowsSetsAndBindings(t *testing.T) {
	t.Parallel()
	hub := harness.SharedHub(t)
	f := &placementFleet{API: hub.API, tb: t, namespace: hub.Namespace(t)}
	f.place("p", "")
	f.waitCondition("p", placementSatisfied, "NoManagedClusterSetBindings", "create a ManagedClusterSetBinding")
	f.waitSelects("p", "")

	f.Create(t, f.binding(), f.set())
	f.waitCondition("p", placementSatisfied, "AllManagedClusterSetsEmpty")
	f.place("p", "clusterSets: [elsewhere]")
	f.waitCondition("p", placementSatisfied, "NoIntersection", "elsewhere")
	f.place("p", placementByLabel("env", "prod")+"numberOfClusters: 2")
	f.add(nil, "a", "b")
	f.waitCondition("p", placementSatisfied, "NoManagedClusterMatched")

	f.label("a", "env", "prod")
	f.waitCondition("p", placementSatisfied, "NotAllDecisionsScheduled", "1 cluster")
	f.label("b", "env", "prod")
	f.waitCondition("p", placementSatisfied, "AllDecisionsScheduled")
	f.waitCondition("p", placementMisconfigured, "Succeedconfigured")
	f.waitSelects("p", "a b")

	harness.Must(t, f.Client.Delete(t.Context(), f.cluster("a")))
	f.waitSelects("p", "b")
	harness.Must(t, f.Client.Delete(t.Context(), f.binding()))
	f.waitSelects("p", "")

	page := &f.pages("p")[0]
	harness.Must(t, f.Client.Delete(t.Context(), f.placement("p")))
	f.WaitGone(t, page)
}

func TestPlacementFollowsClaimsAndCELScores(t *testing.T) {
	t.Parallel()
	f := newPlacementFleet(t, harness.SharedHub(t))
	f.add(nil, "a", "b")
	f.place("claim", "predicates: [{requiredClusterSelector: {claimSelector: {matchExpressions: [{key: cloud, operator: In, values: [aws]}]}}}]")
	f.place("cel", placementByCEL(`managedCluster.scores("load").exists(s, s.value > 50)`))
	f.waitSelects("claim", "")
	f.waitSelects("cel", "")

	b := f.cluster("b")
	f.UpdateStatus(t, b, func() { b.Status.ClusterClaims = []clusterv1.ManagedClusterClaim{{Name: "cloud", Value: "aws"}} })
	f.waitSelects("claim", "b")
	f.score("a", 60, nil)
	f.waitSelects("cel", "a")
	f.score("a", 40, nil)
	f.waitSelects("cel", "")
}

func TestPlacementDropsAnExpiredScore(t *testing.T) {
	t.Parallel()
	f := newPlacementFleet(t, harness.SharedHub(t))
	f.add(nil, "a", "b")
	f.score("a", 10, nil)
	f.score("b", 90, nil)
	f.place("p", placementByScore+"numberOfClusters: 1")
	f.waitSelects("p", "b")
	f.score("b", 90, new(metav1.NewTime(time.Now().Add(2*time.Second))))
	f.waitSelects("p", "a")
}

func TestPlacementSortsByScoreAndLimitsUpdates(t *testing.T) {
	t.Parallel()
	f := newPlacementFleet(t, harness.SharedHub(t))
	f.add(nil, "a", "b")
	f.score("a", 10, nil)
	f.score("b", 20, nil)
	waitEntries := func(name, want string) {
		t.Helper()
		harness.Eventually(t, name+" to record "+want, func() error {
			var got string
			for _, page := range f.pages(name) {
				got += fmt.Sprint(page.Status.Decisions)
			}
			return harness.Contains(f.short(got), want)
		})
	}
	f.place("quick", placementByScore+"sortBy: Score\nscoreRateLimit: 2s")
	waitEntries("quick", "[{b InClusterSet 20} {a InClusterSet 10}]")
	f.place("slow", placementByScore+"sortBy: Score\nscoreRateLimit: 1h")
	f.waitSelects("slow", "a b")
	untouched := f.untouched("slow")

	f.score("a", 30, nil)
	waitEntries("quick", "[{a InClusterSet 30} {b InClusterSet 20}]")
	harness.Consistently(t, placementQuiet, "scores to wait for their rate limit", untouched)
	f.add(nil, "c")
	waitEntries("slow", "[{a InClusterSet 30} {b InClusterSet 20} {c InClusterSet 0}]")
	if slow := f.placement("slow"); f.Get(t, slow) != nil || slow.Status.LastScoreUpdateTime == nil {
		t.Errorf("no lastScoreUpdateTime in %+v", slow.Status)
	}
}

func TestPlacementsBalanceWhenCreatedTogether(t *testing.T) {
	t.Parallel()
	f := newPlacementFleet(t, harness.SharedHub(t))
	names := placementNames(1, 8)
	f.add(nil, names...)
	f.waitScheduler(names...)

	for _, name := range names {
		f.place(name, "numberOfClusters: 1")
	}
	chosen := map[string]bool{}
	for _, name := range names {
		f.waitCondition(name, placementSatisfied, "AllDecisionsScheduled")
		chosen[decisions.Clusters(f.pages(name))[0]] = true
	}
	if len(chosen) != len(names) {
		t.Errorf("%d Placements share %v", len(names), chosen)
	}
}

func TestPlacementSpreadsAndAvoids(t *testing.T) {
	t.Parallel()
	f := newPlacementFleet(t, harness.SharedHub(t))
	f.add(map[string]string{"zone": "a"}, "a1", "a2")
	f.add(map[string]string{"zone": "b"}, "b1", "b2")
	f.waitScheduler("a1", "a2", "b1", "b2")
	f.place("p", "numberOfClusters: 2\nspreadPolicy: {spreadConstraints: [{topologyKey: zone, topologyKeyType: Label, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]}")
	f.waitSelects("p", "a1 b1")
	b1 := f.cluster("b1")
	f.Update(t, b1, func() { b1.Spec.Taints = []clusterv1.Taint{{Key: "old", Effect: clusterv1.TaintEffectPreferNoSelect}} })
	f.waitSelects("p", "a1 b2")
}

func TestPlacementRepairsItsPagesUnlessDisabled(t *testing.T) {
	t.Parallel()
	f := newPlacementFleet(t, harness.SharedHub(t))
	f.add(nil, "a", "b")
	f.place("p", "")
	f.waitSelects("p", "a b")
	page := &f.pages("p")[0]

	f.UpdateStatus(t, page, func() { page.Status.Decisions = page.Status.Decisions[:1] })
	f.waitSelects("p", "a b")
	f.Update(t, page, func() { page.Labels = nil })
	f.waitSelects("p", "a b")
	harness.Must(t, f.Client.Delete(t.Context(), page))
	f.waitSelects("p", "a b")

	p := f.placement("p")
	f.Update(t, p, func() {
		p.Annotations = map[string]string{clusterv1beta1.PlacementDisableAnnotation: "true"}
		p.Spec.NumberOfClusters = new(int32(1))
	})
	harness.Consistently(t, placementQuiet, "the pages to be left alone", f.untouched("p"))
	f.Update(t, p, func() { p.Annotations = nil })
	f.waitSelects("p", "a")
}

func TestPlacementAdmission(t *testing.T) {
	t.Parallel()
	f := newPlacementFleet(t, harness.SharedHub(t))
	apply := func(name, spec string) harness.Result {
		return f.KubectlCommand(t, "create", "--validate=false", "-n", f.namespace, "-f", "-").WithStdin(fmt.Sprintf(
			"{apiVersion: cluster.open-cluster-management.io/v1beta1, kind: Placement, metadata: {name: %s}, spec: {%s}}", name, spec)).Run(t)
	}
	apply(strings.Repeat("n", 64), "").Fails(t, "at most 63 characters")
	typo := apply("typo", placementByCEL("managedCluser\n.metadata.name == 'a'"))
	typo.OK(t)
	harness.Must(t, harness.Contains(typo.Stderr, "Warning", "celExpressions[0]", "undeclared reference to 'managedCluser'"))
	f.waitCondition("typo", placementSatisfied, "NoManagedClusterMatched")
	if pages := f.pages("typo"); len(pages) != 1 {
		t.Errorf("a new, misconfigured Placement has %d pages", len(pages))
	}
}

func TestPlacementExplain(t *testing.T) {
	t.Parallel()
	f := newPlacementFleet(t, harness.SharedHub(t))
	f.add(map[string]string{"env": "prod"}, "best", "second", "down")
	f.add(map[string]string{"env": "dev"}, "dev")
	f.setOnline("down", false)
	f.score("best", 70, nil)
	f.score("second", 30, nil)
	f.place("p", placementByLabel("env", "prod")+placementByScore+"numberOfClusters: 1")
	f.waitSelects("p", "best")

	table := f.short(f.CLI(t, "explain", "p", "-n", f.namespace))
	t.Log(table)
	harness.Must(t, harness.Contains(strings.Join(strings.Fields(table), " "),
		"CLUSTER SELECTED GROUP SCORE AddOn/load/free(x1) WHY best yes 0 70 70 in set",
		"second no - 30 30 numberOfClusters is 1",
		`dev no - - - needs label env=prod, has "dev"`,
		"down no - - - taint "+clusterv1.ManagedClusterTaintUnreachable+":NoSelect is not tolerated"))

	var one decisions.Explanation
	harness.Must(t, json.Unmarshal([]byte(f.CLI(t, "explain", "p", "-n", f.namespace, "--cluster", f.cluster("second").Name, "-o", "json")), &one))
	if len(one.Clusters) != 1 || one.Clusters[0].Reason != "Outranked" || one.Clusters[0].Scores["AddOn/load/free"] != 30 {
		t.Errorf("got %+v", one)
	}

	f.place("p", "numberOfClusters: -1")
	harness.Must(t, harness.Contains(f.short(f.CLI(t, "explain", "p", "-n", f.namespace)), "must not be negative", "best", "stays selected"))
	f.CLICommand(t, "explain", "absent", "-n", f.namespace).Run(t).Fails(t, `no Placement "absent"`)
}

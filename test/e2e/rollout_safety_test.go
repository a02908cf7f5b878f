package e2e

import (
	"fmt"
	"strings"
	"testing"

	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/workset"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestRolloutKeepsWorksWhileItsPlacementIsFaulty(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b")
	f.place("p", "{}")
	f.write("v1", "{name: p}")
	f.waitHas("a=v1 b=v1")
	unchanged := f.unchanged()

	f.place("p", placementByCEL("managedCluster.metadata.name =="))
	f.waitSet(workset.ConditionStalled, workset.ReasonPlacementInvalid, "Every work is kept", "Placement p is misconfigured")
	harness.Must(t, f.Client.Delete(t.Context(), f.placement("p")))
	f.waitSet("PlacementVerified", "PlacementDecisionNotFound")
	f.run("rollout", "status", "app").Fails(t, "Placement p does not exist")
	f.place("p", "{}")
	f.waitSet(workset.ConditionStalled, "")

	t.Log("pages that do not add up")
	p := f.placement("p")
	f.Update(t, p, func() { p.Annotations = map[string]string{clusterv1beta1.PlacementDisableAnnotation: "true"} })
	page := &f.pages("p")[0]
	set := f.app()
	f.WaitFor(t, set, func() error {
		// The scheduler repairs the page until it has seen the annotation.
		f.UpdateStatus(t, page, func() { page.Status.Decisions = page.Status.Decisions[:1] })
		return harness.HasReason(set.Status.Conditions, workset.ConditionStalled, workset.ReasonPlacementUnsettled)
	})
	f.waitSet(workset.ConditionStalled, workset.ReasonPlacementUnsettled, "list 1 clusters, and its status says 2")
	harness.Must(t, unchanged())
	f.UpdateStatus(t, p, func() { p.Status.NumberOfSelectedClusters = 1 })
	f.waitHas("a=v1")
}

func TestRolloutKeepsWorksOfOfflineClusters(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b c")
	f.deploy("v1", "--batch-size", "100%", "-l", "env=prod")
	f.waitHas("a=v1 b=v1 c=v1")
	unchanged := f.unchanged()
	for _, online := range []bool{false, true} {
		for _, cluster := range []string{"a", "b", "c"} {
			f.setOnline(cluster, online)
		}
		if !online {
			f.waitSet(workset.ConditionRetained, "ClustersAway", "a, b, c")
		}
		harness.Consistently(t, rolloutQuiet, "the works to stay", unchanged)
	}
	f.waitSet(workset.ConditionRetained, "")

	t.Log("an offline cluster is updated on its return, and loses its work only if it is deselected too")
	f.setOnline("a", false)
	f.setOnline("b", false)
	f.waitSet(workset.ConditionRetained, "ClustersAway", "a, b")
	f.deploy("v2", "-l", "env=prod")
	f.label("b", "env", "test")
	f.waitHas("a=v1 c=v2")
	f.setOnline("a", true)
	f.waitHas("a=v2 c=v2")
}

func TestRolloutStopsIfAnUpdatedClusterGoesSilent(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b")
	f.deploy("v1", "--batch-size", "1")
	f.waitHas("a=v1")
	f.setOnline("a", false)
	f.waitSet(workset.ConditionRetained, "ClustersAway")
	f.stays("a=v1")
}

func TestRolloutFailsOver(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b")
	f.waitScheduler("a", "b")
	f.place("p", "numberOfClusters: 1")
	f.write("v1", "{name: p, rolloutStrategy: {type: Progressive, progressive: {maxConcurrency: 1}}}")
	f.waitHas("a=v1")
	f.setOnline("a", false)
	f.waitHas("b=v1")
	f.setOnline("a", true)
	f.stays("b=v1")

	t.Log("with nowhere to go, the only copy stays")
	unchanged := f.unchanged()
	f.setOnline("a", false)
	f.setOnline("b", false)
	f.waitSet(workset.ConditionRetained, "ClustersAway", "b")
	harness.Consistently(t, rolloutQuiet, "the copy to stay", unchanged)
	f.setOnline("b", true)
	f.waitSet(workset.ConditionRetained, "")
	harness.Must(t, unchanged())
}

func TestRolloutEvictsAfterTolerationSeconds(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b")
	f.place("p", "tolerations: [{key: cluster.open-cluster-management.io/unreachable, operator: Exists, tolerationSeconds: 1}]")
	f.write("v1", "{name: p}")
	f.waitHas("a=v1 b=v1")
	f.setOnline("a", false)
	f.waitHas("b=v1")
}

func TestRolloutHoldsAMassRemoval(t *testing.T) {
	t.Parallel()
	const all = "a b c d e f g h"
	hub := harness.StartHub(t)
	f := newRolloutFleet(t, hub, all)
	f.deploy("v1", "--batch-size", "100%", "-l", "env=prod")
	f.waitHas(rolloutEverywhere(all, "v1"))
	unchanged := f.unchanged()

	t.Log("a typo in the selector")
	harness.Must(t, harness.Contains(f.deployText(rolloutManifest("v1"), "-l", "env=prdo", "--dry-run").OK(t), "Removed (8)", "would be held"))
	f.deployText(rolloutManifest("v1"), "-l", "env=prdo", "--wait").Fails(t, "from 8 of 8 clusters", "rollout resume app")
	f.deploy("v1", "-l", "env=prod")
	f.waitSet(workset.ConditionHeld, "")

	t.Log("six clusters relabelled one by one")
	leaving := strings.FieldsSeq("a b c d e f")
	for cluster := range leaving {
		f.label(cluster, "env", "test")
	}
	f.waitSet(workset.ConditionHeld, "MassRemoval", "from 6 of 8 clusters")
	harness.Must(t, unchanged())

	t.Log("neither new clusters nor a restart nor the end of a pause release it")
	f.join(map[string]string{"env": "prod"}, "w", "x", "y", "z")
	f.waitHas(rolloutEverywhere(all+" w x y z", "v1"))
	hub.Restart(t)
	f.run("rollout", "pause", "app").OK(t)
	harness.Must(t, harness.Contains(f.run("rollout", "resume", "app").OK(t), "still held"))
	f.stays(rolloutEverywhere(all+" w x y z", "v1"))
	f.run("rollout", "resume", "app").OK(t)
	f.waitHas(rolloutEverywhere("g h w x y z", "v1"))
	f.waitSet(workset.ConditionHeld, "")

	t.Log("a small removal and undeploy are not held")
	f.label("g", "env", "test")
	f.waitHas(rolloutEverywhere("h w x y z", "v1"))
	f.run("undeploy", "app", "--wait").OK(t)
	harness.Must(t, f.has(""))
	f.WaitGone(t, f.placement("app"))
	if logs := hub.Logs(); strings.Contains(logs, "replicaset") {
		t.Errorf("the controller logged:\n%s", logs)
	}
}

func TestRolloutChangesSelectorAndManifestsAsOne(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b")
	f.join(map[string]string{"env": "test"}, "c")
	f.label("b", "both", "yes")
	f.label("c", "both", "yes")
	f.deploy("v1", "--batch-size", "100%", "-l", "env!=test")
	f.waitHas("a=v1 b=v1")
	f.deploy("v2", "-l", "both")
	harness.Eventually(t, "the new selection", func() error {
		for _, work := range f.works() {
			if state := fmt.Sprint(f.short(work.Namespace), work.Generation); state == "a2" || state == "c2" {
				t.Fatalf("%s got a revision that was not meant for it", work.Namespace)
			}
		}
		return f.has("b=v2 c=v2")
	})
}

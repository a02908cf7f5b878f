package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/deploy"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestRolloutAllWritesOneWorkPerCluster(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b c")
	f.place("first", "{}")
	f.place("second", "{}")
	f.write("v1", "{name: first}, {name: second}")
	f.waitHas("a=v1 b=v1 c=v1")
	f.report(rolloutReady, "a", "b")
	f.waitSet("ManifestworkApplied", "Processing", "2 of 3 clusters ready, 1 in progress")
	f.report(rolloutReady, "c")
	set := f.waitSet("ManifestworkApplied", "AsExpected")
	if want := (workv1alpha1.ManifestWorkReplicaSetSummary{Total: 3, Available: 3, Applied: 3, DesiredTotal: 3, Updated: 3}); set.Status.Summary != want {
		t.Errorf("the summary is %+v", set.Status.Summary)
	}

	t.Log("dropping one of two Placements, and labelling the set, only relabel the works")
	unchanged := f.unchanged()
	f.Update(t, set, func() {
		set.Labels, set.Spec.PlacementRefs = map[string]string{"team": "x"}, set.Spec.PlacementRefs[1:]
	})
	work := f.work("c")
	f.WaitFor(t, work, func() error { return harness.Contains(fmt.Sprint(work.Labels), "team:x", "placementname:second") })
	harness.Must(t, unchanged())

	t.Log("an edited or deleted work is restored")
	f.Update(t, work, func() { work.Spec.Workload.Manifests[0].Raw = []byte(rolloutManifest("edited")) })
	harness.Must(t, f.Client.Delete(t.Context(), f.work("a")))
	f.waitHas("a=v1 b=v1 c=v1")

	t.Log("a foreground deletion waits for the agents")
	f.Update(t, work, func() { work.Finalizers = []string{workv1.ManifestWorkFinalizer} })
	f.Update(t, set, func() { set.Spec.CascadeDeletionPolicy = workv1alpha1.Foreground })
	harness.Must(t, f.Client.Delete(t.Context(), set))
	f.waitSet("PlacementRolledOut", "Progressing", "waits for the agents of 1 cluster")
	f.Update(t, work, func() { work.Finalizers = nil })
	f.WaitGone(t, set)
	f.waitHas("")
}

func TestRolloutAdoptsWorksOfAnotherHub(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a")
	f.place("p", "{}")
	var first *workv1.ManifestWork
	for _, name := range []string{"appx7k2p", "appzz9qq"} {
		work := &workv1.ManifestWork{Namespace: f.cluster("a").Name, Name: name,
			Labels: map[string]string{workv1alpha1.ManifestWorkReplicaSetControllerNameLabelKey: f.namespace + ".app"}}
		work.Spec.Workload.Manifests = make([]workv1.Manifest, 1)
		work.Spec.Workload.Manifests[0].Raw = []byte(rolloutManifest("v1"))
		f.Create(t, work)
		f.UpdateStatus(t, work, func() { setRolloutConditions(work, rolloutStockReady, "") })
		first = work
	}
	f.write("v1", "{name: p}")
	f.waitHas("a=v1")
	f.waitComplete()
	if kept := f.works()[0]; kept.Generation != first.Generation || !strings.HasPrefix(kept.Name, "app") {
		t.Errorf("the work was rewritten: %s, generation %d", kept.Name, kept.Generation)
	}
}

func TestRolloutAdvancesWithStockAgentsOnCurrentStatusOnly(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b")
	f.place("p", "{}")
	const ref = "{name: p, rolloutStrategy: {type: Progressive, progressive: {maxConcurrency: 1}}}"
	f.write("v1", ref)
	f.waitHas("a=v1")
	f.report(rolloutStockReady, "a")
	f.waitHas("a=v1 b=v1")
	f.report(rolloutStockReady, "b")
	f.waitComplete()

	f.write("v2", ref)
	f.stays("a=v2 b=v1")
	f.report(rolloutStockFails, "a")
	f.waitSet(workset.ConditionStalled, workset.ReasonFailureLimit, "1 cluster failed and the limit is 0", "a: reported by a")
	f.run("rollout", "resume", "app").Fails(t, "not paused", "reported by a")
	f.report(rolloutStockReady, "a")
	f.waitHas("a=v2 b=v2")
	f.waitSet(workset.ConditionStalled, "")
}

func TestRolloutPerGroupStartsWithMandatoryGroups(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b c d")
	f.join(map[string]string{"ring": "canary"}, "z")
	f.place("p", `decisionStrategy: {groupStrategy: {clustersPerDecisionGroup: 2, decisionGroups: [
		{groupName: rest, groupClusterSelector: {labelSelector: {matchLabels: {env: prod}}}},
		{groupName: canary, groupClusterSelector: {labelSelector: {matchLabels: {ring: canary}}}}]}}`)
	f.write("v1", "{name: p, rolloutStrategy: {type: ProgressivePerGroup, progressivePerGroup: {maxFailures: 1, mandatoryDecisionGroups: [{groupName: canary}]}}}")
	f.waitHas("z=v1")
	f.report(rolloutFailing, "z")
	f.waitSet(workset.ConditionStalled, workset.ReasonFailureLimit, "the limit is 0")
	harness.Must(t, f.has("z=v1"))
	f.report(rolloutReady, "z")
	f.waitHas("a=v1 b=v1 z=v1")
	f.report(rolloutFailing, "a")
	f.report(rolloutReady, "b")
	f.waitHas("a=v1 b=v1 c=v1 d=v1 z=v1")
	f.report(rolloutReady, "c", "d")
	f.waitSet(workset.ConditionStalled, workset.ReasonClustersFailed, "failed on 1 cluster")
}

func TestRolloutCountsSilenceAsFailureAfterTheDeadline(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b c")
	f.deployText(rolloutManifest("v1"), "--batch-size", "1", "--deadline", "1s", "--max-failures", "1", "--wait").
		Fails(t, "2 clusters failed and the limit is 1", "not ready within 1s")
	harness.Must(t, f.has("a=v1 b=v1"))
	f.waitStates("Failed: a=TimedOut b=TimedOut c=Pending")
}

func TestRolloutPausesAndResumes(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b")
	f.deploy("v1", "--batch-size", "1")
	f.waitHas("a=v1")
	f.run("rollout", "pause", "app").OK(t)
	f.waitSet(workset.ConditionPaused, "Paused")
	f.report(rolloutReady, "a")
	f.stays("a=v1")
	f.waitStates("Paused: b=Pending a=Succeeded")
	f.run("rollout", "status", "app", "--wait").Fails(t, "rollout resume")
	f.run("rollout", "resume", "app").OK(t)
	f.waitHas("a=v1 b=v1")
}

func TestRolloutRollsBackByItselfOnlyIfAsked(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b")
	f.deploy("v1", "--batch-size", "100%")
	f.waitHas("a=v1 b=v1")
	f.report(rolloutReady, "a", "b")
	f.waitComplete()

	f.deploy("v2", "--batch-size", "1")
	f.waitHas("a=v2 b=v1")
	f.report(rolloutFailing, "a")
	f.waitSet(workset.ConditionStalled, workset.ReasonFailureLimit, "rollout undo")

	waiting := f.command("deploy", "app", "-f", "-", "--all", "--auto-rollback", "--wait").WithStdin(rolloutManifest("v3")).Start(t, "deploy")
	f.waitHas("a=v3 b=v1")
	f.report(rolloutFailing, "a")
	f.waitHas("a=v1 b=v1")
	f.report(rolloutReady, "a")
	if code := waiting.Wait(t); code == 0 {
		t.Error("deploy --wait succeeded although its revision was rolled back")
	}
	harness.Must(t, harness.Contains(waiting.Logs(), "Revision 3 was rolled back to revision 1", "reported by a"))
	f.waitStates("RolledBack: a=Succeeded b=Succeeded")
	harness.Must(t, harness.Contains(f.run("rollout", "history", "app").OK(t), "Passed", "Failed", "4 (current)", "back to revision 1"))
	if generation := f.works()[1].Generation; generation != 1 {
		t.Errorf("the work of b was written %d times", generation)
	}
	f.deploy("v1", "--wait")
}

func TestRolloutUndoGetsPastAClusterThatWasAlreadyFailing(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b")
	f.deploy("v1", "--batch-size", "100%")
	f.waitHas("a=v1 b=v1")
	f.report(rolloutReady, "a", "b")
	f.waitComplete()
	f.deploy("v2", "--batch-size", "1")
	f.waitHas("a=v2 b=v1")
	f.report(rolloutFailing, "a", "b")
	f.run("rollout", "undo", "app").OK(t)
	f.waitHas("a=v1 b=v1")
}

func TestRolloutHistoryIsBoundedAndSecret(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a")
	f.place("p", "{}")
	const last = workset.HistoryLimit + 3
	for n := 1; n <= last; n++ {
		f.write(fmt.Sprint("v", n), "{name: p}")
		f.waitHas(fmt.Sprint("a=v", n))
		if n == 1 {
			f.report(rolloutReady, "a")
			f.waitComplete()
		}
	}
	var history []deploy.HistoryEntry
	harness.Must(t, json.Unmarshal([]byte(f.run("rollout", "history", "app", "-o", "json").OK(t)), &history))
	if len(history) != workset.HistoryLimit || history[0].Revision != 1 || history[len(history)-1].Revision != last {
		t.Errorf("want the good revision and the latest ones, have %+v", history)
	}
	harness.Must(t, harness.Contains(f.run("rollout", "history", "app", "--revision", "7").OK(t), "-  version: v6", "+  version: v7"))
	f.run("rollout", "undo", "app", "--to-revision", "2").Fails(t, "no revision 2")
	f.run("rollout", "undo", "app", "--to-revision", "1").OK(t)
	f.waitHas("a=v1")

	revisions := func() int {
		var secrets corev1.SecretList
		harness.Must(t, f.Client.List(t.Context(), &secrets, client.InNamespace(f.namespace)))
		return len(secrets.Items)
	}
	if n := revisions(); n != workset.HistoryLimit {
		t.Errorf("%d Secrets hold the revisions", n)
	}
	f.run("undeploy", "app", "--wait").OK(t)
	harness.Must(t, f.Get(t, f.placement("p")))
	harness.Eventually(t, "the revisions to go with the set", func() error {
		if n := revisions(); n > 0 {
			return fmt.Errorf("%d are left", n)
		}
		return nil
	})
}

func TestRolloutFillsValuesForEachCluster(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a b c")
	const manifest = `{apiVersion: v1, kind: ConfigMap, metadata: {name: app, namespace: "ns-${cluster.name}"},
  data: {version: "${cluster.labels.env}", note: "${cluster.claims.note:-none}"}}`
	f.deployText(manifest, "--templated", "--batch-size", "100%").OK(t)
	f.waitHas("a=prod b=prod c=prod")
	f.report(rolloutReady, "a", "b", "c")

	const hostile = "\"}, \"kind\": \"Secret\nx: y"
	b := f.cluster("b")
	f.UpdateStatus(t, b, func() {
		harness.Must(t, json.Unmarshal(fmt.Appendf(nil, `[{"name":"note","value":%q}]`, hostile), &b.Status.ClusterClaims))
	})
	work := f.work("b")
	f.WaitFor(t, work, func() error {
		var got corev1.ConfigMap
		harness.Must(t, json.Unmarshal(work.Spec.Workload.Manifests[0].Raw, &got))
		if got.Kind != "ConfigMap" || got.Namespace != "ns-"+b.Name || got.Data["note"] != hostile || len(got.Annotations) > 0 {
			return fmt.Errorf("it has %s", work.Spec.Workload.Manifests[0].Raw)
		}
		return nil
	})
	f.report(rolloutReady, "b")

	t.Log("a missing value fails its cluster alone")
	a := f.cluster("a")
	f.Update(t, a, func() { delete(a.Labels, "env") })
	f.label("c", "env", "test")
	f.waitHas("a=prod b=prod c=test")
	f.report(rolloutReady, "c")
	status := f.waitStates("Failed: a=Blocked b=Succeeded c=Succeeded")
	harness.Must(t, harness.Contains(status.Clusters[0].Message, `no label "env"`))
	harness.Must(t, harness.Contains(f.deployText(manifest, "--dry-run").OK(t), "Would fail on "+a.Name, "no manifest changes"))
	f.label("a", "env", "prod")
	f.waitComplete()
	if generation := f.works()[0].Generation; generation != 1 {
		t.Errorf("the work of a was written %d times", generation)
	}
}

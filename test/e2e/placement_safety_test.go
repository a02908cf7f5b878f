package e2e

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestPlacementKeepsDecisionsThroughMistakesAndRestarts(t *testing.T) {
	t.Parallel()
	hub := harness.StartHub(t)
	f := newPlacementFleet(t, hub)
	f.add(map[string]string{"env": "prod"}, "a", "b")
	f.add(map[string]string{"env": "dev"}, "c")
	f.waitScheduler("a", "b", "c")
	good := placementByCEL(`managedCluster.metadata.labels.env == "prod"`)
	f.place("p", good)
	f.waitSelects("p", "a b")
	f.place("one", "numberOfClusters: 1")
	f.waitSelects("one", "c")
	f.place("crowd", placementByLabel("env", "dev"))
	f.waitSelects("crowd", "c")
	untouched, oneUntouched := f.untouched("p"), f.untouched("one")

	for spec, field := range map[string]string{
		placementByCEL(`managedCluster.metadata.labels.env = "prod"`): "celExpressions[0]",
		"tolerations: [{value: x}]":                                   "tolerations[0].key",
		"numberOfClusters: -1":                                        "numberOfClusters",
		"prioritizerPolicy: {configurations: [{scoreCoordinate: {type: BuiltIn, builtIn: Bad}}]}": "builtIn",
	} {
		f.place("p", spec)
		f.waitCondition("p", placementMisconfigured, "Misconfigured", field)
		harness.Must(t, untouched())
	}
	hub.Kill(t)
	hub.Start(t)
	f.place("probe", "numberOfClusters: 0")
	f.waitSelects("probe", "")
	harness.Consistently(t, placementQuiet, "a restart to change nothing", untouched)
	harness.Must(t, oneUntouched())

	// This typo compiles, and fails on every cluster.
	f.place("p", placementByCEL(`managedCluster.metadata.lables.env == "prod"`))
	f.waitCondition("p", placementSatisfied, "AllDecisionsScheduled", "a, b, c", "no such key: lables")
	f.waitSelects("p", "a b")

	f.label("b", "env", "dev")
	f.place("p", good)
	f.waitSelects("p", "a")
	if logs := hub.Logs(); strings.Contains(logs, "placement") {
		t.Errorf("the hub is not silent:\n%s", logs)
	}
}

func TestPlacementFailsOverOnTimeAndStays(t *testing.T) {
	t.Parallel()
	const seconds = 3
	f := newPlacementFleet(t, harness.SharedHub(t))
	f.add(nil, "a", "b")
	f.waitScheduler("a", "b")
	spec := fmt.Sprintf("numberOfClusters: 1\ntolerations: [{key: cluster.open-cluster-management.io/unreachable, operator: Exists, tolerationSeconds: %d}]", seconds)
	f.place("p", spec)
	f.waitSelects("p", "a")
	f.place("bystander", spec)
	f.waitSelects("bystander", "b")

	deadline := f.setOnline("a", false).Spec.Taints[0].TimeAdded.Add(seconds * time.Second)
	f.waitSelects("p", "b")
	if early := time.Until(deadline); early > 0 {
		t.Errorf("it moved %s before its toleration ended", early)
	}
	harness.Eventually(t, "an event about the move", func() error {
		return harness.Contains(f.short(f.Kubectl(t, "get", "events", "-n", f.namespace)), "DecisionUpdate", "Selected b. Deselected a (the toleration of taint")
	})

	// Both Placements are on b now, so Balance alone would send one to a.
	f.setOnline("a", true)
	f.place("probe", "numberOfClusters: 2")
	f.waitSelects("probe", "a b")
	for _, name := range []string{"p", "bystander"} {
		harness.Consistently(t, placementQuiet, name+" to stay", func() error { return f.selects(name, "b") })
	}
}

func TestPlacementOfflineGrace(t *testing.T) {
	t.Parallel()
	hub := harness.StartHub(t, "--placement-offline-grace=1h")
	f := newPlacementFleet(t, hub)
	f.add(nil, "a", "b")
	f.place("old", "")
	f.waitSelects("old", "a b")
	f.setOnline("a", false)
	harness.Eventually(t, "the entry to name the grace", func() error { return harness.Contains(fmt.Sprint(f.pages("old")), "WithinOfflineGrace") })
	f.waitSelects("old", "a b")
	harness.Must(t, harness.Contains(f.CLI(t, "explain", "old", "-n", f.namespace), "2 of 2", "is tolerated until"))
	f.place("new", "")
	f.waitSelects("new", "b")
}

func TestPlacementNeverDropsAClusterBetweenPages(t *testing.T) {
	t.Parallel()
	f := newPlacementFleet(t, harness.StartHub(t))
	low, high := placementNames(1, 105), placementNames(106, 210)
	f.add(map[string]string{"half": "low"}, low...)
	f.add(map[string]string{"half": "high"}, high...)
	firstGroup := func(half string) string {
		return "decisionStrategy: {groupStrategy: {clustersPerDecisionGroup: 100%, decisionGroups: [{groupName: first, groupClusterSelector: {labelSelector: {matchLabels: {half: " + half + "}}}}]}}"
	}
	join := func(names ...[]string) string { return strings.Join(slices.Concat(names...), " ") }
	f.place("p", firstGroup("low"))
	f.waitSelects("p", "first: "+join(low)+" | "+join(high))

	var list clusterv1beta1.PlacementDecisionList
	harness.Must(t, f.Client.List(t.Context(), &list, client.InNamespace(f.namespace)))
	history, err := f.Client.Watch(t.Context(), &clusterv1beta1.PlacementDecisionList{},
		&client.ListOptions{Namespace: f.namespace, Raw: &metav1.ListOptions{ResourceVersion: list.ResourceVersion}})
	harness.Must(t, err)
	defer history.Stop()

	// The groups swap their pages, and then merge.
	f.place("p", firstGroup("high"))
	f.waitSelects("p", "first: "+join(high)+" | "+join(low))
	f.place("p", "")
	f.waitSelects("p", join(low, high))
	before := f.versions("p")
	f.add(nil, "c00000")
	f.waitSelects("p", "c00000 "+join(low, high))
	if kept := slices.DeleteFunc(strings.SplitAfter(f.versions("p"), "\n"), func(line string) bool { return line == "" || !strings.Contains(before, line) }); len(kept) != 2 {
		t.Errorf("one more cluster left %d of 3 pages as they were", len(kept))
	}

	for pages := list.Items; len(decisions.Clusters(pages)) <= 210; {
		event, open := <-history.ResultChan()
		page, isPage := event.Object.(*clusterv1beta1.PlacementDecision)
		if !open || !isPage {
			t.Fatalf("the watch ended with %+v", event)
		}
		pages = slices.DeleteFunc(pages, func(p clusterv1beta1.PlacementDecision) bool { return p.Name == page.Name })
		if event.Type != watch.Deleted {
			pages = append(pages, *page)
		}
		if count := len(decisions.Clusters(pages)); count < 210 || len(page.Status.Decisions) > 100 {
			t.Fatalf("%s %s has %d entries and leaves %d clusters on the pages", event.Type, page.Name, len(page.Status.Decisions), count)
		}
	}
}

func TestPlacementReportsAFailedWriteAndRecovers(t *testing.T) {
	t.Parallel()
	f := newPlacementFleet(t, harness.StartHub(t))
	f.add(nil, "a")
	f.place("p", "")
	f.waitSelects("p", "a")

	// The hub does not trust this server, so every call to it fails.
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	f.Apply(t, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: broken}, webhooks: [{
  name: broken.example.com, clientConfig: {url: "`+server.URL+`"}, sideEffects: None, admissionReviewVersions: [v1],
  rules: [{operations: [UPDATE], apiGroups: ["*"], apiVersions: ["*"], resources: [placementdecisions/status]}]}]}`)
	harness.Eventually(t, "the webhook to take effect", func() error {
		if f.Client.Status().Update(t.Context(), &f.pages("p")[0], client.DryRunAll) == nil {
			return errors.New("a write passes")
		}
		return nil
	})

	f.add(nil, "b")
	f.waitCondition("p", placementSatisfied, "NotAllDecisionsScheduled", "p-decision-1", "broken.example.com")
	harness.Must(t, f.selects("p", "a"))
	f.Kubectl(t, "delete", "validatingwebhookconfiguration", "broken")
	f.waitSelects("p", "a b")
	f.waitCondition("p", placementSatisfied, "AllDecisionsScheduled")
}

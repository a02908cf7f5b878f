//go:build browser

package browser

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func countClusters(t *testing.T, hub *harness.Hub, labels client.MatchingLabels) int {
	t.Helper()
	var list clusterv1.ManagedClusterList
	harness.Must(t, hub.Client.List(t.Context(), &list, labels))
	return len(list.Items)
}

func TestOverviewFollowsTheFleetFromEmptyOn(t *testing.T) {
	hub := harness.StartHub(t)
	b := open(t, hub.StartDashboard(t).Link)
	rows := card("Clusters") + "tbody tr"
	for _, page := range [][2]string{{"joins", "No cluster asks to join"}, {"rollouts", "Nothing is deployed"}, {"placements", "No Placements yet"}, {"fleet", "No clusters yet"}} {
		b.click(fmt.Sprintf("nav [data-section=%s]", page[0]))
		b.sees("main", page[1], "controlplane ")
	}
	b.capture("empty")

	simulate(t, hub, 20, "--failing", "0.1")
	b.sees(keyed("Available"), "20")
	b.sees(card("Needs attention"), "Nothing needs attention")

	t.Log("What is wrong comes first, and a shared problem is told once")
	deploy(t, hub, "shop", false, "--all", "--batch-size", "100%")
	hub.Enroll(t, "store-7").Report(t, metav1.ConditionFalse)
	hub.AsToken(t).Ask(t, "store-8")
	b.sees(keyed("Degraded"), "2")
	b.sees(rows, "store-7", "Unavailable")
	b.sees(card("Needs attention"), "store-7", "and 1 more", "work default.shop", "join request for store-8")
	b.capture("fleet")
	b.click(keyed("Degraded"))
	b.counts(rows, 2)
	b.click(keyed("Degraded"))
	b.counts(rows, 22)

	t.Log("Search")
	b.press("/")
	b.await("document.activeElement.type === 'search'")
	b.search("env=prod,region=eu-west")
	b.counts(rows, countClusters(t, hub, client.MatchingLabels{"env": "prod", "region": "eu-west"}))
	b.search("staging")
	b.counts(rows, countClusters(t, hub, client.MatchingLabels{"env": "staging"}))
	b.search("env in (")
	b.sees("main", "not a label selector")
	b.search("nowhere")
	b.sees("main", "Nothing matches")
	b.search("sim-0001")
	b.counts(rows, 10)
	b.do(chromedp.Reload())
	b.counts(rows, 10)

	t.Log("The map, by keyboard and by mouse")
	b.click("input[type=search]")
	b.await("(document.querySelector('select').focus(), true)")
	b.press(kb.Tab + kb.ArrowRight + kb.ArrowRight)
	b.sees("cluster-map .tip", "sim-00012: ")
	b.press(kb.Enter)
	b.sees("h1", "sim-00012")
	b.click(".crumb")
	b.click("cluster-map canvas")
	b.sees("h1", "sim-00001")
	b.do(chromedp.NavigateBack())
	b.await("(document.querySelector('select').focus(), true)")
	b.press("r")
	b.sees(card("Map")+keyed("eu-west"), "eu-west")
	b.counts("cluster-map", 5)
	b.capture("grouped")

	t.Log("The theme reaches the map, and is remembered")
	const picture = "document.querySelector('canvas').toDataURL()"
	light, err := evaluate[string](b, picture)
	harness.Must(t, err)
	b.click("#theme")
	b.await(picture + " !== " + quoted(light))
	b.capture("dark")
	b.do(chromedp.Reload())
	b.await("getComputedStyle(document.body).colorScheme === 'dark'")

	t.Log("A narrow window needs no scrolling sideways")
	b.do(chromedp.EmulateViewport(420, 800))
	b.counts(rows, 22)
	b.await("document.documentElement.scrollWidth <= innerWidth")
	b.capture("narrow")
}

func TestLongTablesHavePages(t *testing.T) {
	hub := harness.StartHub(t)
	for i := range 51 {
		hub.Create(t, &clusterv1.ManagedCluster{Name: fmt.Sprintf("edge-%02d", i)})
	}
	b := open(t, hub.StartDashboard(t).Link)
	b.counts("tbody tr", 50)
	b.click(".pager button:last-child")
	b.sees("tbody tr", "edge-50")
	b.click(".pager button:first-child")
	b.sees("tbody tr", "edge-00")
}

func TestClusterPageShowsWhatAClusterReportsAsText(t *testing.T) {
	const markup = `<img src=icon.svg class=planted><b class=planted>bold</b>`
	hub := harness.StartHub(t)
	edge := hub.Enroll(t, "edge")
	cluster := edge.ManagedCluster()
	edge.UpdateStatus(t, cluster, func() {
		cluster.Status.Version.Kubernetes = markup
		cluster.Status.ClusterClaims = []clusterv1.ManagedClusterClaim{{Name: "rack", Value: markup}}
		meta.SetStatusCondition(&cluster.Status.Conditions, metav1.Condition{
			Type: clusterv1.ManagedClusterConditionAvailable, Status: metav1.ConditionFalse, Reason: "Down", Message: markup})
	})
	b := open(t, hub.StartDashboard(t).Link)
	b.sees(card("Needs attention"), markup)
	b.counts(".planted", 0)
	b.click(card("Needs attention") + "a")
	for _, name := range []string{"Conditions", "Details", "Claims"} {
		b.sees(card(name), markup)
	}

	edge.Report(t, metav1.ConditionTrue)
	deploy(t, hub, "shop", false, "--all")
	hub.Create(t, &addonv1alpha1.ManagedClusterAddOn{Namespace: "edge", Name: "metrics"})
	edge.Create(t, &corev1.Event{
		Namespace: "edge", Name: "drift", Type: corev1.EventTypeWarning, Reason: "Drifted", Message: markup,
		InvolvedObject: corev1.ObjectReference{Kind: "ManifestWork", Namespace: "edge", Name: "shop"},
	})
	b.sees(card("Works"), "shop", "the agent has not taken it up")
	b.sees(card("Add-ons"), "metrics")
	b.sees(card("Events"), "Drifted", markup)
	b.counts(".planted", 0)
	b.capture("cluster")

	t.Log("Denying asks first, and accepting undoes it")
	b.click(button("Deny edge"))
	b.sees("dialog[open]", "Deny edge?")
	b.press(kb.Enter)
	b.counts("dialog[open]", 0)
	b.click(button("Deny edge"))
	b.sees("dialog[open]", "Deny edge?")
	if harness.Must(t, hub.Get(t, cluster)); !cluster.Spec.HubAcceptsClient {
		t.Fatal("the cluster was denied although the question was cancelled")
	}
	b.press(kb.Tab + kb.Enter)
	b.sees(".title", "Denied")
	b.click(button("Accept edge"))
	b.sees(".title", "Available")

	b.await("location.hash = '#/clusters/gone'")
	b.sees("main", `the hub has no cluster "gone"`)
	b.await("location.hash = '#/nowhere'")
	b.sees("main", "There is no such page")
}

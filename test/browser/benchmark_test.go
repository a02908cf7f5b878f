//go:build browser

package browser

import (
	"flag"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

var (
	fleetSize   = flag.Int("clusters", 1000, "Size of the benchmark's fleet")
	existingHub = flag.String("hub", "", "Kubeconfig of a running hub with that many simulated clusters and a rollout that deploy made")
)

func benchmarkHub(t *testing.B) *harness.API {
	if *existingHub != "" {
		return harness.Connect(t, *existingHub)
	}
	hub := harness.StartHub(t)
	simulate(t, hub, *fleetSize, "--failing", "0.01", "--flapping", "0.003")
	deploy(t, hub, "shop", false, "--all", "--batch-size", "100%", "--max-failures", "100%")
	wait := hub.CLICommand(t, "rollout", "status", "shop", "--wait")
	wait.Timeout = harness.BuildTimeout
	wait.Run(t) // fails, as some clusters do
	return hub.API
}

// BenchmarkPages times each page from the start of its navigation until its
// table is painted, on a fleet with one rollout.
func BenchmarkPages(t *testing.B) {
	hub := benchmarkHub(t)
	started := time.Now()
	ui := hub.StartDashboard(t)
	reading := time.Since(started)
	b := open(t, ui.Link)
	b.sees("#link", "Live")

	cluster := hub.Kubectl(t, "get", "managedclusters", "-o", "jsonpath={.items[0].metadata.name}")
	name := hub.Kubectl(t, "get", "manifestworkreplicasets", "-A", "-o", "jsonpath={.items[0].metadata.namespace}/{.items[0].metadata.name}")
	for _, page := range [][2]string{{"fleet", ""}, {"grouped", "?by=region"}, {"cluster", "clusters/" + cluster}, {"rollout", "rollouts/" + name}, {"placement", "placements/" + name}} {
		t.Run(page[0], func(t *testing.B) {
			b := &tab{t, b.ctx}
			var loads []float64
			for t.Loop() {
				b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(ui.URL+"/#/"+page[1]))
				painted, err := evaluate[float64](b, `new Promise((resolve) => {
					const look = () => document.querySelector('tbody') ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(look);
					requestAnimationFrame(look);
				})`)
				harness.Must(t, err)
				loads = append(loads, painted)
			}
			slices.Sort(loads)
			t.ReportMetric(loads[len(loads)/2], "median-ms")
			t.ReportMetric(loads[len(loads)-1], "worst-ms")
			t.ReportMetric(reading.Seconds(), "start-s")
			b.capture(page[0] + "-" + strconv.Itoa(*fleetSize))
		})
	}
}

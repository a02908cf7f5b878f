package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func bench(t *testing.T, flags ...string) string {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("the benchmark reads /proc")
	}
	out := filepath.Join(t.TempDir(), "report.md")
	s, err := parseFlags(append(flags, "-clusters=3", "-runs=1", "-idle=100ms", "-hold=1s", "-timeout=2m", "-binary", harness.Binary(t), "-out", out))
	harness.Must(t, err)
	harness.Must(t, s.benchmark(t.Context()))
	report, err := os.ReadFile(out)
	harness.Must(t, err)
	return string(report)
}

func TestStartsAndMeasuresAHub(t *testing.T) {
	report := bench(t, "-phases=standard,hold,restart,remove")
	for _, target := range targets() {
		harness.Must(t, harness.Contains(report, "| "+target.row+" "))
	}
	harness.Must(t, harness.Contains(report, "| Hold ", "3 of 3 Available, 0 marked Unknown", "| Remove 3 clusters "))
}

func TestLeavesARunningHubAsItWas(t *testing.T) {
	hub := harness.StartHub(t, "--profiling")
	profiles := t.TempDir()
	bench(t, "-phases=rollout", "-profiles", profiles, "-ours-kubeconfig", hub.Kubeconfig, "-ours-pids", fmt.Sprint(hub.PID()))

	var clusters clusterv1.ManagedClusterList
	harness.Must(t, hub.Client.List(t.Context(), &clusters))
	if len(clusters.Items) > 0 || hub.Get(t, benchNamespace()) == nil {
		t.Errorf("the benchmark left its namespace or %d clusters behind", len(clusters.Items))
	}
	for _, file := range []string{"cpu-001.pprof", "heap.pprof"} {
		if info, err := os.Stat(filepath.Join(profiles, "3", "join", file)); err != nil || info.Size() == 0 {
			t.Errorf("%s is missing or empty: %v", file, err)
		}
	}
}

func TestReportJudgesMediansAgainstTargets(t *testing.T) {
	join := func(wallSeconds, cpuSeconds float64) []measurement {
		return []measurement{{row: rowJoin, values: map[metric]float64{wall: wallSeconds, cpu: cpuSeconds}}}
	}
	r := report{clusters: targetClusters, ours: [][]measurement{join(1, 40), join(90, 30), join(10, 2)}, stock: join(100, 270)}
	want := [][]string{
		{"Join", "wall", "100.0 s", "10.0 s", "10.0x", "10x", "met"},
		{"Join", "CPU", "270.0 s", "30.0 s", "9.0x", "10x", "missed"},
	}
	if diff := cmp.Diff(want, r.targetTable(medians(r.ours))[1:]); diff != "" {
		t.Error(diff)
	}
}

func TestWritesAreCountedByResource(t *testing.T) {
	metrics, err := parseMetrics(strings.NewReader(`# TYPE apiserver_request_total counter
apiserver_request_total{code="200",resource="leases",subresource="",verb="PUT"} 12
apiserver_request_total{code="200",resource="leases",subresource="",verb="GET"} 12
apiserver_request_total{code="409",resource="leases",subresource="",verb="PUT"} 1
apiserver_request_total{code="200",resource="placements",subresource="status",verb="PATCH"} 2
apiserver_request_total{code="201",resource="secrets",subresource="",verb="POST"} 1
`))
	harness.Must(t, err)
	got := metrics.writesSince(hubMetrics{writes: map[string]float64{"leases": 2, "secrets": 1}})
	if want := "10 leases, 2 placements/status"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

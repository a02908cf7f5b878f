package e2e

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// BenchmarkTunnel sends the same requests to a real API server, directly and
// through the hub in turn, and compares the medians. The stream is a list of
// 64 MiB, uncompressed.
func BenchmarkTunnel(b *testing.B) {
	hub, spoke := harness.StartHub(b), harness.SharedSpoke(b, 0)
	hub.Join(b, spoke, "edge")
	tunnelAwait(b, hub.API, "edge")
	through, namespace := tunnelTo(b, hub.API, "edge"), spoke.Namespace(b)
	const objects, objectSize = 128, 512 << 10
	for i := range objects {
		spoke.Create(b, &corev1.ConfigMap{
			Namespace: namespace, Name: fmt.Sprint("part-", i),
			BinaryData: map[string][]byte{"part": make([]byte, objectSize)},
		})
	}

	b.Run("get", func(b *testing.B) {
		direct, tunneled, _ := tunnelCompare(b, spoke.API, through, "/api/v1/namespaces/"+namespace, "application/json")
		b.ReportMetric(direct.Seconds()*1e3, "direct-ms")
		b.ReportMetric((tunneled-direct).Seconds()*1e3, "added-ms")
	})
	for name, format := range map[string]string{"json": "application/json", "protobuf": "application/vnd.kubernetes.protobuf"} {
		b.Run("stream-"+name, func(b *testing.B) {
			direct, tunneled, size := tunnelCompare(b, spoke.API, through, "/api/v1/namespaces/"+namespace+"/configmaps", format)
			b.ReportMetric(float64(size>>20)/direct.Seconds(), "direct-MiB/s")
			b.ReportMetric(float64(size>>20)/tunneled.Seconds(), "tunnel-MiB/s")
			b.ReportMetric(100*direct.Seconds()/tunneled.Seconds(), "%-of-direct")
		})
	}
}

func tunnelCompare(b *testing.B, spoke, through *harness.API, path, format string) (direct, tunneled time.Duration, size int64) {
	var clients [2]*http.Client
	var times [2][]time.Duration
	ways := []*harness.API{spoke, through}
	for i, way := range ways {
		config := rest.CopyConfig(way.Config)
		config.DisableCompression = true
		var err error
		clients[i], err = rest.HTTPClientFor(config)
		harness.Must(b, err)
	}
	for b.Loop() {
		for i, way := range ways {
			request, err := http.NewRequestWithContext(b.Context(), http.MethodGet, way.Config.Host+path, nil)
			harness.Must(b, err)
			request.Header.Set("Accept", format)
			began := time.Now()
			response, err := clients[i].Do(request)
			harness.Must(b, err)
			size, err = io.Copy(io.Discard, response.Body)
			times[i] = append(times[i], time.Since(began))
			if _ = response.Body.Close(); err != nil || response.StatusCode != http.StatusOK {
				b.Fatal(response.Status, err)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	slices.Sort(times[0])
	slices.Sort(times[1])
	return times[0][len(times[0])/2], times[1][len(times[1])/2], size
}

// BenchmarkTunnelUnused reports the hub's live heap and stacks for each agent
// that waits for tunnel requests.
func BenchmarkTunnelUnused(b *testing.B) {
	const clusters = 300
	hub := harness.StartHub(b, "--profiling")
	token := hub.AsToken(b, "--auto-approve")
	var agents []*harness.Joiner
	for i := range clusters {
		agent := token.Ask(b, fmt.Sprint("c", i))
		agent.WaitCertificate(b)
		agent.Report(b, metav1.ConditionTrue)
		agents = append(agents, agent)
	}
	live := func() (total float64) {
		var profile string
		for range 3 { // pools and stacks shrink over several collections
			_, profile = tunnelSend(b, hub.API, http.MethodGet, "/debug/pprof/heap?gc=1&debug=1")
		}
		for _, match := range regexp.MustCompile(`# (?:HeapAlloc|Stack) = (\d+)`).FindAllStringSubmatch(profile, -1) {
			bytes, err := strconv.ParseFloat(match[1], 64)
			harness.Must(b, err)
			total += bytes
		}
		return total
	}
	before := live()
	for b.Loop() {
		// A new wait replaces the cluster's earlier one.
		for _, agent := range agents {
			_, err := agent.Clientset.Discovery().RESTClient().Get().AbsPath("/controlplane/tunnel/agents", agent.Cluster).Stream(b.Context())
			harness.Must(b, err)
		}
	}
	b.ReportMetric((live()-before)/clusters/1024, "KiB/cluster")
}

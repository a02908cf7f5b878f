package agent

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
)

// Handler serves /livez, /readyz and /metrics. It asks for no credential and
// shows no secret.
func (a *Agent) Handler() http.Handler {
	mux := http.NewServeMux()
	// A restart cures nothing that the agent does not retry by itself.
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := a.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	works := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return a.delivery.metrics.Load().Gather() })
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{a.metrics, works, process}, promhttp.HandlerOpts{DisableCompression: true}))
	return mux
}

func (a *Agent) newMetrics() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, value func() float64) {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "controlplane_agent_" + name, Help: help}, value))
	}
	gauge("ready", "Whether /readyz passes.", func() float64 { return oneIf(a.Ready() == nil) })
	gauge("hub_connected", "Whether the hub answers and accepts the cluster.", func() float64 { return oneIf(a.registrar.Connected()) })
	gauge("certificate_expiration_timestamp_seconds", "When the agent's certificate ends; 0 if it has none.", func() float64 {
		return float64(max(a.registrar.CertificateExpiry().Unix(), 0))
	})
	return registry
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

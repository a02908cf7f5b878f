package work

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
)

type metrics struct {
	repairs  prometheus.Counter
	failures prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, ledger *ledger) (*metrics, error) {
	counter := func(name, help string) prometheus.Counter {
		return prometheus.NewCounter(prometheus.CounterOpts{Name: "controlplane_agent_" + name, Help: help})
	}
	gauge := func(name, help string, counts func(*record) bool) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "controlplane_agent_" + name, Help: help}, func() (n float64) {
			for _, rec := range ledger.all() {
				if counts(rec) {
					n++
				}
			}
			return n
		})
	}
	m := &metrics{
		repairs:  counter("drift_repairs_total", "Objects put back after somebody changed or deleted them."),
		failures: counter("apply_failures_total", "Attempts to apply a manifest that failed."),
	}
	if registerer == nil {
		return m, nil
	}
	for _, collector := range []prometheus.Collector{
		m.repairs, m.failures,
		gauge("works", "Works that the agent looks after.", func(*record) bool { return true }),
		gauge("works_retained", "Works that still run though the hub has lost them.", (*record).retained),
	} {
		if err := registerer.Register(collector); err != nil {
			return nil, fmt.Errorf("register work metrics: %w", err)
		}
	}
	return m, nil
}

// Package monitoring serves a hub's /metrics: the fleet's health, the hub's
// upkeep, and what its libraries measure. No label names a cluster, a work or
// a rollout, so the number of series does not grow with the fleet.
package monitoring

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	"k8s.io/component-base/metrics/legacyregistry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	controllermetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/multicluster-controlplane/controlplane/pkg/operations"
)

// Handler computes the metrics from the hub's cache when it is asked, and costs nothing in between.
func Handler(cache client.Reader, report func(context.Context) (operations.Report, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		gather := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
			own := gauges{prometheus.NewRegistry()}
			if err := own.addFleet(r.Context(), sharedReader{cache}); err != nil {
				return nil, err
			}
			upkeep, err := report(r.Context())
			if err != nil {
				return nil, err
			}
			own.addUpkeep(upkeep)
			return firstOfEachName(own, legacyregistry.DefaultGatherer, controllermetrics.Registry)
		})
		promhttp.HandlerFor(gather, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
	})
}

// firstOfEachName merges registries that define some metrics twice, with
// different labels. One that fails does not hide the others.
func firstOfEachName(registries ...prometheus.Gatherer) (all []*dto.MetricFamily, err error) {
	for _, registry := range registries {
		families, gatherErr := registry.Gather()
		if all = append(all, families...); gatherErr != nil {
			err = gatherErr
		}
	}
	slices.SortStableFunc(all, func(a, b *dto.MetricFamily) int { return strings.Compare(a.GetName(), b.GetName()) })
	return slices.CompactFunc(all, func(a, b *dto.MetricFamily) bool { return a.GetName() == b.GetName() }), err
}

// sharedReader lists without copying, for callers that change nothing.
type sharedReader struct{ client.Reader }

func (r sharedReader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return r.Reader.List(ctx, list, append(opts, client.UnsafeDisableDeepCopy)...)
}

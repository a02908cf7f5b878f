package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// download copies the answer to an administrator's GET, and returns its size.
func (r *run) download(ctx context.Context, path string, to io.Writer) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(r.config.Host, "/")+path, nil)
	if err != nil {
		return 0, err
	}
	response, err := r.http.Do(request)
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("GET %s: %s", path, response.Status)
	}
	return io.Copy(to, response.Body)
}

// hubMetrics is what the report uses of an API server's metrics.
type hubMetrics struct {
	// writes counts the successful writes by resource.
	writes        map[string]float64
	databaseBytes float64
}

func (r *run) scrape(ctx context.Context) (hubMetrics, error) {
	var text bytes.Buffer
	if _, err := r.download(ctx, "/metrics", &text); err != nil {
		return hubMetrics{}, err
	}
	return parseMetrics(&text)
}

func parseMetrics(text io.Reader) (hubMetrics, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(text)
	if err != nil {
		return hubMetrics{}, fmt.Errorf("read the hub's metrics: %w", err)
	}
	metrics := hubMetrics{writes: map[string]float64{}}
	for _, series := range families["apiserver_request_total"].GetMetric() {
		labels := map[string]string{}
		for _, label := range series.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		if slices.Contains([]string{"POST", "PUT", "PATCH", "APPLY", "DELETE"}, labels["verb"]) && strings.HasPrefix(labels["code"], "2") {
			metrics.writes[strings.TrimSuffix(labels["resource"]+"/"+labels["subresource"], "/")] += series.GetCounter().GetValue()
		}
	}
	for _, series := range families["apiserver_storage_size_bytes"].GetMetric() {
		metrics.databaseBytes += series.GetGauge().GetValue()
	}
	return metrics, nil
}

func (m hubMetrics) writesSince(earlier hubMetrics) string {
	var parts []string
	for _, resource := range slices.Sorted(maps.Keys(m.writes)) {
		if count := m.writes[resource] - earlier.writes[resource]; count > 0 {
			parts = append(parts, fmt.Sprintf("%.0f %s", count, resource))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func (m hubMetrics) databaseSize() string {
	if m.databaseBytes == 0 {
		return "unknown"
	}
	return fmt.Sprintf("%.1f", m.databaseBytes/mebibyte)
}

// profile records the hub's CPU until the returned function is called, which adds
// the heap. A hub profiles only for a time given in advance, so the record comes
// in slices; 'go tool pprof' merges the files that it is given.
func (r *run) profile(ctx context.Context, row string) (stop func() error) {
	if r.profiles == "" {
		return func() error { return nil }
	}
	wanted, enough := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() {
		var err error
		for i := 1; err == nil && wanted.Err() == nil; i++ {
			err = r.save(ctx, "/debug/pprof/profile?seconds=4", row, fmt.Sprintf("cpu-%03d.pprof", i))
		}
		done <- err
	}()
	return func() error {
		enough()
		return errors.Join(<-done, r.saveHeap(ctx, row))
	}
}

func (r *run) saveHeap(ctx context.Context, row string) error {
	if r.profiles == "" {
		return nil
	}
	return r.save(ctx, "/debug/pprof/heap?gc=1", row, "heap.pprof")
}

// save writes a profile into the row's directory. The first of a row replaces
// what an earlier benchmark left there.
func (r *run) save(ctx context.Context, path, row, name string) error {
	var profile bytes.Buffer
	if _, err := r.download(ctx, path, &profile); err != nil {
		return fmt.Errorf("-profiles needs a hub that runs with --profiling: %w", err)
	}
	words := regexp.MustCompile(`[a-z0-9]+`).FindAllString(strings.ToLower(row), -1)
	dir := filepath.Join(r.profiles, fmt.Sprint(r.clusters), strings.Join(words, "-"))
	if name == "cpu-001.pprof" {
		stale, _ := filepath.Glob(filepath.Join(dir, "cpu-*.pprof"))
		for _, file := range stale {
			if err := os.Remove(file); err != nil {
				return err
			}
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, name), profile.Bytes(), 0o644)
}

package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
)

// metric is a time in seconds, or an amount of memory in bytes.
type metric string

const (
	wall      metric = "wall"
	cpu       metric = "CPU"
	p50       metric = "p50"
	p99       metric = "p99"
	rss       metric = "RSS"
	pss       metric = "PSS"
	anonymous metric = "anonymous"
	peak      metric = "peak RSS"
)

const mebibyte = 1 << 20

func (m metric) format(value float64) string {
	switch {
	case m == rss || m == pss || m == anonymous || m == peak:
		return fmt.Sprintf("%.0f MiB", value/mebibyte)
	case value >= 10:
		return fmt.Sprintf("%.1f s", value)
	case value >= 1:
		return fmt.Sprintf("%.2f s", value)
	case value >= 0.00995:
		return fmt.Sprintf("%.0f ms", value*1000)
	default:
		return fmt.Sprintf("%.1f ms", value*1000)
	}
}

// measurement is one row of the report, from one run.
type measurement struct {
	row    string
	values map[metric]float64
	notes  []string
}

func newMeasurement(row string) measurement {
	return measurement{row: row, values: map[metric]float64{}}
}

func (m *measurement) note(format string, args ...any) {
	m.notes = append(m.notes, fmt.Sprintf(format, args...))
}

// setDefault leaves a value alone that the phase has measured in its own way.
func (m *measurement) setDefault(name metric, value float64) {
	if _, set := m.values[name]; !set {
		m.values[name] = value
	}
}

func (m *measurement) setLatencies(seconds []float64) {
	if len(seconds) > 0 {
		m.setDefault(p50, quantile(seconds, 0.5))
		m.setDefault(p99, quantile(seconds, 0.99))
	}
}

func (m measurement) String() string {
	var parts []string
	for _, name := range []metric{wall, cpu, p50, p99, rss, pss, anonymous} {
		if value, set := m.values[name]; set {
			parts = append(parts, string(name)+" "+name.format(value))
		}
	}
	return strings.Join(append([]string{m.row + ": " + strings.Join(parts, ", ")}, m.notes...), "; ")
}

// quantile returns the least value that the share q of values does not exceed.
func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(math.Ceil(q*float64(len(values))))-1]
}

// latencies collects durations from many goroutines.
type latencies struct {
	mu      sync.Mutex
	seconds []float64
}

func (l *latencies) add(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seconds = append(l.seconds, d.Seconds())
}

// take returns what has been added since the last call.
func (l *latencies) take() []float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.seconds
	l.seconds = nil
	return taken
}

package simulator

import (
	"context"
	"fmt"
	"io"
	"time"
)

const (
	reportPoll     = 100 * time.Millisecond
	reportInterval = 3 * time.Second
)

// Report prints the fleet's progress, whenever there is any, until ctx ends. It
// fails if the clusters have not all joined within the timeout.
func (f *Fleet) Report(ctx context.Context, out io.Writer, timeout time.Duration) error {
	began, size := time.Now(), len(f.clusters)
	printed, printedAt := Stats{}, began
	for complete := false; sleep(ctx, reportPoll); {
		stats := f.Stats()
		switch {
		case !complete && stats.Joined == size && stats.Connected == size:
			complete, printed = true, stats
			_, _ = fmt.Fprintf(out, "All clusters have joined: %d in %v. Press Ctrl-C to remove them.\n", size, time.Since(began).Round(reportPoll))
		case stats.Joined < size && time.Since(began) > timeout:
			return fmt.Errorf("only %d of %d clusters joined within %v; %s", stats.Joined, size, timeout, f.obstacle(stats))
		case time.Since(printedAt) < reportInterval:
		case !complete || stats.line(size) != printed.line(size) || stats.Retries > printed.Retries:
			line := stats.line(size)
			// A join meets a few refusals while the hub prepares the cluster.
			if stats.Joined == printed.Joined && (!complete || stats.Retries > printed.Retries) {
				line += "; " + f.obstacle(stats)
			}
			_, _ = fmt.Fprintln(out, line)
			printed, printedAt = stats, time.Now()
		}
	}
	return nil
}

func (s Stats) line(size int) string {
	return fmt.Sprintf("%d of %d joined, %d connected; works: %d ready, %d failed", s.Joined, size, s.Connected, s.WorksReady, s.WorksFailed)
}

// obstacle names the likely reason for a lack of progress.
func (f *Fleet) obstacle(stats Stats) string {
	waiting := "waiting for the hub"
	if f.opts.HubApproves && stats.Joined < len(f.clusters) {
		waiting += " or its administrator to accept the clusters"
	}
	if stats.LastError == nil {
		return waiting
	}
	return fmt.Sprintf("%s (last error: %v)", waiting, stats.LastError)
}

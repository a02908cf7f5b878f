package footprint

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// gcPercent is the collector's room, as a share of the live heap. Its cost per
// allocation falls as that grows. A small heap can afford a large share; a large
// one is mostly long-lived state, of which Go's default would keep as much again.
func gcPercent(live uint64) int {
	share := func(room uint64) int { return int(100 * room / max(live, 1)) }
	switch {
	case live < 320<<20:
		return min(share(160<<20), 150)
	case live < 1<<30:
		return 50
	default:
		return max(share(512<<20), 25)
	}
}

// PaceCollector sets the process's GC percentage after every collection from now on.
func PaceCollector() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64() + live[1].Value.Uint64()))
	// The marker is garbage at once, so the next collection calls back.
	runtime.AddCleanup(new([64]byte), func(struct{}) { PaceCollector() }, struct{}{})
}

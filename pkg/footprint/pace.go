package footprint

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// The collector's cost per allocation falls with the room that it has, as a
// share of the live heap. A small heap can afford a large share. A large one is
// mostly long-lived state, of which Go's default would keep as much again.
const (
	smallHeapPercent = 150
	largeHeapPercent = 50
	roomBytes        = 160 << 20
)

// PaceCollector sets the process's GC percentage after every collection from now on.
func PaceCollector() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64() + live[1].Value.Uint64()))
	// The marker is garbage at once, so the next collection calls back.
	runtime.AddCleanup(new([64]byte), func(struct{}) { PaceCollector() }, struct{}{})
}

func gcPercent(live uint64) int {
	return int(min(max(100*roomBytes/max(live, 1), largeHeapPercent), smallHeapPercent))
}

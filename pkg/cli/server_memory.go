package cli

import (
	"os"
	"runtime/debug"
	"time"

	"github.com/multicluster-controlplane/controlplane/pkg/footprint"
)

const startGCPercent = 400

// paceCollector lets the garbage of starting pile up, and returns the function
// that ends that. GOGC in the environment wins.
func paceCollector() (started func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	debug.SetGCPercent(startGCPercent)
	return func() {
		// The first requests are served before the clean-up.
		time.AfterFunc(500*time.Millisecond, func() {
			footprint.Trim()
			footprint.PaceCollector()
		})
	}
}

package simulator

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
)

const (
	// DefaultPrefix starts the names of simulated clusters.
	DefaultPrefix = "sim"
	// MaxClusters stays below the local ports that one address offers.
	MaxClusters = 25000

	// concurrentJoins keeps a hub busy without queueing the whole fleet in it.
	concurrentJoins = 100
	// spareFiles covers the connections that are not a cluster's lasting one.
	spareFiles = 2*concurrentJoins + 64
)

// Options describe a fleet.
type Options struct {
	// Clusters is the size of the fleet.
	Clusters int
	// Prefix starts each name, as in sim-00001.
	Prefix string
	// Failing is the share of clusters, from 0 to 1, on which every work fails.
	Failing float64
	// Flapping is the share of clusters that keep turning unavailable and back.
	Flapping float64
	// FlapInterval is the mean time that a flapping cluster stays in one state.
	FlapInterval time.Duration
	// Latency is the mean time that an applied work takes to succeed or fail.
	Latency time.Duration

	// Bootstrap is the credential to join with. If it is nil, the fleet creates
	// a bootstrap token and deletes it once all have joined.
	Bootstrap *rest.Config
	// HubApproves leaves approval and acceptance to the hub or its administrator.
	HubApproves bool
	// BesideReal allows a hub that has real clusters, whose workloads Placements
	// may then move to simulated ones.
	BesideReal bool

	// ObserveRequest, if set, is given the duration of each single-object request
	// of a cluster. It is called concurrently.
	ObserveRequest func(time.Duration)
	// ObserveConnect is likewise given each time from dialing to synced watches.
	ObserveConnect func(time.Duration)
}

func (o Options) validate() error {
	var errs []error
	if o.Clusters < 1 || o.Clusters > MaxClusters {
		errs = append(errs, fmt.Errorf("--clusters must be from 1 to %d, not %d", MaxClusters, o.Clusters))
	} else {
		errs = append(errs, checkFileLimit(o.Clusters))
	}
	if problems := validation.IsDNS1123Label(ClusterName(o.Prefix, 0)); len(problems) > 0 {
		errs = append(errs, fmt.Errorf("--prefix %q gives invalid cluster names: %s", o.Prefix, strings.Join(problems, "; ")))
	}
	if !isShare(o.Failing) {
		errs = append(errs, fmt.Errorf("--failing must be a share from 0 to 1, such as 0.05, not %v", o.Failing))
	}
	if !isShare(o.Flapping) {
		errs = append(errs, fmt.Errorf("--flapping must be a share from 0 to 1, such as 0.05, not %v", o.Flapping))
	}
	if o.Flapping > 0 && o.FlapInterval < time.Second {
		errs = append(errs, fmt.Errorf("--flap-interval must be at least 1s, not %v", o.FlapInterval))
	}
	if o.Latency < 0 {
		errs = append(errs, fmt.Errorf("--latency must not be negative, but is %v", o.Latency))
	}
	return errors.Join(errs...)
}

func isShare(value float64) bool { return value >= 0 && value <= 1 }

func checkFileLimit(clusters int) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return fmt.Errorf("read the limit on open files: %w", err)
	}
	if needed := uint64(clusters + spareFiles); limit.Cur < needed {
		return fmt.Errorf("%d clusters need %d open files, but the limit is %d: raise it with 'ulimit -n', for the hub too", clusters, needed, limit.Cur)
	}
	return nil
}

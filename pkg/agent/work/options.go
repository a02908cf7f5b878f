package work

import (
	"errors"
	"time"

	"github.com/spf13/pflag"
)

// Options are the settings that a user can change. The zero value is the default.
type Options struct {
	// EvictionGracePeriod is how long a work that vanished from the hub, without
	// being deleted, keeps running. Zero keeps it until an admin prunes it.
	EvictionGracePeriod time.Duration
}

// AddFlags registers the options on flags.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&o.EvictionGracePeriod, "appliedmanifestwork-eviction-grace-period", o.EvictionGracePeriod,
		"Remove the workload of a work that vanished from the hub after this long; 0 keeps it until 'controlplane prune'")
}

// Validate reports a setting that cannot work.
func (o Options) Validate() error {
	if o.EvictionGracePeriod < 0 {
		return errors.New("the eviction grace period is negative: give 0 to keep vanished works, or a duration such as 1h")
	}
	return nil
}

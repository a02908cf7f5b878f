package registration

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const (
	// DefaultMaxCustomClaims is the number of custom claims that stock agents report.
	DefaultMaxCustomClaims = 20
	// DefaultRefreshPeriod is how often the agent looks at what it cannot watch.
	DefaultRefreshPeriod = time.Minute
	// minCertificateLifetime is the least that Kubernetes lets a request ask for.
	minCertificateLifetime = 10 * time.Minute
)

// Options are the settings that a user can change.
type Options struct {
	// ClusterName is the name on the hub: by default the stored one, else a UUID.
	ClusterName string
	// AgentID goes into the certificate: by default the stored one, else a UUID.
	AgentID   string
	Bootstrap Bootstrap
	// CertificateLifetime is what to ask for. Zero leaves it to the hub.
	CertificateLifetime time.Duration

	// ClusterLabels, ClusterAnnotations and ClientConfigs go on a ManagedCluster
	// that the agent creates.
	ClusterLabels      map[string]string
	ClusterAnnotations map[string]string
	ClientConfigs      []clusterv1.ClientConfig

	// NoClaims turns the reporting of ClusterClaims off.
	NoClaims bool
	// MaxCustomClaims limits the claims that are not reserved. Nil means
	// DefaultMaxCustomClaims.
	MaxCustomClaims *int
	// ReservedClaimSuffixes exempt more claims from that limit.
	ReservedClaimSuffixes []string
	// RefreshPeriod is the time between checks of the cluster's version and
	// managed namespaces. Zero means DefaultRefreshPeriod.
	RefreshPeriod time.Duration
}

var agentIDPattern = regexp.MustCompile(`^[\w.-]{0,128}$`)

// Validate returns every mistake in the options.
func (o Options) Validate() error {
	errs := []error{o.Bootstrap.Validate()}
	if o.ClusterName != "" {
		errs = append(errs, standing.CheckName(o.ClusterName))
	}
	if !agentIDPattern.MatchString(o.AgentID) {
		errs = append(errs, errors.New("--agent-id may have up to 128 letters, digits, dots, dashes and underscores"))
	}
	if o.CertificateLifetime != 0 && o.CertificateLifetime < minCertificateLifetime {
		errs = append(errs, fmt.Errorf("--client-cert-expiration-seconds must be 0 or at least %.0f", minCertificateLifetime.Seconds()))
	}
	for _, config := range o.ClientConfigs {
		if !strings.HasPrefix(config.URL, "https://") {
			errs = append(errs, fmt.Errorf("--spoke-external-server-urls: %q does not start with https://", config.URL))
		}
	}
	if o.MaxCustomClaims != nil && *o.MaxCustomClaims < 0 {
		errs = append(errs, errors.New("--max-custom-cluster-claims must not be negative"))
	}
	if o.RefreshPeriod != 0 && o.RefreshPeriod < time.Second {
		errs = append(errs, errors.New("--cluster-healthcheck-period must be at least 1s"))
	}
	return errors.Join(errs...)
}

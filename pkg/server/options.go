package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"k8s.io/client-go/rest"

	"github.com/multicluster-controlplane/controlplane/pkg/apiserver"
	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/placement"
	"github.com/multicluster-controlplane/controlplane/pkg/limits"
)

// What holds where Options leave a value at zero.
const (
	DefaultCertificateLifetime = 365 * 24 * time.Hour
	DefaultSnapshotInterval    = 6 * time.Hour
	DefaultSnapshotRetention   = 8
)

// Options configure a hub. The zero value runs one on the default directory,
// on every interface and a free port.
type Options struct {
	DataDir     config.DataDir
	BindAddress net.IP
	Port        int
	// ExternalAddresses go into the certificate; the first is the one to join at.
	// With none, the hub finds its own.
	ExternalAddresses []config.Address
	// ReplicaAddress is where other replicas reach this one. By default the hub finds its own.
	ReplicaAddress config.Address
	// CAFile and CAKeyFile name an authority of the user's own, for the serving certificate.
	CAFile, CAKeyFile   string
	CertificateLifetime time.Duration

	Etcd       config.Etcd
	FrontProxy config.Aggregator
	API        *apiserver.Settings

	// DatabaseQuota bounds the embedded database, in bytes; see etcd.Limits.
	DatabaseQuota int64
	// SnapshotInterval is the time between scheduled backups; a negative one
	// turns them off. SnapshotRetention is how many are kept.
	SnapshotInterval  time.Duration
	SnapshotRetention int
	// AgentRequestRate is per agent and second; MaxPendingJoins is per token.
	AgentRequestRate, MaxPendingJoins int

	// AutoApprovedUsers join new clusters with no approval.
	AutoApprovedUsers []string
	// ValidateNilExecutor makes a work with no executor need the execute-as right too.
	ValidateNilExecutor bool
	// ClusterProfiles keeps a ClusterProfile per cluster in each namespace bound to one of its sets.
	ClusterProfiles bool
	Placement       placement.Options
	// LocalSpokes get an agent inside the hub's process.
	LocalSpokes []LocalSpoke
	Host        Host

	Log *slog.Logger
	// Ready is called once, when the hub passes /readyz.
	Ready func(Info)
}

// Host is the cluster that the hub runs in, and what the hub uses it for.
type Host struct {
	Config    *rest.Config
	Namespace string
	// Service and Route expose the hub, which follows their addresses and keeps
	// its admin kubeconfigs in Secrets named after the Service.
	Service, Route string
	// DelegateAuthentication admits the host's users, under apiserver.HostPrefix.
	DelegateAuthentication bool
}

// Info describes a running hub.
type Info struct {
	// URL is the address to join at.
	URL string
	// Kubeconfig is the path of the admin kubeconfig.
	Kubeconfig string
}

func (o Options) withDefaults() Options {
	if o.DataDir == "" {
		o.DataDir = config.DefaultDataDir()
	}
	if o.BindAddress == nil {
		o.BindAddress = net.IPv4zero
	}
	if o.CertificateLifetime == 0 {
		o.CertificateLifetime = DefaultCertificateLifetime
	}
	o.SnapshotInterval = cmp.Or(o.SnapshotInterval, DefaultSnapshotInterval)
	o.SnapshotRetention = cmp.Or(o.SnapshotRetention, DefaultSnapshotRetention)
	o.AgentRequestRate = cmp.Or(o.AgentRequestRate, limits.DefaultAgentRate)
	o.MaxPendingJoins = cmp.Or(o.MaxPendingJoins, limits.DefaultPendingJoins)
	if o.API == nil {
		o.API = apiserver.NewSettings()
	}
	if o.Log == nil {
		o.Log = slog.Default()
	}
	if o.Ready == nil {
		o.Ready = func(Info) {}
	}
	return o
}

func (o Options) validate() error {
	errs := []error{o.API.Validate(), validateLocalSpokes(o.LocalSpokes)}
	if o.Host.Config == nil && (o.Host.Service != "" || o.Host.DelegateAuthentication) {
		errs = append(errs, errors.New("following a Service and delegating authentication need the hosting cluster's config"))
	}
	if o.Host.Route != "" && o.Host.Service == "" {
		errs = append(errs, errors.New("--route needs --service, the Service that the Route leads to"))
	}
	if o.CertificateLifetime < 0 {
		errs = append(errs, errors.New("--certificate-lifetime must be positive"))
	}
	if o.DatabaseQuota != 0 && o.Etcd.External() {
		errs = append(errs, errors.New("--database-quota is for the embedded database: set --quota-backend-bytes on the members of external etcd instead"))
	} else if o.DatabaseQuota != 0 && o.DatabaseQuota < etcd.MinQuota {
		errs = append(errs, fmt.Errorf("--database-quota must be at least %s", etcd.FormatSize(etcd.MinQuota)))
	}
	if min(o.SnapshotRetention, o.AgentRequestRate, o.MaxPendingJoins) < 0 {
		errs = append(errs, errors.New("--snapshot-retention, --agent-request-rate and --max-pending-joins must be positive"))
	}
	return errors.Join(errs...)
}

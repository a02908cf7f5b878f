package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/multicluster-controlplane/controlplane/pkg/apiserver"
	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/limits"
	"github.com/multicluster-controlplane/controlplane/pkg/logging"
	"github.com/multicluster-controlplane/controlplane/pkg/server"
	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
)

// defaultConfigDir is where the chart, and the upstream tool, put ocmconfig.yaml.
const defaultConfigDir = "/controlplane_config"

type serverFlags struct {
	opts server.Options

	dataDir, configDir string
	externalHostnames  []string
	localSpokes        []string
	selfManagement     bool
	selfTunnel         bool
	localTunnel        tunnel.Mode
	replicaAddress     string
	selfName           string
	hostKubeconfig     string
	quota              string
	verbosity          int
	upstream           upstreamServerFlags
}

func newServerCommand() *cobra.Command {
	f := &serverFlags{opts: server.Options{API: apiserver.NewSettings()}}
	cmd := &cobra.Command{
		Use:   "server",
		Short: "Run a hub",
		Long: `Run a hub: an API server, its database and the fleet's controllers, in one process.
It needs no other set-up, and writes admin.kubeconfig into its data directory.
Flags win over ocmconfig.yaml. docs/configuration.md lists further flags of Kubernetes.`,
		Example: `  controlplane server
  controlplane server --data-dir /var/lib/controlplane --external-hostname hub.example.com
  controlplane server --local-spoke dev=$HOME/.kube/config`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.dataDir, "data-dir", "", "Directory for the database, keys and kubeconfigs (default $"+config.DataDirVariable+", else ./.controlplane)")
	flags.IntVar(&f.opts.Port, "port", config.DefaultPort, "Port to listen on")
	flags.IPVar(&f.opts.BindAddress, "bind-address", net.IPv4zero, "Address to listen on")
	flags.StringSliceVar(&f.externalHostnames, "external-hostname", nil, "Name under which clusters reach the hub, as HOST, HOST:PORT or URL; repeatable, the first is the one to join at")
	flags.StringVar(&f.configDir, "controlplane-config-dir", "", "Directory that holds ocmconfig.yaml (default "+defaultConfigDir+", if it has one)")
	flags.DurationVar(&f.opts.CertificateLifetime, "certificate-lifetime", server.DefaultCertificateLifetime, "Longest validity of the certificates that the hub issues")
	flags.StringVar(&f.quota, "database-quota", "", "Most that the embedded database may hold, such as 4Gi (default 2Gi, or a quarter of a smaller disk)")
	flags.DurationVar(&f.opts.SnapshotInterval, "snapshot-interval", server.DefaultSnapshotInterval, "Time between backups into the data directory; 0 turns them off")
	flags.IntVar(&f.opts.SnapshotRetention, "snapshot-retention", server.DefaultSnapshotRetention, "How many of those backups to keep")
	flags.IntVar(&f.opts.AgentRequestRate, "agent-request-rate", limits.DefaultAgentRate, "Requests a second that one agent may keep up")
	flags.IntVar(&f.opts.MaxPendingJoins, "max-pending-joins", limits.DefaultPendingJoins, "Joins that may wait for approval under one token")
	flags.StringSliceVar(&f.opts.AutoApprovedUsers, "auto-approved-csr-users", nil, "Users whose new clusters join with no approval")
	flags.DurationVar(&f.opts.Placement.OfflineGrace, "placement-offline-grace", 0, "How long a selected cluster stays selected after it turns unreachable or unavailable")
	flags.StringArrayVar(&f.localSpokes, "local-spoke", nil, "Manage a cluster from inside the hub, as NAME=KUBECONFIG; repeatable")
	flags.Var(&f.localTunnel, "local-spoke-tunnel", "Whether the hub serves the API of each --local-spoke; auto: where its kubeconfig may do anything")
	flags.BoolVar(&f.selfManagement, "self-management", false, "Manage the cluster that the hub runs in")
	flags.StringVar(&f.selfName, "self-management-cluster-name", "", "Name for that cluster (default: the UID of its kube-system namespace)")
	flags.BoolVar(&f.selfTunnel, "self-management-tunnel", false, "Serve that cluster's API through the hub too")
	flags.StringVar(&f.replicaAddress, "replica-address", "", "HOST or HOST:PORT at which the hub's other replicas reach this one (default: its own IP and port)")
	flags.BoolVar(&f.opts.Host.DelegateAuthentication, "delegating-authentication", false, `Admit the users of the cluster that the hub runs in, with "`+apiserver.HostPrefix+`" before their names`)
	flags.StringVar(&f.opts.Host.Service, "service", "", "Service, in the hub's own namespace, whose address the hub follows")
	flags.StringVar(&f.opts.Host.Route, "route", "", "OpenShift Route, in the hub's own namespace, whose address the hub follows")
	flags.StringVar(&f.hostKubeconfig, "host-kubeconfig", "", "Kubeconfig of the cluster that the hub runs in, outside a pod")
	flags.IntVarP(&f.verbosity, "v", "v", 0, "Log verbosity")
	f.opts.API.AddFlags(flags)
	f.upstream.addTo(flags, &f.opts)
	return cmd
}

func (f *serverFlags) run(cmd *cobra.Command) error {
	began := time.Now()
	log := logging.Setup(cmd.ErrOrStderr(), f.verbosity)
	if err := f.complete(cmd, log); err != nil {
		return err
	}

	started := paceCollector()
	f.opts.Log = log
	f.opts.Ready = func(hub server.Info) {
		log.Info("The hub is ready", "url", hub.URL, "after", time.Since(began).Round(time.Millisecond))
		path, _ := filepath.Abs(hub.Kubeconfig)
		log.Info("To use it: export KUBECONFIG=" + cmp.Or(path, hub.Kubeconfig))
		log.Info("To join a cluster: controlplane token create")
		started()
	}
	if err := server.Run(cmd.Context(), f.opts); err != nil {
		return err
	}
	log.Info("The hub has stopped")
	return nil
}

// complete merges the flags with ocmconfig.yaml and what the environment offers.
func (f *serverFlags) complete(cmd *cobra.Command, log *slog.Logger) error {
	file, err := loadConfig(f.configDir)
	if err != nil {
		return err
	}
	warnings, err := f.upstream.apply(cmd.Flags(), &f.opts)
	if err != nil {
		return err
	}
	for _, warning := range append(warnings, file.Warnings()...) {
		log.Warn(warning)
	}
	f.opts.DataDir = cmp.Or(config.DataDir(f.dataDir), file.DataDirectory)
	f.opts.CAFile, f.opts.CAKeyFile = file.APIServer.CAFile, file.APIServer.CAKeyFile
	f.opts.Etcd, f.opts.FrontProxy = file.Etcd, file.Aggregator
	if err := f.completeAddresses(file.APIServer, cmd.Flags().Changed("port")); err != nil {
		return err
	}
	if err := f.completeLimits(); err != nil {
		return err
	}
	for _, value := range f.localSpokes {
		spoke, err := server.ParseLocalSpoke(value)
		if err != nil {
			return err
		}
		spoke.Tunnel = f.localTunnel
		f.opts.LocalSpokes = append(f.opts.LocalSpokes, spoke)
	}
	if f.selfName != "" && !f.selfManagement {
		log.Warn("--self-management-cluster-name has no effect without --self-management")
	}
	if err := f.completeTunnel(log); err != nil {
		return err
	}
	return f.completeHost()
}

func (f *serverFlags) completeTunnel(log *slog.Logger) (err error) {
	if f.selfTunnel && !f.selfManagement {
		log.Warn("--self-management-tunnel has no effect without --self-management")
	}
	if f.localTunnel != tunnel.Auto && len(f.localSpokes) == 0 {
		log.Warn("--local-spoke-tunnel has no effect without --local-spoke")
	}
	if f.replicaAddress == "" {
		return nil
	}
	if !f.opts.Etcd.External() {
		log.Warn("--replica-address has no effect: only a hub on an external etcd has replicas")
	}
	if f.opts.ReplicaAddress, err = config.ParseAddress(f.replicaAddress); err != nil {
		return fmt.Errorf("--replica-address %q: %w", f.replicaAddress, err)
	}
	return nil
}

func (f *serverFlags) completeLimits() error {
	if min(f.opts.SnapshotRetention, f.opts.AgentRequestRate, f.opts.MaxPendingJoins) < 1 {
		return errors.New("--snapshot-retention, --agent-request-rate and --max-pending-joins must be at least 1")
	}
	if f.opts.SnapshotInterval == 0 {
		f.opts.SnapshotInterval = -1
	} else if f.opts.SnapshotInterval < time.Second {
		return errors.New("--snapshot-interval must be at least 1s, or 0 for no snapshots")
	}
	if f.quota == "" {
		return nil
	}
	quota, err := resource.ParseQuantity(strings.TrimSuffix(f.quota, "B"))
	if err != nil || quota.Sign() <= 0 {
		return fmt.Errorf("--database-quota %q: write a size such as 512Mi or 4Gi", f.quota)
	}
	f.opts.DatabaseQuota = quota.Value()
	return nil
}

func loadConfig(dir string) (config.File, error) {
	if dir != "" {
		return config.Load(dir)
	}
	file, err := config.Load(defaultConfigDir)
	if errors.Is(err, os.ErrNotExist) {
		return config.File{}, nil
	}
	return file, err
}

func (f *serverFlags) completeAddresses(file config.APIServer, portGiven bool) error {
	advertised := 0
	if _, err := rest.InClusterConfig(); err == nil {
		advertised = file.Port // a Service stands between clients and the pod's port
	} else if !portGiven && file.Port != 0 {
		f.opts.Port = file.Port
	}
	if f.opts.Port < 1 || f.opts.Port > 65535 {
		return fmt.Errorf("--port %d: must be from 1 to 65535", f.opts.Port)
	}
	names := f.externalHostnames
	if len(names) == 0 && file.ExternalHostname != "" {
		names = []string{file.ExternalHostname}
	}
	for _, name := range names {
		address, err := config.ParseAddress(name)
		if err != nil {
			return fmt.Errorf("--external-hostname %q: %w", name, err)
		}
		f.opts.ExternalAddresses = append(f.opts.ExternalAddresses, address.WithDefaultPort(advertised))
	}
	return nil
}

func (f *serverFlags) completeHost() (err error) {
	host := &f.opts.Host
	if !f.selfManagement && !host.DelegateAuthentication && host.Service == "" {
		return nil
	}
	// With no path this is the pod's own account, and never the user's ~/.kube/config.
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{ExplicitPath: f.hostKubeconfig}, &clientcmd.ConfigOverrides{})
	if host.Config, err = loader.ClientConfig(); clientcmd.IsEmptyConfig(err) {
		return errors.New("--self-management, --delegating-authentication and --service need the cluster that the hub runs in: run it in a pod with a service account token, or pass --host-kubeconfig")
	} else if err != nil {
		return fmt.Errorf("--host-kubeconfig: %w", err)
	}
	if host.Namespace, _, err = loader.Namespace(); err != nil {
		return fmt.Errorf("find the hub's namespace: %w", err)
	}
	host.Config.QPS, host.Config.Burst = 200, 400
	if f.selfManagement {
		self := server.LocalSpoke{Name: f.selfName, Config: host.Config, SelfManagement: true}
		if f.selfTunnel {
			self.Tunnel = tunnel.On
		}
		f.opts.LocalSpokes = append(f.opts.LocalSpokes, self)
	}
	return nil
}

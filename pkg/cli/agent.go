package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	operatorv1 "open-cluster-management.io/api/operator/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/registration"
	"github.com/multicluster-controlplane/controlplane/pkg/footprint"
	"github.com/multicluster-controlplane/controlplane/pkg/logging"
	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
)

// bootstrapFlags name a hub and a token, for agent and join alike.
type bootstrapFlags struct {
	bootstrap registration.Bootstrap
	caFile    string
}

func (f *bootstrapFlags) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&f.bootstrap.HubURL, "hub", "", "Address of the hub, such as https://hub.example.com:9443")
	flags.StringVar(&f.bootstrap.Token, "token", "", "Token from 'controlplane token create'")
	flags.StringVar(&f.bootstrap.TokenFile, "token-file", "", "File that holds the token, which keeps it out of the process list")
	flags.StringVar(&f.bootstrap.CAHash, "ca-hash", "", "Hash of the hub's CA, as sha256:HEX")
	flags.StringVar(&f.caFile, "ca-file", "", "The hub's CA, in place of --ca-hash, for a hub that does not publish it")
}

func (f *bootstrapFlags) complete() (bootstrap registration.Bootstrap, err error) {
	bootstrap = f.bootstrap
	if f.caFile != "" {
		if bootstrap.CAData, err = registration.ReadText(f.caFile); err != nil {
			return bootstrap, fmt.Errorf("--ca-file: %w", err)
		}
	}
	return bootstrap, bootstrap.Validate()
}

type agentFlags struct {
	config   agent.Config
	storage  agent.Storage
	hub      bootstrapFlags
	upstream upstreamAgentFlags

	spokeKubeconfig, spokeContext string
	healthAddress                 string
	externalURLs                  []string
	certificateSeconds            int32
	qps                           float32
	burst, verbosity              int
}

func newAgentCommand() *cobra.Command {
	f := &agentFlags{}
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Run the agent of one cluster",
		Long: `Run the agent of one cluster, as a process or in a pod. It joins the hub and runs what
the hub assigns. It needs the token only to join: after that it has a certificate, which it renews.
To install the agent in a cluster, use 'controlplane join'.`,
		Example: `  controlplane agent --cluster-name edge-1 --spoke-kubeconfig edge-1.kubeconfig \
    --hub https://hub.example.com:9443 --token TOKEN --ca-hash sha256:HASH
  controlplane agent --cluster-name edge-1 --spoke-kubeconfig edge-1.kubeconfig \
    --bootstrap-kubeconfig bootstrap.kubeconfig --state-dir /var/lib/controlplane-agent`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags, options := cmd.Flags(), &f.config.Registration
	flags.SortFlags = false
	flags.StringVar(&options.ClusterName, "cluster-name", "", "Name of the cluster on the hub; without --hub the default is the stored one, else a UUID")
	f.hub.addTo(flags)
	flags.StringVar(&f.hub.bootstrap.Kubeconfig, "bootstrap-kubeconfig", "", "Kubeconfig for the hub, in place of --hub, --token and --ca-hash")
	flags.StringVar(&f.spokeKubeconfig, "spoke-kubeconfig", "", "Kubeconfig of the cluster to manage (default: the pod's own cluster)")
	flags.StringVar(&f.spokeContext, "spoke-context", "", "Context in --spoke-kubeconfig (default: its current one)")
	flags.StringVar(&f.storage.Dir, "state-dir", "", "Directory for the agent's state (default: Secrets in the cluster)")
	flags.StringVarP(&f.storage.Namespace, "namespace", "n", "", "Namespace of those Secrets (default: the pod's own, else "+agent.DefaultNamespace+")")
	flags.StringVar(&f.storage.CredentialSecret, "hub-kubeconfig-secret", "", "Secret for the certificate, even with --state-dir (default without it: "+agent.DefaultCredentialSecret+")")
	flags.StringVar(&f.healthAddress, "health-address", "", "Address at which to serve /livez, /readyz and /metrics, such as 127.0.0.1:8081 (default: none)")
	flags.StringVar(&options.AgentID, "agent-id", "", "Name of the agent in its certificate (default: the stored one, else a UUID)")
	flags.Int32Var(&f.certificateSeconds, "client-cert-expiration-seconds", 0, "Validity to ask for in the agent's certificate (default: the hub's choice)")
	flags.StringToStringVar(&options.ClusterAnnotations, "cluster-annotations", nil, "Annotations for a new cluster; keys start with "+operatorv1.ClusterAnnotationsKeyPrefix)
	flags.StringArrayVar(&f.externalURLs, "spoke-external-server-urls", nil, "Address of the cluster's API server to record on a new cluster; repeatable")
	options.MaxCustomClaims = flags.Int("max-custom-cluster-claims", registration.DefaultMaxCustomClaims, "Most ClusterClaims to report beside the reserved ones")
	flags.StringSliceVar(&options.ReservedClaimSuffixes, "reserved-cluster-claim-suffixes", nil, "Endings that make a ClusterClaim's name reserved")
	flags.DurationVar(&options.RefreshPeriod, "cluster-healthcheck-period", registration.DefaultRefreshPeriod, "Time between checks of the cluster's version and managed namespaces")
	flags.Float32Var(&f.qps, "kube-api-qps", 0, "Requests a second that the agent may send to its cluster (default: no limit)")
	flags.IntVar(&f.burst, "kube-api-burst", 100, "Requests that may exceed --kube-api-qps for a moment")
	flags.Var(&f.config.Tunnel.Mode, "tunnel", "Whether the hub's users can reach this cluster's API through the hub; auto: if the agent may do anything here")
	flags.StringVar(&f.config.Tunnel.HubName, "tunnel-hub-name", tunnel.DefaultHubName, "The hub's part in the names that its users have in this cluster")
	f.config.Work.AddFlags(flags)
	f.config.AddOns.AddFlags(flags)
	flags.IntVarP(&f.verbosity, "v", "v", 0, "Log verbosity")
	f.upstream.addTo(flags, options)
	return cmd
}

func (f *agentFlags) run(cmd *cobra.Command) (err error) {
	log := logging.Setup(cmd.ErrOrStderr(), f.verbosity)
	if err := f.complete(cmd.Flags(), log); err != nil {
		return err
	}
	release, err := f.storage.Open(&f.config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, release()) }()
	instance, err := agent.New(f.config)
	if err != nil {
		return err
	}
	if f.healthAddress != "" {
		listener, err := net.Listen("tcp", f.healthAddress)
		if err != nil {
			return fmt.Errorf("--health-address: %w", err)
		}
		server := &http.Server{Handler: instance.Handler(), ReadHeaderTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: time.Minute}
		go func() { _ = server.Serve(listener) }() // ends with Close
		defer func() { _ = server.Close() }()
	}
	log.Info("The agent is starting", "spoke", f.config.Spoke.Host, "credential", f.config.Credential.String())
	footprint.Trim()
	return instance.Run(cmd.Context())
}

func (f *agentFlags) complete(flags *pflag.FlagSet, log *slog.Logger) (err error) {
	f.config.Log = log
	options := &f.config.Registration
	warnings, err := f.upstream.apply(flags, &f.config)
	if err != nil {
		return err
	}
	for key := range options.ClusterAnnotations {
		if !strings.HasPrefix(key, operatorv1.ClusterAnnotationsKeyPrefix) {
			warnings = append(warnings, fmt.Sprintf("--cluster-annotations %s has no effect: an agent may set only keys that start with %s", key, operatorv1.ClusterAnnotationsKeyPrefix))
			delete(options.ClusterAnnotations, key)
		}
	}
	if flags.Changed("kube-api-burst") && f.qps <= 0 {
		warnings = append(warnings, "--kube-api-burst has no effect without --kube-api-qps")
	}
	for _, warning := range warnings {
		log.Warn(warning)
	}
	if options.Bootstrap, err = f.hub.complete(); err != nil {
		return err
	}
	if options.ClusterName == "" && options.Bootstrap.HubURL != "" {
		return errors.New("--cluster-name is missing: choose the name that the cluster gets on the hub")
	}
	options.CertificateLifetime = time.Duration(f.certificateSeconds) * time.Second
	if err := options.Validate(); err != nil {
		return err
	}
	if f.config.Spoke, err = f.spoke(); err != nil {
		return err
	}
	if f.qps > 0 {
		agent.Throttle(f.config.Spoke, f.qps, max(f.burst, 1))
	}

	withCA := rest.CopyConfig(f.config.Spoke)
	if err := rest.LoadTLSFiles(withCA); err != nil {
		return err
	}
	for _, address := range f.externalURLs {
		options.ClientConfigs = append(options.ClientConfigs, clusterv1.ClientConfig{URL: address, CABundle: withCA.CAData})
	}
	return nil
}

// spoke does not look at $KUBECONFIG, which often names the hub.
func (f *agentFlags) spoke() (*rest.Config, error) {
	if f.spokeKubeconfig != "" {
		config, err := agent.LoadKubeconfig(f.spokeKubeconfig, f.spokeContext)
		if err != nil {
			return nil, fmt.Errorf("--spoke-kubeconfig: %w", err)
		}
		return config, nil
	}
	config, err := rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) || f.spokeContext != "" {
		return nil, errors.New("--spoke-kubeconfig is missing: give the kubeconfig of the cluster to manage, or install the agent there with 'controlplane join'")
	}
	if err != nil {
		return nil, fmt.Errorf("use the pod's service account: %w", err)
	}
	// HTTPS_PROXY is for the hub: no proxy reaches the cluster's own Service.
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	own, _, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(&clientcmd.ClientConfigLoadingRules{}, &clientcmd.ConfigOverrides{}).Namespace()
	f.storage.Namespace = cmp.Or(f.storage.Namespace, own)
	return config, err
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/enroll"
	"github.com/multicluster-controlplane/controlplane/pkg/printable"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
)

func newKubeconfigCommand() *cobra.Command {
	var flags clientFlags
	var server, cluster string
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig that reaches the hub, or a cluster through it",
		Long: `Print a self-contained kubeconfig with your current credentials and the hub's
external address. In the hub's container or pod, those are the administrator's.
With --cluster it leads through the hub to that cluster's API, for kubectl and Helm.`,
		Example: `  docker exec hub controlplane kubeconfig > hub.kubeconfig

  controlplane kubeconfig --cluster edge-1 > edge-1.kubeconfig

  # Through kubectl port-forward, or a port published under another number
  controlplane kubeconfig --server https://127.0.0.1:8443`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			url, err := kubeconfigServer(cmd.Context(), &flags, server)
			if err != nil {
				return err
			}
			kubeconfig, err := portableKubeconfig(&flags, url)
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("cluster") {
				if err := checkTunnel(cmd, &flags, cluster); err != nil {
					return err
				}
				kubeconfig = throughTunnel(kubeconfig, cluster, flags.overrides.Context.Namespace)
			}
			text, err := clientcmd.Write(*kubeconfig)
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		},
	}
	flags.addTo(cmd)
	cmd.Flags().StringVar(&server, "server", "", "Address to write instead of the hub's external one")
	cmd.Flags().StringVar(&cluster, "cluster", "", "Cluster to reach through the hub")
	return cmd
}

// kubeconfigServer asks the hub even if the user chose an address, to fail here
// rather than print credentials that do not work.
func kubeconfigServer(ctx context.Context, flags *clientFlags, chosen string) (string, error) {
	if chosen != "" {
		address, err := config.ParseAddress(chosen)
		if err != nil {
			return "", fmt.Errorf("--server: %w", err)
		}
		chosen = address.URL()
	}
	// A cluster's own cluster-info would name an address that must not get the hub's credentials.
	if _, err := hubConfig(flags); err != nil {
		return "", err
	}
	hubClient, err := flags.client()
	if err != nil {
		return "", err
	}
	hub, err := enroll.ReadHub(ctx, hubClient)
	return cmp.Or(chosen, hub.URL), err
}

// portableKubeconfig returns the chosen context alone, with its files inlined.
func portableKubeconfig(flags *clientFlags, server string) (*clientcmdapi.Config, error) {
	kubeconfig, err := flags.loader().RawConfig()
	if err != nil {
		return nil, err
	}
	kubeconfig.CurrentContext = cmp.Or(flags.overrides.CurrentContext, kubeconfig.CurrentContext)
	if err := clientcmdapi.MinifyConfig(&kubeconfig); err != nil {
		return nil, fmt.Errorf("%w; pass the hub's kubeconfig with --kubeconfig", err)
	}
	if err := clientcmdapi.FlattenConfig(&kubeconfig); err != nil {
		return nil, err
	}
	for _, context := range kubeconfig.Contexts {
		context.Namespace = cmp.Or(flags.overrides.Context.Namespace, context.Namespace)
	}
	for _, cluster := range kubeconfig.Clusters {
		cluster.Server = server
	}
	return &kubeconfig, nil
}

// hubConfig returns the chosen server, unless that is a cluster behind the hub.
func hubConfig(flags *clientFlags) (*rest.Config, error) {
	hub, err := flags.restConfig()
	if err == nil && strings.Contains(hub.Host, tunnel.PathPrefix) {
		return nil, fmt.Errorf("%s is a cluster behind the hub: choose the hub itself with --kubeconfig or --context", hub.Host)
	}
	return hub, err
}

// checkTunnel fails for a cluster that does not exist or that the user may not
// reach, and warns of one that is out of reach for now.
func checkTunnel(cmd *cobra.Command, flags *clientFlags, name string) error {
	if err := standing.CheckName(name); err != nil {
		return err
	}
	hub, err := flags.restConfig()
	if err != nil {
		return err
	}
	hub.Timeout = 20 * time.Second
	api, err := discovery.NewDiscoveryClientForConfig(hub)
	if err != nil {
		return err
	}
	err = api.RESTClient().Get().AbsPath(tunnel.PathPrefix, name, "api/v1").MaxRetries(0).Do(cmd.Context()).Error()
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err), strings.Contains(err.Error(), tunnel.ErrNoCluster.Error()):
		return errors.New(printable.Line(err.Error()))
	default:
		cmd.PrintErrln("Warning:", printable.Line(err.Error()))
		return nil
	}
}

// throughTunnel aims a kubeconfig of one context at a cluster. Its entries get
// the cluster's name, so that it can be merged with the hub's and with others.
func throughTunnel(hub *clientcmdapi.Config, name, namespace string) *clientcmdapi.Config {
	current := hub.Contexts[hub.CurrentContext]
	server := hub.Clusters[current.Cluster]
	server.Server += tunnel.PathPrefix + name
	entry := name + "-via-hub"
	return &clientcmdapi.Config{
		CurrentContext: entry,
		Contexts:       map[string]*clientcmdapi.Context{entry: {Cluster: entry, AuthInfo: entry, Namespace: namespace}},
		Clusters:       map[string]*clientcmdapi.Cluster{entry: server},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{entry: cmp.Or(hub.AuthInfos[current.AuthInfo], &clientcmdapi.AuthInfo{})},
	}
}

package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/enroll"
)

func newKubeconfigCommand() *cobra.Command {
	var flags clientFlags
	var server string
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig that reaches the hub from elsewhere",
		Long: `Print a self-contained kubeconfig with your current credentials and the hub's
external address. In the hub's container or pod, those are the administrator's.`,
		Example: `  docker exec hub controlplane kubeconfig > hub.kubeconfig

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
			_, err = cmd.OutOrStdout().Write(kubeconfig)
			return err
		},
	}
	flags.addTo(cmd)
	cmd.Flags().StringVar(&server, "server", "", "Address to write instead of the hub's external one")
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
	hubClient, err := flags.client()
	if err != nil {
		return "", err
	}
	hub, err := enroll.ReadHub(ctx, hubClient)
	return cmp.Or(chosen, hub.URL), err
}

// portableKubeconfig returns the chosen context alone, with its files inlined.
func portableKubeconfig(flags *clientFlags, server string) ([]byte, error) {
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
	return clientcmd.Write(kubeconfig)
}

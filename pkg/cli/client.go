package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/store"
)

// clientFlags are kubectl's flags for choosing a server.
type clientFlags struct {
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
}

// addTo registers the flags on cmd and its subcommands.
func (f *clientFlags) addTo(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "Path to the kubeconfig file")
	flags.StringVar(&f.overrides.CurrentContext, "context", "", "Kubeconfig context to use")
	flags.StringVarP(&f.overrides.Context.Namespace, "namespace", "n", "", "Namespace to act in")
}

func (f *clientFlags) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	// Beside a hub, as in its container, that hub is meant. In a pod the
	// fallback would otherwise be the hosting cluster.
	if dir := os.Getenv(config.DataDirVariable); dir != "" && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		rules.Precedence = append([]string{config.DataDir(dir).LocalKubeconfig()}, rules.Precedence...)
	}
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &f.overrides)
}

// restConfig returns the chosen server, with no client-side rate limit.
func (f *clientFlags) restConfig() (*rest.Config, error) {
	config, err := f.loader().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no kubeconfig found: pass --kubeconfig or set KUBECONFIG; a hub writes admin.kubeconfig into its data directory")
	}
	if err != nil {
		return nil, fmt.Errorf("load kubeconfig: %w", err)
	}
	config.QPS = -1
	config.WarningHandler = rest.NewWarningWriter(os.Stderr, rest.WarningWriterOptions{Deduplicate: true})
	return config, nil
}

// client returns a client for the built-in and the OCM kinds.
func (f *clientFlags) client() (client.WithWatch, error) {
	config, err := f.restConfig()
	if err != nil {
		return nil, err
	}
	return client.NewWithWatch(config, client.Options{Scheme: store.NewScheme()})
}

// namespace returns -n, else the context's namespace, else "default".
func (f *clientFlags) namespace() (string, error) {
	namespace, _, err := f.loader().Namespace()
	return namespace, err
}

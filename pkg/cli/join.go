package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/multicluster-controlplane/controlplane/pkg/install"
	"github.com/multicluster-controlplane/controlplane/pkg/printable"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

type joinFlags struct {
	cluster      clientFlags
	hub          bootstrapFlags
	values       install.Values
	dryRun, wait bool
	timeout      time.Duration
}

func newJoinCommand() *cobra.Command {
	f := &joinFlags{}
	cmd := &cobra.Command{
		Use:   "join",
		Short: "Install the agent in a cluster, and join it to a hub",
		Long: `Install the agent in the cluster of the current context, and wait until it has joined the hub.
'controlplane token create' on the hub prints this command. Run it again to change the image or
the hub's address. The default namespace is ` + install.Name + `.`,
		Example: `  controlplane join --context edge-1 --cluster-name edge-1 \
    --hub https://hub.example.com:9443 --token TOKEN --ca-hash sha256:HASH

  # Print the manifests, token included, and contact no server
  controlplane join --dry-run --cluster-name edge-1 --hub URL --token TOKEN --ca-hash HASH`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.cluster.addTo(cmd)
	flags := cmd.Flags()
	f.hub.addTo(flags)
	flags.StringVar(&f.values.ClusterName, "cluster-name", "", "Name of the cluster on the hub")
	flags.StringVar(&f.values.Image, "image", install.DefaultImage, "Image of the agent")
	flags.StringSliceVar(&f.values.RBAC.ClusterRoles, "cluster-role", nil, "ClusterRole that the hub gets in place of cluster-admin; repeatable")
	flags.Var(&f.values.Tunnel, "tunnel", "Whether the hub's users can reach this cluster's API through the hub; auto: unless --cluster-role is given")
	flags.StringVar(&f.values.HTTPSProxy, "https-proxy", "", "Proxy through which the agent reaches the hub")
	flags.BoolVar(&f.dryRun, "dry-run", false, "Print the manifests, and change nothing")
	flags.BoolVar(&f.wait, "wait", true, "Wait until the agent has joined")
	flags.DurationVar(&f.timeout, "timeout", 5*time.Minute, "How long to wait")
	return cmd
}

func (f *joinFlags) run(cmd *cobra.Command) error {
	if err := f.complete(); err != nil {
		return err
	}
	if f.dryRun {
		return f.print(cmd)
	}
	installation, err := agentInstallation(cmd, &f.cluster)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
	defer cancel()
	if err := installation.Join(ctx, f.values, f.wait); err != nil || !f.wait {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "Cluster %s has joined the hub at %s.\n", f.values.ClusterName, f.values.Hub.URL)
	return err
}

func (f *joinFlags) complete() error {
	bootstrap, err := f.hub.complete()
	if err != nil {
		return err
	}
	if bootstrap.HubURL == "" || f.values.ClusterName == "" {
		return errors.New("join needs --hub, --token, --ca-hash and --cluster-name: 'controlplane token create' on the hub prints the whole command")
	}
	f.values.Hub = install.Hub{URL: bootstrap.HubURL, CAHash: bootstrap.CAHash, CA: string(bootstrap.CAData)}
	// An agent that has joined can be updated with no token.
	if bootstrap.Token != "" || bootstrap.TokenFile != "" {
		if f.values.Token, err = bootstrap.ReadToken(); err != nil {
			return err
		}
	}
	if namespace := agentNamespace(&f.cluster); len(validation.IsDNS1123Label(namespace)) > 0 {
		return fmt.Errorf("%q is not a valid namespace name: use lower-case letters, digits and '-'", namespace)
	}
	return standing.CheckName(f.values.ClusterName)
}

func (f *joinFlags) print(cmd *cobra.Command) error {
	objects, err := install.Render(agentNamespace(&f.cluster), f.values)
	if err != nil {
		return err
	}
	cmd.PrintErrln(f.values.Access())
	var printer printers.YAMLPrinter
	for _, object := range objects {
		if err := printer.PrintObj(object, cmd.OutOrStdout()); err != nil {
			return err
		}
	}
	return nil
}

// agentNamespace ignores the context's namespace, where people keep their own things.
func agentNamespace(flags *clientFlags) string {
	return cmp.Or(flags.overrides.Context.Namespace, install.Name)
}

func agentInstallation(cmd *cobra.Command, flags *clientFlags) (install.Installation, error) {
	c, err := flags.client()
	progress := func(step string) { cmd.PrintErrln(printable.Line(step)) }
	return install.Installation{Client: c, Namespace: agentNamespace(flags), Progress: progress}, err
}

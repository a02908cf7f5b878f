package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/multicluster-controlplane/controlplane/pkg/logging"
	"github.com/multicluster-controlplane/controlplane/pkg/simulator"
)

type simulateFlags struct {
	clientFlags
	opts                simulator.Options
	bootstrapKubeconfig string
	clean               bool
	timeout             time.Duration
}

func newSimulateCommand() *cobra.Command {
	f := &simulateFlags{}
	cmd := &cobra.Command{
		Use:   "simulate --clusters N",
		Short: "Run a fleet with no clusters behind it",
		Long: `Join simulated clusters to a hub, to try Placements and rollouts or to load it.
Each has its own key and connection, the labels env, region and cloud, and reports
on its works without running them. The clusters are removed when the command ends.`,
		Example: `  controlplane simulate --clusters 100
  controlplane simulate --clusters 1000 --latency 10s --failing 0.02 --flapping 0.01
  controlplane simulate --clean`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			logging.Setup(cmd.ErrOrStderr(), 0)
			if f.timeout <= 0 {
				return errors.New("--timeout must be positive")
			}
			if f.clean {
				return f.runClean(cmd.Context(), cmd.OutOrStdout())
			}
			return f.run(cmd.Context(), cmd.OutOrStdout())
		},
	}
	f.addTo(cmd)
	flags := cmd.Flags()
	flags.IntVar(&f.opts.Clusters, "clusters", 0, "Number of clusters")
	flags.StringVar(&f.opts.Prefix, "prefix", simulator.DefaultPrefix, "Start of the clusters' names")
	flags.Float64Var(&f.opts.Failing, "failing", 0, "Share of clusters, from 0 to 1, on which every work fails")
	flags.DurationVar(&f.opts.Latency, "latency", 0, "Mean time that an applied work takes to succeed or fail")
	flags.Float64Var(&f.opts.Flapping, "flapping", 0, "Share of clusters, from 0 to 1, that keep turning unavailable and back")
	flags.DurationVar(&f.opts.FlapInterval, "flap-interval", 30*time.Second, "Mean time that a flapping cluster stays in one state")
	flags.StringVar(&f.bootstrapKubeconfig, "bootstrap-kubeconfig", "", "Credential to join with (default: a bootstrap token made for the purpose)")
	flags.BoolVar(&f.opts.HubApproves, "hub-approves", false, "Leave approving and accepting the clusters to the hub or its administrator")
	flags.BoolVar(&f.opts.BesideReal, "beside-real-clusters", false, "Run on a hub with real clusters, although Placements may move workloads to simulated ones")
	flags.BoolVar(&f.clean, "clean", false, "Only remove the simulated clusters of --prefix that an earlier run left behind")
	flags.DurationVar(&f.timeout, "timeout", 30*time.Minute, "How long to wait for the clusters to join, and to be removed")
	cmd.MarkFlagsOneRequired("clusters", "clean")
	cmd.MarkFlagsMutuallyExclusive("clusters", "clean")
	return cmd
}

func (f *simulateFlags) runClean(ctx context.Context, out io.Writer) error {
	config, err := f.restConfig()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	removed, err := simulator.Clean(ctx, config, f.opts.Prefix)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "Simulated clusters removed: %d\n", removed)
	return err
}

func (f *simulateFlags) run(ctx context.Context, out io.Writer) error {
	config, err := f.restConfig()
	if err != nil {
		return err
	}
	if f.bootstrapKubeconfig != "" {
		if f.opts.Bootstrap, err = clientcmd.BuildConfigFromFlags("", f.bootstrapKubeconfig); err != nil {
			return fmt.Errorf("--bootstrap-kubeconfig: %w", err)
		}
	}
	fleet, err := simulator.New(config, f.opts)
	if err != nil {
		return err
	}
	if err := fleet.Start(ctx); err != nil {
		return err
	}
	joinErr := fleet.Report(ctx, out, f.timeout)

	_, _ = fmt.Fprintln(out, "Removing the simulated clusters")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), f.timeout)
	defer cancel()
	if err := fleet.Remove(ctx); err != nil {
		return errors.Join(joinErr, fmt.Errorf("%w; 'controlplane simulate --clean --prefix %s' finishes the removal", err, f.opts.Prefix))
	}
	return joinErr
}

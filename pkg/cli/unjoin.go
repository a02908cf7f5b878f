package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/multicluster-controlplane/controlplane/pkg/install"
	"github.com/multicluster-controlplane/controlplane/pkg/printable"
)

func newUnjoinCommand() *cobra.Command {
	var flags clientFlags
	var yes, dryRun, deleteWorkloads bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "unjoin",
		Short: "Remove the agent from a cluster, and keep its workloads",
		Long: `Remove the agent and its credential from the cluster of the current context. It lists what it
will delete first. The hub is not contacted: 'controlplane remove' there removes the cluster.
The default namespace is ` + install.Name + `.`,
		Example: `  controlplane unjoin --context edge-1

  # Delete what the hub delivered, too
  controlplane unjoin --context edge-1 --delete-workloads`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			installation, err := agentInstallation(cmd, &flags)
			if err != nil {
				return err
			}
			plan, err := installation.PlanUnjoin(cmd.Context())
			if err != nil {
				return err
			}
			if _, err := fmt.Fprint(cmd.OutOrStdout(), describeUnjoin(plan, deleteWorkloads)); err != nil || dryRun {
				return err
			}
			if !yes {
				if err := confirm(cmd, "Remove the agent?"); err != nil {
					return err
				}
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			if err := installation.Unjoin(ctx, plan, deleteWorkloads); err != nil {
				return err
			}
			report := "The agent is removed."
			if plan.ClusterName != "" {
				report += fmt.Sprintf(" If the hub still lists the cluster, run 'controlplane remove %s --force' there.", printable.Line(plan.ClusterName))
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), report)
			return err
		},
	}
	flags.addTo(cmd)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "Do not ask first")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "List what would be deleted, and change nothing")
	cmd.Flags().BoolVar(&deleteWorkloads, "delete-workloads", false, "Also delete the objects that the hub delivered")
	cmd.Flags().DurationVar(&timeout, "timeout", 5*time.Minute, "How long to wait")
	return cmd
}

func describeUnjoin(plan install.Removal, deleteWorkloads bool) string {
	lines := []string{"This deletes from the cluster:"}
	for _, object := range plan.Objects {
		lines = append(lines, "  "+install.Describe(object))
	}
	if plan.StateSecrets > 0 {
		lines = append(lines, fmt.Sprintf("  Secrets with the agent's state: %d", plan.StateSecrets))
	}
	switch {
	case len(plan.Workloads) == 0:
	case deleteWorkloads:
		lines = append(lines, "and what the hub delivered:")
		for _, object := range plan.Workloads {
			lines = append(lines, "  "+printable.Line(install.Describe(object)))
		}
	default:
		lines = append(lines, fmt.Sprintf("The objects that the hub delivered (%d) stay; --delete-workloads deletes them too.", len(plan.Workloads)))
	}
	return strings.Join(lines, "\n") + "\n"
}

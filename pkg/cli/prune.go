package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/multicluster-controlplane/controlplane/pkg/printable"
	"github.com/multicluster-controlplane/controlplane/pkg/retained"
)

func newPruneCommand() *cobra.Command {
	var flags clientFlags
	var yes bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "prune CLUSTER [WORK...]",
		Short: "Remove the workloads of works that the hub has lost",
		Long: `A work that vanishes from the hub without being deleted, as when the hub is
restored from an old backup, keeps running on its cluster. prune removes such
workloads as deleting their works would have.`,
		Example: `  # List the retained works of a cluster, and ask before removing them
  controlplane prune edge-1

  controlplane prune edge-1 old-app --yes`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("give the name of a cluster; 'controlplane status' shows those that retain works")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, works := args[0], args[1:]
			c, err := flags.client()
			if err != nil {
				return err
			}
			report, err := retained.Read(cmd.Context(), c, cluster)
			if err != nil {
				return err
			}
			known := slices.Concat(report.Works, report.Removing)
			for _, work := range works {
				if !slices.Contains(known, work) {
					return fmt.Errorf("cluster %s does not retain a work %q; see 'controlplane status %s', and delete a work that the hub has with kubectl", cluster, work, cluster)
				}
			}
			if len(works) == 0 {
				works = known
			}
			if len(works) == 0 {
				_, err := fmt.Fprintf(cmd.OutOrStdout(), "Cluster %s retains no works.\n", cluster)
				return err
			}
			listing := fmt.Sprintf("This deletes from cluster %s what these works delivered:\n", cluster)
			for _, work := range works {
				listing += "  " + printable.Line(work) + "\n"
			}
			if _, err := fmt.Fprint(cmd.OutOrStdout(), listing); err != nil {
				return err
			}
			if !yes {
				if err := confirm(cmd, "Delete these workloads?"); err != nil {
					return err
				}
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			if err := retained.Prune(ctx, c, cluster, works, func(state string) { cmd.PrintErrln(printable.Line(state)) }); err != nil {
				return err
			}
			if report, err = retained.Read(cmd.Context(), c, cluster); err != nil {
				return err
			}
			summary := fmt.Sprintf("Pruned %d work(s).\n", len(works))
			if len(report.Works) > 0 {
				summary += fmt.Sprintf("Cluster %s retains others; run prune again to see them.\n", cluster)
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), summary)
			return err
		},
	}
	flags.addTo(cmd)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "Do not ask first")
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "How long to wait for the agent")
	return cmd
}

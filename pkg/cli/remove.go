package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/multicluster-controlplane/controlplane/pkg/enroll"
	"github.com/multicluster-controlplane/controlplane/pkg/printable"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

func newRemoveCommand() *cobra.Command {
	var flags clientFlags
	var opts enroll.RemoveOptions
	var yes bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a cluster from the hub, and its workloads from the cluster",
		Example: `  controlplane remove edge-1

  # Leave the workloads running
  controlplane remove edge-1 --keep-workloads

  # The cluster is gone for good
  controlplane remove edge-1 --force --yes`,
		Args: namedArgs("the name of a cluster", 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := flags.client()
			if err != nil {
				return err
			}
			plan, err := enroll.PlanRemoval(cmd.Context(), c, args[0])
			if err != nil {
				return err
			}
			if _, err := fmt.Fprint(cmd.OutOrStdout(), describeRemoval(plan, opts)); err != nil {
				return err
			}
			if !yes {
				if err := confirm(cmd, "Remove cluster "+args[0]+"?"); err != nil {
					return err
				}
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			opts.Progress = func(progress string) { cmd.PrintErrln(printable.Line(progress)) }
			left, err := enroll.Remove(ctx, c, plan, opts)
			report := ""
			if len(left) > 0 {
				report = "These objects stay on the cluster:\n" + describeWorks(left)
			}
			if err == nil {
				report += fmt.Sprintf("Cluster %s removed. 'controlplane unjoin' takes the agent off it; to join again, create a new token.\n", args[0])
			}
			_, writeErr := fmt.Fprint(cmd.OutOrStdout(), report)
			return errors.Join(err, writeErr)
		},
	}
	flags.addTo(cmd)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "Do not ask first")
	cmd.Flags().BoolVar(&opts.KeepWorkloads, "keep-workloads", false, "Leave the objects of all works on the cluster")
	cmd.Flags().BoolVar(&opts.Force, "force", false, "Finish without the agent if it is offline or does not clean up within 10 seconds")
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "How long to wait for the cleanup")
	return cmd
}

func describeRemoval(plan enroll.Removal, opts enroll.RemoveOptions) string {
	name := plan.Cluster.Name
	text := fmt.Sprintf("This deletes from the hub:\n  cluster %s, with its lease and certificate requests\n", name)
	if plan.DeletesNamespace {
		text += fmt.Sprintf("  namespace %s, with all that it holds\n", name)
	}
	for _, addOn := range plan.AddOns {
		text += fmt.Sprintf("  add-on %s\n", addOn)
	}
	var doomed []enroll.Work
	for _, work := range plan.Works {
		text += fmt.Sprintf("  work %s\n", work.Name)
		if !work.Orphans {
			doomed = append(doomed, work)
		}
	}
	switch absence := standing.AgentAbsence(plan.Cluster); {
	case len(doomed) == 0:
		return text
	case opts.KeepWorkloads:
		return text + "The objects of those works stay on the cluster.\n"
	case opts.Force && absence != "":
		return text + fmt.Sprintf("The objects of those works stay where they are, because %s.\n", absence)
	default:
		return text + "and from the cluster:\n" + describeWorks(doomed)
	}
}

func describeWorks(works []enroll.Work) string {
	var text strings.Builder
	for _, work := range works {
		for _, object := range work.Objects {
			fmt.Fprintf(&text, "  %s (work %s)\n", printable.Line(object), work.Name)
		}
	}
	return text.String()
}

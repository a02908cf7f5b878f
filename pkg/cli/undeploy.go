package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newUndeployCommand() *cobra.Command {
	var hub clientFlags
	var follow followFlags
	cmd := &cobra.Command{
		Use:   "undeploy NAME",
		Short: "Remove a deployment from every cluster",
		Long: `Remove a deployment from every cluster at once, along with its history.

A cluster that is offline removes its copy when it is back.`,
		Example: `  controlplane undeploy app --wait`,
		Args:    deploymentName,
		RunE: func(cmd *cobra.Command, args []string) error {
			d, err := openDeployment(cmd, &hub, args[0])
			if err != nil {
				return err
			}
			ctx, cancel := follow.limit(cmd.Context())
			defer cancel()
			if err := d.Undeploy(ctx); err != nil {
				return err
			}
			say := func(line string) { _, _ = fmt.Fprintln(cmd.OutOrStdout(), line) }
			if !follow.waits() {
				say("Deleted " + args[0] + ". The agents are removing its objects.")
				return nil
			}
			if err := d.WaitRemoved(ctx, say); err != nil {
				return err
			}
			say("Removed " + args[0] + " from every cluster.")
			return nil
		},
	}
	follow.addTo(cmd, "every cluster has removed its copy")
	hub.addTo(cmd)
	return cmd
}

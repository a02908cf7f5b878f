package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/multicluster-controlplane/controlplane/pkg/fleet"
)

func newStatusCommand() *cobra.Command {
	var flags clientFlags
	var output outputFlag
	cmd := &cobra.Command{
		Use:     "status [NAME]",
		Short:   "Show the fleet or one cluster, with what is wrong first",
		Example: "  controlplane status\n  controlplane status edge-1 -o json",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := flags.client()
			if err != nil {
				return err
			}
			name := ""
			if len(args) == 1 {
				name = args[0]
			}
			summary, err := fleet.Read(cmd.Context(), c, name)
			switch {
			case err != nil:
				return err
			case name == "" && output.json:
				return printJSON(cmd.OutOrStdout(), summary)
			case name == "":
				return summary.Print(cmd.OutOrStdout(), time.Now())
			case output.json:
				return printJSON(cmd.OutOrStdout(), summary.Clusters[0])
			default:
				return summary.Clusters[0].Print(cmd.OutOrStdout(), time.Now())
			}
		},
	}
	flags.addTo(cmd)
	output.addTo(cmd)
	return cmd
}

package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/multicluster-controlplane/controlplane/pkg/version"
)

func newVersionCommand() *cobra.Command {
	var output outputFlag
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this binary",
		Example: "  controlplane version -o json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			info := version.Get()
			if output.json {
				return printJSON(cmd.OutOrStdout(), info)
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "controlplane %s (Kubernetes %s, OCM API %s, %s, %s)\n",
				info.Version, info.Kubernetes, info.OCMAPI, info.Go, info.Platform)
			return err
		},
	}
	output.addTo(cmd)
	return cmd
}

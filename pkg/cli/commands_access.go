package cli

import "github.com/spf13/cobra"

func accessCommands() []*cobra.Command {
	return []*cobra.Command{newKubeconfigCommand(), newGetCommand(), newHealthCommand(), newProgramNameCommand()}
}

// newProgramNameCommand skips the program's own name as a first argument. The
// image has an entry point and the upstream one has none, so manifests written
// for that one name the binary in their args.
func newProgramNameCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "/multicluster-controlplane",
		Aliases:            []string{"controlplane"},
		Hidden:             true,
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			root := NewCommand()
			root.SetArgs(args)
			return root.ExecuteContext(cmd.Context())
		},
	}
}

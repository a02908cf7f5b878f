// Package cli holds the commands of the controlplane binary, a file per verb:
// flags in, tables out.
package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
)

// NewCommand returns the root command.
func NewCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "controlplane",
		Short:         "Manage a fleet of Kubernetes clusters from one process",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	addGroup(root, "Run", append(agentCommands(), newServerCommand(), newSimulateCommand()))
	addGroup(root, "Clusters", slices.Concat(clusterCommands(), accessCommands()))
	addGroup(root, "Workloads", slices.Concat(rolloutCommands(), placementCommands(), workCommands()))
	addGroup(root, "Operations", operationsCommands())
	root.AddCommand(newVersionCommand())
	return root
}

func addGroup(root *cobra.Command, title string, commands []*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

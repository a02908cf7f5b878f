package cli

import "github.com/spf13/cobra"

func clusterCommands() []*cobra.Command {
	return []*cobra.Command{newTokenCommand(), newAcceptCommand(), newDenyCommand(), newRemoveCommand(), newStatusCommand(), newUICommand()}
}

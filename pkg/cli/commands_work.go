package cli

import "github.com/spf13/cobra"

func workCommands() []*cobra.Command {
	return []*cobra.Command{newPruneCommand()}
}

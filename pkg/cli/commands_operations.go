package cli

import (
	"github.com/spf13/cobra"

	"github.com/multicluster-controlplane/controlplane/pkg/operations"
)

func operationsCommands() []*cobra.Command {
	return []*cobra.Command{newBackupCommand(), newRestoreCommand(), newCertsCommand(), newDoctorCommand()}
}

// operations returns a client for the endpoints of the chosen hub.
func (f *clientFlags) operations() (operations.Client, error) {
	config, err := f.restConfig()
	if err != nil {
		return operations.Client{}, err
	}
	return operations.NewClient(config)
}

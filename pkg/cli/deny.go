package cli

import (
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/multicluster-controlplane/controlplane/pkg/enroll"
)

func newDenyCommand() *cobra.Command {
	var flags clientFlags
	cmd := &cobra.Command{
		Use:     "deny NAME...",
		Short:   "Cut clusters off from the hub; their workloads keep running",
		Example: "  controlplane deny edge-1",
		Args:    namedArgs("the name of a cluster", math.MaxInt),
		RunE: func(cmd *cobra.Command, names []string) error {
			c, err := flags.client()
			if err != nil {
				return err
			}
			return eachCluster(cmd, names, func(name string, _ func(string)) (string, error) {
				return fmt.Sprintf("Cluster %s denied; 'controlplane accept %s' undoes that.", name, name), enroll.Deny(cmd.Context(), c, name)
			})
		},
	}
	flags.addTo(cmd)
	return cmd
}

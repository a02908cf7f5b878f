package cli

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/spf13/cobra"

	"github.com/multicluster-controlplane/controlplane/pkg/dashboard"
	"github.com/multicluster-controlplane/controlplane/pkg/logging"
)

func newUICommand() *cobra.Command {
	var flags clientFlags
	var port uint16
	var noBrowser bool
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Open the live dashboard of the fleet",
		Long: `Serve the dashboard on 127.0.0.1 and open it in the browser. It acts on the hub
with your kubeconfig's rights, and so does anybody on this machine who has the link.

It shows the rollouts and Placements of all namespaces, or of the one that -n names.`,
		Example: "  controlplane ui\n  controlplane ui --port 8080 --no-browser",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// The page tells of an outage; the libraries would repeat it each second.
			logging.Setup(io.Discard, 0)
			config, err := flags.restConfig()
			if err != nil {
				return err
			}
			var opening sync.WaitGroup
			defer opening.Wait()
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			cmd.PrintErrf("Reading the fleet from %s\n", config.Host)
			return dashboard.Run(ctx, dashboard.Options{Hub: config, Namespace: flags.overrides.Context.Namespace, Port: int(port), Ready: func(link string) {
				_, _ = fmt.Fprintf(cmd.OutOrStdout(), "The dashboard is at %s\n", link)
				cmd.PrintErrln("The link carries your rights on the hub: keep it to yourself. Press Ctrl-C to stop.")
				if noBrowser {
					return
				}
				opening.Go(func() {
					if err := dashboard.OpenBrowser(ctx, link); err != nil {
						cmd.PrintErrf("Open the link yourself; no browser was started: %v\n", err)
					}
				})
			}})
		},
	}
	flags.addTo(cmd)
	cmd.Flags().Uint16Var(&port, "port", 0, "Port on 127.0.0.1 (default: any free one)")
	cmd.Flags().BoolVar(&noBrowser, "no-browser", false, "Only print the link")
	return cmd
}

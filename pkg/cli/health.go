package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/discovery"
)

func newHealthCommand() *cobra.Command {
	var flags clientFlags
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "health",
		Short:   "Check that the hub is ready",
		Long:    "Ask the hub whether it is ready, and fail with its failing checks if not. This is the image's health check.",
		Example: "  controlplane health\n  docker exec hub controlplane health",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := flags.restConfig()
			if err != nil {
				return err
			}
			hub, err := discovery.NewDiscoveryClientForConfig(config)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			if report, err := hub.RESTClient().Get().AbsPath("/readyz").DoRaw(ctx); err != nil {
				if failed := failedChecks(string(report)); len(failed) > 0 {
					return fmt.Errorf("the hub at %s is not ready, and its log says why: %s", config.Host, strings.Join(failed, "; "))
				}
				return fmt.Errorf("the hub at %s does not answer; check that it runs there: %w", config.Host, err)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "The hub at %s is ready.\n", config.Host)
			return err
		},
	}
	flags.addTo(cmd)
	cmd.Flags().DurationVar(&timeout, "timeout", 5*time.Second, "How long to wait for the answer")
	return cmd
}

func failedChecks(report string) (failed []string) {
	for line := range strings.Lines(report) {
		if check, ok := strings.CutPrefix(line, "[-]"); ok {
			failed = append(failed, strings.TrimSpace(check))
		}
	}
	return failed
}

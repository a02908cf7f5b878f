package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/deploy"
)

func rolloutCommands() []*cobra.Command {
	return []*cobra.Command{newDeployCommand(), newRolloutCommand(), newUndeployCommand()}
}

// deploymentName checks the arguments of a command that takes a deployment.
func deploymentName(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("give the name of one deployment, not %d arguments; see '%s --help'", len(args), cmd.CommandPath())
	}
	return nil
}

// openDeployment returns the named deployment in the chosen hub namespace.
func openDeployment(cmd *cobra.Command, hub *clientFlags, name string) (deploy.Deployment, error) {
	c, err := hub.client()
	if err != nil {
		return deploy.Deployment{}, err
	}
	namespace, err := hub.namespace()
	return deploy.Deployment{Client: c, Key: client.ObjectKey{Namespace: namespace, Name: name}, Warn: deploymentWarnings(cmd)}, err
}

func deploymentWarnings(cmd *cobra.Command) func(string) {
	return func(warning string) { _, _ = fmt.Fprintln(cmd.ErrOrStderr(), "Warning:", warning) }
}

// followFlags are --wait and --timeout for commands that start a rollout.
type followFlags struct {
	wait    bool
	timeout time.Duration
}

func (f *followFlags) addTo(cmd *cobra.Command, until string) {
	cmd.Flags().BoolVar(&f.wait, "wait", false, "Show progress until "+until)
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "Wait, but no longer than this")
}

func (f *followFlags) waits() bool { return f.wait || f.timeout > 0 }

func (f *followFlags) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if f.timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, f.timeout)
}

// follow waits for the rollout if --wait was given. With JSON on standard
// output, progress goes to standard error.
func (f *followFlags) follow(cmd *cobra.Command, d deploy.Deployment, hash string, output outputFlag) error {
	if !f.waits() {
		return nil
	}
	out := cmd.OutOrStdout()
	if output.json {
		out = cmd.ErrOrStderr()
	}
	ctx, cancel := f.limit(cmd.Context())
	defer cancel()
	return d.Wait(ctx, hash, func(line string) { _, _ = fmt.Fprintln(out, line) })
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/multicluster-controlplane/controlplane/pkg/enroll"
	"github.com/multicluster-controlplane/controlplane/pkg/printable"
)

func newAcceptCommand() *cobra.Command {
	var flags clientFlags
	var opts enroll.AcceptOptions
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "accept NAME...",
		Short: "Let clusters in, or undo a denial",
		Example: `  controlplane accept edge-1 edge-2

  # A reinstalled agent takes over; the old one is locked out for good
  controlplane accept edge-1 --replace`,
		Args: namedArgs("the name of a cluster", math.MaxInt),
		RunE: func(cmd *cobra.Command, names []string) error {
			if opts.Request != "" && len(names) > 1 {
				return errors.New("--request belongs to one cluster: give one name")
			}
			c, err := flags.client()
			if err != nil {
				return err
			}
			return eachCluster(cmd, names, func(name string, progress func(string)) (string, error) {
				ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
				defer cancel()
				opts := opts
				opts.Progress = progress
				result, err := enroll.Accept(ctx, c, name, opts)
				return describeAcceptance(name, result), err
			})
		},
	}
	flags.addTo(cmd)
	cmd.Flags().BoolVar(&opts.Replace, "replace", false, "Let a new agent take over a cluster that has one, and lock the old one out")
	cmd.Flags().StringVar(&opts.Request, "request", "", "The certificate request to let in, if several agents ask for the name")
	cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "How long to wait for each cluster's certificate")
	return cmd
}

func describeAcceptance(name string, result enroll.Acceptance) string {
	text := fmt.Sprintf("Cluster %s accepted.", name)
	switch {
	case result.Replaced:
		text = fmt.Sprintf("Cluster %s accepted with the new agent %q; the old agent is locked out.", name, result.Agent)
	case result.Vacant:
		text += " No agent has asked to join yet: accept it again once one has."
	}
	if result.Held > 0 {
		text += fmt.Sprintf(" Other requests for this name stay held; see 'controlplane status %s'.", name)
	}
	return text
}

// eachCluster acts on a few clusters at a time, and goes on past failures.
func eachCluster(cmd *cobra.Command, names []string, act func(name string, progress func(string)) (string, error)) error {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	errs := make([]error, len(names))
	var output sync.Mutex
	var group errgroup.Group
	group.SetLimit(16)
	for i, name := range names {
		group.Go(func() error {
			done, err := act(name, func(progress string) {
				output.Lock()
				defer output.Unlock()
				cmd.PrintErrf("%s: %s\n", name, printable.Line(progress))
			})
			output.Lock()
			defer output.Unlock()
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), done)
			}
			errs[i] = err
			return nil
		})
	}
	_ = group.Wait()
	return errors.Join(errs...)
}

// namedArgs asks for one to limit arguments, and says what they are.
func namedArgs(what string, limit int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || slices.Contains(args, "") {
			return fmt.Errorf("give %s; see '%s --help'", what, cmd.CommandPath())
		}
		return cobra.MaximumNArgs(limit)(cmd, args)
	}
}

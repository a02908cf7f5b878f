package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/multicluster-controlplane/controlplane/pkg/deploy"
)

// rolloutVerb completes a subcommand of rollout with what it does to a deployment.
type rolloutVerb func(cmd *cobra.Command, run func(deploy.Deployment) error) *cobra.Command

func newRolloutCommand() *cobra.Command {
	var hub clientFlags
	root := &cobra.Command{
		Use:   "rollout",
		Short: "Follow and steer a rollout",
		Long:  "Follow and steer the rollout of a deployment, or of any ManifestWorkReplicaSet.",
		Example: `  controlplane rollout status app --wait
  controlplane rollout undo app`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	hub.addTo(root)
	verb := func(cmd *cobra.Command, run func(deploy.Deployment) error) *cobra.Command {
		cmd.Args = deploymentName
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			d, err := openDeployment(cmd, &hub, args[0])
			if err != nil {
				return err
			}
			return run(d)
		}
		return cmd
	}
	root.AddCommand(newRolloutStatusCommand(verb), newRolloutHistoryCommand(verb), newRolloutUndoCommand(verb),
		newRolloutPauseCommand(verb), newRolloutResumeCommand(verb))
	return root
}

func newRolloutStatusCommand(verb rolloutVerb) *cobra.Command {
	var follow followFlags
	var output outputFlag
	cmd := &cobra.Command{
		Use:   "status NAME",
		Short: "Show a rollout and each of its clusters",
		Long: `Show a rollout and each of its clusters, with what is wrong first.

The command fails if the rollout has failed, is stalled, was rolled back, or
holds a removal.`,
		Example: `  controlplane rollout status app
  controlplane rollout status app --wait --timeout 30m`,
	}
	follow.addTo(cmd, "the rollout ends")
	output.addTo(cmd)
	return verb(cmd, func(d deploy.Deployment) error {
		waitErr := follow.follow(cmd, d, "", output)
		status, err := d.Status(cmd.Context())
		if err != nil {
			return cmp.Or(waitErr, err)
		}
		if output.json {
			err = printJSON(cmd.OutOrStdout(), status)
		} else {
			err = status.Print(cmd.OutOrStdout())
		}
		return cmp.Or(waitErr, status.Err(), err)
	})
}

func newRolloutHistoryCommand(verb rolloutVerb) *cobra.Command {
	var output outputFlag
	var revision int
	cmd := &cobra.Command{
		Use:   "history NAME",
		Short: "List the revisions of a deployment",
		Example: `  controlplane rollout history app
  controlplane rollout history app --revision 3`,
	}
	cmd.Flags().IntVar(&revision, "revision", 0, "Show the diff that this revision made")
	output.addTo(cmd)
	return verb(cmd, func(d deploy.Deployment) error {
		out := cmd.OutOrStdout()
		history, err := d.History(cmd.Context())
		switch {
		case err != nil:
			return err
		case revision == 0 && output.json:
			return printJSON(out, history)
		case revision == 0:
			return printRolloutHistory(out, history)
		}
		for _, entry := range history {
			if entry.Revision != revision {
				continue
			}
			if output.json {
				return printJSON(out, entry)
			}
			for _, change := range entry.Changes {
				_, _ = fmt.Fprintf(out, "%s %s\n%s\n", change.Action, change.Object, change.Diff)
			}
			return nil
		}
		return fmt.Errorf("there is no revision %d; leave out --revision to list them", revision)
	})
}

func printRolloutHistory(out io.Writer, history []deploy.HistoryEntry) error {
	const maxObjects = 3
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintln(table, "REVISION\tAGE\tOUTCOME\tCHANGES")
	for _, entry := range history {
		var changes []string
		for _, change := range entry.Changes[:min(len(entry.Changes), maxObjects)] {
			changes = append(changes, fmt.Sprint(change.Action, " ", change.Object))
		}
		if more := len(entry.Changes) - maxObjects; more > 0 {
			changes = append(changes, fmt.Sprintf("%d more", more))
		}
		if entry.SameAs > 0 {
			changes = []string{fmt.Sprintf("back to revision %d", entry.SameAs)}
		}
		revision := fmt.Sprint(entry.Revision)
		if entry.Current {
			revision += " (current)"
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", revision, duration.HumanDuration(time.Since(entry.Created)), entry.Outcome, strings.Join(changes, ", "))
	}
	return table.Flush()
}

func newRolloutUndoCommand(verb rolloutVerb) *cobra.Command {
	var follow followFlags
	var number int
	cmd := &cobra.Command{
		Use:   "undo NAME",
		Short: "Go back to an earlier revision",
		Long: `Roll out the manifests of the latest earlier revision that did not fail.

Clusters that still have that revision are left alone. The selection and the
rollout settings stay as they are.`,
		Example: `  controlplane rollout undo app --wait
  controlplane rollout undo app --to-revision 3`,
	}
	cmd.Flags().IntVar(&number, "to-revision", 0, "Revision to go back to")
	follow.addTo(cmd, "the rollout ends")
	return verb(cmd, func(d deploy.Deployment) error {
		revision, err := d.Undo(cmd.Context(), number)
		if err != nil {
			return err
		}
		_, _ = fmt.Fprintf(cmd.OutOrStdout(), "Rolling %s back to the manifests of revision %d.\n", d.Key.Name, revision.Number)
		return follow.follow(cmd, d, revision.Hash, outputFlag{})
	})
}

func newRolloutPauseCommand(verb rolloutVerb) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "pause NAME",
		Short:   "Stop a rollout where it is",
		Long:    "Stop creating, updating and removing works until 'rollout resume'. Clusters that have begun an update finish it.",
		Example: `  controlplane rollout pause app`,
	}
	return verb(cmd, func(d deploy.Deployment) error {
		if err := d.Pause(cmd.Context()); err != nil {
			return err
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "Paused %s.\n", d.Key.Name)
		return err
	})
}

func newRolloutResumeCommand(verb rolloutVerb) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume NAME",
		Short: "End a pause, or confirm a held removal",
		Long: `End a pause. If there is none, confirm a held removal: the workload is then
deleted from the clusters that 'rollout status' shows as no longer selected.`,
		Example: `  controlplane rollout resume app`,
	}
	return verb(cmd, func(d deploy.Deployment) error {
		done, err := d.Resume(cmd.Context())
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), done)
		return err
	})
}

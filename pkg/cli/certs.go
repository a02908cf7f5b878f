package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/multicluster-controlplane/controlplane/pkg/operations"
)

func newCertsCommand() *cobra.Command {
	var flags clientFlags
	cmd := &cobra.Command{
		Use: "certs", Short: "Show the hub's certificates, and rotate its CAs",
		Example: "  controlplane certs list\n  controlplane certs rotate-ca",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	flags.addTo(cmd)
	cmd.AddCommand(newCertsListCommand(&flags), newRotateCACommand(&flags))
	return cmd
}

func newCertsListCommand(flags *clientFlags) *cobra.Command {
	var output outputFlag
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "Show when the hub's certificates expire, and who still depends on an old CA",
		Example: "  controlplane certs list\n  controlplane certs list -o json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			hub, err := flags.operations()
			if err != nil {
				return err
			}
			report, err := hub.Report(cmd.Context())
			if err != nil {
				return err
			}
			if output.json {
				return printJSON(cmd.OutOrStdout(), struct {
					Certificates []operations.Certificate `json:"certificates"`
					Rotation     *operations.Rotation     `json:"rotation,omitempty"`
				}{report.Certificates, report.Rotation})
			}
			return printCertificates(cmd.OutOrStdout(), report)
		},
	}
	output.addTo(cmd)
	return cmd
}

func printCertificates(out io.Writer, report operations.Report) error {
	lines := []string{"NAME\tEXPIRES\tLEFT\tRENEWAL\tHASH"}
	for _, c := range report.Certificates {
		left := "expired"
		if c.Expires.After(report.Time) {
			left = duration.HumanDuration(c.Expires.Sub(report.Time))
		}
		lines = append(lines, strings.Join([]string{c.Name, c.Expires.Format(time.RFC3339), left, string(c.Renewal), c.Hash}, "\t"))
	}
	switch rotation := report.Rotation; {
	case rotation == nil:
	case len(rotation.Waiting) == 0:
		lines = append(lines, "", "No cluster depends on the old CA. Replace every copy of admin.kubeconfig, then run 'controlplane certs rotate-ca --finish'.")
	default:
		lines = append(lines, "", fmt.Sprintf("A rotation began at %s. These clusters still depend on the old CA:", rotation.Started.Format(time.RFC3339)), "CLUSTER\tWHY")
		for _, dependent := range rotation.Waiting {
			lines = append(lines, dependent.Cluster+"\t"+dependent.Reason)
		}
	}
	table := printers.GetNewTabWriter(out)
	_, err := fmt.Fprintln(table, strings.Join(lines, "\n"))
	return errors.Join(err, table.Flush())
}

type rotateFlags struct {
	*clientFlags
	clientOnly, finish, force bool
	moved                     []string
}

func newRotateCACommand(flags *clientFlags) *cobra.Command {
	f := rotateFlags{clientFlags: flags}
	cmd := &cobra.Command{
		Use:   "rotate-ca",
		Short: "Change the hub's CAs, with an overlap",
		Long: `Make new CAs for the hub and for its clients. The old ones keep working until --finish.
Agents follow by themselves; 'controlplane certs list' shows which have not yet.`,
		Example: "  controlplane certs rotate-ca\n  controlplane certs rotate-ca --finish",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	cmd.Flags().BoolVar(&f.clientOnly, "client-only", false, "Change only the CA that signs for agents and administrators")
	cmd.Flags().StringSliceVar(&f.moved, "moved", nil, "Record that the stock agents of these clusters have joined again under the new CA")
	cmd.Flags().BoolVar(&f.finish, "finish", false, "Retire the old CAs, if nobody depends on them")
	cmd.Flags().BoolVar(&f.force, "force", false, "With --finish: lock out whoever still depends on them")
	cmd.MarkFlagsMutuallyExclusive("client-only", "moved", "finish")
	return cmd
}

func (f rotateFlags) run(cmd *cobra.Command) error {
	if f.force && !f.finish {
		return errors.New("--force goes with --finish")
	}
	hub, err := f.operations()
	if err != nil {
		return err
	}
	var news string
	switch {
	case len(f.moved) > 0:
		err, news = f.markMoved(cmd, hub), "Recorded. 'controlplane certs list' shows who still depends on the old CA."
	case f.finish:
		_, err = hub.FinishRotation(cmd.Context(), f.force)
		news = "The old CA is retired. Take a new backup: agents do not trust a hub that is restored from before the rotation."
	default:
		_, err = hub.StartRotation(cmd.Context(), f.clientOnly)
		news = "The rotation has started, and the hub has written a new admin.kubeconfig. Agents follow with their next heartbeat.\n" +
			"Take a new backup: a hub that is restored from an earlier one does not know the agents that have followed.\n" +
			"Once 'controlplane certs list' shows that no cluster depends on the old CA, run 'controlplane certs rotate-ca --finish'."
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), news)
	return err
}

func (f rotateFlags) markMoved(cmd *cobra.Command, hub operations.Client) error {
	report, err := hub.Report(cmd.Context())
	if err != nil {
		return err
	}
	if report.Rotation == nil {
		return errors.New("no rotation is under way: 'controlplane certs rotate-ca' starts one")
	}
	c, err := f.client()
	if err != nil {
		return err
	}
	for _, name := range f.moved {
		err = errors.Join(err, operations.MarkMoved(cmd.Context(), c, name, report.Rotation.ID))
	}
	return err
}

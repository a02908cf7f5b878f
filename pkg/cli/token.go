package cli

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/multicluster-controlplane/controlplane/pkg/enroll"
)

func newTokenCommand() *cobra.Command {
	var flags clientFlags
	cmd := &cobra.Command{
		Use:     "token",
		Short:   "Create, list and revoke the tokens that clusters join with",
		Example: "  controlplane token create\n  controlplane token list\n  controlplane token revoke abcdef",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	flags.addTo(cmd)
	cmd.AddCommand(newTokenCreateCommand(&flags), newTokenListCommand(&flags), newTokenRevokeCommand(&flags))
	return cmd
}

// createdToken is the JSON output of token create.
type createdToken struct {
	enroll.Token
	Value   string `json:"token"`
	Hub     string `json:"hub"`
	CAHash  string `json:"caHash"`
	Command string `json:"command"`
}

func newTokenCreateCommand(flags *clientFlags) *cobra.Command {
	var opts enroll.TokenOptions
	var format string
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Create a token and print the command that joins a cluster with it",
		Example: `  # Clusters that join with this token wait for 'controlplane accept'
  controlplane token create

  # One cluster joins unattended, within the hour
  controlplane token create --cluster-name edge-1 --auto-approve --ttl 1h

  # A file for 'controlplane agent --bootstrap-kubeconfig'
  controlplane token create -o kubeconfig > bootstrap.kubeconfig`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !slices.Contains([]string{"", "token", "kubeconfig", "json"}, format) {
				return fmt.Errorf("unknown output format %q: use token, kubeconfig or json", format)
			}
			// An unset shell variable must not widen a token to every name.
			if cmd.Flags().Changed("cluster-name") && opts.Cluster == "" {
				return errors.New("--cluster-name is empty: give a name, or leave the flag out for a token that can join any")
			}
			c, err := flags.client()
			if err != nil {
				return err
			}
			hub, err := enroll.ReadHub(cmd.Context(), c)
			if err != nil {
				return err
			}
			token, value, err := enroll.CreateToken(cmd.Context(), c, opts)
			if err != nil {
				return err
			}
			if hub.Local {
				cmd.PrintErrf("Warning: other machines cannot reach the hub at %s. For those, start the hub with --external-hostname NAME.\n", hub.URL)
			}
			command := fmt.Sprintf("controlplane join --hub %s --token %s --ca-hash %s --cluster-name %s",
				shellWord(hub.URL), value, hub.CAHash, cmp.Or(opts.Cluster, "NAME"))
			return printToken(cmd, format, hub, createdToken{Token: token, Value: value, Hub: hub.URL, CAHash: hub.CAHash, Command: command})
		},
	}
	cmd.Flags().DurationVar(&opts.TTL, "ttl", 24*time.Hour, "How long the token lasts; 0 for no expiry")
	cmd.Flags().BoolVar(&opts.AutoApprove, "auto-approve", false, "Let new clusters in without 'controlplane accept'")
	cmd.Flags().StringVar(&opts.Cluster, "cluster-name", "", "The only cluster name that the token can join")
	cmd.Flags().StringVarP(&format, "output", "o", "", "Output format: token, kubeconfig or json")
	return cmd
}

func printToken(cmd *cobra.Command, format string, hub enroll.Hub, token createdToken) error {
	text := token.Command + "\n"
	switch format {
	case "json":
		return printJSON(cmd.OutOrStdout(), token)
	case "token":
		text = token.Value + "\n"
	case "kubeconfig":
		kubeconfig, err := hub.Kubeconfig(token.Value)
		if err != nil {
			return err
		}
		text = string(kubeconfig)
	default:
		cmd.PrintErrln("Run this against the cluster to join. To run the agent as a process instead, write 'agent' for 'join' and add --spoke-kubeconfig FILE.")
		if !token.AutoApprove {
			defer cmd.PrintErrf("Then let it in with 'controlplane accept %s'.\n", cmp.Or(token.Cluster, "NAME"))
		}
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), text)
	return err
}

// shellWord quotes text, such as an IPv6 address, that a shell would act on.
func shellWord(text string) string {
	if regexp.MustCompile(`^[\w./:-]+$`).MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func newTokenListCommand(flags *clientFlags) *cobra.Command {
	var output outputFlag
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the tokens, without their secrets",
		Example: "  controlplane token list -o json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := flags.client()
			if err != nil {
				return err
			}
			tokens, err := enroll.ListTokens(cmd.Context(), c)
			if err != nil {
				return err
			}
			if output.json {
				return printJSON(cmd.OutOrStdout(), tokens)
			}
			if len(tokens) == 0 {
				cmd.PrintErrln("No tokens; 'controlplane token create' makes one.")
				return nil
			}
			table := printers.GetNewTabWriter(cmd.OutOrStdout())
			_, _ = fmt.Fprintln(table, "ID\tEXPIRES\tAPPROVAL\tCLUSTER\tAGE")
			for _, token := range tokens {
				approval := "manual"
				if token.AutoApprove {
					approval = "automatic"
				}
				_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", token.ID, tokenExpiry(token), approval,
					cmp.Or(token.Cluster, "<any>"), duration.HumanDuration(time.Since(token.Created)))
			}
			return table.Flush()
		},
	}
	output.addTo(cmd)
	return cmd
}

func tokenExpiry(token enroll.Token) string {
	switch {
	case token.Expires == nil:
		return "never"
	case token.Expires.Before(time.Now()):
		return "expired"
	default:
		return "in " + duration.HumanDuration(time.Until(*token.Expires))
	}
}

func newTokenRevokeCommand(flags *clientFlags) *cobra.Command {
	return &cobra.Command{
		Use:     "revoke ID",
		Short:   "Revoke a token; clusters that joined with it stay",
		Example: "  controlplane token revoke abcdef",
		Args:    namedArgs("the ID of a token", 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := flags.client()
			if err != nil {
				return err
			}
			id, err := enroll.RevokeToken(cmd.Context(), c, args[0])
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Token %s revoked.\n", id)
			return err
		},
	}
}

package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/multicluster-controlplane/controlplane/pkg/agent"
	"github.com/multicluster-controlplane/controlplane/pkg/doctor"
)

type doctorFlags struct {
	client clientFlags
	output outputFlag
	join   bootstrapFlags
	spoke  doctor.Spoke

	spokeKubeconfig, spokeContext string
}

func newDoctorCommand() *cobra.Command {
	var f doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a hub, or a cluster's join from both ends",
		Long: `Check a hub: address, TLS names, clock, certificates, storage, snapshots and clusters.
With --spoke-kubeconfig, also check that cluster: its clock, its agent, the agent's rights and its approval.
Add the flags of a join command to try its address, CA hash and token. Nothing is changed.`,
		Example: `  controlplane doctor
  controlplane doctor --spoke-kubeconfig edge-1.kubeconfig
  controlplane doctor --spoke-kubeconfig edge-1.kubeconfig --cluster-name edge-1 \
    --hub https://hub.example.com:9443 --token TOKEN --ca-hash sha256:HASH`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opts, err := f.complete()
			if err != nil {
				return err
			}
			findings := doctor.Run(cmd.Context(), opts)
			if f.output.json {
				err = printJSON(cmd.OutOrStdout(), findings)
			} else {
				err = findings.Print(cmd.OutOrStdout())
			}
			return errors.Join(err, findings.Err())
		},
	}
	f.client.addTo(cmd)
	f.output.addTo(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.spokeKubeconfig, "spoke-kubeconfig", "", "Kubeconfig of a cluster to check; -n names its agent's namespace")
	flags.StringVar(&f.spokeContext, "spoke-context", "", "Context in --spoke-kubeconfig (default: its current one)")
	flags.StringVar(&f.spoke.ClusterName, "cluster-name", "", "That cluster's name on the hub (default: the one its agent has)")
	flags.StringVar(&f.spoke.Storage.Dir, "state-dir", "", "The agent's state directory, if it has one")
	f.join.addTo(flags)
	return cmd
}

func (f *doctorFlags) complete() (opts doctor.Options, err error) {
	if f.spoke.Bootstrap, err = f.join.complete(); err != nil {
		return opts, err
	}
	opts.Hub, err = f.client.restConfig()
	if f.spokeKubeconfig == "" {
		if f.spoke.ClusterName+f.spoke.Storage.Dir+f.spoke.Bootstrap.HubURL+f.spokeContext != "" {
			return opts, errors.New("checking a cluster needs --spoke-kubeconfig; 'controlplane status NAME' shows the hub's side alone")
		}
		return opts, err
	}
	// Whoever runs a cluster may have no credentials for the hub.
	if err != nil && (f.client.kubeconfig != "" || f.client.overrides.CurrentContext != "") {
		return opts, err
	}
	if f.spoke.Config, err = agent.LoadKubeconfig(f.spokeKubeconfig, f.spokeContext); err != nil {
		return opts, fmt.Errorf("--spoke-kubeconfig: %w", err)
	}
	if opts.Hub != nil && opts.Hub.Host == f.spoke.Config.Host {
		opts.Hub = nil
	}
	f.spoke.Storage.Namespace = f.client.overrides.Context.Namespace
	opts.Spoke = &f.spoke
	return opts, nil
}

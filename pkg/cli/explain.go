package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
)

func newExplainCommand() *cobra.Command {
	var (
		flags    clientFlags
		output   outputFlag
		clusters []string
	)
	cmd := &cobra.Command{
		Use:   "explain PLACEMENT",
		Short: "Say why a Placement selects each cluster or not",
		Long: `Say why a Placement selects each cluster or not, with its scores.

This runs the hub's scheduler on the current fleet and changes nothing. An
outcome that the PlacementDecisions do not show yet is marked as pending.`,
		Example: `  controlplane explain web -n apps
  controlplane explain web -n apps --cluster edge-17 -o json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			hub, err := flags.client()
			if err != nil {
				return err
			}
			namespace, err := flags.namespace()
			if err != nil {
				return err
			}
			placement := &clusterv1beta1.Placement{}
			err = hub.Get(cmd.Context(), client.ObjectKey{Namespace: namespace, Name: args[0]}, placement)
			if apierrors.IsNotFound(err) {
				return fmt.Errorf("namespace %s has no Placement %q: `kubectl get placements -A` lists them, and -n chooses the namespace", namespace, args[0])
			}
			if err != nil {
				return fmt.Errorf("get Placement %s: %w", args[0], err)
			}
			explanation, err := decisions.Explain(cmd.Context(), hub, placement)
			if err != nil {
				return err
			}
			if err := keepClusters(explanation, clusters); err != nil {
				return err
			}
			if output.json {
				return printJSON(cmd.OutOrStdout(), explanation)
			}
			return explanation.Print(cmd.OutOrStdout())
		},
	}
	flags.addTo(cmd)
	output.addTo(cmd)
	cmd.Flags().StringSliceVar(&clusters, "cluster", nil, "Show only these clusters")
	return cmd
}

// keepClusters narrows an explanation to the named clusters, if any are named.
func keepClusters(e *decisions.Explanation, names []string) error {
	if len(names) == 0 {
		return nil
	}
	e.Clusters = slices.DeleteFunc(e.Clusters, func(c decisions.ClusterExplanation) bool { return !slices.Contains(names, c.Name) })
	for _, name := range names {
		listed := slices.ContainsFunc(e.Clusters, func(c decisions.ClusterExplanation) bool { return c.Name == name })
		if !listed && !e.Misconfigured && !e.External {
			return fmt.Errorf("there is no cluster %q: `controlplane status` lists them", name)
		}
	}
	return nil
}

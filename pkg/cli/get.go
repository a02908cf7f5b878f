package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/query"
)

type getFlags struct {
	hub              clientFlags
	query            query.Query
	clusters, output string
	allNamespaces    bool
}

func newGetCommand() *cobra.Command {
	f := &getFlags{}
	cmd := &cobra.Command{
		Use:   "get KIND [NAME]",
		Short: "List objects in many clusters at once",
		Long: `List objects of one kind in the clusters, through the hub and with your own rights in each.
Clusters that fail or are too slow are named on stderr, and make the exit code 1.`,
		Example: `  controlplane get pods -A --clusters env=prod
  controlplane get deployment web -n shop
  controlplane get nodes -o json`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 1 || len(args) > 2 || strings.ContainsAny(args[0], ",/") {
				return errors.New("name one kind and at most one object, as in 'controlplane get pods' or 'controlplane get deployment web'")
			}
			return nil
		},
		RunE: f.run,
	}
	f.hub.addTo(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.clusters, "clusters", "", "Label selector for the clusters (default: all that are accepted)")
	flags.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "List in every namespace")
	flags.StringVarP(&f.query.LabelSelector, "selector", "l", "", "Label selector for the objects")
	flags.StringVar(&f.query.FieldSelector, "field-selector", "", "Field selector for the objects, such as status.phase!=Running")
	flags.StringVarP(&f.output, "output", "o", "", "Output format: json or wide")
	flags.DurationVar(&f.query.Timeout, "timeout", 15*time.Second, "How long to wait for each cluster")
	return cmd
}

func (f *getFlags) run(cmd *cobra.Command, args []string) error {
	if err := f.complete(args); err != nil {
		return err
	}
	hub, err := hubConfig(&f.hub)
	if err != nil {
		return err
	}
	clusters, err := f.selectClusters(cmd)
	if err != nil {
		return err
	}
	// client-go logs what goes wrong with a cluster, and that is reported below.
	klog.SetLogger(logr.Discard())
	answers, err := f.query.Run(cmd.Context(), hub, clusters)
	if err != nil {
		return err
	}
	failures, err := f.print(cmd, answers, len(clusters))
	if err != nil || len(failures) == 0 {
		return err
	}
	return fmt.Errorf("%d of %d clusters gave no list:\n  %s", len(failures), len(clusters), strings.Join(query.Describe(failures), "\n  "))
}

func (f *getFlags) complete(args []string) (err error) {
	if f.output != "" && f.output != "json" && f.output != "wide" {
		return fmt.Errorf("--output %q: the formats are json and wide", f.output)
	}
	if f.query.Timeout <= 0 {
		return errors.New("--timeout must be positive")
	}
	if _, err := labels.Parse(f.query.LabelSelector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	if _, err := fields.ParseSelector(f.query.FieldSelector); err != nil {
		return fmt.Errorf("--field-selector: %w", err)
	}
	f.query.Kind, f.query.Objects = args[0], f.output == "json"
	if len(args) == 2 {
		f.query.FieldSelector = strings.TrimPrefix(f.query.FieldSelector+","+fields.OneTermEqualSelector("metadata.name", args[1]).String(), ",")
	}
	if _, err := f.hub.restConfig(); err != nil || f.allNamespaces {
		return err
	}
	f.query.Namespace, err = f.hub.namespace()
	return err
}

func (f *getFlags) selectClusters(cmd *cobra.Command) ([]clusterv1.ManagedCluster, error) {
	selector, err := labels.Parse(f.clusters)
	if err != nil {
		return nil, fmt.Errorf("--clusters: %w", err)
	}
	hub, err := f.hub.client()
	if err != nil {
		return nil, err
	}
	var list clusterv1.ManagedClusterList
	if err := hub.List(cmd.Context(), &list, client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, fmt.Errorf("list the hub's clusters: %w", err)
	}
	// Anybody with a token can add a pending cluster, which must not fail every query.
	clusters := slices.DeleteFunc(list.Items, func(cluster clusterv1.ManagedCluster) bool { return !cluster.Spec.HubAcceptsClient })
	switch {
	case len(clusters) > 0:
		return clusters, nil
	case selector.Empty():
		return nil, errors.New("the hub has no accepted cluster: 'controlplane token create' prints the command that joins one")
	default:
		return nil, fmt.Errorf("no accepted cluster has the labels %q: 'kubectl get managedclusters --show-labels' shows theirs", f.clusters)
	}
}

func (f *getFlags) print(cmd *cobra.Command, answers <-chan query.Answer, asked int) ([]query.Failure, error) {
	if f.query.Objects {
		result := query.Collect(answers)
		return result.Failures, printJSON(cmd.OutOrStdout(), result)
	}
	table := query.Table{Namespaces: f.allNamespaces, Wide: f.output == "wide"}
	failures, err := table.Print(cmd.OutOrStdout(), answers)
	if table.Rows == 0 && len(failures) < asked {
		cmd.PrintErrf("Nothing found; clusters that answered: %d.\n", asked-len(failures))
	}
	return failures, err
}

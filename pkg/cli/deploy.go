package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/multicluster-controlplane/controlplane/pkg/deploy"
)

type deployOptions struct {
	hub      clientFlags
	source   deploy.Source
	selector string
	all      bool
	dryRun   bool
	follow   followFlags
	output   outputFlag
	settings func() deploy.Settings
}

func newDeployCommand() *cobra.Command {
	var o deployOptions
	cmd := &cobra.Command{
		Use:   "deploy NAME (-f FILE|DIR|- | -k DIR) (-l SELECTOR | --all)",
		Short: "Roll manifests out to the fleet",
		Long: `Roll manifests out to the clusters that a selector matches, a batch at a time.

Run it again with the same NAME to update them; objects that are no longer in
the input are pruned. Rollout settings and the target namespace keep their last
values unless you give them again.`,
		Example: `  # Deploy a folder to every production cluster, and watch
  controlplane deploy app -f manifests/ -l env=prod --wait

  # See what would change
  controlplane deploy app -k overlays/prod -l env=prod --dry-run

  # One cluster at a time, five minutes apart, going back on a failure
  controlplane deploy app -f manifests/ --all --batch-size 1 --soak 5m --auto-rollback

  # A Helm chart
  helm template app ./chart -n shop | controlplane deploy app -f - --all --target-namespace shop --create-namespace`,
		Args: deploymentName,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&o.source.Paths, "filename", "f", nil, "File or folder of YAML or JSON manifests, or - for standard input; repeatable")
	flags.StringVarP(&o.source.Kustomization, "kustomize", "k", "", "Folder with a kustomization to build")
	flags.StringVarP(&o.selector, "selector", "l", "", "Label selector for the clusters")
	flags.BoolVar(&o.all, "all", false, "Select every cluster")
	flags.BoolVar(&o.dryRun, "dry-run", false, "Show the clusters and the diff, and change nothing")
	o.settings = addDeploySettings(flags)
	o.follow.addTo(cmd, "the rollout ends, and fail if it does not succeed")
	o.output.addTo(cmd)
	o.hub.addTo(cmd)
	return cmd
}

// addDeploySettings returns a function that gives the settings that were typed.
func addDeploySettings(flags *pflag.FlagSet) func() deploy.Settings {
	s := deploy.Settings{
		BatchSize:       flags.String("batch-size", deploy.DefaultBatchSize, "Clusters to update at a time: a number or a percentage"),
		MaxFailures:     flags.String("max-failures", "0", "Clusters that may fail before the rollout stops: a number or a percentage"),
		Soak:            flags.Duration("soak", 0, "How long a cluster must stay ready before the next one starts"),
		Deadline:        flags.Duration("deadline", deploy.DefaultDeadline, "How long a cluster may take to become ready; 0 is no limit"),
		TargetNamespace: flags.String("target-namespace", "default", "Namespace on the clusters for objects that name none"),
		CreateNamespace: flags.Bool("create-namespace", false, "Create the target namespace where it is missing; it is never deleted"),
		Templated:       flags.Bool("templated", false, "Fill ${cluster.name}, ${cluster.labels.KEY} and ${cluster.claims.NAME} for each cluster"),
		AutoRollback:    flags.Bool("auto-rollback", false, "Go back to the last good revision when more than --max-failures clusters fail"),
	}
	return func() deploy.Settings {
		return deploy.Settings{
			BatchSize:       ifTyped(flags, "batch-size", s.BatchSize),
			MaxFailures:     ifTyped(flags, "max-failures", s.MaxFailures),
			Soak:            ifTyped(flags, "soak", s.Soak),
			Deadline:        ifTyped(flags, "deadline", s.Deadline),
			TargetNamespace: ifTyped(flags, "target-namespace", s.TargetNamespace),
			CreateNamespace: ifTyped(flags, "create-namespace", s.CreateNamespace),
			Templated:       ifTyped(flags, "templated", s.Templated),
			AutoRollback:    ifTyped(flags, "auto-rollback", s.AutoRollback),
		}
	}
}

func ifTyped[T any](flags *pflag.FlagSet, name string, value *T) *T {
	if flags.Changed(name) {
		return value
	}
	return nil
}

func (o *deployOptions) validate() error {
	switch {
	case (len(o.source.Paths) > 0) == (o.source.Kustomization != ""):
		return errors.New("give the manifests with either -f or -k")
	case (strings.TrimSpace(o.selector) != "") == o.all:
		return errors.New("choose the clusters with either -l SELECTOR or --all")
	case o.dryRun && o.follow.waits():
		return errors.New("a dry run starts no rollout: drop --wait or --dry-run")
	default:
		return nil
	}
}

func (o *deployOptions) run(cmd *cobra.Command, name string) error {
	if err := o.validate(); err != nil {
		return err
	}
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	o.source.Stdin = cmd.InOrStdin()
	manifests, err := o.source.Read(deploymentWarnings(cmd))
	if err != nil {
		return err
	}
	d, err := openDeployment(cmd, &o.hub, name)
	if err != nil {
		return err
	}
	change, err := d.Prepare(ctx, deploy.Request{Manifests: manifests, Selector: o.selector, Settings: o.settings()})
	if err != nil {
		return err
	}
	if o.dryRun {
		preview, err := change.Preview(ctx)
		if err != nil {
			return err
		}
		if o.output.json {
			return printJSON(out, preview)
		}
		return preview.Print(out)
	}

	if err := change.Apply(ctx); err != nil {
		return err
	}
	if o.output.json {
		waitErr := o.follow.follow(cmd, d, change.Hash(), o.output)
		status, err := d.Status(ctx)
		if err == nil {
			err = printJSON(out, status)
		}
		return cmp.Or(waitErr, err)
	}
	objects, err := change.Objects()
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(out, "Deploying %s: %s.\n", name, deploy.Summarize(objects))
	for _, object := range objects {
		if object.Action == deploy.Prune {
			_, _ = fmt.Fprintln(out, "  prune", object.Object)
		}
	}
	if !o.follow.waits() {
		d.Glance(ctx)
		_, _ = fmt.Fprintf(out, "Follow it with: controlplane rollout status %s -n %s --wait\n", name, d.Key.Namespace)
	}
	return o.follow.follow(cmd, d, change.Hash(), o.output)
}

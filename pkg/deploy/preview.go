package deploy

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/values"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// Action is what a change does to an object.
type Action string

// The actions of a change.
const (
	Add    Action = "add"
	Modify Action = "change"
	Prune  Action = "prune"
)

// ObjectChange is the difference in one object. Values of Secrets are hidden.
type ObjectChange struct {
	Object string `json:"object"`
	Action Action `json:"action"`
	Diff   string `json:"diff"`
}

// Preview is what a change would do.
type Preview struct {
	Clusters []string `json:"clusters"`
	Added    []string `json:"addedClusters,omitempty"`
	Removed  []string `json:"removedClusters,omitempty"`
	// Held is true if the removal would wait for a confirmation.
	Held bool `json:"removalHeld,omitempty"`
	// Blocked says, by cluster, which per-cluster value is missing.
	Blocked map[string]string `json:"blockedClusters,omitempty"`
	Objects []ObjectChange    `json:"objects"`
}

// Preview returns the clusters that the change selects, and its diff.
func (c *Change) Preview(ctx context.Context) (*Preview, error) {
	hub := c.deployment.Client
	var assumeBound []string
	if c.binding != nil {
		assumeBound = []string{c.binding.Name}
	}
	groups, err := decisions.Preview(ctx, hub, c.placement, assumeBound...)
	if err != nil {
		return nil, fmt.Errorf("work out the clusters: %w", err)
	}
	before, after := sets.New[string](), sets.New[string]()
	for _, group := range groups {
		after.Insert(group.Clusters...)
	}
	if c.oldSet != nil {
		pages, err := decisions.List(ctx, hub, c.deployment.Key)
		if err != nil {
			return nil, err
		}
		before.Insert(decisions.Clusters(pages)...)
	}
	p := &Preview{Clusters: sets.List(after), Added: sets.List(after.Difference(before)), Removed: sets.List(before.Difference(after))}
	p.Held = rollout.IsMassRemoval(len(p.Removed), before.Len())
	if p.Objects, err = c.Objects(); err != nil {
		return nil, err
	}
	wanted, err := readWanted(ctx, hub, c.set)
	if err != nil {
		return nil, err
	}
	p.Blocked = map[string]string{}
	for _, cluster := range p.Clusters {
		if _, missing := wanted(cluster); missing != "" {
			p.Blocked[cluster] = missing
		}
	}
	return p, nil
}

// readWanted returns a function that gives the hash of a cluster's spec, or
// why it has none.
func readWanted(ctx context.Context, reader client.Reader, set *workset.Set) (func(cluster string) (hash, missing string), error) {
	template, err := workset.NewTemplate(set)
	if err != nil {
		return func(string) (string, string) { return "", err.Error() }, nil
	}
	byName := map[string]*clusterv1.ManagedCluster{}
	if template.Content.Templated {
		var clusters clusterv1.ManagedClusterList
		if err := reader.List(ctx, &clusters); err != nil {
			return nil, fmt.Errorf("list the clusters: %w", err)
		}
		for i := range clusters.Items {
			byName[clusters.Items[i].Name] = &clusters.Items[i]
		}
	}
	return func(cluster string) (string, string) {
		hash, err := template.HashFor(byName[cluster])
		if err != nil {
			return "", err.Error()
		}
		return hash, ""
	}, nil
}

// Objects returns the objects that the change adds, changes or prunes.
func (c *Change) Objects() ([]ObjectChange, error) {
	var before workset.Content
	if c.oldSet != nil {
		before = workset.ContentOf(c.oldSet)
	}
	return diffContent(before, workset.ContentOf(c.set))
}

func diffContent(before, after workset.Content) ([]ObjectChange, error) {
	type pair struct{ before, after map[string]any }
	pairs := map[objectKey]*pair{}
	var order []objectKey
	for side, content := range []workset.Content{after, before} {
		for _, manifest := range content.Spec.Workload.Manifests {
			var object unstructured.Unstructured
			if err := object.UnmarshalJSON(manifest.Raw); err != nil {
				return nil, fmt.Errorf("decode a stored manifest: %w", err)
			}
			if err := values.Unfold(object.Object); err != nil {
				return nil, err
			}
			key := keyOf(&object)
			if pairs[key] == nil {
				pairs[key], order = &pair{}, append(order, key)
			}
			if side == 0 {
				pairs[key].after = object.Object
			} else {
				pairs[key].before = object.Object
			}
		}
	}
	changes := []ObjectChange{}
	for _, key := range order {
		p, action := pairs[key], Modify
		if p.before == nil {
			action = Add
		} else if p.after == nil {
			action = Prune
		}
		if key.kind.Kind == "Secret" {
			hideValues(p.before, p.after)
		}
		diff, err := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: yamlLines(p.before), B: yamlLines(p.after), Context: 3})
		if err != nil {
			return nil, err
		}
		if diff != "" {
			changes = append(changes, ObjectChange{Object: key.String(), Action: action, Diff: diff})
		}
	}
	return changes, nil
}

// hideValues replaces a Secret's values, and still shows which ones differ.
func hideValues(before, after map[string]any) {
	for _, field := range []string{"data", "stringData"} {
		old, _ := before[field].(map[string]any)
		current, _ := after[field].(map[string]any)
		for key, value := range current {
			current[key] = "(hidden)"
			if was, found := old[key]; found && fmt.Sprint(was) != fmt.Sprint(value) {
				current[key] = "(hidden, changed)"
			}
		}
		for key := range old {
			old[key] = "(hidden)"
		}
	}
}

func yamlLines(object map[string]any) []string {
	if object == nil {
		return nil
	}
	text, _ := yaml.Marshal(object) // it came from JSON
	return slices.Collect(strings.Lines(string(text)))
}

// Print writes the preview for people.
func (p *Preview) Print(out io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "Clusters (%d): %s\n", len(p.Clusters), strings.Join(p.Clusters, ", "))
	if len(p.Added) > 0 && len(p.Added) < len(p.Clusters) {
		fmt.Fprintf(&b, "Added (%d): %s\n", len(p.Added), strings.Join(p.Added, ", "))
	}
	if len(p.Removed) > 0 {
		fmt.Fprintf(&b, "Removed (%d): %s\n", len(p.Removed), strings.Join(p.Removed, ", "))
	}
	if p.Held {
		b.WriteString("That removal would be held until 'rollout resume' confirms it.\n")
	}
	for _, cluster := range slices.Sorted(maps.Keys(p.Blocked)) {
		fmt.Fprintf(&b, "Would fail on %s: %s\n", cluster, p.Blocked[cluster])
	}
	for _, object := range p.Objects {
		fmt.Fprintf(&b, "\n%s %s\n%s", object.Action, object.Object, object.Diff)
	}
	fmt.Fprintf(&b, "\nDry run: %s. Nothing was applied.\n", Summarize(p.Objects))
	_, err := io.WriteString(out, b.String())
	return err
}

// Summarize counts changes in a phrase.
func Summarize(changes []ObjectChange) string {
	if len(changes) == 0 {
		return "no manifest changes"
	}
	counts := map[Action]int{}
	for _, change := range changes {
		counts[change.Action]++
	}
	return fmt.Sprintf("%d to add, %d to change, %d to prune", counts[Add], counts[Modify], counts[Prune])
}

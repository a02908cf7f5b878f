//go:build interop

package interop

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/pkg/scheduler/schedulertest"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

const (
	placementFleets = 200
	// placementBusiest is the most Placements on any cluster. Balance scales by
	// that figure hub-wide, so fixing it makes the fleets independent.
	placementBusiest = 7
)

// placementCase is a fleet with its own namespace, sets and one Placement.
type placementCase struct {
	name     string
	clusters []*clusterv1.ManagedCluster
	scores   []*clusterv1alpha1.AddOnPlacementScore
	sets     []*clusterv1beta2.ManagedClusterSet
	bound    []string
	// specs are applied in turn, so the second meets standing decisions.
	specs [2]clusterv1beta1.PlacementSpec
}

// TestPlacementMatchesStock gives both hubs the same generated fleets and
// Placements, and compares pages, groups, counts and condition reasons.
func TestPlacementMatchesStock(t *testing.T) {
	kubeconfig := os.Getenv("OCM_HUB_KUBECONFIG")
	if kubeconfig == "" {
		t.Fatal("set OCM_HUB_KUBECONFIG to the admin kubeconfig of a running OCM hub")
	}
	run := harness.Name("pl")
	cases := make([]*placementCase, placementFleets)
	others := make([][]clusterv1beta1.ClusterDecision, placementBusiest)
	for seed := range cases {
		g := schedulertest.New(uint64(seed), time.Now())
		size := 2 + g.IntN(9)
		if seed == 0 {
			size = 150
		}
		cases[seed] = newPlacementCase(g, fmt.Sprintf("%s-%d", run, seed), size)
		for _, cluster := range cases[seed].clusters {
			for i := range g.IntN(placementBusiest - 1) {
				others[i] = append(others[i], clusterv1beta1.ClusterDecision{ClusterName: cluster.Name})
			}
		}
	}
	// This one fills more than a page.
	cases[0].specs[0] = clusterv1beta1.PlacementSpec{Tolerations: []clusterv1beta1.Toleration{{Operator: clusterv1beta1.TolerationOpExists}}}
	cases[0].bound = []string{cases[0].sets[0].Name, cases[0].sets[1].Name}

	stock := placementHub{harness.Connect(t, kubeconfig), t, run}
	ours := placementHub{harness.StartHub(t).API, t, run}
	t.Cleanup(stock.clean)
	for _, hub := range []placementHub{ours, stock} {
		hub.loadOthers(others)
		hub.load(cases)
	}

	for round := range 2 {
		for _, hub := range []placementHub{ours, stock} {
			hub.inParallel(len(cases), func(i int) error { return hub.place(cases[i].name, cases[i].specs[round]) })
			hub.catchUp(fmt.Sprintf("%s-round-%d", run, round))
		}
		var outcomes map[string]string
		harness.Eventually(t, "both hubs to agree", func() error {
			outcomes = stock.outcomes(round)
			got, differences := ours.outcomes(round), []string{}
			for _, c := range cases {
				if want := outcomes[c.name]; want == "" || got[c.name] != want {
					differences = append(differences, fmt.Sprintf("%s\nstock:\n%sours:\n%s", c.name, want, got[c.name]))
				}
			}
			if len(differences) > 0 {
				return fmt.Errorf("%d differ, such as\n%s", len(differences), strings.Join(differences[:min(3, len(differences))], "\n"))
			}
			return nil
		})
		reasons := map[string]int{}
		for _, c := range cases {
			reasons[strings.Fields(outcomes[c.name])[0]]++
		}
		t.Logf("round %d: %d Placements agree: %v", round+1, len(cases), reasons)
		if reasons["AllDecisionsScheduled"] < len(cases)/4 {
			t.Error("too few Placements are satisfied for the comparison to mean much")
		}
	}
}

func newPlacementCase(g *schedulertest.Generator, name string, size int) *placementCase {
	c := &placementCase{name: name, specs: [2]clusterv1beta1.PlacementSpec{g.Spec(), g.Spec()}}
	for len(c.specs[1].PrioritizerPolicy.Configurations) == 0 {
		// With no prioritizer configured, our Balance displaces no selected cluster.
		c.specs[1] = g.Spec()
	}
	selector := g.LabelSelector()
	selector.MatchExpressions = append(selector.MatchExpressions,
		metav1.LabelSelectorRequirement{Key: "fleet", Operator: metav1.LabelSelectorOpIn, Values: []string{name}})
	c.sets = []*clusterv1beta2.ManagedClusterSet{
		{Name: name + "-exclusive"},
		{Name: name + "-selected", Spec: clusterv1beta2.ManagedClusterSetSpec{
			ClusterSelector: clusterv1beta2.ManagedClusterSelector{SelectorType: clusterv1beta2.LabelSelector, LabelSelector: &selector}}},
	}
	for _, set := range c.sets {
		if !g.Sometimes(6) {
			c.bound = append(c.bound, set.Name)
		}
	}
	for i := range c.specs {
		if g.Sometimes(5) {
			c.specs[i].ClusterSets = []string{schedulertest.OneOf(g, c.sets...).Name, "absent"}
		}
	}

	specs, _ := json.Marshal(c.specs)
	// A missing score is a CEL error, through which we keep a selected cluster.
	needsScores, usesScores := bytes.Contains(specs, []byte(".scores(")), bytes.Contains(specs, []byte(schedulertest.ScoreName))
	for i := range size {
		cluster := g.Cluster(fmt.Sprintf("%s-c%d", name, i))
		cluster.Labels["fleet"] = name
		if !g.Sometimes(5) {
			cluster.Labels[clusterv1beta2.ClusterSetLabel] = c.sets[0].Name
		}
		for i := range cluster.Spec.Taints {
			// The hub sets the time.
			cluster.Spec.Taints[i].TimeAdded = metav1.Time{}
		}
		meta.SetStatusCondition(&cluster.Status.Conditions, metav1.Condition{Type: clusterv1.ManagedClusterConditionAvailable, Status: metav1.ConditionTrue, Reason: "Test"})
		c.clusters = append(c.clusters, cluster)
		if needsScores || (usesScores && !g.Sometimes(4)) {
			c.scores = append(c.scores, g.Score(cluster.Name))
		}
	}
	return c
}

// placementHub labels all that it creates with the name of the run.
type placementHub struct {
	*harness.API
	t   *testing.T
	run string
}

func (h placementHub) inParallel(count int, do func(i int) error) {
	h.t.Helper()
	var group errgroup.Group
	group.SetLimit(8)
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	harness.Must(h.t, group.Wait())
}

// create makes copies of the objects in order, each with its status.
func (h placementHub) create(objects ...client.Object) error {
	for _, wanted := range objects {
		object := wanted.DeepCopyObject().(client.Object)
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{"run": h.run}))
		err := h.Client.Create(h.t.Context(), object)
		if _, namespace := wanted.(*corev1.Namespace); namespace {
			err = client.IgnoreAlreadyExists(err) // a hub may have made the cluster's namespace first
		}
		if err != nil {
			return err
		}
		switch wanted.(type) {
		case *clusterv1.ManagedCluster, *clusterv1alpha1.AddOnPlacementScore, *clusterv1beta1.PlacementDecision:
			// The status subresource takes only the status from this.
			patch, err := json.Marshal(wanted)
			if err == nil {
				err = h.Client.Status().Patch(h.t.Context(), object, client.RawPatch(types.MergePatchType, patch))
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// loadOthers writes the decisions of Placements that do not exist.
func (h placementHub) loadOthers(others [][]clusterv1beta1.ClusterDecision) {
	harness.Must(h.t, h.create(&corev1.Namespace{Name: h.run}))
	for i, entries := range others {
		entries = append(slices.Clone(entries), clusterv1beta1.ClusterDecision{ClusterName: h.run + "-busiest"})
		for chunk := range slices.Chunk(entries, 100) {
			harness.Must(h.t, h.create(&clusterv1beta1.PlacementDecision{
				Namespace: h.run, GenerateName: "other-", Labels: map[string]string{clusterv1beta1.PlacementLabel: fmt.Sprint("other-", i)},
				Status: clusterv1beta1.PlacementDecisionStatus{Decisions: chunk},
			}))
		}
	}
}

func (h placementHub) load(cases []*placementCase) {
	h.inParallel(len(cases), func(i int) error {
		var objects []client.Object
		for _, cluster := range cases[i].clusters {
			objects = append(objects, cluster)
		}
		for _, score := range cases[i].scores {
			objects = append(objects, &corev1.Namespace{Name: score.Namespace}, score)
		}
		return h.create(objects...)
	})
	harness.Eventually(h.t, "the hub to lift its own taints", func() error {
		var list clusterv1.ManagedClusterList
		harness.Must(h.t, h.Client.List(h.t.Context(), &list, client.MatchingLabels{"run": h.run}))
		for _, cluster := range list.Items {
			if slices.ContainsFunc(cluster.Spec.Taints, func(t clusterv1.Taint) bool { return t.Key == clusterv1.ManagedClusterTaintUnreachable }) {
				return fmt.Errorf("%s has taints %v", cluster.Name, cluster.Spec.Taints)
			}
		}
		return nil
	})
	h.inParallel(len(cases), func(i int) error { return h.bind(cases[i]) })
	h.catchUp(h.run + "-loaded")
}

func (h placementHub) bind(c *placementCase) error {
	objects := []client.Object{&corev1.Namespace{Name: c.name}}
	for _, set := range c.sets {
		objects = append(objects, set)
	}
	for _, set := range c.bound {
		objects = append(objects, &clusterv1beta2.ManagedClusterSetBinding{
			Namespace: c.name, Name: set, Spec: clusterv1beta2.ManagedClusterSetBindingSpec{ClusterSet: set}})
	}
	return h.create(objects...)
}

func (h placementHub) place(namespace string, spec clusterv1beta1.PlacementSpec) error {
	placement := &clusterv1beta1.Placement{Namespace: namespace, Name: h.run}
	if h.Get(h.t, placement) != nil {
		placement.Spec = spec
		return h.create(placement)
	}
	before := placement.DeepCopy()
	placement.Spec = spec
	return h.Client.Patch(h.t.Context(), placement, client.MergeFrom(before))
}

// catchUp waits until the scheduler selects a new cluster through a new set.
// Its caches and its queue keep their order, so it has then seen all earlier
// writes. That matters because Steady would preserve a premature choice.
func (h placementHub) catchUp(name string) {
	probe := &placementCase{name: name, bound: []string{name}, sets: []*clusterv1beta2.ManagedClusterSet{{Name: name}}}
	harness.Must(h.t, h.create(&clusterv1.ManagedCluster{Name: name, Labels: map[string]string{clusterv1beta2.ClusterSetLabel: name}}))
	harness.Must(h.t, h.bind(probe))
	harness.Must(h.t, h.place(name, clusterv1beta1.PlacementSpec{Tolerations: []clusterv1beta1.Toleration{{Operator: clusterv1beta1.TolerationOpExists}}}))
	h.WaitCondition(h.t, &clusterv1beta1.Placement{Namespace: name, Name: h.run},
		clusterv1beta1.PlacementConditionSatisfied, metav1.ConditionTrue)
}

// outcomes describes each Placement by its namespace. After the first round it
// joins the pages of a group, since we keep a cluster on the page that it has.
func (h placementHub) outcomes(round int) map[string]string {
	var placements clusterv1beta1.PlacementList
	harness.Must(h.t, h.Client.List(h.t.Context(), &placements, client.MatchingLabels{"run": h.run}))
	var list clusterv1beta1.PlacementDecisionList
	harness.Must(h.t, h.Client.List(h.t.Context(), &list, client.MatchingLabels{clusterv1beta1.PlacementLabel: h.run}))
	pages := map[string][]clusterv1beta1.PlacementDecision{}
	for _, page := range list.Items {
		pages[page.Namespace] = append(pages[page.Namespace], page)
	}

	outcomes := map[string]string{}
	for _, p := range placements.Items {
		var text strings.Builder
		for _, conditionType := range []string{clusterv1beta1.PlacementConditionSatisfied, clusterv1beta1.PlacementConditionMisconfigured} {
			if c := meta.FindStatusCondition(p.Status.Conditions, conditionType); c != nil {
				fmt.Fprintln(&text, c.Reason, c.Status)
			}
		}
		fmt.Fprintln(&text, p.Status.NumberOfSelectedClusters, p.Status.DecisionGroups, decisions.Groups(pages[p.Namespace]))
		for _, page := range pages[p.Namespace] {
			fmt.Fprint(&text, page.Name, " ", page.Labels, " ", metav1.IsControlledBy(&page, &p))
			for _, entry := range page.Status.Decisions {
				if round == 0 {
					fmt.Fprint(&text, " ", entry.ClusterName)
				}
			}
			fmt.Fprintln(&text)
		}
		outcomes[p.Namespace] = text.String()
	}
	return outcomes
}

func (h placementHub) clean() {
	ctx, mine := context.WithoutCancel(h.t.Context()), client.MatchingLabels{"run": h.run}
	var namespaces corev1.NamespaceList
	harness.Must(h.t, h.Client.List(ctx, &namespaces, mine))
	h.inParallel(len(namespaces.Items), func(i int) error { return client.IgnoreNotFound(h.Client.Delete(ctx, &namespaces.Items[i])) })
	for _, kind := range []client.Object{&clusterv1beta2.ManagedClusterSet{}, &clusterv1.ManagedCluster{}} {
		harness.Must(h.t, h.Client.DeleteAllOf(ctx, kind, mine))
	}
}

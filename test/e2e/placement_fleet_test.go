package e2e

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// placementFleet is a namespace bound to a set of clusters that have no agents.
// Tests call the clusters by short names, which get the namespace as a prefix.
type placementFleet struct {
	*harness.API
	tb        testing.TB
	namespace string
}

func newPlacementFleet(t testing.TB, hub *harness.Hub) *placementFleet {
	f := &placementFleet{API: hub.API, tb: t, namespace: hub.Namespace(t)}
	hub.Create(t, f.set(), f.binding())
	return f
}

func (f *placementFleet) set() *clusterv1beta2.ManagedClusterSet {
	return &clusterv1beta2.ManagedClusterSet{Name: f.namespace}
}

func (f *placementFleet) binding() *clusterv1beta2.ManagedClusterSetBinding {
	return &clusterv1beta2.ManagedClusterSetBinding{
		Namespace: f.namespace, Name: f.namespace,
		Spec: clusterv1beta2.ManagedClusterSetBindingSpec{ClusterSet: f.namespace},
	}
}

func (f *placementFleet) cluster(name string) *clusterv1.ManagedCluster {
	return &clusterv1.ManagedCluster{Name: f.namespace + "-" + name}
}

// add creates available clusters, and waits until the hub has lifted their taints.
func (f *placementFleet) add(labels map[string]string, names ...string) {
	f.tb.Helper()
	var group errgroup.Group
	group.SetLimit(8)
	for _, name := range names {
		group.Go(func() error {
			c := f.cluster(name)
			c.Labels = map[string]string{clusterv1beta2.ClusterSetLabel: f.namespace}
			maps.Copy(c.Labels, labels)
			if err := f.Client.Create(f.tb.Context(), c); err != nil {
				return err
			}
			unset := c.DeepCopy()
			setPlacementHealth(c, metav1.ConditionTrue)
			return f.Client.Status().Patch(f.tb.Context(), c, client.MergeFrom(unset))
		})
	}
	harness.Must(f.tb, group.Wait())
	for _, name := range names {
		f.waitTaints(name, 0)
	}
}

// waitScheduler waits until the scheduler, too, sees these clusters as available.
// A Placement of fewer would keep what it chose from an earlier view.
func (f *placementFleet) waitScheduler(names ...string) {
	f.tb.Helper()
	f.place("all", "")
	f.waitSelects("all", strings.Join(names, " "))
	page := &f.pages("all")[0]
	harness.Must(f.tb, f.Client.Delete(f.tb.Context(), f.placement("all")))
	f.WaitGone(f.tb, page)
}

func setPlacementHealth(c *clusterv1.ManagedCluster, available metav1.ConditionStatus) {
	meta.SetStatusCondition(&c.Status.Conditions, metav1.Condition{Type: clusterv1.ManagedClusterConditionAvailable, Status: available, Reason: "Test"})
}

func (f *placementFleet) waitTaints(name string, count int) *clusterv1.ManagedCluster {
	f.tb.Helper()
	c := f.cluster(name)
	f.WaitFor(f.tb, c, func() error {
		if len(c.Spec.Taints) != count {
			return fmt.Errorf("it has taints %v", c.Spec.Taints)
		}
		return nil
	})
	return c
}

// setOnline returns the cluster once the hub has set or lifted its taint.
func (f *placementFleet) setOnline(name string, online bool) *clusterv1.ManagedCluster {
	f.tb.Helper()
	c, available, taints := f.cluster(name), metav1.ConditionUnknown, 1
	if online {
		available, taints = metav1.ConditionTrue, 0
	}
	f.UpdateStatus(f.tb, c, func() { setPlacementHealth(c, available) })
	return f.waitTaints(name, taints)
}

func (f *placementFleet) label(name, key, value string) {
	f.tb.Helper()
	c := f.cluster(name)
	f.Update(f.tb, c, func() { c.Labels[key] = value })
}

// score sets the item "free" of the cluster's AddOnPlacementScore "load".
func (f *placementFleet) score(name string, value int32, validUntil *metav1.Time) {
	f.tb.Helper()
	score := &clusterv1alpha1.AddOnPlacementScore{Namespace: f.cluster(name).Name, Name: "load"}
	for _, object := range []client.Object{&corev1.Namespace{Name: score.Namespace}, score} {
		harness.Must(f.tb, client.IgnoreAlreadyExists(f.Client.Create(f.tb.Context(), object)))
	}
	f.UpdateStatus(f.tb, score, func() {
		score.Status.Scores, score.Status.ValidUntil = []clusterv1alpha1.AddOnPlacementScoreItem{{Name: "free", Value: value}}, validUntil
	})
}

func (f *placementFleet) placement(name string) *clusterv1beta1.Placement {
	return &clusterv1beta1.Placement{Namespace: f.namespace, Name: name}
}

// place creates or changes a Placement, whose spec is in YAML.
func (f *placementFleet) place(name, spec string) {
	f.tb.Helper()
	var parsed clusterv1beta1.PlacementSpec
	harness.Must(f.tb, yaml.UnmarshalStrict([]byte(spec), &parsed))
	p := f.placement(name)
	if f.Get(f.tb, p) == nil {
		f.Update(f.tb, p, func() { p.Spec = parsed })
		return
	}
	p.Spec = parsed
	f.Create(f.tb, p)
}

func (f *placementFleet) short(text string) string {
	return strings.ReplaceAll(text, f.namespace+"-", "")
}

// selects checks the settled groups, which want gives as in "canary: a | b c".
func (f *placementFleet) selects(name, want string) error {
	p := f.placement(name)
	if err := f.Get(f.tb, p); err != nil {
		return err
	}
	groups, err := decisions.Read(f.tb.Context(), f.Client, p)
	if err != nil {
		return err
	}
	var texts []string
	for _, group := range groups {
		texts = append(texts, strings.TrimPrefix(group.Name+": "+strings.Join(group.Clusters, " "), ": "))
	}
	if got := f.short(strings.Join(texts, " | ")); got != want {
		return fmt.Errorf("it selects %q", got)
	}
	return nil
}

func (f *placementFleet) waitSelects(name, want string) {
	f.tb.Helper()
	harness.Eventually(f.tb, fmt.Sprintf("Placement %s to select %q", name, want), func() error { return f.selects(name, want) })
}

// waitCondition waits for a reason and phrases, at the current generation.
func (f *placementFleet) waitCondition(name, conditionType, reason string, phrases ...string) {
	f.tb.Helper()
	p := f.placement(name)
	f.WaitFor(f.tb, p, func() error {
		c := meta.FindStatusCondition(p.Status.Conditions, conditionType)
		if c == nil || c.Reason != reason || c.ObservedGeneration != p.Generation {
			return fmt.Errorf("want %s, have %+v", reason, c)
		}
		return harness.Contains(f.short(c.Message), phrases...)
	})
}

func (f *placementFleet) pages(name string) []clusterv1beta1.PlacementDecision {
	f.tb.Helper()
	pages, err := decisions.List(f.tb.Context(), f.Client, client.ObjectKey{Namespace: f.namespace, Name: name})
	harness.Must(f.tb, err)
	return pages
}

// versions changes with any write to the Placement's pages.
func (f *placementFleet) versions(name string) string {
	f.tb.Helper()
	var text string
	for _, page := range f.pages(name) {
		text += fmt.Sprintln(page.Name, page.UID, page.ResourceVersion)
	}
	return text
}

// untouched returns a check that fails once the Placement's pages are written.
func (f *placementFleet) untouched(name string) func() error {
	before := f.versions(name)
	return func() error {
		if after := f.versions(name); after != before {
			return errors.New("the pages went from\n" + before + "to\n" + after)
		}
		return nil
	}
}

func placementNames(first, last int) []string {
	var names []string
	for i := first; i <= last; i++ {
		names = append(names, fmt.Sprintf("c%05d", i))
	}
	return names
}

func placementByLabel(key, value string) string {
	return fmt.Sprintf("predicates: [{requiredClusterSelector: {labelSelector: {matchLabels: {%s: %q}}}}]\n", key, value)
}

func placementByCEL(expression string) string {
	return fmt.Sprintf("predicates: [{requiredClusterSelector: {celSelector: {celExpressions: [%q]}}}]\n", expression)
}

const placementByScore = "prioritizerPolicy: {mode: Exact, configurations: [{scoreCoordinate: {type: AddOn, addOn: {resourceName: load, scoreName: free}}}]}\n"

package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/scheduler/schedulertest"
)

// world is a generated Placement with its input.
type world struct {
	*schedulertest.Generator
	spec   clusterv1beta1.PlacementSpec
	in     Input
	others Usage
}

func newWorld(t testing.TB, seed uint64, size int) *world {
	g := schedulertest.New(seed, noon)
	g.Extensions = true
	w := &world{Generator: g, spec: g.Spec(), others: Usage{}}
	w.in = Input{
		Scope:        scopeOf(t, schedulertest.OneOf(g, "{}", "{matchExpressions: [{key: tier, operator: NotIn, values: [c]}]}")),
		Now:          noon,
		OfflineGrace: schedulertest.OneOf(g, 0, time.Hour),
	}
	for i := range size {
		c := w.cluster(fmt.Sprintf("c%05d", i))
		w.in.Clusters = append(w.in.Clusters, c)
		if g.Sometimes(4) {
			w.in.Current = append(w.in.Current, c.Name)
		}
		if g.Sometimes(2) {
			w.others[c.Name] = 1 + g.IntN(5)
		}
	}
	return w
}

func (w *world) cluster(name string) *Cluster {
	c := &Cluster{ManagedCluster: w.Cluster(name), Revision: w.Uint64()}
	if !w.Sometimes(6) {
		c.Scores = Scores{schedulertest.ScoreName: w.Score(name)}
	}
	return c
}

// mutate changes one aspect of one cluster.
func (w *world) mutate() Change {
	at := w.IntN(len(w.in.Clusters))
	before := w.in.Clusters[at]
	donor := w.cluster(before.Name)
	after := &Cluster{ManagedCluster: before.DeepCopy(), Scores: before.Scores, Revision: donor.Revision}
	switch w.IntN(8) {
	case 0:
		key := schedulertest.OneOf(w.Generator, slices.Sorted(maps.Keys(donor.Labels))...)
		after.Labels[key] = donor.Labels[key]
	case 1:
		after.Labels = donor.Labels
	case 2:
		after.Spec.Taints = donor.Spec.Taints
	case 3:
		after.Status.ClusterClaims = donor.Status.ClusterClaims
	case 4:
		after.Status.Allocatable, after.Status.Capacity = donor.Status.Allocatable, donor.Status.Capacity
	case 5:
		after.Status.Version = donor.Status.Version
	case 6:
		after.ManagedCluster, after.Scores = before.ManagedCluster, donor.Scores
	case 7:
		after = donor
	}
	w.in.Clusters[at] = after
	return NewChange(before, after)
}

func forSeeds(t *testing.T, check func(t *testing.T, w *world)) {
	for seed := range uint64(400) {
		check(t, newWorld(t, seed, 1+int(seed%30)))
		if t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}

var sameErrors = cmp.Comparer(func(a, b error) bool { return a.Error() == b.Error() })

func TestEveryClusterGetsOneVerdict(t *testing.T) {
	forSeeds(t, func(t *testing.T, w *world) {
		rules := mustCompile(t, &w.spec)
		plain := run(t, rules, w.in, w.others)
		w.in.Explain = true
		result := run(t, rules, w.in, w.others)
		if !slices.Equal(plain.Selected, result.Selected) {
			t.Errorf("explaining changes %v to %v", plain.Selected, result.Selected)
		}
		all := verdicts(result)
		if len(all) != len(w.in.Clusters) || len(result.Selected)+len(result.Rejected) != len(all) {
			t.Errorf("%d clusters, %d verdicts, %d selected, %d rejected", len(w.in.Clusters), len(all), len(result.Selected), len(result.Rejected))
		}
		for _, verdict := range all {
			var sum int64
			for i, score := range verdict.Scores {
				sum += score * rules.Prioritizers()[i].Weight
				if score < -maxScore || score > maxScore {
					t.Errorf("score out of range: %+v", verdict)
				}
			}
			if sum != verdict.Score || verdict.Reason == "" || verdict.Detail == "" {
				t.Errorf("incomplete verdict %+v", verdict)
			}
		}
		if limit := w.spec.NumberOfClusters; limit != nil && (result.Shortfall < 0 || len(result.Selected)+result.Shortfall != int(*limit)) {
			t.Errorf("asked for %d, got %d and a shortfall of %d", *limit, len(result.Selected), result.Shortfall)
		}
		for _, verdict := range result.Rejected {
			if verdict.Reason == Outranked && result.Shortfall > 0 {
				t.Errorf("%s is left out of a Placement that is short", verdict.Cluster)
			}
		}
	})
}

// settle schedules until the selection stands, as repeated passes would.
func (w *world) settle(t *testing.T, rules *Rules) (result Result) {
	for range 10 {
		result = run(t, rules, w.in, w.others)
		if slices.Equal(result.Selected, w.in.Current) {
			return result
		}
		w.in.Current = result.Selected
	}
	t.Errorf("the selection never settles: %+v", w.spec)
	return result
}

func TestAResultStands(t *testing.T) {
	forSeeds(t, func(t *testing.T, w *world) {
		rules := mustCompile(t, &w.spec)
		first := run(t, rules, w.in, w.others)
		settled := w.settle(t, rules)
		if len(rules.constraints) > 1 && !rules.sticky {
			// Picking one at a time may find a better way through on a later pass.
			return
		}
		// The hub runs no second pass unless the result says that it has expired.
		if !first.Expires.Equal(noon) && !slices.Equal(first.Selected, settled.Selected) {
			t.Errorf("%v turns into %v: %+v", first.Selected, settled.Selected, w.spec)
		}
	})
}

func TestAnIgnoredChangeAltersNothing(t *testing.T) {
	ignored := 0
	forSeeds(t, func(t *testing.T, w *world) {
		rules := mustCompile(t, &w.spec)
		for range 10 {
			before := w.settle(t, rules)
			if rules.Affects(w.mutate(), Outlook{Scope: w.in.Scope, SelectsSome: len(before.Selected) > 0, OfflineGrace: w.in.OfflineGrace}) {
				continue
			}
			ignored++
			after := run(t, rules, w.in, w.others)
			// Only whether there are members at all is published.
			before.Members, after.Members = min(before.Members, 1), min(after.Members, 1)
			if diff := cmp.Diff(before, after, sameErrors); diff != "" {
				t.Errorf("%+v: %s", w.spec, diff)
			}
		}
	})
	if ignored < 1000 {
		t.Errorf("only %d of 4000 changes were ignored", ignored)
	}
}

func TestAMemoAltersNothing(t *testing.T) {
	forSeeds(t, func(t *testing.T, w *world) {
		rules, memo := mustCompile(t, &w.spec), &Memo{}
		for range 4 {
			remembering := w.in
			remembering.Memo = memo
			if diff := cmp.Diff(run(t, rules, w.in, w.others), run(t, rules, remembering, w.others), sameErrors); diff != "" {
				t.Error(diff)
			}
			w.mutate()
		}
	})
}

func TestCELSeesTheSameInAProjection(t *testing.T) {
	forSeeds(t, func(t *testing.T, w *world) {
		whole := mustCompile(t, &w.spec)
		whole.reads.cel = allFields
		if diff := cmp.Diff(run(t, whole, w.in, w.others), run(t, mustCompile(t, &w.spec), w.in, w.others), sameErrors); diff != "" {
			t.Error(diff)
		}
	})
}

func TestByDefaultOnlyItsOwnChangeRemovesACluster(t *testing.T) {
	forSeeds(t, func(t *testing.T, w *world) {
		w.spec.PrioritizerPolicy = clusterv1beta1.PrioritizerPolicy{}
		w.spec.Tolerations = append(w.spec.Tolerations, clusterv1beta1.Toleration{Operator: "Exists", Effect: "PreferNoSelect"})
		rules := mustCompile(t, &w.spec)
		for range 10 {
			w.settle(t, rules)
			changed := w.mutate().after.Name
			w.others[schedulertest.OneOf(w.Generator, w.in.Clusters...).Name] += 5
			for _, verdict := range run(t, rules, w.in, w.others).Rejected {
				if verdict.Cluster != changed {
					t.Errorf("a change to %s removes %+v", changed, verdict)
				}
			}
		}
	})
}

func TestAFreshSelectionKeepsItsSkew(t *testing.T) {
	forSeeds(t, func(t *testing.T, w *world) {
		w.spec.SpreadPolicy.SpreadConstraints = append(w.spec.SpreadPolicy.SpreadConstraints, w.Constraint())
		w.in.Current = nil
		selected := run(t, mustCompile(t, &w.spec), w.in, w.others).Selected
		for _, constraint := range w.spec.SpreadPolicy.SpreadConstraints {
			if !isHard(constraint) || len(selected) == 0 {
				continue
			}
			counts := map[string]int{}
			for _, c := range w.in.Clusters {
				if !slices.Contains(selected, c.Name) {
					continue
				}
				value, found := topologyValue(c, constraint)
				if !found {
					t.Errorf("%s has no %s", c.Name, constraint.TopologyKey)
				}
				counts[value]++
			}
			if all := slices.Collect(maps.Values(counts)); slices.Max(all)-slices.Min(all) > int(constraint.MaxSkew) {
				t.Errorf("%+v gives %v", constraint, counts)
			}
		}
	})
}

func BenchmarkSchedule(b *testing.B) {
	expression := withCEL(`managedCluster.status.clusterClaims.exists(c, c.name == "cloud" && c.value != "a")`)
	for _, test := range []struct {
		name, spec string
		memo       bool
	}{
		{name: "all"},
		{name: "labels", spec: "predicates: [{requiredClusterSelector: {labelSelector: {matchLabels: {env: a}}}}]"},
		{name: "top100", spec: "{numberOfClusters: 100, prioritizerPolicy: {configurations: [{scoreCoordinate: {builtIn: ResourceAllocatableMemory}, weight: 2}]}}"},
		{name: "spread100", spec: spreadOver("zone", "DoNotSchedule", 1) + "numberOfClusters: 100"},
		{name: "cel-first", spec: expression},
		{name: "cel-again", spec: expression, memo: true},
	} {
		for _, size := range []int{1000, 10000} {
			b.Run(fmt.Sprintf("%s/%d", test.name, size), func(b *testing.B) {
				w, rules := newWorld(b, 1, size), rulesOf(b, test.spec)
				w.in.Scope, w.in.Current = scopeOf(b, "{}"), nil
				if test.memo {
					w.in.Memo = &Memo{}
				}
				w.in.Current = run(b, rules, w.in, nil).Selected
				for _, name := range w.in.Current {
					w.others[name]++
				}
				b.ReportAllocs()
				for b.Loop() {
					shortlist, err := rules.Filter(b.Context(), w.in)
					if err != nil {
						b.Fatal(err)
					}
					shortlist.Choose(w.others)
				}
			})
		}
	}
}

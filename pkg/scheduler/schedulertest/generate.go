// Package schedulertest generates fleets and Placements for tests.
package schedulertest

import (
	"fmt"
	"math/rand/v2"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
)

// ScoreName names the AddOnPlacementScore that generated Placements read.
const ScoreName = "load"

// Generator gives the same objects for the same seed and time.
type Generator struct {
	*rand.Rand
	// Now is the time around which scores expire.
	Now time.Time
	// Extensions adds what OCM's own scheduler ignores or treats differently:
	// PreferNoSelect, the offline taints, spreading, and CEL that can fail.
	Extensions bool
}

// New returns a generator without extensions.
func New(seed uint64, now time.Time) *Generator {
	return &Generator{Rand: rand.New(rand.NewPCG(seed, 0)), Now: now}
}

// OneOf picks a value.
func OneOf[T any](g *Generator, values ...T) T { return values[g.IntN(len(values))] }

// Sometimes is true once in n calls.
func (g *Generator) Sometimes(n int) bool { return g.IntN(n) == 0 }

var (
	labelKeys = []string{"env", "zone", "tier"}
	claimKeys = []string{"cloud", "region"}
	values    = []string{"a", "b", "c"}
)

// Cluster returns a cluster with labels, taints, claims and resources.
func (g *Generator) Cluster(name string) *clusterv1.ManagedCluster {
	c := &clusterv1.ManagedCluster{Name: name, Labels: map[string]string{"size": fmt.Sprint(g.IntN(10))}}
	for _, key := range labelKeys {
		if !g.Sometimes(5) {
			c.Labels[key] = OneOf(g, values...)
		}
	}
	for _, key := range claimKeys {
		if !g.Sometimes(5) {
			c.Status.ClusterClaims = append(c.Status.ClusterClaims, clusterv1.ManagedClusterClaim{Name: key, Value: OneOf(g, values...)})
		}
	}
	c.Status.ClusterClaims = append(c.Status.ClusterClaims, clusterv1.ManagedClusterClaim{Name: "json", Value: fmt.Sprintf(`{"gpus": %d}`, g.IntN(4))})
	c.Status.Version.Kubernetes = fmt.Sprintf("v1.%d.0", 30+g.IntN(5))
	if !g.Sometimes(6) {
		c.Status.Allocatable = clusterv1.ResourceList{
			clusterv1.ResourceCPU:    resource.MustParse(fmt.Sprintf("%dm", 250*(1+g.IntN(64)))),
			clusterv1.ResourceMemory: resource.MustParse(fmt.Sprintf("%dGi", 1+g.IntN(100))),
		}
		if !g.Sometimes(8) {
			c.Status.Capacity = c.Status.Allocatable.DeepCopy()
		}
	}
	for _, key := range g.taintKeys() {
		if g.Sometimes(7) {
			c.Spec.Taints = append(c.Spec.Taints, clusterv1.Taint{
				Key: key, Value: OneOf(g, "", "a"), Effect: g.effect(), TimeAdded: metav1.NewTime(g.Now.Add(-time.Minute))})
		}
	}
	return c
}

func (g *Generator) taintKeys() []string {
	if g.Extensions {
		return []string{"gpu", "maintenance", clusterv1.ManagedClusterTaintUnreachable}
	}
	return []string{"gpu", "maintenance"}
}

func (g *Generator) effect() clusterv1.TaintEffect {
	if g.Extensions && g.Sometimes(3) {
		return clusterv1.TaintEffectPreferNoSelect
	}
	return OneOf(g, clusterv1.TaintEffectNoSelect, clusterv1.TaintEffectNoSelectIfNew)
}

// Score returns the cluster's AddOnPlacementScore, which may have expired.
func (g *Generator) Score(cluster string) *clusterv1alpha1.AddOnPlacementScore {
	score := &clusterv1alpha1.AddOnPlacementScore{Namespace: cluster, Name: ScoreName}
	for _, name := range []string{"cpu", "disk"} {
		if !g.Sometimes(6) {
			score.Status.Scores = append(score.Status.Scores, clusterv1alpha1.AddOnPlacementScoreItem{Name: name, Value: g.Int32N(201) - 100})
		}
	}
	if g.Sometimes(3) {
		score.Status.ValidUntil = new(metav1.NewTime(g.Now.Add(OneOf(g, -24*time.Hour, 24*time.Hour))))
	}
	return score
}

// Spec returns a valid spec that names no cluster set.
func (g *Generator) Spec() clusterv1beta1.PlacementSpec {
	var spec clusterv1beta1.PlacementSpec
	if !g.Sometimes(3) {
		spec.NumberOfClusters = new(g.Int32N(9))
	}
	for range g.IntN(3) {
		spec.Predicates = append(spec.Predicates, clusterv1beta1.ClusterPredicate{RequiredClusterSelector: g.predicate()})
	}
	for range g.IntN(3) {
		spec.Tolerations = append(spec.Tolerations, g.toleration())
	}
	spec.PrioritizerPolicy.Mode = OneOf(g, clusterv1beta1.PrioritizerPolicyModeAdditive, clusterv1beta1.PrioritizerPolicyModeAdditive, clusterv1beta1.PrioritizerPolicyModeExact)
	for range g.IntN(4) {
		spec.PrioritizerPolicy.Configurations = append(spec.PrioritizerPolicy.Configurations, g.prioritizer())
	}
	groups := &spec.DecisionStrategy.GroupStrategy
	groups.ClustersPerDecisionGroup = intstr.Parse(OneOf(g, "100%", "100%", "50%", "28%", "4", "150"))
	for i := range g.IntN(3) {
		groups.DecisionGroups = append(groups.DecisionGroups, clusterv1beta1.DecisionGroup{
			GroupName:       fmt.Sprint("group-", i),
			ClusterSelector: clusterv1beta1.GroupClusterSelector{LabelSelector: g.LabelSelector(), ClaimSelector: g.claimSelector()},
		})
	}
	for g.Extensions && len(spec.SpreadPolicy.SpreadConstraints) < 3 && g.Sometimes(3) {
		spec.SpreadPolicy.SpreadConstraints = append(spec.SpreadPolicy.SpreadConstraints, g.Constraint())
	}
	return spec
}

// Constraint returns a spread constraint.
func (g *Generator) Constraint() clusterv1beta1.SpreadConstraintsTerm {
	term := clusterv1beta1.SpreadConstraintsTerm{
		TopologyKey: OneOf(g, labelKeys...), TopologyKeyType: clusterv1beta1.TopologyKeyTypeLabel,
		MaxSkew: 1 + g.Int32N(2), WhenUnsatisfiable: OneOf(g, clusterv1beta1.DoNotSchedule, clusterv1beta1.ScheduleAnyway),
	}
	if g.Sometimes(3) {
		term.TopologyKey, term.TopologyKeyType = OneOf(g, claimKeys...), clusterv1beta1.TopologyKeyTypeClaim
	}
	return term
}

// LabelSelector returns a selector that may be empty.
func (g *Generator) LabelSelector() metav1.LabelSelector {
	selector := metav1.LabelSelector{MatchExpressions: g.requirements(labelKeys)}
	if g.Sometimes(5) {
		selector.MatchLabels = map[string]string{OneOf(g, labelKeys...): OneOf(g, values...)}
	}
	return selector
}

func (g *Generator) claimSelector() clusterv1beta1.ClusterClaimSelector {
	return clusterv1beta1.ClusterClaimSelector{MatchExpressions: g.requirements(claimKeys)}
}

func (g *Generator) requirements(keys []string) []metav1.LabelSelectorRequirement {
	if !g.Sometimes(3) {
		return nil
	}
	requirement := metav1.LabelSelectorRequirement{Key: OneOf(g, keys...)}
	if g.Sometimes(3) {
		requirement.Operator = OneOf(g, metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist)
	} else {
		requirement.Operator = OneOf(g, metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn)
		requirement.Values = []string{OneOf(g, values...), OneOf(g, values...)}
	}
	return []metav1.LabelSelectorRequirement{requirement}
}

func (g *Generator) predicate() clusterv1beta1.ClusterSelector {
	selector := clusterv1beta1.ClusterSelector{LabelSelector: g.LabelSelector(), ClaimSelector: g.claimSelector()}
	expressions := []string{
		`int(managedCluster.metadata.labels.size) > 2`,
		`managedCluster.metadata.labels[?"env"].orValue("") != "a"`,
		`!managedCluster.metadata.name.endsWith("1")`,
		`semver(managedCluster.status.version.kubernetes.substring(1)).isGreaterThan(semver("1.31.0"))`,
		`managedCluster.status.clusterClaims.exists(c, c.name == "json" && c.value.parseJSON().gpus >= 1)`,
		`has(managedCluster.status.allocatable) && quantity(managedCluster.status.allocatable.memory).isGreaterThan(quantity("20Gi"))`,
		`!has(managedCluster.spec.taints) || managedCluster.spec.taints.all(t, t.key != "gpu")`,
		`managedCluster.scores("load").filter(s, s.name == "cpu").all(s, s.value > -40)`,
	}
	if g.Extensions {
		expressions = append(expressions, `managedCluster.metadata.labels.zone != "b"`, `managedCluster["status"].version.kubernetes != "v1.32.0"`)
	}
	for len(selector.CelSelector.CelExpressions) < 2 && g.Sometimes(3) {
		selector.CelSelector.CelExpressions = append(selector.CelSelector.CelExpressions, OneOf(g, expressions...))
	}
	return selector
}

func (g *Generator) toleration() clusterv1beta1.Toleration {
	toleration := clusterv1beta1.Toleration{Key: OneOf(g, g.taintKeys()...), Operator: clusterv1beta1.TolerationOpExists}
	if g.Sometimes(3) {
		toleration.Operator, toleration.Value = clusterv1beta1.TolerationOpEqual, OneOf(g, "", "a")
	} else if g.Sometimes(4) {
		toleration.Key = ""
	}
	if g.Sometimes(3) {
		toleration.Effect = g.effect()
	}
	if g.Sometimes(3) {
		toleration.TolerationSeconds = new(OneOf[int64](g, 0, 86400))
	}
	return toleration
}

func (g *Generator) prioritizer() clusterv1beta1.PrioritizerConfig {
	coordinate := &clusterv1beta1.ScoreCoordinate{
		Type:    clusterv1beta1.ScoreCoordinateTypeBuiltIn,
		BuiltIn: OneOf(g, "Balance", "Steady", "ResourceAllocatableCPU", "ResourceAllocatableMemory"),
	}
	if g.Sometimes(3) {
		coordinate = &clusterv1beta1.ScoreCoordinate{
			Type:  clusterv1beta1.ScoreCoordinateTypeAddOn,
			AddOn: &clusterv1beta1.AddOnScore{ResourceName: ScoreName, ScoreName: OneOf(g, "cpu", "disk")},
		}
	}
	weight := OneOf[int32](g, 1, 1, 2, 3, 10, -1, -4)
	if coordinate.BuiltIn == "Steady" {
		// A negative Steady asks for another result on every pass.
		weight = max(weight, -weight)
	}
	return clusterv1beta1.PrioritizerConfig{ScoreCoordinate: coordinate, Weight: weight}
}

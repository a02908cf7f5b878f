package addon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// planner decides where each add-on runs, and whose turn it is to change.
type planner struct {
	client  client.Client
	library *library
	plans   *plans
}

// target is one Placement of an install strategy.
type target struct {
	addonv1alpha1.PlacementStrategy
	configs configs
	// problem is set if the rest is unknown.
	problem *workset.Problem

	placement *clusterv1beta1.Placement
	strategy  rollout.Strategy
	// groups leaves out the clusters that a later target has.
	groups  []decisions.Group
	decided []string
	// away are its clusters that have dropped out of reach.
	away []string
}

// survey is one look at one add-on across the fleet.
type survey struct {
	*planner
	now        time.Time
	def        *definition
	defaults   configs
	targets    []*target
	installed  map[string]*installation
	last, next plan
	// status is the definition's next status, and wake the time for another look.
	status addonv1alpha1.ClusterManagementAddOnStatus
	wake   time.Time
}

// Reconcile implements reconcile.Reconciler.
func (p *planner) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	def := &definition{}
	if err := p.client.Get(ctx, request.NamespacedName, def); err != nil || def.DeletionTimestamp != nil {
		p.plans.publish(request.Name, plan{})
		return outcome(ctx, 0, client.IgnoreNotFound(err))
	}
	s := &survey{planner: p, now: time.Now(), def: def, last: p.plans.of(def), next: plan{definition: def.UID, clusters: map[string]assignment{}}}
	err := s.run(ctx)
	if err == nil {
		p.plans.publish(def.Name, s.next)
		if !equality.Semantic.DeepEqual(s.status, def.Status) {
			def.Status = s.status
			err = p.client.Status().Update(ctx, def)
		}
	}
	if s.wake.IsZero() {
		return outcome(ctx, 0, err)
	}
	return outcome(ctx, max(time.Until(s.wake), time.Nanosecond), err)
}

func (s *survey) run(ctx context.Context) error {
	if err := s.readDefaults(ctx); err != nil {
		return err
	}
	if !managed(s.def) {
		s.status.InstallProgressions = s.def.Status.InstallProgressions
		return nil
	}
	if err := errors.Join(s.readTargets(ctx), s.readInstallations(ctx)); err != nil {
		return err
	}
	if at := slices.IndexFunc(s.targets, func(t *target) bool { return t.problem != nil }); at >= 0 {
		s.holdStill(s.targets[at].problem)
		return nil
	}

	for _, t := range s.targets {
		for _, group := range t.groups {
			for _, cluster := range group.Clusters {
				if err := s.assign(ctx, cluster, t.configs, true); err != nil {
					return err
				}
			}
		}
	}
	held, err := s.planUnselected(ctx)
	if err != nil {
		return err
	}
	for _, t := range s.targets {
		s.status.InstallProgressions = append(s.status.InstallProgressions, s.advance(t, held))
	}
	return nil
}

// hashed adds the hashes. The hub computes those of a template add-on; any
// other add-on's manager writes them into the status, from which they are known.
func (s *survey) hashed(ctx context.Context, names []addonv1alpha1.AddOnConfig, known configs) (configs, error) {
	var result configs
	for _, name := range names {
		c := config{AddOnConfig: name, hash: known.hashOf(name)}
		if templated(s.def) {
			found, err := s.library.get(ctx, name)
			if err != nil {
				return nil, err
			}
			c.hash = found.hash
		}
		result = append(result, c)
	}
	return result, nil
}

func (s *survey) readDefaults(ctx context.Context) error {
	var names []addonv1alpha1.AddOnConfig
	for _, supported := range s.def.Spec.SupportedConfigs {
		if supported.DefaultConfig != nil {
			names = append(names, addonv1alpha1.AddOnConfig{ConfigGroupResource: supported.ConfigGroupResource, ConfigReferent: *supported.DefaultConfig})
		}
	}
	var known configs
	for _, reference := range s.def.Status.DefaultConfigReferences {
		known = append(known, configAt(reference.ConfigGroupResource, reference.DesiredConfig))
	}
	defaults, err := s.hashed(ctx, names, known)
	for _, c := range defaults {
		s.status.DefaultConfigReferences = append(s.status.DefaultConfigReferences,
			addonv1alpha1.DefaultConfigReference{ConfigGroupResource: c.ConfigGroupResource, DesiredConfig: c.specHash()})
	}
	s.defaults = configs(nil).overlay(defaults)
	return err
}

func (s *survey) readTargets(ctx context.Context) error {
	for _, strategy := range placementsOf(s.def) {
		t := &target{PlacementStrategy: strategy}
		var known configs
		for _, reference := range s.progressionOf(t).ConfigReferences {
			known = append(known, configAt(reference.ConfigGroupResource, reference.DesiredConfig))
		}
		own, err := s.hashed(ctx, strategy.Configs, known)
		if err != nil {
			return err
		}
		t.configs = s.defaults.overlay(own)
		if err := t.read(ctx, s.client); err != nil && !errors.As(err, &t.problem) {
			return err
		}
		s.targets = append(s.targets, t)
	}
	taken := map[string]bool{}
	for _, t := range slices.Backward(s.targets) {
		for i := range t.groups {
			group := &t.groups[i]
			t.decided = append(t.decided, group.Clusters...)
			group.Clusters = slices.DeleteFunc(group.Clusters, func(cluster string) (repeated bool) {
				repeated, taken[cluster] = taken[cluster], true
				return repeated
			})
		}
	}
	return nil
}

// read returns a *workset.Problem unless the decisions are complete and current.
func (t *target) read(ctx context.Context, cache client.Reader) (err error) {
	if t.strategy, err = rollout.Parse(t.RolloutStrategy); err != nil {
		return &workset.Problem{Reason: workset.ReasonInvalidStrategy, Message: fmt.Sprintf("the rollout strategy for Placement %s: %v", t.Name, err)}
	}
	if t.placement, err = cached[clusterv1beta1.Placement](ctx, cache, t.Namespace, t.Name); err != nil {
		return err
	}
	if t.placement == nil {
		return &workset.Problem{Reason: workset.ReasonPlacementMissing,
			Message: fmt.Sprintf("Placement %s does not exist in namespace %s: create it, or correct installStrategy", t.Name, t.Namespace)}
	}
	if t.strategy.Window == intstr.FromInt32(0) {
		t.strategy.Window = intstr.Parse(t.placement.Spec.DecisionStrategy.GroupStrategy.ClustersPerDecisionGroup.String())
	}
	t.groups, err = decisions.Read(ctx, cache, t.placement)
	if unsettled, ok := errors.AsType[*decisions.UnsettledError](err); ok {
		if unsettled.Misconfigured {
			return &workset.Problem{Reason: workset.ReasonPlacementInvalid, Message: unsettled.Message}
		}
		return &workset.Problem{Reason: workset.ReasonPlacementUnsettled, Message: unsettled.Message}
	}
	return err
}

func (s *survey) readInstallations(ctx context.Context) error {
	var list addonv1alpha1.ManagedClusterAddOnList
	if err := s.client.List(ctx, &list, client.MatchingFields{addOnsByName: s.def.Name}, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	s.installed = make(map[string]*installation, len(list.Items))
	for i := range list.Items {
		s.installed[list.Items[i].Namespace] = &list.Items[i]
	}
	return nil
}

// holdStill starts and removes nothing, because nobody knows which clusters are meant.
func (s *survey) holdStill(problem *workset.Problem) {
	for cluster, part := range s.last.clusters {
		part.uninstall = ""
		part.selected = part.selected && problem.Reason == workset.ReasonPlacementUnsettled
		s.next.clusters[cluster] = part
	}
	for _, t := range s.targets {
		progression := s.describe(t)
		setStalled(&progression, &workset.Problem{Reason: problem.Reason, Message: problem.Message + ". Until then the add-on stays as it is."})
		s.status.InstallProgressions = append(s.status.InstallProgressions, progression)
	}
}

// assign works out the configs of a cluster. One that is not selected takes them at once.
func (s *survey) assign(ctx context.Context, cluster string, base configs, selected bool) error {
	part := assignment{selected: selected, resolved: true, configs: base}
	addOn := s.installed[cluster]
	if addOn != nil && len(addOn.Spec.Configs) > 0 {
		own, err := s.hashed(ctx, addOn.Spec.Configs, desiredOf(addOn))
		if err != nil {
			return err
		}
		part.own, part.configs = addOn.Spec.Configs, base.overlay(own)
	}
	if templated(s.def) {
		part.obstacle = missing(part.configs)
	}
	switch last := s.last.clusters[cluster]; {
	case part.obstacle != "":
	case !last.admitted.IsZero() && slices.Equal(last.configs, part.configs):
		part.admitted = last.admitted
	case !selected, addOn != nil && slices.Equal(desiredOf(addOn), part.configs):
		part.admitted = s.now
	}
	s.next.clusters[cluster] = part
	return nil
}

package decisions

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/scheduler"
)

// Preview returns what placement would select now. It need not exist, and the
// sets named in assumeBound need not be bound yet. A misconfiguration gives an
// *UnsettledError.
func Preview(ctx context.Context, reader client.Reader, placement *clusterv1beta1.Placement, assumeBound ...string) ([]Group, error) {
	rules, scope, err := prepare(ctx, reader, placement, assumeBound...)
	if err != nil {
		return nil, err
	}
	pages, err := List(ctx, reader, client.ObjectKeyFromObject(placement))
	if err != nil {
		return nil, err
	}
	result, err := schedule(ctx, reader, rules, standingInput(placement, scope, pages))
	if err != nil {
		return nil, err
	}
	return GroupsOf(result), nil
}

// Eligible returns those of the named clusters that could stay selected but for
// the hub's unreachable and unavailable taints, whatever numberOfClusters says.
// The answer also holds for a cluster that is back and not yet selected again.
// A misconfiguration gives an *UnsettledError.
func Eligible(ctx context.Context, reader client.Reader, placement *clusterv1beta1.Placement, clusters []string) (sets.Set[string], error) {
	eligible := sets.New[string]()
	if len(clusters) == 0 {
		return eligible, nil
	}
	rules, scope, err := prepare(ctx, reader, placement)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	for _, name := range clusters {
		cluster := &clusterv1.ManagedCluster{}
		err := reader.Get(ctx, client.ObjectKey{Name: name}, cluster, client.UnsafeDisableDeepCopy)
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("get ManagedCluster %s: %w", name, err)
		}
		scores, err := readScores(ctx, reader, rules, name)
		if err != nil {
			return nil, err
		}
		if rules.EligibleIfOnline(ctx, scope, &scheduler.Cluster{ManagedCluster: cluster, Scores: scores[name]}, now) {
			eligible.Insert(name)
		}
	}
	return eligible, nil
}

// GroupsOf returns the groups that Read gives once result is published.
func GroupsOf(result scheduler.Result) []Group {
	groups := make([]Group, len(result.Groups))
	for i, group := range result.Groups {
		groups[i] = Group{Index: int32(i), Name: group.Name, Clusters: make([]string, len(group.Clusters))}
		for j := range group.Clusters {
			groups[i].Clusters[j] = group.Clusters[j].Cluster
		}
	}
	return groups
}

func prepare(ctx context.Context, reader client.Reader, placement *clusterv1beta1.Placement, assumeBound ...string) (*scheduler.Rules, scheduler.Scope, error) {
	rules, err := scheduler.Compile(&placement.Spec)
	if err != nil {
		return nil, scheduler.Scope{}, misconfigured(placement, err.Error())
	}
	scope, err := ScopeOf(ctx, reader, placement, assumeBound...)
	if fault, ok := errors.AsType[*scheduler.SetError](err); ok {
		err = misconfigured(placement, fault.Error())
	}
	return rules, scope, err
}

// standingInput lacks only the clusters.
func standingInput(placement *clusterv1beta1.Placement, scope scheduler.Scope, pages []clusterv1beta1.PlacementDecision) scheduler.Input {
	in := scheduler.Input{Scope: scope, Current: Clusters(pages), SpecChanged: SpecChanged(placement), Now: time.Now()}
	if len(pages) > 0 {
		in.OfflineGrace = OfflineGrace(&pages[0])
	}
	return in
}

func schedule(ctx context.Context, reader client.Reader, rules *scheduler.Rules, in scheduler.Input) (scheduler.Result, error) {
	var err error
	if in.Clusters, err = readFleet(ctx, reader, rules); err != nil {
		return scheduler.Result{}, err
	}
	usage := scheduler.Usage{}
	if rules.ReadsUsage() && (rules.Scored() || in.Explain) {
		selections, err := Selections(ctx, reader)
		if err != nil {
			return scheduler.Result{}, err
		}
		for _, clusters := range selections {
			for _, name := range clusters {
				usage[name]++
			}
		}
	}
	shortlist, err := rules.Filter(ctx, in)
	if err != nil {
		return scheduler.Result{}, err
	}
	return shortlist.Choose(usage), nil
}

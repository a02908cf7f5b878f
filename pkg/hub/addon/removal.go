package addon

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const (
	// placedAnnotation marks an installation that a Placement has asked for. No
	// other is ever uninstalled by the hub.
	placedAnnotation = wire.Prefix + "placed"
	// mandatoryAnnotation remembers that a cluster may not fail, for when it is out of reach.
	mandatoryAnnotation = wire.Prefix + "mandatory"
	// baselineAnnotation on a definition holds the number of installations when a
	// removal began. Clusters that the same change adds must not dilute its share.
	baselineAnnotation = wire.Prefix + "removal-baseline"

	reasonRemovalHeld = "RemovalHeld"

	// removalSettle is how long no further cluster must leave before any loses the
	// add-on. Relabelling a fleet takes a write per cluster, and is one change.
	removalSettle = 2 * time.Second
)

// planUnselected assigns the installations that no Placement selects. It returns
// a problem if their removal awaits confirmation.
func (s *survey) planUnselected(ctx context.Context) (*workset.Problem, error) {
	outages := map[string][]clusterv1.Taint{}
	placed := 0
	for name, addOn := range s.installed {
		_, selected := s.next.clusters[name]
		switch {
		case addOn.DeletionTimestamp != nil:
		case selected:
			placed++
		case len(s.targets) == 0 || !standing.Marked(addOn, placedAnnotation):
			if err := s.assign(ctx, name, s.defaults, false); err != nil {
				return nil, err
			}
		default:
			cluster, err := cached[clusterv1.ManagedCluster](ctx, s.client, "", name)
			if err != nil {
				return nil, err
			}
			// The removal of a cluster deals with its add-ons, and a missing one may be restored.
			if cluster != nil && cluster.DeletionTimestamp == nil {
				placed++
				outages[name] = rollout.Outages(cluster)
			}
		}
	}
	s.next.departed = sets.KeySet(outages)
	for _, t := range s.targets {
		if err := s.retain(ctx, t, outages); err != nil {
			return nil, err
		}
	}
	return s.planRemoval(ctx, slices.Sorted(maps.Keys(outages)), placed)
}

// retain takes those clusters out of departed that a target still wants, and
// has lost only to an outage.
func (s *survey) retain(ctx context.Context, t *target, departed map[string][]clusterv1.Taint) (err error) {
	names := slices.Sorted(maps.Keys(departed))
	// The rules of another scheduler are unknown, so only the taint can tell.
	external, eligible := decisions.External(t.placement), sets.Set[string]{}
	if !external {
		if eligible, err = decisions.Eligible(ctx, s.client, t.placement, names); err != nil {
			return err
		}
	}
	var leavers []rollout.Leaver
	for _, name := range names {
		if eligible.Has(name) || (external && len(departed[name]) > 0) {
			leavers = append(leavers, rollout.Leaver{Name: name, Outages: departed[name]})
		}
	}
	unserved := 0
	for _, name := range t.decided {
		if s.installed[name] == nil {
			unserved++
		}
	}
	for _, leaver := range rollout.Retain(&t.placement.Spec, len(t.decided), unserved, leavers) {
		delete(departed, leaver.Name)
		// With failover it must not take the turn of its own replacement.
		if t.placement.Spec.NumberOfClusters == nil {
			t.away = append(t.away, leaver.Name)
			if err := s.assign(ctx, leaver.Name, t.configs, true); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *survey) planRemoval(ctx context.Context, leaving []string, placed int) (*workset.Problem, error) {
	annotations := s.def.Annotations
	if len(leaving) == 0 {
		if annotations[baselineAnnotation] == "" {
			return nil, nil
		}
		// A confirmation counts for one removal.
		delete(annotations, baselineAnnotation)
		delete(annotations, workset.ConfirmRemoval)
		return nil, s.client.Update(ctx, s.def)
	}
	recorded, _ := strconv.Atoi(annotations[baselineAnnotation])
	baseline := cmp.Or(recorded, placed)
	if recorded == 0 {
		metav1.SetMetaDataAnnotation(&s.def.ObjectMeta, baselineAnnotation, strconv.Itoa(baseline))
		if err := s.client.Update(ctx, s.def); err != nil {
			return nil, err
		}
	}

	// Those that are going already need no second confirmation.
	going := !slices.ContainsFunc(leaving, func(name string) bool { return s.last.clusters[name].uninstall != s.installed[name].UID })
	s.next.leaving, s.next.leavingSince = workset.Digest(leaving...)[:12], s.now
	if s.next.leaving == s.last.leaving {
		s.next.leavingSince = s.last.leavingSince
	}
	switch settled := s.next.leavingSince.Add(removalSettle); {
	case going, annotations[workset.ConfirmRemoval] == s.next.leaving:
	case rollout.IsMassRemoval(len(leaving), baseline):
		return &workset.Problem{Reason: reasonRemovalHeld, Message: fmt.Sprintf(
			"The Placements no longer select %d of the add-on's %d clusters, which keep it for now. Correct the Placements, or confirm with: kubectl annotate --overwrite clustermanagementaddon %s %s=%s",
			len(leaving), baseline, s.def.Name, workset.ConfirmRemoval, s.next.leaving)}, nil
	case s.now.Before(settled):
		s.wake = rollout.Earlier(s.wake, settled)
		return nil, nil
	}
	for _, name := range leaving {
		s.next.clusters[name] = assignment{uninstall: s.installed[name].UID}
	}
	return nil, nil
}

package addon

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
)

// assignment is one cluster's part in a plan. The zero value leaves it as it is.
type assignment struct {
	// selected means that the cluster is to have the add-on.
	selected bool
	// mandatory means that it goes first, and may not fail.
	mandatory bool
	// uninstall is the UID of an installation that is to go.
	uninstall types.UID

	// resolved means that configs is what the cluster should run, as long as
	// own is what its installation lists.
	resolved bool
	configs  configs
	own      []addonv1alpha1.AddOnConfig
	// admitted is when the cluster's turn came, or zero while it waits.
	admitted time.Time
	// obstacle says why the turn cannot come.
	obstacle string
}

func (a assignment) equal(b assignment) bool {
	return a.selected == b.selected && a.mandatory == b.mandatory && a.uninstall == b.uninstall && a.resolved == b.resolved && a.obstacle == b.obstacle &&
		a.admitted.IsZero() == b.admitted.IsZero() && slices.Equal(a.configs, b.configs) && slices.Equal(a.own, b.own)
}

// plan is the planner's latest word on one add-on. Once published it is never changed.
type plan struct {
	definition types.UID
	clusters   map[string]assignment
	// departed are the clusters that a Placement once selected, and that still have the add-on.
	departed sets.Set[string]
	// leaving identifies the clusters that no Placement selects, as of leavingSince.
	leaving      string
	leavingSince time.Time
}

// plans passes plans from the planner to the installer. They are not stored:
// after a restart the same plan follows from the status of the installations.
type plans struct {
	mu      sync.RWMutex
	byAddOn map[string]plan
	// installs is nil until the installer starts, which then looks at every cluster.
	installs queue
}

func newPlans() *plans { return &plans{byAddOn: map[string]plan{}} }

// of returns the plan for an add-on, which is empty if there is none yet.
func (p *plans) of(def *definition) plan {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if def == nil || def.DeletionTimestamp != nil || p.byAddOn[def.Name].definition != def.UID {
		return plan{}
	}
	return p.byAddOn[def.Name]
}

func (p *plans) size(addOn string) int {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return len(p.byAddOn[addOn].clusters)
}

// publish replaces a plan, and wakes the installer for each cluster whose part has changed.
func (p *plans) publish(addOn string, next plan) {
	p.mu.Lock()
	previous, installs := p.byAddOn[addOn], p.installs
	p.byAddOn[addOn] = next
	if next.definition == "" {
		delete(p.byAddOn, addOn)
	}
	p.mu.Unlock()
	for cluster, part := range next.clusters {
		if installs != nil && (previous.definition != next.definition || !part.equal(previous.clusters[cluster])) {
			installs.Add(requestFor(cluster, addOn))
		}
	}
}

// subscribe is the installer's source of events.
func (p *plans) subscribe(_ context.Context, installs queue) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.installs = installs
	for addOn, current := range p.byAddOn {
		for cluster := range current.clusters {
			installs.Add(requestFor(cluster, addOn))
		}
	}
	return nil
}

package placement

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
)

// parallelWrites is per Placement, and hides the latency of the disk.
const parallelWrites = 4

// writePages makes target the only pages of the Placement, and returns their
// resource versions.
func (p *pass) writePages(ctx context.Context, target []page) (map[string]string, error) {
	objects := make(map[string]*clusterv1beta1.PlacementDecision, len(p.pages))
	standing := make(map[string][]entry, len(p.pages))
	for i := range p.pages {
		object := &p.pages[i]
		objects[object.Name], standing[object.Name] = object, object.Status.Decisions
	}
	changed := slices.DeleteFunc(slices.Clone(target), func(wanted page) bool {
		object := objects[wanted.name]
		return object != nil && p.hasMetadata(object, wanted) && hasEntries(object, wanted)
	})
	plan := planWrites(p.placement.Name, standing, target, changed)

	for _, wave := range plan.waves {
		written := make([]*clusterv1beta1.PlacementDecision, len(wave))
		err := inParallel(len(wave), func(i int) (err error) {
			if written[i], err = p.writePage(ctx, objects[wave[i].name], wave[i]); err != nil {
				return fmt.Errorf("write PlacementDecision %s: %w", wave[i].name, err)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		for _, object := range written {
			objects[object.Name] = object
		}
	}
	err := inParallel(len(plan.surplus), func(i int) error {
		object := &clusterv1beta1.PlacementDecision{Namespace: p.placement.Namespace, Name: plan.surplus[i]}
		if err := p.client.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete PlacementDecision %s: %w", object.Name, err)
		}
		return nil
	})

	versions := make(map[string]string, len(target))
	for _, wanted := range target {
		versions[wanted.name] = objects[wanted.name].ResourceVersion
	}
	return versions, err
}

func inParallel(count int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for i := range count {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

// writePage writes labels before entries, so that no cluster arrives under the
// wrong group. standing is nil if there is no such page yet.
func (p *pass) writePage(ctx context.Context, standing *clusterv1beta1.PlacementDecision, wanted page) (*clusterv1beta1.PlacementDecision, error) {
	object := standing.DeepCopy()
	if object == nil {
		object = &clusterv1beta1.PlacementDecision{Namespace: p.placement.Namespace, Name: wanted.name}
		p.setMetadata(object, wanted)
		err := p.client.Create(ctx, object)
		if apierrors.IsAlreadyExists(err) {
			// Somebody has taken the Placement's label off it.
			key := client.ObjectKeyFromObject(object)
			object = &clusterv1beta1.PlacementDecision{}
			err = p.live.Get(ctx, key, object)
		}
		if err != nil {
			return nil, err
		}
	}
	if !p.hasMetadata(object, wanted) {
		p.setMetadata(object, wanted)
		if err := p.client.Update(ctx, object); err != nil {
			return nil, err
		}
	}
	if hasEntries(object, wanted) {
		return object, nil
	}
	object.Status.Decisions = slices.Clone(wanted.entries)
	return object, p.client.Status().Update(ctx, object)
}

func hasEntries(object *clusterv1beta1.PlacementDecision, wanted page) bool {
	return object.Status.Decisions != nil && slices.Equal(object.Status.Decisions, wanted.entries)
}

func (p *pass) labels(wanted page) map[string]string {
	return map[string]string{
		clusterv1beta1.PlacementLabel:          p.placement.Name,
		clusterv1beta1.DecisionGroupIndexLabel: strconv.Itoa(wanted.groupIndex),
		clusterv1beta1.DecisionGroupNameLabel:  wanted.groupName,
	}
}

// hasMetadata lets a page have further labels, or we would fight an admission
// webhook that adds one.
func (p *pass) hasMetadata(object *clusterv1beta1.PlacementDecision, wanted page) bool {
	for key, value := range p.labels(wanted) {
		if actual, found := object.Labels[key]; !found || actual != value {
			return false
		}
	}
	return metav1.IsControlledBy(object, p.placement) && decisions.OfflineGrace(object) == p.OfflineGrace
}

func (p *pass) setMetadata(object *clusterv1beta1.PlacementDecision, wanted page) {
	if object.Labels == nil {
		object.Labels = map[string]string{}
	}
	maps.Copy(object.Labels, p.labels(wanted))
	decisions.SetOfflineGrace(object, p.OfflineGrace)
	kind := schema.GroupVersion(clusterv1beta1.GroupVersion).WithKind("Placement")
	object.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(p.placement, kind)}
}

func versionsOf(pages []clusterv1beta1.PlacementDecision) map[string]string {
	versions := make(map[string]string, len(pages))
	for i := range pages {
		versions[pages[i].Name] = pages[i].ResourceVersion
	}
	return versions
}

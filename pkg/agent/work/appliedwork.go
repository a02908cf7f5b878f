package work

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/tracker"
)

// load reads the records, and finds the AppliedManifestWork of each work. One
// that has no record, as when it comes from OCM's agent, gets one without a spec.
func (e *Engine) load(ctx context.Context) error {
	if err := e.ledger.load(ctx); err != nil {
		return err
	}
	var current, former []*workv1.AppliedManifestWork
	for options := (metav1.ListOptions{Limit: listPageSize}); ; {
		page, err := e.appliedWorks.List(ctx, options)
		if err != nil {
			return fmt.Errorf("list AppliedManifestWorks: %w", err)
		}
		for _, applied := range page.Items {
			applied.ManagedFields = nil
			switch {
			case applied.Spec.AgentID != e.config.AgentID:
			case applied.Name == e.appliedNameOf(applied.Spec.ManifestWorkName):
				current = append(current, &applied)
			default:
				former = append(former, &applied)
			}
		}
		if options.Continue = page.Continue; page.Continue == "" {
			break
		}
	}
	// One made under the hub's former address stays in use, unless the work has
	// a second. Then it counts as a lost work of its own, for an admin to prune.
	for _, applied := range slices.Concat(current, former) {
		name := applied.Spec.ManifestWorkName
		if _, taken := e.deliveries.Load(name); taken || name == "" {
			name = applied.Name
		}
		d := e.delivery(name)
		d.applied, d.appliedName = applied, applied.Name
		e.ledger.restore(&record{Name: name})
	}
	return nil
}

func (e *Engine) appliedNameOf(work string) string { return e.hubHash + "-" + work }

func (d *delivery) appliedKey() tracker.Key {
	return tracker.Key{Resource: schema.GroupVersion(workv1.GroupVersion).WithResource("appliedmanifestworks"), Name: d.appliedName}
}

func (p *pass) setApplied(applied *workv1.AppliedManifestWork, err error) error {
	if err != nil {
		p.appliedStale = true
		return fmt.Errorf("AppliedManifestWork %s: %w", p.appliedName, err)
	}
	applied.ManagedFields = nil
	p.applied, p.appliedStale = applied, false
	return nil
}

// refreshApplied brings the AppliedManifestWork up to date, creating it if the
// work is wanted. It leaves p.applied nil if there is none.
func (p *pass) refreshApplied(ctx context.Context, create bool) error {
	p.tracker.Watch(p.rec.Name, p.appliedKey())
	// Guessing that a new work has none saves a request.
	if p.applied != nil && p.appliedStale || p.applied == nil && !create {
		applied, err := p.appliedWorks.Get(ctx, p.appliedName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			p.applied, p.appliedStale = nil, false
		} else if err := p.setApplied(applied, err); err != nil {
			return err
		}
	}
	if p.applied != nil || !create {
		return nil
	}
	p.appliedName = p.appliedNameOf(p.rec.Name)
	p.tracker.Watch(p.rec.Name, p.appliedKey())
	applied, err := p.appliedWorks.Create(ctx, &workv1.AppliedManifestWork{
		Name: p.appliedName, Labels: p.rec.Labels, Finalizers: []string{workv1.AppliedManifestWorkFinalizer},
		Spec: workv1.AppliedManifestWorkSpec{HubHash: p.hubHash, AgentID: p.config.AgentID, ManifestWorkName: p.rec.Name},
	}, metav1.CreateOptions{})
	if p.first = err == nil; apierrors.IsAlreadyExists(err) {
		applied, err = p.appliedWorks.Get(ctx, p.appliedName, metav1.GetOptions{})
	}
	p.recheck = true
	return p.setApplied(applied, err)
}

// takeOverApplied makes sure of the agent's ID and finalizer.
func (p *pass) takeOverApplied(ctx context.Context) error {
	finalizers := p.applied.Finalizers
	if !slices.Contains(finalizers, workv1.AppliedManifestWorkFinalizer) {
		finalizers = append(slices.Clone(finalizers), workv1.AppliedManifestWorkFinalizer)
	} else if p.applied.Spec.AgentID == p.config.AgentID {
		return nil
	}
	patch := finalizersPatch(p.applied, finalizers)
	patch.Spec = map[string]string{"agentID": p.config.AgentID}
	return p.setApplied(p.appliedWorks.Patch(ctx, p.appliedName, types.MergePatchType, patch.encode(), metav1.PatchOptions{}))
}

// writeApplied records the objects that exist for the work.
func (p *pass) writeApplied(ctx context.Context, resources []workv1.AppliedManifestResourceMeta) error {
	resources = slices.SortedFunc(slices.Values(resources), func(a, b workv1.AppliedManifestResourceMeta) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Resource, b.Resource),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	// Without omitempty, so that the patch can clear either field.
	status := struct {
		AppliedResources  []workv1.AppliedManifestResourceMeta `json:"appliedResources"`
		EvictionStartTime *metav1.Time                         `json:"evictionStartTime"`
	}{AppliedResources: slices.Compact(resources)}
	if p.config.EvictionGracePeriod > 0 {
		status.EvictionStartTime = p.rec.MissingSince
	}
	if slices.Equal(status.AppliedResources, p.applied.Status.AppliedResources) && status.EvictionStartTime.Equal(p.applied.Status.EvictionStartTime) {
		return nil
	}
	return p.setApplied(p.appliedWorks.Patch(ctx, p.appliedName, types.MergePatchType, patchOf(p.applied, &status).encode(), metav1.PatchOptions{}, "status"))
}

// deleteApplied ends an AppliedManifestWork that owns nothing any more.
func (p *pass) deleteApplied(ctx context.Context) error {
	var err error
	if i := slices.Index(p.applied.Finalizers, workv1.AppliedManifestWorkFinalizer); i >= 0 {
		patch := finalizersPatch(p.applied, slices.Delete(slices.Clone(p.applied.Finalizers), i, i+1))
		err = p.setApplied(p.appliedWorks.Patch(ctx, p.appliedName, types.MergePatchType, patch.encode(), metav1.PatchOptions{}))
	}
	if err == nil && p.applied.DeletionTimestamp == nil {
		err = p.appliedWorks.Delete(ctx, p.appliedName, *metav1.NewPreconditionDeleteOptions(string(p.applied.UID)))
	}
	p.appliedStale = true
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

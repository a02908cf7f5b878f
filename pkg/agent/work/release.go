package work

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/apply"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/kinds"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/observe"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/tracker"
)

// leftovers are the objects that a work has yet to let go of.
type leftovers struct {
	any       bool
	resources []workv1.AppliedManifestResourceMeta
	blockers  []string
	watches   []tracker.Key
	attempts  int
	retryAt   time.Time
	// released spares the objects that are done with a read at each attempt.
	released sets.Set[workv1.ResourceIdentifier]
}

func (l *leftovers) due(changes map[tracker.Key]tracker.Change) bool {
	return anyDue(l.retryAt, l.watches, changes)
}

// leaver is one object to let go of.
type leaver struct {
	key  tracker.Key
	kind string
	uid  string
	// err says why it is still there.
	err error
	// gone is set once the work has no more to do with it.
	gone bool
}

// prune lets go of the objects that the spec no longer names.
func (p *pass) prune(ctx context.Context) {
	named, doubtful := sets.New[workv1.ResourceIdentifier](), sets.New[string]()
	for _, m := range p.manifests {
		if m.resolved() {
			named.Insert(m.identifier())
		} else {
			doubtful.Insert(m.id.Name)
		}
	}
	// A complete work may have been taken over with a spec that was never applied.
	frozen := p.rec.Complete && len(p.rec.Leaving) == 0
	p.release(ctx, p.leavers(ctx, p.rec.Leaving, named), func(l *leaver) bool {
		// A manifest with a mistyped kind or no namespace may still mean this object.
		return frozen || doubtful.HasAny(l.key.Name, "")
	})
}

// remove lets go of everything and deletes the AppliedManifestWork.
func (p *pass) remove(ctx context.Context) (done bool, err error) {
	p.revision, p.manifests = revision{}, nil
	p.release(ctx, p.leavers(ctx, slices.Concat(p.rec.Leaving, p.rec.objects), nil), func(*leaver) bool { return false })
	if p.leftovers.any {
		p.pace.Reserve()
		p.publish(&outcome{revision: p.rec.revision, removing: true, blockers: p.leftovers.blockers})
		return false, p.writeApplied(ctx, p.leftovers.resources)
	}
	err = p.deleteApplied(ctx)
	return err == nil, err
}

// leavers returns what the AppliedManifestWork lists and ids name, apart from
// the objects in stay. They come in the reverse of the order of applying.
func (p *pass) leavers(ctx context.Context, ids []objectID, stay sets.Set[workv1.ResourceIdentifier]) []*leaver {
	var leavers []*leaver
	seen := stay.Union(p.leftovers.released)
	add := func(l *leaver, match func(kinds.Mapping) bool) {
		mapping, err := p.mapper.Find(ctx, l.key.Resource.GroupVersion(), match)
		if l.err = err; err == nil {
			if l.key.Resource, l.kind = mapping.Resource, mapping.Kind; !mapping.Namespaced {
				l.key.Namespace = ""
			} else if l.key.Namespace == "" {
				return
			}
		}
		if !errors.Is(err, kinds.ErrNotServed) && !seen.Has(identifierOf(l.key)) {
			seen.Insert(identifierOf(l.key))
			leavers = append(leavers, l)
		}
	}
	for _, listed := range p.applied.Status.AppliedResources {
		if !stay.Has(listed.ResourceIdentifier) {
			resource := schema.GroupVersionResource{Group: listed.Group, Version: listed.Version, Resource: listed.Resource}
			add(&leaver{key: tracker.Key{Resource: resource, Namespace: listed.Namespace, Name: listed.Name}, kind: listed.Resource, uid: listed.UID},
				func(mapping kinds.Mapping) bool { return mapping.Resource.Resource == listed.Resource })
		}
	}
	for _, id := range ids {
		if version := id.GroupVersionKind().GroupVersion(); id.Name != "" && version.Version != "" {
			add(&leaver{key: tracker.Key{Resource: version.WithResource(""), Namespace: id.Namespace, Name: id.Name}, kind: id.Kind},
				func(mapping kinds.Mapping) bool { return mapping.Kind == id.Kind })
		}
	}
	slices.SortStableFunc(leavers, func(a, b *leaver) int { return kinds.Rank(b.kind) - kinds.Rank(a.kind) })
	return leavers
}

// release lets go of all leavers but those to keep, and notes what is left.
func (p *pass) release(ctx context.Context, leavers []*leaver, keep func(*leaver) bool) {
	// Until the hub has been heard, another work may want the object next.
	offline := p.hub.Load() == nil && p.applied.DeletionTimestamp == nil
	inUse := sets.New[types.UID]()
	for _, m := range p.manifests {
		inUse.Insert(m.uid)
	}
	releaseAll := func(leavers []*leaver) {
		byKind(leavers, func(l *leaver) string { return l.kind }, func(l *leaver) {
			if l.err == nil && !offline && !keep(l) {
				ctx, cancel := context.WithTimeout(ctx, spokeTimeout)
				defer cancel()
				l.err = retryRaces(func() error { return p.releaseOne(ctx, l, inUse) })
				l.gone = l.err == nil
			}
		})
	}
	// Custom resources go for good first: their finalizers need the operator.
	custom := 0
	for custom < len(leavers) && kinds.Rank(leavers[custom].kind) == kinds.LastRank {
		custom++
	}
	if releaseAll(leavers[:custom]); !slices.ContainsFunc(leavers[:custom], func(l *leaver) bool { return l.err != nil }) {
		releaseAll(leavers[custom:])
	}

	left, released := leftovers{}, p.leftovers.released.Clone()
	for _, l := range leavers {
		if l.gone {
			released.Insert(identifierOf(l.key))
			continue
		}
		left.any, left.released = true, released
		if l.uid != "" {
			left.resources = append(left.resources, workv1.AppliedManifestResourceMeta{ResourceIdentifier: identifierOf(l.key), Version: l.key.Resource.Version, UID: l.uid})
		}
		if l.err != nil {
			left.blockers = append(left.blockers, fmt.Sprintf("%s %v", objectName(l.kind, l.key.Namespace, l.key.Name), l.err))
		}
		if l.err != nil && l.key.Resource.Resource != "" {
			left.watches = append(left.watches, l.key)
			p.tracker.Watch(p.rec.Name, l.key)
		}
	}
	if len(left.blockers) > 0 || left.any && offline {
		left.attempts, left.retryAt = p.leftovers.attempts+1, time.Now().Add(retryDelay(p.leftovers.attempts))
	}
	p.leftovers = left
}

// releaseOne deletes an object or leaves it to others. It fails while it waits.
func (p *pass) releaseOne(ctx context.Context, l *leaver, inUse sets.Set[types.UID]) error {
	live, err := p.read(ctx, l.key)
	if err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	// Two API groups can serve one object.
	if live == nil || inUse.Has(live.GetUID()) {
		return nil
	}
	l.uid = string(live.GetUID())
	owner := p.owner()
	heir, awaited := p.heir(l)
	spared := spares(p.rec.Spec, identifierOf(l.key))
	if p.applied.DeletionTimestamp != nil && !p.rec.Deleting { // Somebody deleted it by hand, perhaps not to cascade.
		spared = spared || !owner.IsReferenced(live) || slices.Contains(p.applied.Finalizers, metav1.FinalizerOrphanDependents)
	}
	if !spared && heir == "" && owner.Holds(live) && !owner.Shares(live) && live.GetDeletionTimestamp() == nil {
		if tenant := p.tenant(live); tenant != "" {
			klog.FromContext(ctx).Info("Leaving an object in place, since deleting it would take along objects that a work keeps",
				"object", objectName(l.kind, "", l.key.Name), "work", tenant)
			spared = true
		}
	}
	switch {
	case awaited != "" && heir == "" && owner.Holds(live) && !owner.Shares(live):
		return fmt.Errorf("waits for the work %s to take it over", awaited)
	case spared || heir != "" || !owner.Holds(live) || owner.Shares(live):
		if err := owner.Leave(ctx, p.client(l.key), live, heir, !spared); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("cannot be released: %w", err)
		}
		return nil
	case live.GetDeletionTimestamp() == nil:
		if err := apply.Delete(ctx, p.client(l.key), live); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("cannot be deleted: %w", err)
		}
		if live, err = p.read(ctx, l.key); err != nil {
			return fmt.Errorf("cannot be read: %w", err)
		} else if live == nil || string(live.GetUID()) != l.uid {
			return nil
		}
	}
	return errors.New(observe.Blocker(live))
}

// heir returns another work that writes the object, and one that will once its
// spec has been taken in. Edits that reach the agent together, as after an
// outage, must not delete an object that moves from one work to another.
func (p *pass) heir(l *leaver) (heir, awaited string) {
	key, object := claimKey{l.key.Resource.Group, l.kind, l.key.Name}, identifierOf(l.key)
	var wanting []*hubWork
	if s := p.hub.Load(); s != nil {
		wanting = s.mirror.wanting(key, l.key.Namespace)
	}
	for _, work := range wanting {
		rec, _ := p.ledger.get(work.Name)
		// The work's own next spec counts too: it may bring the object back.
		takenIn := rec != nil && (rec.revision == work.revision() && rec.Name != p.rec.Name || rec.Complete || rec.Deleting || held(rec, work))
		if !takenIn && !readOnly(work.spec, object) && (work.Name != p.rec.Name || work.revision() != p.rec.revision) {
			awaited = work.Name
		}
	}
	for _, c := range p.ledger.claimsOn(key, l.key.Namespace) {
		if c.Name != p.rec.Name && !readOnly(c.Spec, object) && !p.denied(c) {
			return c.Name, awaited
		}
	}
	return "", awaited
}

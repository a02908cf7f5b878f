package replicaset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const (
	// parallelWrites lets etcd share one sync among several writes.
	parallelWrites = 16
	// maxStarts bounds a pass, so that a pause or a failure takes effect soon.
	maxStarts = 256
)

type writeKind int

const (
	writeSpec writeKind = iota
	writeLabels
	deleteDuplicates
	deleteAll
)

// write is one step for one cluster.
type write struct {
	kind   writeKind
	member *member
}

// result is the answer to a write.
type result struct {
	// work is the work as it now stands, if known.
	work *workv1.ManifestWork
	// obstacle says why this cluster cannot take the write.
	obstacle string
	err      error
}

// perform makes the writes, and takes in their answers. Each goroutine touches
// only its own member.
func (t *tracker) perform(ctx context.Context, writes []write) error {
	revision := workset.ReadRecord(t.set).Revision
	results := make([]result, len(writes))
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	starts := 0
	for i, w := range writes {
		if w.kind == writeSpec || w.kind == writeLabels {
			if starts++; starts > maxStarts {
				writes[i].member = nil
				continue
			}
		}
		group.Go(func() error {
			results[i] = t.send(ctx, w, revision)
			return nil
		})
	}
	_ = group.Wait()

	var firstErr error
	for i, r := range results {
		m := writes[i].member
		switch {
		case m == nil:
		case r.obstacle != "":
			delay := min(max(2*m.refusal.delay, time.Second), time.Minute)
			m.refusal = refusal{message: workset.Shorten(workset.NotWritten + r.obstacle), until: t.now().Add(delay), delay: delay}
		case r.err != nil:
			firstErr = cmp.Or(firstErr, fmt.Errorf("write the work of cluster %s: %w", m.name, r.err))
		case r.work != nil:
			t.observe(r.work)
		}
	}
	return firstErr
}

func (t *tracker) send(ctx context.Context, w write, revision int) result {
	switch w.kind {
	case deleteAll:
		return result{err: t.deleteWorks(ctx, w.member.name, w.member.works)}
	case deleteDuplicates:
		return result{err: t.deleteWorks(ctx, w.member.name, w.member.works[1:])}
	}
	r := t.put(ctx, w, revision)
	refused := apierrors.IsInvalid(r.err) || apierrors.IsBadRequest(r.err) || apierrors.IsForbidden(r.err) ||
		apierrors.IsRequestEntityTooLargeError(r.err) || (apierrors.IsNotFound(r.err) && w.member.work() == nil)
	if refused {
		return result{obstacle: r.err.Error()}
	}
	return r
}

// put creates or updates the member's work.
func (t *tracker) put(ctx context.Context, w write, revision int) result {
	m := w.member
	cluster, err := t.cluster(ctx, m.name)
	if err != nil {
		return result{err: err}
	}
	if cluster != nil && cluster.DeletionTimestamp != nil {
		return result{obstacle: "the cluster is being removed"}
	}
	work := &workv1.ManifestWork{Namespace: m.name, Name: m.target.labels[setLabel]}
	var stamp workset.Stamp
	if known := m.work(); known != nil {
		if err := t.client.Get(ctx, client.ObjectKey{Namespace: m.name, Name: known.Name}, work); err != nil {
			return result{err: err}
		}
		if work.ResourceVersion != m.works[0].version {
			return result{err: apierrors.NewConflict(workv1.Resource("manifestworks"), work.Name, errors.New("it changed during the pass"))}
		}
		stamp, work.Status = known.Stamp, workv1.ManifestWorkStatus{}
	}
	if w.kind == writeSpec {
		spec, err := t.template.SpecFor(cluster)
		if err != nil {
			return result{obstacle: err.Error()}
		}
		// The cluster may have changed since m.want was worked out.
		if m.want, err = t.template.HashFor(cluster); err != nil {
			return result{obstacle: err.Error()}
		}
		work.Spec = *spec
		stamp = workset.Stamp{Hash: m.want, Generation: stamp.Generation + 1, Revision: revision, Written: t.now().UnixMilli(), Mandatory: m.mandatory}
	}
	work.Labels, stamp.Labels = maps.Clone(m.target.labels), m.target.labelsHash
	stamp.WriteTo(work)

	if m.work() == nil {
		return t.create(ctx, work)
	}
	err = t.client.Update(ctx, work)
	if err == nil && work.Generation != stamp.Generation {
		// The spec turned out to be the same, so the generation stood still.
		stamp.Generation = work.Generation
		stamp.WriteTo(work)
		err = t.client.Update(ctx, work)
	}
	return result{work: work, err: err}
}

func (t *tracker) create(ctx context.Context, work *workv1.ManifestWork) result {
	err := t.client.Create(ctx, work)
	if !apierrors.IsAlreadyExists(err) {
		return result{work: work, err: err}
	}
	existing := &workv1.ManifestWork{}
	if err := t.live.Get(ctx, client.ObjectKeyFromObject(work), existing); err != nil {
		return result{err: client.IgnoreNotFound(err)}
	}
	if existing.Labels[setLabel] != work.Labels[setLabel] {
		return result{obstacle: fmt.Sprintf("one named %s exists and does not belong to this set: delete that work, or rename the set", work.Name)}
	}
	return result{work: existing}
}

func (t *tracker) deleteWorks(ctx context.Context, cluster string, works []trackedWork) error {
	for i := range works {
		w := &works[i]
		if w.Terminating {
			continue
		}
		work := &workv1.ManifestWork{Namespace: cluster, Name: w.Name}
		// A conflict means that the name has passed to another work.
		if err := t.client.Delete(ctx, work, client.Preconditions{UID: &w.UID}); client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			return err
		}
		w.BeginDeletion(t.now())
	}
	return nil
}

// finalize deletes the works of a set that is being deleted. That was asked
// for, so nothing holds it.
func (t *tracker) finalize(ctx context.Context) error {
	if !controllerutil.ContainsFinalizer(t.set, workv1alpha1.ManifestWorkReplicaSetFinalizer) {
		return nil
	}
	var writes []write
	remaining := 0
	for _, m := range t.members {
		remaining += len(m.works)
		if m.served() {
			writes = append(writes, write{kind: deleteAll, member: m})
		}
	}
	if len(writes) > 0 {
		if err := t.perform(ctx, writes); err != nil {
			return err
		}
	}
	if remaining > 0 && t.set.Spec.CascadeDeletionPolicy == workv1alpha1.Foreground {
		return t.reportDeletion(ctx)
	}
	return client.IgnoreNotFound(t.patchMetadata(ctx, func(set *workset.Set) {
		controllerutil.RemoveFinalizer(set, workv1alpha1.ManifestWorkReplicaSetFinalizer)
	}))
}

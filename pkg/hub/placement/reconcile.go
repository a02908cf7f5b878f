package placement

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
)

const (
	// echoPatience is how long to wait for the cache to show our own writes
	// before asking the API server.
	echoPatience = time.Second
	// conflictRetry follows a write that lost a race.
	conflictRetry = 50 * time.Millisecond
)

type reconciler struct {
	Options
	client  client.Client
	live    client.Reader
	events  events.EventRecorder
	tracker *tracker
	ledger  ledger
}

// Reconcile runs a pass if one is due or somebody else has touched the objects.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	next, err := r.sync(ctx, request.NamespacedName)
	switch {
	case isMoot(ctx, err):
		return reconcile.Result{}, nil
	case isRace(err):
		return reconcile.Result{RequeueAfter: conflictRetry}, nil
	case err != nil || next.IsZero():
		return reconcile.Result{}, err
	default:
		return reconcile.Result{RequeueAfter: max(time.Until(next), time.Nanosecond)}, nil
	}
}

// isRace reports whether a write failed because somebody else was quicker.
func isRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }

// isMoot reports whether the hub is stopping or the namespace is going away.
func isMoot(ctx context.Context, err error) bool {
	return ctx.Err() != nil || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// sync returns when to look again, or zero for never.
func (r *reconciler) sync(ctx context.Context, key client.ObjectKey) (time.Time, error) {
	if err := r.ledger.load(ctx, r.client); err != nil {
		return time.Time{}, err
	}
	placement, pages, err := read(ctx, r.client, key)
	if err != nil {
		return time.Time{}, err
	}
	if placement == nil {
		r.release(key, pages)
		return time.Time{}, nil
	}

	tracked := r.tracker.track(key)
	memory := &tracked.memory
	now := time.Now()
	state := memory.left.compare(placement, pages)
	if state == behind && now.Sub(memory.left.at) < echoPatience {
		return memory.left.at.Add(echoPatience), nil
	}
	if due := r.tracker.dueBy(tracked, time.Time{}); state == asLeft && (due.IsZero() || due.After(now)) {
		return due, nil
	}
	if state == behind || memory.failed {
		if placement, pages, err = read(ctx, r.live, key); err != nil {
			return time.Time{}, err
		}
		if placement == nil {
			r.release(key, pages)
			return time.Time{}, nil
		}
	}

	p := &pass{reconciler: r, tracked: tracked, placement: placement, pages: pages, now: now}
	memory.left, err = p.run(ctx)
	if memory.failed = err != nil; memory.failed {
		return time.Time{}, p.reportFailure(ctx, err)
	}
	return r.tracker.dueBy(tracked, p.next), nil
}

// read gives a nil Placement if there is none for us to schedule.
func read(ctx context.Context, reader client.Reader, key client.ObjectKey) (*clusterv1beta1.Placement, []clusterv1beta1.PlacementDecision, error) {
	pages, err := decisions.List(ctx, reader, key)
	if err != nil {
		return nil, nil, err
	}
	placement := &clusterv1beta1.Placement{}
	err = reader.Get(ctx, key, placement)
	if client.IgnoreNotFound(err) != nil {
		return nil, nil, fmt.Errorf("get Placement %s: %w", key, err)
	}
	if err != nil || placement.DeletionTimestamp != nil || decisions.External(placement) {
		return nil, pages, nil
	}
	return placement, pages, nil
}

// release stops scheduling a Placement. Whatever pages it has still count
// towards the Balance of others.
func (r *reconciler) release(key client.ObjectKey, pages []clusterv1beta1.PlacementDecision) {
	r.tracker.forget(key)
	r.ledger.record(key, decisions.Clusters(pages))
}

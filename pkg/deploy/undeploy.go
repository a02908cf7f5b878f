package deploy

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// Undeploy deletes the set, and the Placement that deploy made for it. It
// returns once the hub has asked the agents to remove the workload.
func (d Deployment) Undeploy(ctx context.Context) error {
	set, notFound := d.get(ctx)
	if client.IgnoreNotFound(notFound) != nil {
		return notFound
	}
	if set != nil {
		if err := d.Client.Delete(ctx, set, client.Preconditions{UID: &set.UID}); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete the ManifestWorkReplicaSet: %w", err)
		}
	}
	deleted, err := d.deletePlacement(ctx)
	switch {
	case err != nil:
		return err
	case set == nil && !deleted:
		return notFound
	case set == nil || set.Spec.CascadeDeletionPolicy == workv1alpha1.Foreground:
		return nil
	}
	// The name is then free for the next deploy.
	err = wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		remaining := &metav1.PartialObjectMetadata{}
		remaining.SetGroupVersionKind(schema.GroupVersion(workv1alpha1.GroupVersion).WithKind("ManifestWorkReplicaSet"))
		err := d.Client.Get(ctx, d.Key, remaining)
		return apierrors.IsNotFound(err) || (err == nil && remaining.UID != set.UID), client.IgnoreNotFound(err)
	})
	if err != nil {
		return fmt.Errorf("the deletion has begun and goes on, but the wait for the hub ended: %w", err)
	}
	return nil
}

func (d Deployment) deletePlacement(ctx context.Context) (bool, error) {
	placement := &clusterv1beta1.Placement{}
	if err := d.Client.Get(ctx, d.Key, placement); err != nil || placement.Annotations[workset.Selector] == "" {
		return false, client.IgnoreNotFound(err)
	}
	var sets workv1alpha1.ManifestWorkReplicaSetList
	if err := d.Client.List(ctx, &sets, client.InNamespace(d.Key.Namespace)); err != nil {
		return false, fmt.Errorf("look for other users of the Placement: %w", err)
	}
	for _, other := range sets.Items {
		if other.Name != d.Key.Name && slices.ContainsFunc(other.Spec.PlacementRefs, func(ref workv1alpha1.LocalPlacementReference) bool { return ref.Name == placement.Name }) {
			d.Warn(fmt.Sprintf("Placement %s stays, because %s uses it", placement.Name, other.Name))
			return false, nil
		}
	}
	if err := d.Client.Delete(ctx, placement, client.Preconditions{UID: &placement.UID}); client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("delete the Placement: %w", err)
	}
	return true, nil
}

// WaitRemoved waits until every agent has removed the workload.
func (d Deployment) WaitRemoved(ctx context.Context, progress func(string)) error {
	var last string
	// Quick at first, and then gentle on a hub that waits for an offline agent.
	for pause := 50 * time.Millisecond; ; pause = min(pause*3/2, 2*time.Second) {
		works := &metav1.PartialObjectMetadataList{}
		works.SetGroupVersionKind(schema.GroupVersion(workv1.GroupVersion).WithKind("ManifestWorkList"))
		err := d.Client.List(ctx, works, d.workLabel())
		switch {
		case denied(err):
			return fmt.Errorf("list the works: %w", err)
		case err == nil && len(works.Items) == 0:
			return nil
		case err == nil:
			if line := fmt.Sprintf("Clusters that still have the workload: %d (first: %s)", len(works.Items), works.Items[0].Namespace); line != last {
				last = line
				progress(line)
			}
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("stopped waiting; an offline cluster removes the workload when it is back. %s", last)
		case <-time.After(pause):
		}
	}
}

func (d Deployment) workLabel() client.MatchingLabels {
	return client.MatchingLabels{workv1alpha1.ManifestWorkReplicaSetControllerNameLabelKey: workset.ID(d.Key)}
}

func denied(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) }

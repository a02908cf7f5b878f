package enroll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// maxPatience is how long a forced removal lets a connected agent do its part.
const maxPatience = 10 * time.Second

// RemoveOptions says how to remove a cluster.
type RemoveOptions struct {
	// KeepWorkloads leaves the objects of all works on the cluster.
	KeepWorkloads bool
	// Force finishes without the agent if that does not do its part.
	Force bool
	// Progress, if set, is told what a slow removal waits for.
	Progress func(string)
}

type remover struct {
	RemoveOptions
	client  client.Client
	cluster *clusterv1.ManagedCluster
	// forceAt is when a forced removal stops waiting for the agent.
	forceAt time.Time
	forced  bool
	left    []Work
}

// Remove deletes a planned cluster, and waits until nothing of it is left on
// the hub or ctx ends. It returns the works whose objects the agent was not able
// to delete, or was not to.
func Remove(ctx context.Context, c client.Client, plan Removal, opts RemoveOptions) ([]Work, error) {
	patience := maxPatience
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/4)
	}
	r := &remover{RemoveOptions: opts, client: c, cluster: plan.Cluster, forceAt: time.Now().Add(patience)}
	if err := r.prepare(ctx); err != nil {
		return nil, err
	}
	if err := c.Delete(ctx, r.cluster.DeepCopy(), client.Preconditions{UID: &r.cluster.UID}); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("delete cluster %q: %w", r.cluster.Name, err)
	}
	err := await(ctx, r.Progress, func() (string, error) { return r.pendingCleanup(ctx) })
	if errors.Is(err, errTimedOut) && !r.Force {
		return nil, fmt.Errorf("%w\nThe hub carries on; 'controlplane remove %s --force' finishes without the agent", err, r.cluster.Name)
	}
	if err == nil {
		err = await(ctx, r.Progress, func() (string, error) { return r.pendingNamespace(ctx) })
	}
	for _, work := range plan.Works {
		if (work.Orphans || r.KeepWorkloads) && !slices.ContainsFunc(r.left, func(w Work) bool { return w.Name == work.Name }) {
			r.left = append(r.left, work)
		}
	}
	return r.left, err
}

// prepare does what must come before the deletion, because others react to that
// by deleting the cluster's works.
func (r *remover) prepare(ctx context.Context) error {
	if r.KeepWorkloads {
		return r.keepWorkloads(ctx)
	}
	if r.Force && standing.AgentAbsence(r.cluster) != "" {
		return r.force(ctx)
	}
	return nil
}

func (r *remover) keepWorkloads(ctx context.Context) error {
	name := r.cluster.Name
	if r.cluster.DeletionTimestamp != nil && !standing.Marked(r.cluster, standing.KeepWorkloadsAnnotation) {
		if !r.Force {
			return fmt.Errorf("cluster %q is already being removed with its workloads; add --force to cut its agent off and keep what is left", name)
		}
		return r.force(ctx)
	}
	works, err := listWorks(ctx, r.client, name)
	if err != nil {
		return err
	}
	absence := standing.AgentAbsence(r.cluster)
	if held := heldByAgent(works); absence != "" && len(held) > 0 && !r.Force {
		return fmt.Errorf("the agent cannot release the works %s, because %s\nNothing was changed. Run the command again when it is back, or add --force", strings.Join(held, ", "), absence)
	}
	if err := r.markKept(ctx, true); err != nil {
		return err
	}
	err = await(ctx, r.Progress, func() (string, error) {
		pending, err := r.orphanWorks(ctx)
		if len(pending) == 0 || err != nil {
			return "", err
		}
		if r.Force && (absence != "" || time.Now().After(r.forceAt)) {
			return "", r.force(ctx)
		}
		return "the agent to release the objects of the works " + strings.Join(pending, ", "), nil
	})
	if err != nil {
		undo, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxPatience)
		defer cancel()
		return errors.Join(fmt.Errorf("%w\nNothing was deleted, but the works now have the delete option Orphan; --force finishes without the agent", err), r.markKept(undo, false))
	}
	return nil
}

func (r *remover) markKept(ctx context.Context, kept bool) error {
	return changeCluster(ctx, r.client, r.cluster, func(cluster *clusterv1.ManagedCluster) error {
		delete(cluster.Annotations, standing.KeepWorkloadsAnnotation)
		if kept {
			metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, standing.KeepWorkloadsAnnotation, "true")
		}
		return nil
	})
}

// orphanWorks gives every work the delete option Orphan, and names those whose
// agent has yet to confirm it. A stock agent reads the option only as it applies.
func (r *remover) orphanWorks(ctx context.Context) ([]string, error) {
	works, err := listWorks(ctx, r.client, r.cluster.Name)
	if err != nil {
		return nil, err
	}
	var pending []string
	for i := range works {
		work := &works[i]
		if work.DeletionTimestamp != nil {
			continue
		}
		if !orphans(work) {
			patch := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"deleteOption":{"propagationPolicy":"Orphan"}}}`))
			if err := r.client.Patch(ctx, work, patch); client.IgnoreNotFound(err) != nil {
				return nil, fmt.Errorf("keep the objects of work %q: %w", work.Name, err)
			}
		}
		applied := meta.FindStatusCondition(work.Status.Conditions, workv1.WorkApplied)
		if controllerutil.ContainsFinalizer(work, workv1.ManifestWorkFinalizer) && (applied == nil || applied.ObservedGeneration != work.Generation) {
			pending = append(pending, work.Name)
		}
	}
	return pending, nil
}

func heldByAgent(works []workv1.ManifestWork) []string {
	var names []string
	for i := range works {
		if controllerutil.ContainsFinalizer(&works[i], workv1.ManifestWorkFinalizer) {
			names = append(names, works[i].Name)
		}
	}
	return names
}

// force cuts the agent off, so that it deletes nothing more, and lets the hub
// drop what the agent holds.
func (r *remover) force(ctx context.Context) error {
	works, err := listWorks(ctx, r.client, r.cluster.Name)
	if err != nil {
		return err
	}
	r.forced = true
	r.left = summarize(slices.DeleteFunc(works, func(work workv1.ManifestWork) bool {
		return !controllerutil.ContainsFinalizer(&work, workv1.ManifestWorkFinalizer)
	}))
	return client.IgnoreNotFound(changeCluster(ctx, r.client, r.cluster, func(cluster *clusterv1.ManagedCluster) error {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, standing.ForceRemovalAnnotation, "true")
		return deny(cluster)
	}))
}

// pendingCleanup names what keeps the deleted cluster from going.
func (r *remover) pendingCleanup(ctx context.Context) (string, error) {
	cluster, err := sameCluster(ctx, r.client, r.cluster)
	if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	deleting := meta.FindStatusCondition(cluster.Status.Conditions, clusterv1.ManagedClusterConditionDeleting)
	absence := standing.AgentAbsence(cluster)
	overdue := r.Force && (absence != "" || time.Now().After(r.forceAt))
	switch {
	case deleting == nil:
		return "the hub to clean up", nil
	case deleting.Status == metav1.ConditionTrue:
		if r.Force && time.Now().After(r.forceAt) {
			err = client.IgnoreNotFound(changeCluster(ctx, r.client, cluster, func(cluster *clusterv1.ManagedCluster) error {
				cluster.Finalizers = nil
				return nil
			}))
		}
		return "the finalizers " + strings.Join(cluster.Finalizers, ", "), err
	case overdue && !r.forced:
		err = r.force(ctx)
	case absence != "" && !standing.Marked(cluster, standing.ForceRemovalAnnotation):
		err = r.explainBlock(ctx, absence)
	}
	if waitingFor, ok := strings.CutPrefix(deleting.Message, "Waiting for "); ok {
		return strings.TrimSuffix(waitingFor, "."), err
	}
	return "the hub to clean up: " + deleting.Message, err
}

// explainBlock fails if works wait for an agent that is not there.
func (r *remover) explainBlock(ctx context.Context, absence string) error {
	works, err := listWorks(ctx, r.client, r.cluster.Name)
	held := heldByAgent(works)
	if err != nil || len(held) == 0 {
		return err
	}
	return fmt.Errorf("cluster %q cannot go yet: its agent must first delete the objects of the works %s, but %s\n"+
		"The removal finishes by itself when the agent is back; 'controlplane remove %s --force' finishes now and leaves those objects on the cluster",
		r.cluster.Name, strings.Join(held, ", "), absence, r.cluster.Name)
}

func (r *remover) pendingNamespace(ctx context.Context) (string, error) {
	namespace := &corev1.Namespace{}
	err := r.client.Get(ctx, client.ObjectKey{Name: r.cluster.Name}, namespace)
	if apierrors.IsNotFound(err) || (err == nil && namespace.DeletionTimestamp == nil) {
		return "", nil
	}
	waitingFor := fmt.Sprintf("the namespace %q to go", r.cluster.Name)
	for _, condition := range namespace.Status.Conditions {
		if condition.Status == corev1.ConditionTrue {
			waitingFor += "; " + condition.Message
		}
	}
	return waitingFor, err
}

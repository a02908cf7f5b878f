package registration

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// namedBlockers limits the names in the Deleting condition.
const namedBlockers = 5

// runRemoval clears a deleted cluster's add-ons, then its works, then what the
// hub made for it. The agent keeps its access until the end, to do its part.
func (p *pass) runRemoval(ctx context.Context) error {
	if !controllerutil.ContainsFinalizer(p.cluster, standing.CleanupFinalizer) && !controllerutil.ContainsFinalizer(p.cluster, clusterv1.ManagedClusterFinalizer) {
		return p.serveRequests(ctx, false)
	}
	p.memory.setRemoving(p.cluster, true)
	blockers, err := p.clear(ctx, standing.Marked(p.cluster, standing.ForceRemovalAnnotation))
	if err == nil && blockers == "" {
		return p.release(ctx)
	}

	statusErr := p.updateStatus(ctx, func(cluster *clusterv1.ManagedCluster) {
		setAcceptance(cluster, cluster.Spec.HubAcceptsClient && standing.Enrolled(cluster), nil)
		p.setLiveness(cluster)
		meta.SetStatusCondition(&cluster.Status.Conditions, deletingCondition(cluster, blockers, err))
	})
	switch {
	case err != nil:
		return err
	case statusErr != nil || p.wrote:
		return statusErr
	default:
		return p.serveRequests(ctx, false)
	}
}

// runWithoutCluster finishes a removal whose finalizers were stripped by hand.
// It acts only on a removal that it saw begin: a missing cluster alone may as
// well be one that is about to be restored.
func (p *pass) runWithoutCluster(ctx context.Context) error {
	if !p.memory.removing(p.name) {
		p.memory.forget(p.name)
		return p.serveRequests(ctx, false)
	}
	if blockers, err := p.clear(ctx, true); err != nil || blockers != "" {
		return err
	}
	p.memory.forget(p.name)
	return nil
}

func (p *pass) release(ctx context.Context) error {
	ours := func(finalizer string) bool {
		return finalizer == standing.CleanupFinalizer || finalizer == clusterv1.ManagedClusterFinalizer
	}
	if slices.ContainsFunc(p.cluster.Finalizers, func(finalizer string) bool { return !ours(finalizer) }) {
		err := p.updateStatus(ctx, func(cluster *clusterv1.ManagedCluster) {
			meta.SetStatusCondition(&cluster.Status.Conditions, deletingCondition(cluster, "", nil))
		})
		if err != nil {
			return err
		}
	}
	p.memory.setRemoving(p.cluster, false)
	return p.update(ctx, func(cluster *clusterv1.ManagedCluster) {
		cluster.Finalizers = slices.DeleteFunc(cluster.Finalizers, ours)
	})
}

// clear takes the next step of a removal, and names what it has to wait for.
func (p *pass) clear(ctx context.Context, force bool) (blockers string, err error) {
	// The cache may lack an object that was just made, so the server has the
	// last word before the agent loses its access.
	for _, reader := range []client.Reader{p.client, p.live} {
		for _, kind := range []struct {
			plural string
			list   client.ObjectList
		}{{"add-ons", &addonv1alpha1.ManagedClusterAddOnList{}}, {"works", &workv1.ManifestWorkList{}}} {
			if err := reader.List(ctx, kind.list, client.InNamespace(p.name)); err != nil {
				return "", fmt.Errorf("list %s: %w", kind.plural, err)
			}
			due, err := nextToDelete(kind.list)
			if err != nil {
				return "", err
			}
			if len(due) > 0 {
				return kind.plural + " " + nameSome(due), p.deleteAll(ctx, due, force)
			}
		}
	}
	return "", p.clearLeftovers(ctx)
}

// nextToDelete returns the objects of the lowest cleanup priority.
func nextToDelete(list client.ObjectList) ([]client.Object, error) {
	var due []client.Object
	err := meta.EachListItem(list, func(item runtime.Object) error {
		object := item.(client.Object)
		if len(due) > 0 && cleanupPriority(object) < cleanupPriority(due[0]) {
			due = nil
		}
		if len(due) == 0 || cleanupPriority(object) == cleanupPriority(due[0]) {
			due = append(due, object)
		}
		return nil
	})
	return due, err
}

func cleanupPriority(object client.Object) int {
	priority, err := strconv.Atoi(object.GetAnnotations()[clusterv1.CleanupPriorityAnnotationKey])
	if err != nil || priority < 0 || priority > 100 {
		return 0
	}
	return priority
}

func nameSome(objects []client.Object) string {
	names := make([]string, len(objects))
	for i, object := range objects {
		names[i] = object.GetName()
	}
	slices.Sort(names)
	if len(names) > namedBlockers {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namedBlockers], ", "), len(names)-namedBlockers)
	}
	return strings.Join(names, ", ")
}

func (p *pass) deleteAll(ctx context.Context, objects []client.Object, force bool) error {
	for _, object := range objects {
		if object.GetDeletionTimestamp() == nil {
			if err := p.deleteExactly(ctx, object); err != nil {
				return fmt.Errorf("delete %q: %w", object.GetName(), err)
			}
		}
		if force {
			err := p.client.Patch(ctx, object, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))
			if client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("release %q: %w", object.GetName(), err)
			}
		}
	}
	return nil
}

// clearLeftovers deletes the requests, the lease and a namespace of the hub's
// own making, so that nothing passes to the next cluster of this name.
func (p *pass) clearLeftovers(ctx context.Context) error {
	requests, err := standing.AllRequests(ctx, p.client, p.name)
	if err != nil {
		return err
	}
	for i := range requests {
		if err := p.deleteExactly(ctx, &requests[i]); err != nil {
			return fmt.Errorf("delete certificate request %q: %w", requests[i].Name, err)
		}
	}
	lease := &coordinationv1.Lease{Namespace: p.name, Name: standing.LeaseName}
	if err := p.client.Delete(ctx, lease); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete the lease: %w", err)
	}
	namespace := &corev1.Namespace{}
	err = p.live.Get(ctx, client.ObjectKey{Name: p.name}, namespace)
	if err == nil && namespace.DeletionTimestamp == nil && standing.Marked(namespace, standing.HubCreatedAnnotation) {
		err = p.deleteExactly(ctx, namespace)
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete the namespace: %w", err)
	}
	return nil
}

func deletingCondition(cluster *clusterv1.ManagedCluster, blockers string, err error) metav1.Condition {
	condition := metav1.Condition{Type: clusterv1.ManagedClusterConditionDeleting, Status: metav1.ConditionFalse}
	switch {
	case err != nil:
		condition.Reason, condition.Message = clusterv1.ConditionDeletingReasonResourceError, err.Error()
	case blockers == "":
		condition.Status, condition.Reason = metav1.ConditionTrue, clusterv1.ConditionDeletingReasonNoResource
		condition.Message = "The hub has cleaned up; only the finalizers of others remain."
	default:
		condition.Reason = clusterv1.ConditionDeletingReasonResourceRemaining
		condition.Message = fmt.Sprintf("Waiting for the %s to go.", blockers)
		if absence := standing.AgentAbsence(cluster); absence != "" {
			condition.Message += fmt.Sprintf(" The agent cannot clean up, because %s; 'controlplane remove %s --force' finishes without it.", absence, cluster.Name)
		}
	}
	return condition
}

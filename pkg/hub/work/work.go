// Package work does for ManifestWorks what their agent cannot: it deletes those
// that have outlived their TTL, and says why when no agent is there to act. It
// writes nothing to a work that an agent serves.
package work

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const (
	conditionReady = "Ready"

	// Only the hub uses these reasons.
	reasonNoCluster = "ClusterNotFound"
	reasonAbsent    = "ClusterUnavailable"
	reasonSilent    = "AgentNotResponding"

	// settleTime lets a cluster that is created or joins along with its works do so.
	settleTime = 2 * time.Second
	// answerTime is how long an agent that seems alive may ignore a deletion.
	answerTime = 15 * time.Second

	workers = 2
)

type reconciler struct{ client client.Client }

// Setup adds the controller to mgr.
func Setup(_ context.Context, mgr manager.Manager) error {
	r := &reconciler{client: mgr.GetClient()}
	standingChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return standing.AgentAbsence(e.ObjectOld.(*clusterv1.ManagedCluster)) != standing.AgentAbsence(e.ObjectNew.(*clusterv1.ManagedCluster))
	}}
	return builder.ControllerManagedBy(mgr).
		Named("manifestwork").
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		For(&workv1.ManifestWork{}, builder.WithPredicates(predicate.NewPredicateFuncs(func(work client.Object) bool { return concernsHub(work.(*workv1.ManifestWork)) }))).
		Watches(&clusterv1.ManagedCluster{}, handler.EnqueueRequestsFromMapFunc(r.worksOf), builder.WithPredicates(standingChanged)).
		Complete(r)
}

func concernsHub(work *workv1.ManifestWork) bool {
	_, expires := expiry(work)
	return expires || work.DeletionTimestamp != nil || !reported(work) || slices.ContainsFunc(work.Status.Conditions, setByHub)
}

func reported(work *workv1.ManifestWork) bool {
	return meta.FindStatusCondition(work.Status.Conditions, workv1.WorkApplied) != nil
}

func setByHub(c metav1.Condition) bool {
	return c.Reason == reasonNoCluster || c.Reason == reasonAbsent || c.Reason == reasonSilent
}

func (r *reconciler) worksOf(ctx context.Context, cluster client.Object) []reconcile.Request {
	var works workv1.ManifestWorkList
	if err := r.client.List(ctx, &works, client.InNamespace(cluster.GetName()), client.UnsafeDisableDeepCopy); err != nil {
		log.FromContext(ctx).Error(err, "Cannot list the works of a cluster", "cluster", cluster.GetName())
	}
	var requests []reconcile.Request
	for i := range works.Items {
		if concernsHub(&works.Items[i]) {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&works.Items[i])})
		}
	}
	return requests
}

// Reconcile implements reconcile.Reconciler.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	work, cluster := &workv1.ManifestWork{}, &clusterv1.ManagedCluster{}
	if err := r.client.Get(ctx, request.NamespacedName, work, client.UnsafeDisableDeepCopy); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if err := r.client.Get(ctx, client.ObjectKey{Name: work.Namespace}, cluster, client.UnsafeDisableDeepCopy); apierrors.IsNotFound(err) {
		cluster = nil
	} else if err != nil {
		return reconcile.Result{}, err
	}

	now := time.Now()
	cause, wait := explain(work, cluster, now)
	if at, expires := expiry(work); expires {
		if wait = at.Sub(now); wait <= 0 {
			return written(r.client.Delete(ctx, work.DeepCopy(), client.Preconditions{UID: &work.UID, ResourceVersion: &work.ResourceVersion}))
		}
	}
	conditions := slices.DeleteFunc(slices.Clone(work.Status.Conditions), func(c metav1.Condition) bool { return setByHub(c) && c.Type != cause.Type })
	changed := len(conditions) < len(work.Status.Conditions)
	if cause.Type != "" && meta.SetStatusCondition(&conditions, cause) || changed {
		next := work.DeepCopy()
		next.Status.Conditions = conditions
		return written(r.client.Status().Patch(ctx, next, client.MergeFromWithOptions(work, client.MergeFromWithOptimisticLock{})))
	}
	return reconcile.Result{RequeueAfter: wait}, nil
}

// written leaves a conflict to the event of the write that won.
func written(err error) (reconcile.Result, error) {
	if apierrors.IsConflict(err) {
		err = nil
	}
	return reconcile.Result{}, client.IgnoreNotFound(err)
}

// expiry returns when a complete work is to be deleted. A replica set would only
// create its work again.
func expiry(work *workv1.ManifestWork) (time.Time, bool) {
	option := work.Spec.DeleteOption
	if option == nil || option.TTLSecondsAfterFinished == nil || work.DeletionTimestamp != nil || work.Labels[workv1alpha1.ManifestWorkReplicaSetControllerNameLabelKey] != "" {
		return time.Time{}, false
	}
	complete := meta.FindStatusCondition(work.Status.Conditions, workv1.WorkComplete)
	if complete == nil || complete.Status != metav1.ConditionTrue {
		return time.Time{}, false
	}
	// The cap, 68 years, keeps the duration from overflowing into the past.
	return complete.LastTransitionTime.Add(time.Duration(min(*option.TTLSecondsAfterFinished, math.MaxInt32)) * time.Second), true
}

// explain returns the condition that says why no agent acts on a work, or else
// how long to wait before asking again. The cluster is nil if there is none.
func explain(work *workv1.ManifestWork, cluster *clusterv1.ManagedCluster, now time.Time) (cause metav1.Condition, wait time.Duration) {
	var reason, absence string
	if cluster == nil {
		reason, absence = reasonNoCluster, "there is no ManagedCluster of that name"
	} else if absence = standing.AgentAbsence(cluster); absence != "" {
		reason = reasonAbsent
	}
	cause = metav1.Condition{Reason: reason, ObservedGeneration: work.Generation}

	if work.DeletionTimestamp == nil {
		if reported(work) || absence == "" {
			return metav1.Condition{}, 0
		} else if wait = work.CreationTimestamp.Add(settleTime).Sub(now); wait > 0 {
			return metav1.Condition{}, wait
		}
		cause.Type, cause.Status = conditionReady, metav1.ConditionFalse
		cause.Message = fmt.Sprintf("Waiting for the cluster %s: %s", work.Namespace, absence)
		if cluster == nil {
			cause.Message += ". A work goes in the namespace that is named after its cluster"
		}
		return cause, 0
	}

	if !slices.Contains(work.Finalizers, workv1.ManifestWorkFinalizer) {
		return metav1.Condition{}, 0
	}
	if absence == "" {
		if deleting := meta.FindStatusCondition(work.Status.Conditions, workv1.WorkDeleting); deleting != nil && !setByHub(*deleting) {
			return metav1.Condition{}, 0
		} else if wait = work.DeletionTimestamp.Add(answerTime).Sub(now); wait > 0 {
			return metav1.Condition{}, wait
		}
		cause.Reason, absence = reasonSilent, "its agent has not answered, and may be offline"
	}
	cause.Type, cause.Status = workv1.WorkDeleting, metav1.ConditionTrue
	cause.Message = fmt.Sprintf("Waiting for the cluster %s to remove the workload: %s. To give up on that and leave the workload there, remove the finalizer %s",
		work.Namespace, absence, workv1.ManifestWorkFinalizer)
	return cause, 0
}

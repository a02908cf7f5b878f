package addon

import (
	"context"
	"maps"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	featurePrefix = "feature.open-cluster-management.io/addon-"
	// startingGrace lets a new add-on come up before its cluster is labelled:
	// each label is a write, and an event for every Placement.
	startingGrace = 5 * time.Second
)

// labeler shows the health of a cluster's add-ons in its labels, for Placements to select by.
type labeler struct{ client client.Client }

func (l *labeler) addTo(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).
		Named("addon-labeler").
		Watches(&installation{}, onChange(func(_ context.Context, old, current client.Object, q queue) {
			cluster := requestFor("", either(old, current).GetNamespace())
			switch before, after := featureOf(old), featureOf(current); {
			case before == after:
			case after == "" || after == "available" || before == "available":
				q.Add(cluster)
			default:
				q.AddAfter(cluster, startingGrace)
			}
		})).
		Watches(&clusterv1.ManagedCluster{}, onChange(func(_ context.Context, oldObject, object client.Object, q queue) {
			old, _ := oldObject.(*clusterv1.ManagedCluster)
			if cluster, ok := object.(*clusterv1.ManagedCluster); ok &&
				(old == nil || hasReported(old) != hasReported(cluster) || !maps.Equal(featureLabels(old), featureLabels(cluster))) {
				q.Add(requestFor("", cluster.Name))
			}
		})).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
		Complete(reconcile.AsReconciler(l.client, l))
}

// featureOf returns the label's value for an installation, or nothing if it has none.
func featureOf(object client.Object) string {
	addOn, exists := object.(*installation)
	switch {
	case !exists || addOn.DeletionTimestamp != nil:
		return ""
	case meta.IsStatusConditionTrue(addOn.Status.Conditions, available):
		return "available"
	case meta.IsStatusConditionPresentAndEqual(addOn.Status.Conditions, available, metav1.ConditionFalse):
		return "unhealthy"
	default:
		return "unreachable"
	}
}

func featureLabels(cluster *clusterv1.ManagedCluster) map[string]string {
	features := map[string]string{}
	for key, value := range cluster.Labels {
		if strings.HasPrefix(key, featurePrefix) {
			features[key] = value
		}
	}
	return features
}

// Reconcile implements reconcile.ObjectReconciler.
func (l *labeler) Reconcile(ctx context.Context, cluster *clusterv1.ManagedCluster) (reconcile.Result, error) {
	if !hasReported(cluster) {
		return reconcile.Result{}, nil
	}
	var addOns addonv1alpha1.ManagedClusterAddOnList
	if err := l.client.List(ctx, &addOns, client.InNamespace(cluster.Name), client.UnsafeDisableDeepCopy); err != nil {
		return outcome(ctx, 0, err)
	}
	wanted := map[string]string{}
	for i := range addOns.Items {
		key := featurePrefix + addOns.Items[i].Name
		if value := featureOf(&addOns.Items[i]); value != "" && len(validation.IsQualifiedName(key)) == 0 {
			wanted[key] = value
		}
	}
	if maps.Equal(wanted, featureLabels(cluster)) {
		return reconcile.Result{}, nil
	}
	maps.DeleteFunc(cluster.Labels, func(key, _ string) bool { return strings.HasPrefix(key, featurePrefix) })
	cluster.Labels = labels.Merge(cluster.Labels, wanted)
	return outcome(ctx, 0, l.client.Update(ctx, cluster))
}

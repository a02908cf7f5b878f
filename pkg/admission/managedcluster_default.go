package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/membership"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// defaultCluster adds what a controller would otherwise add with writes of its
// own: the set label, the finalizers and the first taint.
func defaultCluster(_ context.Context, r request, cluster, old *clusterv1.ManagedCluster) error {
	if old != nil && cluster.ResourceVersion != "" && cluster.ResourceVersion != old.ResourceVersion {
		// Storage would let a version through that differs only in its spelling.
		return apierrors.NewConflict(r.GetResource().GroupResource(), cluster.Name, errors.New(registry.OptimisticLockErrorMsg))
	}
	if cluster.Labels[clusterv1beta2.ClusterSetLabel] == "" {
		metav1.SetMetaDataLabel(&cluster.ObjectMeta, clusterv1beta2.ClusterSetLabel, membership.DefaultSet)
	}
	if old == nil || old.DeletionTimestamp == nil {
		controllerutil.AddFinalizer(cluster, standing.CleanupFinalizer)
		if cluster.Spec.HubAcceptsClient {
			controllerutil.AddFinalizer(cluster, clusterv1.ManagedClusterFinalizer)
		}
	}
	keepRecords(r, cluster, old)
	if err := stampTaints(cluster, old, metav1.Now().Rfc3339Copy()); err != nil {
		return err
	}
	return storeCluster(cluster, r.GetObject())
}

// keepRecords puts back the hub's annotations, so that applying an old or an
// exported manifest neither locks the agent out nor revives a replaced one.
func keepRecords(r request, cluster, old *clusterv1.ManagedCluster) {
	if old == nil {
		for _, key := range []string{
			standing.EnrollmentAnnotation, standing.EnrolledKeyAnnotation, standing.AdmitAnnotation,
			standing.AutoAcceptedAnnotation, standing.ForceRemovalAnnotation, standing.KeepWorkloadsAnnotation,
		} {
			delete(cluster.Annotations, key)
		}
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, standing.CreatorAnnotation, r.GetUserInfo().GetName())
	} else if !identity.IsHub(r.GetUserInfo()) {
		for _, key := range []string{standing.EnrollmentAnnotation, standing.EnrolledKeyAnnotation, standing.CreatorAnnotation} {
			delete(cluster.Annotations, key)
			if value, ok := old.Annotations[key]; ok {
				metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, key, value)
			}
		}
	}

	if cluster.Spec.HubAcceptsClient {
		delete(cluster.Annotations, standing.DeniedAnnotation)
	} else if old != nil && old.Spec.HubAcceptsClient {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, standing.DeniedAnnotation, "true")
		delete(cluster.Annotations, standing.AdmitAnnotation)
	}
}

// stampTaints makes timeAdded the time at which the hub first saw each taint.
func stampTaints(cluster, old *clusterv1.ManagedCluster, now metav1.Time) error {
	if old == nil {
		cluster.Spec.Taints = standing.WithBuiltinTaint(cluster.Spec.Taints, metav1.ConditionUnknown)
		for i := range cluster.Spec.Taints {
			cluster.Spec.Taints[i].TimeAdded = now
		}
		return nil
	}
	for i, taint := range cluster.Spec.Taints {
		added := now
		known := slices.IndexFunc(old.Spec.Taints, func(t clusterv1.Taint) bool {
			return t.Key == taint.Key && t.Value == taint.Value && t.Effect == taint.Effect
		})
		if known >= 0 {
			added = old.Spec.Taints[known].TimeAdded
		}
		if !taint.TimeAdded.IsZero() && (known < 0 || !taint.TimeAdded.Equal(&added)) {
			return apierrors.NewBadRequest(fmt.Sprintf("the hub sets timeAdded of the taint %q: leave it out", taint.Key))
		}
		cluster.Spec.Taints[i].TimeAdded = added
	}
	return nil
}

// storeCluster copies the defaulted fields into the request's object, unless
// that is the typed object itself.
func storeCluster(cluster *clusterv1.ManagedCluster, object runtime.Object) error {
	raw, ok := object.(*unstructured.Unstructured)
	if !ok {
		return nil
	}
	raw.SetLabels(cluster.Labels)
	raw.SetAnnotations(cluster.Annotations)
	raw.SetFinalizers(cluster.Finalizers)
	if len(cluster.Spec.Taints) == 0 {
		return nil
	}
	spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&cluster.Spec)
	if err != nil {
		return apierrors.NewInternalError(err)
	}
	if _, hasSpec := raw.Object["spec"].(map[string]any); !hasSpec {
		raw.Object["spec"] = spec
		return nil
	}
	return unstructured.SetNestedField(raw.Object, spec["taints"], "spec", "taints")
}

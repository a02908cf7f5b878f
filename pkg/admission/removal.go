package admission

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/utils/ptr"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// orphanKeptWork pins the delete option of a work whose cluster is to keep its
// workloads. The work's owner would otherwise restore the old option.
func orphanKeptWork(ctx context.Context, r request) error {
	cluster := &clusterv1.ManagedCluster{}
	if _, err := r.lookUp(ctx, client.ObjectKey{Name: r.GetNamespace()}, cluster); err != nil {
		return err
	}
	if !standing.Marked(cluster, standing.KeepWorkloadsAnnotation) {
		return nil
	}
	switch work := r.GetObject().(type) {
	case *workv1.ManifestWork:
		work.Spec.DeleteOption = &workv1.DeleteOption{PropagationPolicy: workv1.DeletePropagationPolicyTypeOrphan}
	case *unstructured.Unstructured:
		option := map[string]string{"propagationPolicy": string(workv1.DeletePropagationPolicyTypeOrphan)}
		return unstructured.SetNestedStringMap(work.Object, option, "spec", "deleteOption")
	}
	return nil
}

// refuseWorkForDeletingCluster lets the removal of a cluster come to an end.
func refuseWorkForDeletingCluster(ctx context.Context, r request) error {
	if r.GetOperation() != admission.Create {
		return nil
	}
	cluster := &clusterv1.ManagedCluster{}
	if _, err := r.lookUp(ctx, client.ObjectKey{Name: r.GetNamespace()}, cluster); err != nil {
		return err
	}
	if cluster.DeletionTimestamp == nil {
		return nil
	}
	work, err := metadataOf(r.GetObject())
	if err != nil {
		return err
	}
	if work.GetLabels()[addonv1alpha1.AddonLabelKey] != "" {
		return nil // An add-on runs its pre-delete hook as a new work.
	}
	return r.forbidden("the cluster %q is being removed and takes no new works", cluster.Name)
}

// refuseOrphaningDelete stops a deletion that asks to keep what depends on the
// object. Workloads hang on no owner reference, and would go all the same.
func refuseOrphaningDelete(r request) error {
	options, _ := r.GetOperationOptions().(*metav1.DeleteOptions)
	if options == nil || ptr.Deref(options.PropagationPolicy, "") != metav1.DeletePropagationOrphan {
		return nil
	}
	const problem = "--cascade=orphan would not keep the workloads"
	switch r.target() {
	case target{clusterv1.GroupName, "managedclusters", ""}:
		return r.forbidden("%s: use 'controlplane remove --keep-workloads'", problem)
	case target{workv1.GroupName, "manifestworks", ""}:
		return r.forbidden("%s: set spec.deleteOption.propagationPolicy to Orphan, then delete without the option", problem)
	case target{workv1.GroupName, "manifestworkreplicasets", ""}:
		return r.forbidden("%s: set spec.manifestWorkTemplate.deleteOption.propagationPolicy to Orphan, wait for that rollout, then delete without the option", problem)
	default:
		return nil
	}
}

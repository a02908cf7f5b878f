package admission

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// The rules here limit what an agent's writes may change. They compare values,
// because a merge patch resends whole lists.

func confineCluster(_ context.Context, r request, cluster, old *clusterv1.ManagedCluster) error {
	if old == nil {
		return r.forbidden("an agent may not create clusters")
	}
	field := changedMetadata(cluster, old)
	switch {
	case field != "":
	case !equality.Semantic.DeepEqual(cluster.Spec, old.Spec):
		field = "the spec"
	case !equality.Semantic.DeepEqual(hubConditions(cluster), hubConditions(old)):
		field = "the hub's conditions"
	case !slices.EqualFunc(cluster.Status.ManagedNamespaces, old.Status.ManagedNamespaces, sameManagedNamespace):
		field = "the list of managed namespaces"
	default:
		return nil
	}
	return r.forbidden("an agent may not change %s of its cluster", field)
}

// hubConditions returns, by type, the conditions that are not the agent's.
func hubConditions(cluster *clusterv1.ManagedCluster) map[string][]metav1.Condition {
	conditions := map[string][]metav1.Condition{}
	for _, condition := range cluster.Status.Conditions {
		switch condition.Type {
		case clusterv1.ManagedClusterConditionJoined, clusterv1.ManagedClusterConditionAvailable, standing.CertificateRotatedCondition, wire.ClusterWorksRetained:
		default:
			conditions[condition.Type] = append(conditions[condition.Type], condition)
		}
	}
	return conditions
}

func sameManagedNamespace(a, b clusterv1.ClusterSetManagedNamespaceConfig) bool {
	return a.ManagedNamespaceConfig == b.ManagedNamespaceConfig && a.ClusterSet == b.ClusterSet
}

func confineWork(_ context.Context, r request, work, old *workv1.ManifestWork) error {
	if old == nil {
		return r.forbidden("an agent may not create works")
	}
	field := changedMetadata(work, old, workv1.ManifestWorkFinalizer)
	if field == "" && !equality.Semantic.DeepEqual(work.Spec, old.Spec) {
		field = "the spec"
	}
	if field != "" {
		return r.forbidden("an agent may not change %s of a work, only its status and the finalizer %s", field, workv1.ManifestWorkFinalizer)
	}
	return nil
}

// confineLease keeps an agent from blocking the removal of its namespace.
func confineLease(r request) error {
	if r.GetOperation() != admission.Update {
		return nil
	}
	lease, err := metadataOf(r.GetObject())
	if err != nil {
		return err
	}
	old, err := metadataOf(r.GetOldObject())
	if err != nil {
		return err
	}
	if field := changedMetadata(lease, old); field != "" {
		return r.forbidden("an agent may not change %s of its lease", field)
	}
	return nil
}

// confineEvent does the same for events.
func confineEvent(r request) error {
	event, err := metadataOf(r.GetObject())
	if err == nil && len(event.GetFinalizers()) > 0 {
		return r.forbidden("an agent may not give an event finalizers")
	}
	return err
}

// changedMetadata names a part of the metadata that differs, if any.
func changedMetadata(object, old metav1.Object, ownFinalizers ...string) string {
	foreign := func(o metav1.Object) []string {
		return slices.DeleteFunc(slices.Clone(o.GetFinalizers()), func(finalizer string) bool { return slices.Contains(ownFinalizers, finalizer) })
	}
	switch {
	case !maps.Equal(object.GetLabels(), old.GetLabels()):
		return "the labels"
	case !maps.Equal(object.GetAnnotations(), old.GetAnnotations()):
		return "the annotations"
	case !slices.Equal(foreign(object), foreign(old)):
		return "the finalizers"
	case !equality.Semantic.DeepEqual(object.GetOwnerReferences(), old.GetOwnerReferences()):
		return "the owners"
	default:
		return ""
	}
}

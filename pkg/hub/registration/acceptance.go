package registration

import (
	"context"
	"errors"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

var errNamespaceTerminating = errors.New("the cluster's namespace is being deleted; the hub makes a new one once it is gone")

// updateSpec makes one write of enrollment, automatic acceptance and taints.
func (p *pass) updateSpec(ctx context.Context) error {
	admitted, err := p.admit(ctx)
	if err != nil {
		return err
	}
	return p.update(ctx, func(cluster *clusterv1.ManagedCluster) {
		cluster.Spec.Taints = standing.WithBuiltinTaint(cluster.Spec.Taints, standing.Availability(cluster))
		if admitted != nil {
			enroll(cluster, admitted, p.now)
		}
	})
}

// provide gives an accepted cluster its namespace and lease, and reports
// whether both are in place.
func (p *pass) provide(ctx context.Context) (ready bool, err error) {
	if !p.cluster.Spec.HubAcceptsClient {
		return false, nil
	}
	if ready, err := p.provideNamespace(ctx); !ready {
		return false, err
	}
	lease := &coordinationv1.Lease{}
	err = p.client.Get(ctx, client.ObjectKey{Namespace: p.name, Name: standing.LeaseName}, lease, client.UnsafeDisableDeepCopy)
	if apierrors.IsNotFound(err) {
		err = client.IgnoreAlreadyExists(p.client.Create(ctx, &coordinationv1.Lease{
			Namespace: p.name, Name: standing.LeaseName, Labels: p.nameLabel(),
			Spec: coordinationv1.LeaseSpec{HolderIdentity: ptr.To(standing.LeaseName), RenewTime: &metav1.MicroTime{Time: p.now}},
		}))
	}
	if err != nil {
		return false, fmt.Errorf("create the lease: %w", err)
	}
	return true, nil
}

// provideNamespace reports true only once the cache shows the namespace: the
// server delays a create in one that it has not seen yet.
func (p *pass) provideNamespace(ctx context.Context) (ready bool, err error) {
	namespace := &corev1.Namespace{}
	switch err := p.client.Get(ctx, client.ObjectKey{Name: p.name}, namespace, client.UnsafeDisableDeepCopy); {
	case apierrors.IsNotFound(err):
		err := p.client.Create(ctx, &corev1.Namespace{
			Name: p.name, Labels: p.nameLabel(), Annotations: map[string]string{standing.HubCreatedAnnotation: "true"}})
		if client.IgnoreAlreadyExists(err) != nil {
			return false, fmt.Errorf("create the namespace: %w", err)
		}
		return false, nil
	case err != nil:
		return false, err
	case namespace.DeletionTimestamp != nil:
		return false, errNamespaceTerminating
	case namespace.Labels[clusterv1.ClusterNameLabelKey] != p.name:
		adopted := namespace.DeepCopy()
		metav1.SetMetaDataLabel(&adopted.ObjectMeta, clusterv1.ClusterNameLabelKey, p.name)
		if err := p.client.Patch(ctx, adopted, client.MergeFrom(namespace)); err != nil {
			return false, fmt.Errorf("label the namespace: %w", err)
		}
	}
	return true, nil
}

func (p *pass) nameLabel() map[string]string {
	return map[string]string{clusterv1.ClusterNameLabelKey: p.name}
}

// setAcceptance sets the condition that agents go by.
func setAcceptance(cluster *clusterv1.ManagedCluster, ready bool, trouble error) {
	condition := metav1.Condition{Type: clusterv1.ManagedClusterConditionHubAccepted, Status: metav1.ConditionFalse}
	switch {
	case standing.Denied(cluster):
		condition.Reason = "HubClusterAdminDenied"
		condition.Message = fmt.Sprintf("An administrator denied the cluster; 'controlplane accept %s' lets it in.", cluster.Name)
	case ready:
		condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, "HubClusterAdminAccepted", "The hub accepts the cluster."
	case trouble != nil && !meta.IsStatusConditionTrue(cluster.Status.Conditions, condition.Type):
		// An agent that is at work is not stopped: a namespace that is being
		// deleted waits for it to release its works.
		condition.Reason, condition.Message = "Error", trouble.Error()
	default:
		return
	}
	meta.SetStatusCondition(&cluster.Status.Conditions, condition)
}

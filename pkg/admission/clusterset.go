package admission

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"

	"github.com/multicluster-controlplane/controlplane/pkg/membership"
)

func validateClusterSet(_ context.Context, _ request, set, old *clusterv1beta2.ManagedClusterSet) error {
	if old != nil && equality.Semantic.DeepEqual(set.Spec.ClusterSelector, old.Spec.ClusterSelector) {
		return nil
	}
	if _, err := membership.Selector(set); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if membership.Exclusive(set) && set.Spec.ClusterSelector.LabelSelector != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("cluster set %q would ignore its labelSelector: set spec.clusterSelector.selectorType to %s", set.Name, clusterv1beta2.LabelSelector))
	}
	return nil
}

func validateBinding(ctx context.Context, r request, binding, old *clusterv1beta2.ManagedClusterSetBinding) error {
	if binding.Name != binding.Spec.ClusterSet {
		return apierrors.NewBadRequest(fmt.Sprintf("a binding must have the name of its set: metadata.name is %q, but spec.clusterSet is %q", binding.Name, binding.Spec.ClusterSet))
	}
	if old != nil {
		return nil
	}
	return r.require(ctx, fmt.Sprintf("bind the set %q", binding.Name), authorizer.AttributesRecord{
		Verb: "create", APIGroup: clusterv1beta2.GroupName, Resource: "managedclustersets", Subresource: "bind", Name: binding.Name,
	})
}

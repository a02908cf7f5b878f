package main

import (
	"context"
	"errors"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/simulator"
)

const addOnDeployment = `{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"bench","namespace":"bench"},
"spec":{"selector":{"matchLabels":{"app":"bench"}},"template":{"metadata":{"labels":{"app":"bench"}},
"spec":{"containers":[{"name":"agent","image":"example.com/bench:1","args":["--cluster={{CLUSTER_NAME}}"]}]}}}}`

// addOnObjects returns a template add-on with one Deployment and a hub
// certificate. Its role is one that a stock hub's add-on manager may bind.
func addOnObjects(placement string) (role *rbacv1.ClusterRole, template *addonv1alpha1.AddOnTemplate, addOn *addonv1alpha1.ClusterManagementAddOn) {
	name := metav1.ObjectMeta{Name: prefix}
	role = &rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{addonv1alpha1.GroupName}, Resources: []string{"managedclusteraddons"}, Verbs: []string{"get"},
	}}}
	template = &addonv1alpha1.AddOnTemplate{ObjectMeta: name, Spec: addonv1alpha1.AddOnTemplateSpec{
		AddonName: prefix,
		Registration: []addonv1alpha1.RegistrationSpec{{
			Type: addonv1alpha1.RegistrationTypeKubeClient,
			KubeClient: &addonv1alpha1.KubeClientRegistrationConfig{HubPermissions: []addonv1alpha1.HubPermissionConfig{{
				Type: addonv1alpha1.HubPermissionsBindingCurrentCluster, CurrentCluster: &addonv1alpha1.CurrentClusterBindingConfig{ClusterRoleName: prefix},
			}}},
		}},
	}}
	template.Spec.AgentSpec.Workload.Manifests = []workv1.Manifest{{Raw: []byte(addOnDeployment)}}
	return role, template, &addonv1alpha1.ClusterManagementAddOn{ObjectMeta: name, Spec: addonv1alpha1.ClusterManagementAddOnSpec{
		SupportedConfigs: []addonv1alpha1.ConfigMeta{{
			Group: addonv1alpha1.GroupName, Resource: "addontemplates",
			DefaultConfig: &addonv1alpha1.ConfigReferent{Name: prefix},
		}},
		InstallStrategy: addonv1alpha1.InstallStrategy{Type: addonv1alpha1.AddonInstallStrategyPlacements, Placements: []addonv1alpha1.PlacementStrategy{{
			Namespace: prefix, Name: placement,
			RolloutStrategy: clusterv1alpha1.RolloutStrategy{Type: clusterv1alpha1.All},
		}}},
	}}
}

// installAddOn ends when every cluster has the add-on's certificate, the
// rollout is complete, and every cluster's label says that it is available.
func (r *run) installAddOn(ctx context.Context) error {
	if err := r.prepare(ctx); err != nil {
		return err
	}
	target := placement("addon", 0)
	role, template, addOn := addOnObjects(target.Name)
	r.clusterScoped = append(r.clusterScoped, addOn, template, role)
	if err := errors.Join(r.client.Create(ctx, target), r.client.Create(ctx, role), r.client.Create(ctx, template)); err != nil {
		return err
	}
	if err := r.await(ctx, func(ctx context.Context) error { return r.checkDecisions(ctx, target.Name, r.clusters) }); err != nil {
		return err
	}
	return r.measure(ctx, rowAddOn, func(m *measurement) error {
		before := r.fleet.Stats()
		if err := r.client.Create(ctx, addOn); err != nil {
			return err
		}
		if err := r.awaitWorks(ctx, m, before, r.clusters); err != nil {
			return err
		}
		if err := r.awaitFleet(ctx, "add-ons have a certificate", r.clusters, func(s simulator.Stats) int { return s.AddOnCertificates }); err != nil {
			return err
		}
		return r.await(ctx, r.checkAddOnInstalled)
	})
}

func (r *run) checkAddOnInstalled(ctx context.Context) error {
	addOn := &addonv1alpha1.ClusterManagementAddOn{}
	if err := r.client.Get(ctx, client.ObjectKey{Name: prefix}, addOn); err != nil {
		return err
	}
	progressions := addOn.Status.InstallProgressions
	if len(progressions) == 0 || !meta.IsStatusConditionFalse(progressions[0].Conditions, addonv1alpha1.ManagedClusterAddOnConditionProgressing) {
		return fmt.Errorf("the add-on's rollout is not complete: %+v", progressions)
	}
	var behind clusterv1.ManagedClusterList
	selector := metav1.ListOptions{LabelSelector: simulator.Label + ",feature.open-cluster-management.io/addon-" + prefix + "!=available"}
	if err := r.client.List(ctx, &behind, &client.ListOptions{Raw: &selector}); err != nil || len(behind.Items) == 0 {
		return err
	}
	return fmt.Errorf("%d clusters do not show the add-on as available", len(behind.Items))
}

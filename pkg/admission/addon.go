package admission

import (
	"context"
	"fmt"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/crds"
	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// maxOpenAddOnRequests is where a stock agent stops by itself.
const maxOpenAddOnRequests = 10

// validateAddOnRequest lets an agent ask for the certificate that an add-on of
// its cluster has registered, and for no other.
func validateAddOnRequest(ctx context.Context, r request, cluster string, csr *certificatesv1.CertificateSigningRequest) error {
	if csr.Labels[clusterv1.ClusterNameLabelKey] != cluster || identity.IsAgentRequest(csr) {
		return r.forbidden("an agent may request certificates only for the add-ons of its own cluster, %q", cluster)
	}
	id := identity.AddOn{Cluster: cluster, Name: csr.Labels[addonv1alpha1.AddonLabelKey]}
	addOn := &addonv1alpha1.ManagedClusterAddOn{}
	found, err := r.lookUp(ctx, client.ObjectKey{Namespace: cluster, Name: id.Name}, addOn)
	if err != nil {
		return err
	}
	if !found {
		return r.forbidden("the cluster %q has no add-on %q", cluster, id.Name)
	}
	request, err := identity.ParsePEM(csr.Spec.Request)
	if err == nil && csr.Spec.SignerName == certificatesv1.KubeAPIServerClientSignerName {
		err = identity.CheckClientUsages(csr.Spec.Usages)
	}
	if err == nil {
		err = identity.CheckKey(request)
	}
	if err != nil {
		return r.forbidden("%v", err)
	}
	if len(request.IPAddresses)+len(request.EmailAddresses)+len(request.URIs) > 0 ||
		slices.ContainsFunc(request.DNSNames, func(asked string) bool { return asked != id.DNSName() }) {
		return r.forbidden("the only alternative name of this add-on is %s", id.DNSName())
	}
	if request.Subject.CommonName == id.TokenSubject().User {
		return r.forbidden("the add-on's service account signs in by token, and gets no certificate")
	}
	if !slices.ContainsFunc(addOn.Status.Registrations, func(registration addonv1alpha1.RegistrationConfig) bool {
		return id.Covers(registration, csr.Spec.SignerName, request.Subject)
	}) {
		return r.forbidden("the signer and subject match none of status.registrations of the add-on %q", id.Name)
	}

	requests, err := standing.AllRequests(ctx, r.reader, cluster)
	if err != nil {
		return apierrors.NewInternalError(err)
	}
	open := slices.DeleteFunc(requests, func(other certificatesv1.CertificateSigningRequest) bool {
		return other.Labels[addonv1alpha1.AddonLabelKey] != id.Name || !standing.Open(&other)
	})
	if len(open) >= maxOpenAddOnRequests {
		return r.forbidden("%d requests of the add-on %q are waiting already: check that its manager runs, or delete them", len(open), id.Name)
	}
	return nil
}

// untrackAddOn leaves the add-ons that the hub makes without managedFields, which
// cost a conversion per API version on each write. Tracking starts when somebody applies.
func untrackAddOn(r request) error {
	if r.GetOperation() != admission.Create || !identity.IsHub(r.GetUserInfo()) {
		return nil
	}
	addOn, err := metadataOf(r.GetObject())
	if err == nil {
		addOn.SetManagedFields(nil)
	}
	return err
}

// validateAddOnStatus keeps a cluster from choosing who its add-on is, or which
// configs, and so which rights, it gets. That holds for its agent, and for an
// add-on that was given the right to write its status.
func validateAddOnStatus(r request) error {
	if identity.IsHub(r.GetUserInfo()) {
		return nil
	}
	addOn, err := storedAddOn(r.GetObject())
	if err != nil {
		return err
	}
	_, isAgent := identity.AgentOf(r.GetUserInfo())
	if _, isAddOn := identity.SponsorOf(r.GetUserInfo()); !isAgent && !isAddOn {
		return nil
	}
	old, err := storedAddOn(r.GetOldObject())
	if err != nil {
		return err
	}
	status, before := &addOn.Status, &old.Status
	same := equality.Semantic.DeepEqual
	if driver := status.KubeClientDriver; driver != before.KubeClientDriver && driver != identity.DriverCSR && driver != identity.DriverToken {
		return r.forbidden("the driver must be %s or %s", identity.DriverCSR, identity.DriverToken)
	}
	account := identity.AddOn{Cluster: r.GetNamespace(), Name: r.GetName()}.TokenSubject()
	if !slices.EqualFunc(status.Registrations, before.Registrations, func(now, was addonv1alpha1.RegistrationConfig) bool {
		switchesDriver := same(now.Subject, account) || (same(was.Subject, account) && same(now.Subject, addonv1alpha1.Subject{}))
		return now.SignerName == was.SignerName && (same(now.Subject, was.Subject) || (identity.SignsInToHub(now) && switchesDriver))
	}) {
		return r.forbidden("an agent may not change the signers or subjects that an add-on has registered")
	}
	customized := func(s *addonv1alpha1.ManagedClusterAddOnStatus) bool {
		return s.HealthCheck.Mode == addonv1alpha1.HealthCheckModeCustomized
	}
	if !same(desiredConfigs(status), desiredConfigs(before)) || !same(status.SupportedConfigs, before.SupportedConfigs) ||
		status.Namespace != before.Namespace || customized(status) != customized(before) {
		return r.forbidden("an agent may not change the configs, the namespace or the health check of an add-on")
	}
	if !same(hubAddOnConditions(status), hubAddOnConditions(before)) {
		return r.forbidden("an agent may not change the hub's conditions of an add-on")
	}
	return nil
}

// desiredConfigs leaves out the fields that only one API version has.
func desiredConfigs(status *addonv1alpha1.ManagedClusterAddOnStatus) []addonv1alpha1.ConfigReference {
	references := slices.Clone(status.ConfigReferences)
	for i := range references {
		references[i].ConfigReferent = addonv1alpha1.ConfigReferent{}
	}
	return references
}

func hubAddOnConditions(status *addonv1alpha1.ManagedClusterAddOnStatus) map[string][]metav1.Condition {
	conditions := map[string][]metav1.Condition{}
	for _, condition := range status.Conditions {
		switch condition.Type {
		case addonv1alpha1.ManagedClusterAddOnConditionConfigured, addonv1alpha1.ManagedClusterAddOnConditionProgressing,
			addonv1alpha1.ManagedClusterAddOnRegistrationApplied, addonv1alpha1.ManagedClusterAddOnManifestApplied,
			addonv1alpha1.ManagedClusterAddOnHookManifestCompleted, wire.AddOnTokenInfrastructure:
			conditions[condition.Type] = append(conditions[condition.Type], condition)
		}
	}
	return conditions
}

// storedAddOn returns an add-on of either API version in the stored one.
func storedAddOn(object runtime.Object) (*addonv1alpha1.ManagedClusterAddOn, error) {
	if served, ok := object.(*unstructured.Unstructured); ok && served.GetAPIVersion() != addonv1alpha1.GroupVersion.String() {
		var err error
		if object, err = crds.Convert(served, addonv1alpha1.GroupVersion.String()); err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
	}
	return convert[addonv1alpha1.ManagedClusterAddOn](object)
}

// validateInstallStrategy reads only fields that both API versions spell alike.
func validateInstallStrategy(_ context.Context, _ request, addOn, old *addonv1alpha1.ClusterManagementAddOn) error {
	if old != nil && equality.Semantic.DeepEqual(addOn.Spec.InstallStrategy, old.Spec.InstallStrategy) {
		return nil
	}
	for i, placement := range addOn.Spec.InstallStrategy.Placements {
		if _, err := rollout.Parse(placement.RolloutStrategy); err != nil {
			return apierrors.NewBadRequest(fmt.Sprintf("spec.installStrategy.placements[%d].rolloutStrategy: %v", i, err))
		}
	}
	return nil
}

// decodes refuses what the schema allows and the Go type does not. One such
// object would keep the hub's cache from listing its whole kind.
func decodes[T any](r request) error {
	_, err := convert[T](r.GetObject())
	return err
}

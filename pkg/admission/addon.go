package admission

import (
	"context"
	"fmt"
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	addonv1beta1 "open-cluster-management.io/api/addon/v1beta1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// validateAddOnRequest lets an agent ask for the certificate that an add-on of
// its cluster has registered, and for no other.
func validateAddOnRequest(ctx context.Context, r request, cluster string, csr *certificatesv1.CertificateSigningRequest) error {
	if csr.Labels[clusterv1.ClusterNameLabelKey] != cluster || identity.IsAgentRequest(csr) {
		return r.forbidden("an agent may request certificates only for the add-ons of its own cluster, %q", cluster)
	}
	name := csr.Labels[addonv1alpha1.AddonLabelKey]
	addOn := &addonv1alpha1.ManagedClusterAddOn{}
	found, err := r.lookUp(ctx, client.ObjectKey{Namespace: cluster, Name: name}, addOn)
	if err != nil {
		return err
	}
	if !found {
		return r.forbidden("the cluster %q has no add-on %q", cluster, name)
	}
	request, err := identity.ParsePEM(csr.Spec.Request)
	if err != nil {
		return r.forbidden("%v", err)
	}
	dnsName := name + ".addon.open-cluster-management.io"
	if len(request.IPAddresses)+len(request.EmailAddresses)+len(request.URIs) > 0 ||
		slices.ContainsFunc(request.DNSNames, func(asked string) bool { return asked != dnsName }) {
		return r.forbidden("the only alternative name of this add-on is %s", dnsName)
	}
	for _, registration := range addOn.Status.Registrations {
		subject := withDefaults(registration.Subject, cluster, name)
		if registration.SignerName == csr.Spec.SignerName && subject.User == request.Subject.CommonName &&
			sets.New(subject.Groups...).Insert(user.AllAuthenticated).HasAll(request.Subject.Organization...) &&
			sets.New(subject.OrganizationUnits...).HasAll(request.Subject.OrganizationalUnit...) {
			return nil
		}
	}
	return r.forbidden("the signer and subject match none of status.registrations of the add-on %q", name)
}

// withDefaults fills in what an agent asks for when a registration is silent.
func withDefaults(subject addonv1alpha1.Subject, cluster, addOn string) addonv1alpha1.Subject {
	group := fmt.Sprintf("system:open-cluster-management:cluster:%s:addon:%s", cluster, addOn)
	if subject.User == "" {
		subject.User = group + ":agent:" + addOn
	}
	if len(subject.Groups) == 0 {
		subject.Groups = []string{group}
	}
	return subject
}

// confineAddOn keeps an agent from registering a subject of its own choice, for
// which it could then request a certificate.
func confineAddOn(r request) error {
	registrations, err := registrationsOf(r, r.GetObject())
	if err != nil {
		return err
	}
	old, err := registrationsOf(r, r.GetOldObject())
	if err != nil {
		return err
	}
	// An agent that uses a token for the add-on reports the token's subject.
	account := addonv1alpha1.Subject{User: serviceaccount.MakeUsername(r.GetNamespace(), r.GetName()+"-agent")}
	for _, registration := range registrations {
		harmless := []addonv1alpha1.Subject{{}, account}
		known := slices.ContainsFunc(old, func(o addonv1alpha1.RegistrationConfig) bool {
			return o.SignerName == registration.SignerName && slices.ContainsFunc(append(harmless, o.Subject), func(subject addonv1alpha1.Subject) bool {
				return equality.Semantic.DeepEqual(subject, registration.Subject)
			})
		})
		if !known {
			return r.forbidden("an agent may not change the signers or subjects that an add-on has registered")
		}
	}
	return nil
}

func registrationsOf(r request, object runtime.Object) ([]addonv1alpha1.RegistrationConfig, error) {
	if r.GetKind().Version == addonv1alpha1.GroupVersion.Version {
		addOn, err := convert[addonv1alpha1.ManagedClusterAddOn](object)
		if err != nil {
			return nil, err
		}
		return addOn.Status.Registrations, nil
	}
	addOn, err := convert[addonv1beta1.ManagedClusterAddOn](object)
	if err != nil {
		return nil, err
	}
	registrations := make([]addonv1alpha1.RegistrationConfig, len(addOn.Status.Registrations))
	for i := range registrations {
		if err := addonv1beta1.Convert_v1beta1_RegistrationConfig_To_v1alpha1_RegistrationConfig(&addOn.Status.Registrations[i], &registrations[i], nil); err != nil {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("status.registrations[%d]: %v", i, err))
		}
	}
	return registrations, nil
}

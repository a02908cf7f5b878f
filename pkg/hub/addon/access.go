package addon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// bindingLabel holds the name of the add-on on a role binding that the hub made for it.
const bindingLabel = wire.Prefix + "addon"

func addOnOfBinding(binding client.Object) (client.ObjectKey, bool) {
	labels := binding.GetLabels()
	return client.ObjectKey{Namespace: labels[clusterv1.ClusterNameLabelKey], Name: labels[bindingLabel]}, labels[bindingLabel] != ""
}

// registrationOf returns the certificate that a template's entry stands for.
func registrationOf(id identity.AddOn, spec addonv1alpha1.RegistrationSpec) (addonv1alpha1.RegistrationConfig, error) {
	registration := addonv1alpha1.RegistrationConfig{SignerName: certificatesv1.KubeAPIServerClientSignerName, Subject: id.TemplateSubject()}
	switch custom := spec.CustomSigner; {
	case spec.Type == addonv1alpha1.RegistrationTypeKubeClient:
	case custom == nil:
		return registration, errors.New("a registration of type CustomSigner needs customSigner")
	case strings.HasPrefix(custom.SignerName, "kubernetes.io/"):
		return registration, fmt.Errorf("the signer %s belongs to Kubernetes: choose a name of your own, or the type KubeClient", custom.SignerName)
	default:
		registration.SignerName = custom.SignerName
		if custom.Subject != nil {
			registration.Subject = *custom.Subject.DeepCopy()
		}
	}
	return registration, nil
}

// register tells the agent which credentials to get, and gives them their rights.
func (p *pass) register(ctx context.Context, specs []addonv1alpha1.RegistrationSpec) error {
	const condition = addonv1alpha1.ManagedClusterAddOnRegistrationApplied
	var registrations []addonv1alpha1.RegistrationConfig
	var permissions []addonv1alpha1.HubPermissionConfig
	for _, spec := range specs {
		registration, err := registrationOf(p.id, spec)
		if err != nil {
			return p.fault(ctx, err, condition, addonv1alpha1.RegistrationAppliedSetPermissionFailed)
		}
		if identity.SignsInToHub(registration) && p.addOn.Status.KubeClientDriver == identity.DriverToken {
			registration.Subject = p.id.TokenSubject()
		}
		if identity.SignsInToHub(registration) && spec.KubeClient != nil {
			permissions = append(permissions, spec.KubeClient.HubPermissions...)
		}
		// The signer names the Secret, so each has one entry.
		if !slices.ContainsFunc(registrations, func(r addonv1alpha1.RegistrationConfig) bool { return r.SignerName == registration.SignerName }) {
			registrations = append(registrations, registration)
		}
	}
	p.addOn.Status.Registrations = registrations

	bindings, err := p.bindings(permissions)
	if err == nil {
		err = p.writeBindings(ctx, bindings)
	}
	switch {
	case err != nil:
		return p.fault(ctx, err, condition, addonv1alpha1.RegistrationAppliedSetPermissionFailed)
	case len(registrations) == 0:
		p.set(condition, metav1.ConditionTrue, addonv1alpha1.RegistrationAppliedNilRegistration, "The add-on needs no credential.")
	default:
		p.set(condition, metav1.ConditionTrue, addonv1alpha1.RegistrationAppliedSetPermissionApplied, "The add-on has its rights on the hub.")
	}
	return nil
}

// bindings names only the add-on of this cluster, never the group that it shares with the fleet.
func (p *pass) bindings(permissions []addonv1alpha1.HubPermissionConfig) ([]*rbacv1.RoleBinding, error) {
	subjects := []rbacv1.Subject{
		{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: p.id.TemplateSubject().User},
		{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: p.id.Group()},
	}
	if p.addOn.Status.KubeClientDriver == identity.DriverToken {
		// An account that somebody else made must not gain the add-on's rights.
		if subjects = nil; p.condition(wire.AddOnTokenInfrastructure).Status == metav1.ConditionTrue {
			subjects = []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: p.id.Cluster, Name: p.id.Account()}}
		}
	}
	var bindings []*rbacv1.RoleBinding
	taken := map[client.ObjectKey]int{}
	for _, permission := range permissions {
		binding := &rbacv1.RoleBinding{Subjects: slices.Clone(subjects)}
		suffix := ""
		switch current, single := permission.CurrentCluster, permission.SingleNamespace; {
		case permission.Type == addonv1alpha1.HubPermissionsBindingCurrentCluster && current != nil:
			binding.Namespace, binding.RoleRef = p.id.Cluster, rbacv1.RoleRef{Kind: "ClusterRole", Name: current.ClusterRoleName}
			p.own(binding)
		case permission.Type == addonv1alpha1.HubPermissionsBindingSingleNamespace && single != nil:
			binding.Namespace, binding.RoleRef, suffix = single.Namespace, single.RoleRef, ":cluster:"+p.id.Cluster
		default:
			return nil, fmt.Errorf("a hub permission of type %s needs the field of that name", permission.Type)
		}
		binding.RoleRef.APIGroup = rbacv1.GroupName
		binding.Name = fmt.Sprintf("open-cluster-management:%s:%s:agent%s", p.id.Name, strings.ToLower(binding.RoleRef.Kind), suffix)
		key := client.ObjectKeyFromObject(binding)
		if taken[key]++; taken[key] > 1 {
			binding.Name += ":" + strconv.Itoa(taken[key])
		}
		binding.Labels = map[string]string{bindingLabel: p.id.Name, addonv1alpha1.AddonLabelKey: p.id.Name, clusterv1.ClusterNameLabelKey: p.id.Cluster}
		bindings = append(bindings, binding)
	}
	return bindings, nil
}

// writeBindings leaves the installation with the wanted bindings and no others.
func (p *pass) writeBindings(ctx context.Context, wanted []*rbacv1.RoleBinding) error {
	var existing rbacv1.RoleBindingList
	if err := p.client.List(ctx, &existing, client.MatchingFields{byAddOn: p.key()}); err != nil {
		return err
	}
	for i := range existing.Items {
		old := &existing.Items[i]
		if !slices.ContainsFunc(wanted, func(b *rbacv1.RoleBinding) bool { return b.Namespace == old.Namespace && b.Name == old.Name }) {
			if err := p.client.Delete(ctx, old, client.Preconditions{UID: &old.UID}); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("delete RoleBinding %s/%s: %w", old.Namespace, old.Name, err)
			}
		}
	}
	for _, binding := range wanted {
		if err := p.writeBinding(ctx, binding); err != nil {
			return fmt.Errorf("write RoleBinding %s/%s: %w", binding.Namespace, binding.Name, err)
		}
	}
	return nil
}

func (p *pass) writeBinding(ctx context.Context, binding *rbacv1.RoleBinding) error {
	old, err := cached[rbacv1.RoleBinding](ctx, p.client, binding.Namespace, binding.Name)
	switch {
	case err != nil:
		return err
	case old == nil:
		return p.client.Create(ctx, binding)
	case old.RoleRef != binding.RoleRef:
		if err := p.client.Delete(ctx, binding, client.Preconditions{UID: &old.UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
		return p.client.Create(ctx, binding)
	case slices.Equal(old.Subjects, binding.Subjects) && old.Labels[bindingLabel] == p.id.Name && equality.Semantic.DeepEqual(old.OwnerReferences, binding.OwnerReferences):
		return nil
	default:
		binding.ResourceVersion = old.ResourceVersion
		return p.client.Update(ctx, binding)
	}
}

// provideAccount keeps the hub ServiceAccount of an add-on that signs in by
// token. The authorizer lets the agent ask for its tokens.
func (p *pass) provideAccount(ctx context.Context) error {
	const condition, failed = wire.AddOnTokenInfrastructure, "TokenInfrastructureApplyFailed"
	account, err := cached[corev1.ServiceAccount](ctx, p.client, p.id.Cluster, p.id.Account())
	if err != nil {
		return err
	}
	wanted := p.addOn.Status.KubeClientDriver == identity.DriverToken && slices.ContainsFunc(p.addOn.Status.Registrations, identity.SignsInToHub) &&
		p.cluster != nil && standing.Enrolled(p.cluster)
	ours := account != nil && account.Labels[identity.TokenAccountLabel] == "true"
	// A new account ends the tokens that a replaced agent holds.
	if ours && (!wanted || account.Annotations[identity.BindingKey] != string(standing.Binding(p.cluster))) {
		if err := p.client.Delete(ctx, account.DeepCopy(), client.Preconditions{UID: &account.UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
		account = nil
	}
	switch {
	case !wanted:
		meta.RemoveStatusCondition(&p.addOn.Status.Conditions, condition)
		return nil
	case account == nil:
		account = &corev1.ServiceAccount{
			Namespace: p.id.Cluster, Name: p.id.Account(),
			Labels:      map[string]string{addonv1alpha1.GroupName + "/name": p.id.Name, identity.TokenAccountLabel: "true"},
			Annotations: map[string]string{identity.BindingKey: string(standing.Binding(p.cluster))}}
		p.own(account)
		if err := p.client.Create(ctx, account); err != nil {
			return p.fault(ctx, err, condition, failed)
		}
	case !ours:
		p.set(condition, metav1.ConditionFalse, failed, fmt.Sprintf("ServiceAccount %s/%s exists and is not the add-on's: delete it.", account.Namespace, account.Name))
		return nil
	}
	p.set(condition, metav1.ConditionTrue, condition, fmt.Sprintf(wire.AddOnTokenReady, account.Namespace, account.Name, account.UID))
	return nil
}

package authorizer

import (
	"context"
	"maps"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/apis/accountv1beta1"
	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// asAddOn returns the user with its Sponsor, if it signed in with a credential
// that an agent got for an add-on. Revoked is true for the token of an account
// that is gone, which the server's token cache remembers for a while.
func (a *Authorizer) asAddOn(req *http.Request, caller user.Info) (addOn user.Info, revoked bool, err error) {
	var sponsor identity.Sponsor
	found := false
	if req.TLS != nil && len(req.TLS.PeerCertificates) > 0 && req.TLS.PeerCertificates[0].Subject.CommonName == caller.GetName() {
		sponsor, found = identity.SponsorIn(req.TLS.PeerCertificates[0])
	}
	if !found && strings.HasSuffix(caller.GetName(), identity.TokenAccountSuffix) {
		namespace, name, err := serviceaccount.SplitUsername(caller.GetName())
		if err != nil {
			return nil, false, nil
		}
		account := &corev1.ServiceAccount{}
		if err := a.reader.Get(req.Context(), client.ObjectKey{Namespace: namespace, Name: name}, account, client.UnsafeDisableDeepCopy); err != nil {
			return nil, false, client.IgnoreNotFound(err)
		}
		sponsor, found = identity.Sponsor{Cluster: namespace, Binding: identity.Binding(account.Annotations[identity.BindingKey])}, isTokenAccount(account)
		revoked = found && caller.GetUID() != string(account.UID)
	}
	if !found {
		return nil, false, nil
	}
	extra := map[string][]string{}
	maps.Copy(extra, caller.GetExtra())
	extra[identity.SponsorKey] = sponsor.Extra()
	return &user.DefaultInfo{Name: caller.GetName(), UID: caller.GetUID(), Groups: caller.GetGroups(), Extra: extra}, revoked, nil
}

func isTokenAccount(account *corev1.ServiceAccount) bool {
	return account.Labels[identity.TokenAccountLabel] == "true" && account.Annotations[identity.BindingKey] != ""
}

// clusterOf returns the cluster on whose standing the access of an agent or add-on depends.
func clusterOf(caller user.Info) (string, bool) {
	if agent, ok := identity.AgentOf(caller); ok {
		return agent.Cluster, true
	}
	sponsor, ok := identity.SponsorOf(caller)
	return sponsor.Cluster, ok
}

// mayForAddOns lists the rights of an agent that follow from objects in its
// namespace: the tokens of add-ons, and the Secrets of ManagedServiceAccounts.
func (a *Authorizer) mayForAddOns(ctx context.Context, cluster string, request authorizer.Attributes) bool {
	if request.GetNamespace() != cluster {
		return false
	}
	get := func(object client.Object) error {
		return a.reader.Get(ctx, client.ObjectKey{Namespace: cluster, Name: request.GetName()}, object, client.UnsafeDisableDeepCopy)
	}
	switch targetOf(request) {
	case target{corev1.GroupName, "serviceaccounts", "token"}:
		account := &corev1.ServiceAccount{}
		return verbIn(request, "create") && get(account) == nil && isTokenAccount(account)
	case target{accountv1beta1.GroupName, accountv1beta1.Resource, ""}:
		return request.IsReadOnly()
	case target{accountv1beta1.GroupName, accountv1beta1.Resource, "status"}:
		return verbIn(request, "update", "patch")
	case target{corev1.GroupName, "secrets", ""}:
		if verbIn(request, "create") {
			// A create has no name yet, so admission checks it.
			var accounts accountv1beta1.ManagedServiceAccountList
			return a.reader.List(ctx, &accounts, client.InNamespace(cluster), client.Limit(1), client.UnsafeDisableDeepCopy) == nil && len(accounts.Items) > 0
		}
		if !verbIn(request, "get", "update") || get(&accountv1beta1.ManagedServiceAccount{}) != nil {
			return false
		}
		secret := &corev1.Secret{}
		err := get(secret)
		return apierrors.IsNotFound(err) || (err == nil && accountv1beta1.Holds(secret))
	default:
		return false
	}
}

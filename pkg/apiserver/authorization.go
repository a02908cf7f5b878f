package apiserver

import (
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/authorization/union"
	"k8s.io/client-go/informers"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac/bootstrappolicy"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// newAuthorizer lets system:masters through, then asks about agents, then RBAC.
func newAuthorizer(factory informers.SharedInformerFactory, agents Access) (authorizer.Authorizer, authorizer.RuleResolver, error) {
	informers := factory.Rbac().V1()
	roles := rbac.New(
		&rbac.RoleGetter{Lister: informers.Roles().Lister()},
		&rbac.RoleBindingLister{Lister: informers.RoleBindings().Lister()},
		&rbac.ClusterRoleGetter{Lister: informers.ClusterRoles().Lister()},
		&rbac.ClusterRoleBindingLister{Lister: informers.ClusterRoleBindings().Lister()},
	)
	all, err := union.New(
		union.NamedAuthorizer{AuthorizerName: "privileged", Authorizer: authorizerfactory.NewPrivilegedGroups(user.SystemPrivilegedGroup)},
		union.NamedAuthorizer{AuthorizerName: "agents", Authorizer: authorizer.AuthorizerFunc(agents.Authorize)},
		union.NamedAuthorizer{AuthorizerName: "rbac", Authorizer: roles},
	)
	return all, roles, err
}

// defaultPolicy returns those of Kubernetes' default roles and bindings that
// mean something without nodes and their controllers.
func defaultPolicy() []client.Object {
	bound := []string{"cluster-admin", "system:discovery", "system:basic-user", "system:public-info-viewer", "system:monitoring", "system:service-account-issuer-discovery"}
	unbound := []string{"admin", "edit", "view", "system:aggregate-to-admin", "system:aggregate-to-edit", "system:aggregate-to-view", "system:auth-delegator"}

	var objects []client.Object
	for _, role := range bootstrappolicy.ClusterRoles() {
		if slices.Contains(bound, role.Name) || slices.Contains(unbound, role.Name) {
			objects = append(objects, &role)
		}
	}
	for _, binding := range bootstrappolicy.ClusterRoleBindings() {
		if slices.Contains(bound, binding.Name) {
			objects = append(objects, &binding)
		}
	}
	for _, role := range bootstrappolicy.NamespaceRoles()["kube-system"] {
		if role.Name == "extension-apiserver-authentication-reader" {
			objects = append(objects, &role)
		}
	}
	return objects
}

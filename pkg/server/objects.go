package server

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/authorizer"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/clustersets"
)

// seeds are the objects that exist before the hub serves its first request.
func seeds(definitions []*apiextensionsv1.CustomResourceDefinition) []client.Object {
	var objects []client.Object
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, "open-cluster-management"} {
		objects = append(objects,
			&corev1.Namespace{Name: name},
			&corev1.ServiceAccount{Namespace: name, Name: "default"})
	}
	for _, crd := range definitions {
		objects = append(objects, crd)
	}
	return slices.Concat(objects, clusterInfoAccess(), authorizer.BootstrapObjects())
}

// clusterInfoAccess lets anybody read the hub's address and CA, which a joining
// cluster checks before it shows its token.
func clusterInfoAccess() []client.Object {
	meta := metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: "controlplane:cluster-info"}
	return []client.Object{
		&rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{
			Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{bootstrapapi.ConfigMapClusterInfo},
		}}},
		&rbacv1.RoleBinding{
			ObjectMeta: meta,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
			Subjects: []rbacv1.Subject{
				{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: user.AllUnauthenticated},
				{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: user.AllAuthenticated},
			},
		},
	}
}

// createDefaultSets makes sure that a ready hub has them, where their controller would take a moment.
func createDefaultSets(ctx context.Context, hub client.Client) error {
	for _, set := range clustersets.DefaultSets() {
		err := hub.Get(ctx, client.ObjectKeyFromObject(set), set)
		if apierrors.IsNotFound(err) {
			err = client.IgnoreAlreadyExists(hub.Create(ctx, set))
		}
		if err != nil {
			return fmt.Errorf("create the cluster set %s: %w", set.GetName(), err)
		}
	}
	return nil
}

package store

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/apis/profilev1alpha1"
)

// newMapper maps the scheme's kinds in the groups that the hub serves.
func newMapper(scheme *runtime.Scheme) meta.RESTMapper {
	builtinGroups := sets.New("", "events.k8s.io", "rbac.authorization.k8s.io", "certificates.k8s.io",
		"coordination.k8s.io", "authentication.k8s.io", "authorization.k8s.io")
	clusterScoped := sets.New("Namespace", "ClusterRole", "ClusterRoleBinding", "CertificateSigningRequest",
		"TokenReview", "SubjectAccessReview", "SelfSubjectAccessReview",
		"ManagedCluster", "ManagedClusterSet", "ClusterManagementAddOn", "AddOnTemplate")

	mapper := meta.NewDefaultRESTMapper(scheme.PrioritizedVersionsAllGroups())
	for kind := range scheme.AllKnownTypes() {
		custom := strings.HasSuffix(kind.Group, ".open-cluster-management.io") || kind.Group == profilev1alpha1.GroupName
		if !custom && (!builtinGroups.Has(kind.Group) || kind.Version != "v1") {
			continue
		}
		object, _ := scheme.New(kind) // the scheme has just listed it
		if _, named := object.(client.Object); !named {
			continue
		}
		scope := meta.RESTScopeNamespace
		if clusterScoped.Has(kind.Kind) {
			scope = meta.RESTScopeRoot
		}
		mapper.Add(kind, scope)
	}
	return mapper
}

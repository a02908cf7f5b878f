// Package store is the hub's view of its own data: one scheme and one cache,
// shared by controllers, admission and the authorizer.
package store

import (
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	addonv1beta1 "open-cluster-management.io/api/addon/v1beta1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/multicluster-controlplane/controlplane/pkg/apis/accountv1beta1"
	"github.com/multicluster-controlplane/controlplane/pkg/apis/profilev1alpha1"
)

// NewScheme returns a scheme with the built-in and the OCM kinds.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(
		clientgoscheme.AddToScheme,
		accountv1beta1.Install,
		profilev1alpha1.Install,
		addonv1alpha1.Install,
		addonv1beta1.Install,
		clusterv1.Install,
		clusterv1alpha1.Install,
		clusterv1beta1.Install,
		clusterv1beta2.Install,
		workv1.Install,
		workv1alpha1.Install,
	)
	utilruntime.Must(builder.AddToScheme(scheme))
	return scheme
}

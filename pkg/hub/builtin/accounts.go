package builtin

import (
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	coreinformers "k8s.io/client-go/informers/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

// withoutClusterNamespaces keeps the default service account out of the
// clusters' namespaces: no pod would use it, and it costs a write per join.
type withoutClusterNamespaces struct {
	coreinformers.NamespaceInformer
}

func (i withoutClusterNamespaces) Lister() corelisters.NamespaceLister {
	return otherNamespaces{i.NamespaceInformer.Lister()}
}

type otherNamespaces struct{ corelisters.NamespaceLister }

func (l otherNamespaces) Get(name string) (*corev1.Namespace, error) {
	namespace, err := l.NamespaceLister.Get(name)
	if err == nil && namespace.Labels[clusterv1.ClusterNameLabelKey] == name {
		return nil, apierrors.NewNotFound(corev1.Resource("namespaces"), name)
	}
	return namespace, err
}

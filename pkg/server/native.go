package server

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/cache"

	"github.com/multicluster-controlplane/controlplane/pkg/apiserver/native"
	"github.com/multicluster-controlplane/controlplane/pkg/crds"
	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// nativeKinds are served without the CRD handler.
type nativeKinds []*native.Resource

func nativeResources(definitions []*apiextensionsv1.CustomResourceDefinition) (nativeKinds, error) {
	var resources nativeKinds
	for _, crd := range definitions {
		if prototype, hot := crds.HotKinds()[crd.Spec.Names.Kind]; hot {
			resource, err := native.New(crd, prototype)
			if err != nil {
				return nil, err
			}
			resources = append(resources, resource)
		}
	}
	return resources, nil
}

func (n nativeKinds) source(kind runtime.Object) (cache.ListerWatcher, bool) {
	for _, resource := range n {
		if resource.Serves(kind) {
			return resource.ListWatch(), true
		}
	}
	return nil, false
}

// isMachine picks the hub, agents and joiners, none of which uses server-side apply.
func isMachine(caller user.Info) bool {
	_, agent := identity.AgentOf(caller)
	_, joiner := identity.JoinerOf(caller)
	return agent || joiner || identity.IsHub(caller)
}

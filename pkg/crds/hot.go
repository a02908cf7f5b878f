package crds

import (
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// HotKinds returns, with their Go types, the kinds whose number or size grows
// with the fleet. The hub serves them natively.
func HotKinds() map[string]client.Object {
	return map[string]client.Object{
		"ManagedCluster":    &clusterv1.ManagedCluster{},
		"ManifestWork":      &workv1.ManifestWork{},
		"Placement":         &clusterv1beta1.Placement{},
		"PlacementDecision": &clusterv1beta1.PlacementDecision{},
	}
}

package rollout

import (
	"slices"

	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
)

// IsMassRemoval reports whether taking a workload from that many of its
// clusters needs a confirmation: all of them, or more than half and more than five.
func IsMassRemoval(removed, total int) bool {
	return removed > 0 && (removed >= total || (removed > 5 && 2*removed > total))
}

// Leaver is a cluster that has a workload, is not in a Placement's decisions,
// and would pass its filters but for the hub's own health taints.
type Leaver struct {
	Name string
	// Outages holds its health taints. It is empty once the cluster is back.
	Outages []clusterv1.Taint
}

// Outages returns the taints with which the hub marks an unreachable or
// unavailable cluster.
func Outages(cluster *clusterv1.ManagedCluster) []clusterv1.Taint {
	var outages []clusterv1.Taint
	for _, taint := range cluster.Spec.Taints {
		if taint.Key == clusterv1.ManagedClusterTaintUnreachable || taint.Key == clusterv1.ManagedClusterTaintUnavailable {
			outages = append(outages, taint)
		}
	}
	return outages
}

// Retain returns the leavers that keep the workload. Of the Placement's
// selected clusters, unserved do not have the workload yet.
//
// A Placement with numberOfClusters moves the workload, so a leaver keeps it
// only while nobody has taken its place. Otherwise it keeps it, unless a
// toleration with seconds asks for eviction.
func Retain(spec *clusterv1beta1.PlacementSpec, selected, unserved int, leavers []Leaver) []Leaver {
	if spec.NumberOfClusters != nil {
		vacancies := int(*spec.NumberOfClusters) - selected + unserved
		return leavers[:min(max(vacancies, 0), len(leavers))]
	}
	return slices.DeleteFunc(slices.Clone(leavers), func(leaver Leaver) bool {
		return slices.ContainsFunc(leaver.Outages, func(taint clusterv1.Taint) bool { return evicts(spec.Tolerations, taint) })
	})
}

func evicts(tolerations []clusterv1beta1.Toleration, taint clusterv1.Taint) bool {
	return slices.ContainsFunc(tolerations, func(t clusterv1beta1.Toleration) bool {
		return t.TolerationSeconds != nil &&
			(t.Key == "" || t.Key == taint.Key) &&
			(t.Effect == "" || t.Effect == taint.Effect) &&
			(t.Operator == clusterv1beta1.TolerationOpExists || t.Value == taint.Value)
	})
}

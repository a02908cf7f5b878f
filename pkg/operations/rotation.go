package operations

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// movedAnnotation holds the ID of the rotation that, by an administrator's word, a cluster has followed.
const movedAnnotation = wire.Prefix + "ca-rotation"

// Dependent is a cluster that still needs the old CAs.
type Dependent struct {
	Cluster string `json:"cluster"`
	Reason  string `json:"reason"`
}

// Dependents returns, by name, the clusters that have not followed a rotation.
func Dependents(clusters []clusterv1.ManagedCluster, rotationID string) []Dependent {
	waiting := []Dependent{}
	for i := range clusters {
		cluster := &clusters[i]
		if !standing.Enrolled(cluster) || cluster.Annotations[movedAnnotation] == rotationID || claim(cluster, wire.RotationClaim) == rotationID {
			continue
		}
		reason := "its agent follows with its next heartbeat"
		switch {
		case claim(cluster, standing.AgentClaim) == "" && cluster.Status.Version.Kubernetes != "":
			reason = fmt.Sprintf("a stock agent pins the old CA: join it again with a new bootstrap kubeconfig, then run 'controlplane certs rotate-ca --moved %s'", cluster.Name)
		case !cluster.Spec.HubAcceptsClient:
			reason = "it is not accepted: accept it and its agent follows, or remove it"
		case standing.Availability(cluster) == metav1.ConditionUnknown:
			reason = "it is offline: its agent follows when it returns"
		}
		waiting = append(waiting, Dependent{Cluster: cluster.Name, Reason: reason})
	}
	slices.SortFunc(waiting, func(a, b Dependent) int { return cmp.Compare(a.Cluster, b.Cluster) })
	return waiting
}

func claim(cluster *clusterv1.ManagedCluster, name string) string {
	for _, claim := range cluster.Status.ClusterClaims {
		if claim.Name == name {
			return claim.Value
		}
	}
	return ""
}

// MarkMoved records that a cluster whose agent cannot say so has followed a rotation.
func MarkMoved(ctx context.Context, hub client.Client, name, rotationID string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, movedAnnotation, rotationID)
	return hub.Patch(ctx, &clusterv1.ManagedCluster{Name: name}, client.RawPatch(types.MergePatchType, patch))
}

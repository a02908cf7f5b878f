package fleet

import (
	"cmp"
	"fmt"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

func summarizeCluster(cluster *clusterv1.ManagedCluster, joinerWaits bool) *Cluster {
	state, why := stateOf(cluster)
	summary := &Cluster{
		Name: cluster.Name, State: state, Created: cluster.CreationTimestamp.UTC(),
		Set: cluster.Labels[clusterv1beta2.ClusterSetLabel], Kubernetes: cluster.Status.Version.Kubernetes, Agent: agentOf(cluster),
	}
	// The request of a waiting joiner says better what it waits for.
	if explained := joinerWaits && (state == Pending || state == Joining); why != "" && !explained {
		summary.Problems = append(summary.Problems, Problem{Reason: string(state), Message: why})
	}
	for _, condition := range cluster.Status.Conditions {
		if needsAttention(condition) {
			summary.Problems = append(summary.Problems, Problem{Reason: condition.Reason, Message: condition.Message})
		}
	}
	for _, namespace := range cluster.Status.ManagedNamespaces {
		for _, condition := range namespace.Conditions {
			if condition.Status == metav1.ConditionFalse {
				summary.Problems = append(summary.Problems, Problem{Object: "namespace " + namespace.Name, Reason: condition.Reason, Message: condition.Message})
			}
		}
	}
	if state != Removing && standing.Marked(cluster, standing.KeepWorkloadsAnnotation) {
		summary.Problems = append(summary.Problems, Problem{
			Reason:  "RemovalUnfinished",
			Message: fmt.Sprintf("Deleted works leave their objects behind: finish the removal, or drop the annotation %s.", standing.KeepWorkloadsAnnotation),
		})
	}
	return summary
}

// stateOf returns the state and, unless all is well, the reason for it.
func stateOf(cluster *clusterv1.ManagedCluster) (State, string) {
	find := func(conditionType string) *metav1.Condition {
		return meta.FindStatusCondition(cluster.Status.Conditions, conditionType)
	}
	accepted, available := find(clusterv1.ManagedClusterConditionHubAccepted), find(clusterv1.ManagedClusterConditionAvailable)
	joined := meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ManagedClusterConditionJoined)
	switch {
	case cluster.DeletionTimestamp != nil:
		if deleting := find(clusterv1.ManagedClusterConditionDeleting); deleting != nil && deleting.Status != metav1.ConditionTrue {
			return Removing, deleting.Message
		}
		return Removing, fmt.Sprintf("Waiting for the finalizers %s.", strings.Join(cluster.Finalizers, ", "))
	case standing.Denied(cluster):
		return Denied, fmt.Sprintf("It has no access; 'controlplane accept %s' lets it in.", cluster.Name)
	case !cluster.Spec.HubAcceptsClient:
		return Pending, fmt.Sprintf("It is not accepted, and no agent asks to join: start one, then run 'controlplane accept %s'.", cluster.Name)
	case accepted != nil && accepted.Reason == "Error":
		return Joining, "The hub cannot prepare it: " + accepted.Message
	case available != nil && available.Status == metav1.ConditionTrue:
		return Available, ""
	case available != nil && available.Status == metav1.ConditionFalse:
		return Unavailable, cmp.Or(available.Message, "Its agent reports it as unavailable, and gives no cause.")
	case available != nil && joined:
		return Offline, cmp.Or(available.Message, "Its state is unknown, and no cause is given.")
	case standing.Enrolled(cluster):
		return Joining, "Its agent is let in, but has not reported yet; if that lasts, see the agent's log."
	default:
		return Joining, fmt.Sprintf("It is accepted, but no agent has joined; 'controlplane token create --cluster-name %s --auto-approve' prints the command.", cluster.Name)
	}
}

func needsAttention(condition metav1.Condition) bool {
	switch condition.Type {
	case clusterv1.ManagedClusterConditionClockSynced, standing.CertificateRotatedCondition:
		return condition.Status == metav1.ConditionFalse
	case wire.ClusterWorksRetained:
		return condition.Status == metav1.ConditionTrue
	default:
		return false
	}
}

func agentOf(cluster *clusterv1.ManagedCluster) string {
	for _, claim := range cluster.Status.ClusterClaims {
		if claim.Name == standing.AgentClaim {
			return claim.Value
		}
	}
	// Both agents report their claims along with the version.
	if cluster.Status.Version.Kubernetes != "" {
		return StockAgent
	}
	return ""
}

func requestProblem(csr *certificatesv1.CertificateSigningRequest) Problem {
	problem := Problem{
		Object: fmt.Sprintf("request %s from %s", csr.Name, csr.Spec.Username),
		Reason: "Unanswered", Message: "The hub has not answered it yet.",
	}
	if held := standing.RequestCondition(csr, wire.CSRHeld); held != nil {
		problem.Reason, problem.Message = held.Reason, held.Message
	}
	return problem
}

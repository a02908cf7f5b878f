package authorizer

import (
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/membership"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const csrResource = "certificatesigningrequests"

type target struct{ group, resource, subresource string }

func targetOf(request authorizer.Attributes) target {
	return target{request.GetAPIGroup(), request.GetResource(), request.GetSubresource()}
}

func verbIn(request authorizer.Attributes, verbs ...string) bool {
	return slices.Contains(verbs, request.GetVerb())
}

// agentMay lists the rights of an accepted cluster's agent.
func agentMay(cluster string, request authorizer.Attributes) bool {
	ownName := request.GetName() == cluster
	ownNamespace := request.GetNamespace() == cluster
	reads, edits := request.IsReadOnly(), verbIn(request, "update", "patch")

	switch targetOf(request) {
	case target{coordinationv1.GroupName, "leases", ""}:
		return ownNamespace && request.GetName() == standing.LeaseName && (reads || edits)
	case target{workv1.GroupName, "manifestworks", ""}:
		return ownNamespace && (reads || edits)
	case target{workv1.GroupName, "manifestworks", "status"}, target{addonv1alpha1.GroupName, "managedclusteraddons", "status"}:
		return ownNamespace && edits
	case target{addonv1alpha1.GroupName, "managedclusteraddons", ""}:
		return ownNamespace && reads
	case target{corev1.GroupName, "events", ""}, target{eventsv1.GroupName, "events", ""}:
		return ownNamespace && (edits || verbIn(request, "create"))
	case target{clusterv1.GroupName, "managedclusters", ""}:
		// The stock operator insists on update; admission lets it change nothing.
		return ownName && (reads || verbIn(request, "update"))
	case target{clusterv1.GroupName, "managedclusters", "status"}:
		return ownName && edits
	case target{clusterv1.GroupName, "managedclusters", standing.TunnelSubresource}:
		return ownName && verbIn(request, "get", "create")
	case target{certificatesv1.GroupName, csrResource, ""}:
		// Access reviews carry no selector, so Filter narrows the reads.
		return reads || verbIn(request, "create")
	case target{standing.RegisterGroup, "managedclusters", "clientcertificates"}:
		return verbIn(request, "renew")
	default:
		return false
	}
}

// joinerMay lists the rights of a credential for joining clusters.
func joinerMay(joiner identity.Joiner, request authorizer.Attributes) bool {
	name := request.GetName()

	switch targetOf(request) {
	case target{corev1.GroupName, "configmaps", ""}:
		return verbIn(request, "get") && request.GetNamespace() == metav1.NamespacePublic && (name == "cluster-info" || name == "kube-root-ca.crt")
	case target{certificatesv1.GroupName, csrResource, ""}:
		return request.IsReadOnly() || verbIn(request, "create")
	case target{clusterv1.GroupName, "managedclusters", ""}:
		if name == "" {
			// A get with no name occurs only in access reviews.
			return verbIn(request, "create", "get")
		}
		return joiner.MayJoin(name) && (request.IsReadOnly() || verbIn(request, "create"))
	case target{clusterv1.GroupName, "managedclustersets", "join"}:
		return verbIn(request, "create") && name == membership.DefaultSet
	default:
		return false
	}
}

// Package authorizer decides what agents and joiners may do, from their names
// and one cached object, so the cost does not grow with the fleet and there are
// no RBAC objects per cluster.
//
// An agent has access while its certificate belongs to the current enrollment
// of its cluster (else 401) and the cluster is accepted (else 403). It may then
// do what agentMay lists; a joiner may do what joinerMay lists. Everything else
// is left to RBAC. Admission limits which fields their writes may change.
//
// An add-on gets its rights from RBAC, and has access only while its agent does.
package authorizer

import (
	"context"
	"errors"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

var (
	errRevoked     = errors.New("the cluster was removed, or another agent replaced this one: join again with a new token")
	errNotAccepted = errors.New("the hub does not accept this cluster: an administrator can let it in with 'controlplane accept'")
)

// Authorizer is the Kubernetes authorizer for agents and joiners.
type Authorizer struct {
	reader  client.Reader
	watches watches
}

var _ authorizer.Authorizer = (*Authorizer)(nil)

// New returns an Authorizer that reads from the hub's cache.
func New(reader client.Reader) *Authorizer {
	return &Authorizer{reader: reader}
}

// Authorize implements authorizer.Authorizer.
func (a *Authorizer) Authorize(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	if !request.IsResourceRequest() {
		return authorizer.DecisionNoOpinion, "", nil
	}
	if agent, ok := identity.AgentOf(request.GetUser()); ok {
		return a.authorizeAgent(ctx, agent, request)
	}
	if sponsor, ok := identity.SponsorOf(request.GetUser()); ok && !asksAboutItself(request) {
		if err := a.checkAccess(ctx, sponsor.Cluster, request.GetUser()); err != nil {
			return authorizer.DecisionDeny, err.Error(), nil
		}
	}
	if joiner, ok := identity.JoinerOf(request.GetUser()); ok {
		if joinerMay(joiner, request) {
			return authorizer.DecisionAllow, "", nil
		}
		if joiner.Cluster != "" {
			return authorizer.DecisionNoOpinion, fmt.Sprintf("this token can only join the cluster %q", joiner.Cluster), nil
		}
	}
	return authorizer.DecisionNoOpinion, "", nil
}

// ConditionsAwareAuthorize implements authorizer.Authorizer.
func (a *Authorizer) ConditionsAwareAuthorize(ctx context.Context, request authorizer.Attributes) authorizer.ConditionsAwareDecision {
	return authorizer.ConditionsAwareDecisionFromParts(a.Authorize(ctx, request))
}

// EvaluateConditions implements authorizer.Authorizer; no decision has conditions.
func (a *Authorizer) EvaluateConditions(context.Context, authorizer.ConditionsAwareDecision, authorizer.ConditionsData) (authorizer.Decision, string, error) {
	return authorizer.DecisionDeny, "", authorizer.ErrorConditionEvaluationNotSupported
}

func (a *Authorizer) authorizeAgent(ctx context.Context, agent identity.Agent, request authorizer.Attributes) (authorizer.Decision, string, error) {
	if asksAboutItself(request) {
		return authorizer.DecisionNoOpinion, "", nil
	}
	// Deny is final, so that no role binding outlives a denial or a removal.
	switch err := a.checkAccess(ctx, agent.Cluster, request.GetUser()); {
	case errors.Is(err, errRevoked), errors.Is(err, errNotAccepted):
		return authorizer.DecisionDeny, err.Error(), nil
	case err != nil:
		return authorizer.DecisionDeny, "", err
	case agentMay(agent.Cluster, request), a.mayForAddOns(ctx, agent.Cluster, request):
		return authorizer.DecisionAllow, "", nil
	default:
		return authorizer.DecisionNoOpinion, "", nil
	}
}

func asksAboutItself(request authorizer.Attributes) bool {
	switch request.GetAPIGroup() {
	case authorizationv1.GroupName:
		return request.GetResource() == "selfsubjectaccessreviews"
	case authenticationv1.GroupName:
		return request.GetResource() == "selfsubjectreviews"
	default:
		return false
	}
}

// checkAccess returns nil if the agent of the named cluster has access now.
func (a *Authorizer) checkAccess(ctx context.Context, name string, agent user.Info) error {
	cluster := &clusterv1.ManagedCluster{}
	err := a.reader.Get(ctx, client.ObjectKey{Name: name}, cluster, client.UnsafeDisableDeepCopy)
	if apierrors.IsNotFound(err) {
		return errRevoked
	}
	if err != nil {
		return fmt.Errorf("look up cluster %q: %w", name, err)
	}
	return access(cluster, agent)
}

func access(cluster *clusterv1.ManagedCluster, agent user.Info) error {
	// An agent that signed in always has a binding. One without is the subject
	// of an access review, or is impersonated by somebody who may do so.
	if binding := agent.GetExtra()[identity.BindingKey]; len(binding) > 0 && !standing.Binding(cluster).Matches(identity.Binding(binding[0])) {
		return errRevoked
	}
	if sponsor, ok := identity.SponsorOf(agent); ok && !standing.Binding(cluster).Matches(sponsor.Binding) {
		return errRevoked
	}
	if !cluster.Spec.HubAcceptsClient {
		return errNotAccepted
	}
	return nil
}

// BootstrapObjects returns what must exist for `clusteradm get token`. The
// account needs no role: its rights are those of any joiner.
func BootstrapObjects() []client.Object {
	return []client.Object{&corev1.ServiceAccount{
		APIVersion: "v1", Kind: "ServiceAccount",
		Namespace: identity.BootstrapNamespace, Name: identity.BootstrapAccount,
	}}
}

package apiserver

import (
	"context"
	"slices"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	flowcontrolbootstrap "k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"
	"k8s.io/apiserver/pkg/util/flowcontrol"
	"k8s.io/apiserver/pkg/util/flowcontrol/fairqueuing"
	flowcontrolrequest "k8s.io/apiserver/pkg/util/flowcontrol/request"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const agentLevel = "cluster-agents"

// flowControl returns Kubernetes' default classes, and one for the fleet.
// Agents share few enough seats that a rollout or a reconnect leaves CPU for the
// rest, and are queued by agent, so that a noisy one delays only itself.
func flowControl() []client.Object {
	var objects []client.Object
	for _, level := range slices.Concat(flowcontrolbootstrap.MandatoryPriorityLevelConfigurations, flowcontrolbootstrap.SuggestedPriorityLevelConfigurations) {
		objects = append(objects, level)
	}
	for _, flow := range slices.Concat(flowcontrolbootstrap.MandatoryFlowSchemas, flowcontrolbootstrap.SuggestedFlowSchemas) {
		objects = append(objects, flow)
	}
	return append(objects, priorityLevel(agentLevel, 15), flowSchema(agentLevel, 460, identity.AgentsGroup, wire.BootstrapGroup))
}

func priorityLevel(name string, shares int32) client.Object {
	return &flowcontrolv1.PriorityLevelConfiguration{Name: name, Spec: flowcontrolv1.PriorityLevelConfigurationSpec{
		Type: flowcontrolv1.PriorityLevelEnablementLimited,
		Limited: &flowcontrolv1.LimitedPriorityLevelConfiguration{
			NominalConcurrencyShares: &shares, LendablePercent: new(int32(0)), BorrowingLimitPercent: new(int32(100)),
			LimitResponse: flowcontrolv1.LimitResponse{
				Type:    flowcontrolv1.LimitResponseTypeQueue,
				Queuing: &flowcontrolv1.QueuingConfiguration{Queues: 64, HandSize: 4, QueueLengthLimit: 200},
			},
		},
	}}
}

func flowSchema(level string, precedence int32, groups ...string) client.Object {
	all := []string{"*"}
	rule := flowcontrolv1.PolicyRulesWithSubjects{ResourceRules: []flowcontrolv1.ResourcePolicyRule{
		{Verbs: all, APIGroups: all, Resources: all, ClusterScope: true, Namespaces: all},
	}}
	for _, group := range groups {
		rule.Subjects = append(rule.Subjects, flowcontrolv1.Subject{Kind: flowcontrolv1.SubjectKindGroup, Group: &flowcontrolv1.GroupSubject{Name: group}})
	}
	return &flowcontrolv1.FlowSchema{Name: level, Spec: flowcontrolv1.FlowSchemaSpec{
		PriorityLevelConfiguration: flowcontrolv1.PriorityLevelConfigurationReference{Name: level},
		MatchingPrecedence:         precedence,
		DistinguisherMethod:        &flowcontrolv1.FlowDistinguisherMethod{Type: flowcontrolv1.FlowDistinguisherMethodByUserType},
		Rules:                      []flowcontrolv1.PolicyRulesWithSubjects{rule},
	}}
}

// fleetFlowControl charges an agent's request one seat. Kubernetes prices a
// read by the size of the whole resource and a write by all of its watchers,
// while an agent reaches only its own few objects, through indexes.
type fleetFlowControl struct{ flowcontrol.Interface }

func (f fleetFlowControl) Handle(ctx context.Context, request flowcontrol.RequestDigest,
	note func(*flowcontrolv1.FlowSchema, *flowcontrolv1.PriorityLevelConfiguration, string),
	estimate func() flowcontrolrequest.WorkEstimate, queued fairqueuing.QueueNoteFn, execute func(),
) {
	_, agent := identity.AgentOf(request.User)
	if _, joiner := identity.JoinerOf(request.User); agent || joiner {
		estimate = func() flowcontrolrequest.WorkEstimate { return flowcontrolrequest.WorkEstimate{InitialSeats: 1} }
	}
	f.Interface.Handle(ctx, request, note, estimate, queued, execute)
}

package observe

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/lru"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/expr"
)

const (
	cachedPrograms = 128

	// invalidRules is the condition that stands in for rules whose own type the
	// hub would refuse, and with it the whole status.
	invalidRules = "ConditionRules"
)

// programs compiles each expression once, and builds no environment until then.
type programs struct {
	env   func() (*cel.Env, error)
	cache *lru.Cache
}

type compiled struct {
	program *expr.Program
	err     error
}

func newPrograms() *programs {
	return &programs{cache: lru.New(cachedPrograms), env: sync.OnceValues(func() (*cel.Env, error) {
		return expr.NewEnv(cel.Variable("object", cel.DynType), cel.Variable("result", cel.BoolType),
			cel.Function("hasConditions", cel.Overload("has_conditions", []*cel.Type{cel.DynType}, cel.BoolType, cel.UnaryBinding(hasConditions))))
	})}
}

func hasConditions(status ref.Val) ref.Val {
	fields, isMap := status.(traits.Mapper)
	if !isMap {
		return types.False
	}
	conditions, _ := fields.Find(types.String("conditions"))
	list, isList := conditions.(traits.Lister)
	return types.Bool(isList && list.Size() != types.IntZero)
}

func (p *programs) compile(source string) (*expr.Program, error) {
	cached, _ := p.cache.Get(source)
	result, found := cached.(compiled)
	if !found {
		env, err := p.env()
		if err != nil {
			return nil, err
		}
		result.program, result.err = expr.Compile(env, source)
		p.cache.Add(source, result)
	}
	return result.program, result.err
}

// RuleTypes returns the condition types that rules yield for an object of a kind.
func RuleTypes(kind schema.GroupKind, rules []workv1.ConditionRule) []string {
	var yielded []string
	for _, rule := range rules {
		if settable(rule.Condition) && yields(kind.String(), rule) {
			yielded = append(yielded, rule.Condition)
		}
	}
	return yielded
}

func settable(conditionType string) bool {
	return len(validation.IsQualifiedName(conditionType)) == 0 && conditionType != workv1.ManifestApplied
}

func yields(kind string, rule workv1.ConditionRule) bool {
	return rule.Type != workv1.WellKnownConditionsType || rule.Condition == workv1.ManifestComplete && (kind == "Job.batch" || kind == "Pod")
}

func (p *programs) evaluate(ctx context.Context, object *unstructured.Unstructured, rules []workv1.ConditionRule) []metav1.Condition {
	var conditions []metav1.Condition
	var budget expr.Budget
	for _, rule := range rules {
		switch {
		case !yields(groupKind(object), rule):
		case settable(rule.Condition):
			conditions = append(conditions, p.evaluateRule(ctx, object, rule, &budget))
		default:
			conditions = append(conditions, metav1.Condition{Type: invalidRules, Status: metav1.ConditionUnknown, Reason: workv1.ConditionRuleInvalid,
				Message: fmt.Sprintf("A rule cannot set the condition %q", rule.Condition)})
		}
	}
	return conditions
}

func (p *programs) evaluateRule(ctx context.Context, object *unstructured.Unstructured, rule workv1.ConditionRule, budget *expr.Budget) metav1.Condition {
	condition := metav1.Condition{Type: rule.Condition, Status: metav1.ConditionFalse, Reason: workv1.ConditionRuleEvaluated}
	variables := map[string]any{"object": object.Object}
	var holds bool
	var err error
	switch rule.Type {
	case workv1.WellKnownConditionsType:
		holds = finished(object)
	case workv1.CelConditionExpressionsType:
		holds, err = p.allHold(ctx, rule.CelExpressions, variables, budget)
	default:
		condition.Status, condition.Reason = metav1.ConditionUnknown, workv1.ConditionRuleInvalid
		condition.Message = fmt.Sprintf("This agent does not know the rule type %q", rule.Type)
		return condition
	}
	if err != nil {
		condition.Reason, condition.Message = workv1.ConditionRuleExpressionError, err.Error()
		return condition
	}
	if holds {
		condition.Status = metav1.ConditionTrue
	}
	variables["result"] = holds
	if condition.Message, err = p.message(ctx, rule, holds, variables, budget); err != nil {
		condition.Message = "messageExpression: " + err.Error()
	}
	return condition
}

func (p *programs) allHold(ctx context.Context, sources []string, variables map[string]any, budget *expr.Budget) (bool, error) {
	if len(sources) == 0 {
		return false, errors.New("the rule has no celExpressions")
	}
	for _, source := range sources {
		program, err := p.compile(source)
		if err != nil {
			return false, err
		}
		if holds, err := program.EvalBool(ctx, variables, budget); !holds {
			return false, err
		}
	}
	return true, nil
}

func (p *programs) message(ctx context.Context, rule workv1.ConditionRule, holds bool, variables map[string]any, budget *expr.Budget) (string, error) {
	if rule.MessageExpression != "" {
		program, err := p.compile(rule.MessageExpression)
		if err != nil {
			return "", err
		}
		value, err := program.Eval(ctx, variables, budget)
		if err != nil {
			return "", err
		}
		text, ok := value.Value().(string)
		if !ok {
			return "", fmt.Errorf("the expression must give a string, not %s", value.Type().TypeName())
		}
		if strings.TrimSpace(text) != "" {
			return text, nil
		}
	}
	switch {
	case rule.Message != "":
		return rule.Message, nil
	case holds:
		return "Manifest is " + rule.Condition, nil
	default:
		return "Manifest is not " + rule.Condition, nil
	}
}

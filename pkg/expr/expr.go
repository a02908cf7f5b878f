// Package expr compiles and runs the CEL expressions that users write in OCM
// objects, within the cost limits that Kubernetes sets for its own.
package expr

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/ext"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/library"
)

// ErrBudgetSpent means that the expressions sharing a Budget cost too much together.
var ErrBudgetSpent = fmt.Errorf("the expressions together exceed the cost limit of %d", celconfig.RuntimeCELCostBudget)

// NewEnv returns an environment with the libraries that OCM offers in every
// expression, extended by opts.
func NewEnv(opts ...cel.EnvOption) (*cel.Env, error) {
	return cel.NewEnv(append([]cel.EnvOption{
		cel.OptionalTypes(),
		ext.Strings(),
		library.Lists(),
		library.Regex(),
		library.URLs(),
		library.Quantity(),
		library.IP(),
		library.CIDR(),
		library.Format(),
		library.SemverLib(library.SemverVersion(1)),
	}, opts...)...)
}

// Program is a compiled expression. It is safe for concurrent use.
type Program struct {
	program cel.Program
	// OutputType is the type that the checker inferred, which may be dyn.
	OutputType *cel.Type
}

// Compile checks source. One run of the result may cost at most 1,000,000.
func Compile(env *cel.Env, source string, opts ...cel.ProgramOption) (*Program, error) {
	ast, issues := env.Compile(source)
	if err := issues.Err(); err != nil {
		return nil, err
	}
	program, err := env.Program(ast, append([]cel.ProgramOption{
		cel.CostLimit(celconfig.PerCallLimit),
		cel.CostTracking(&library.CostEstimator{}),
		cel.InterruptCheckFrequency(celconfig.CheckFrequency),
	}, opts...)...)
	if err != nil {
		return nil, err
	}
	return &Program{program: program, OutputType: ast.OutputType()}, nil
}

// Budget limits a group of runs to a cost of 10,000,000. The zero value is unspent.
type Budget struct{ spent uint64 }

// Eval runs the program with the given variables and charges its cost to budget.
func (p *Program) Eval(ctx context.Context, variables map[string]any, budget *Budget) (ref.Val, error) {
	if budget.spent > celconfig.RuntimeCELCostBudget {
		return nil, ErrBudgetSpent
	}
	value, details, err := p.program.ContextEval(ctx, variables)
	if cost := details.ActualCost(); cost != nil {
		budget.spent += *cost
	}
	if err != nil {
		return nil, err
	}
	if budget.spent > celconfig.RuntimeCELCostBudget {
		return nil, ErrBudgetSpent
	}
	return value, nil
}

// EvalBool is Eval for an expression that must give true or false.
func (p *Program) EvalBool(ctx context.Context, variables map[string]any, budget *Budget) (bool, error) {
	value, err := p.Eval(ctx, variables, budget)
	if err != nil {
		return false, err
	}
	result, ok := value.Value().(bool)
	if !ok {
		return false, errors.New("the expression must give a bool, not " + value.Type().TypeName())
	}
	return result, nil
}

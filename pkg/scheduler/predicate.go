package scheduler

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/expr"
)

type predicate struct {
	selector
	expressions []expression
}

// match is the outcome of all predicates on one cluster. With err set, it is
// unknown whether the cluster matches.
type match struct {
	ok bool
	// predicate is the number, from 1, of the predicate that matched.
	predicate int
	err       error
}

// Memo remembers what CEL expressions gave for each revision of a cluster, so
// that a change to one cluster costs one evaluation. It serves one Rules and
// one call at a time. The zero value is empty.
type Memo struct{ matches map[string]remembered }

type remembered struct {
	revision uint64
	match
}

func (r *Rules) compilePredicates(specs []clusterv1beta1.ClusterPredicate, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, spec := range specs {
		required, path := spec.RequiredClusterSelector, path.Index(i).Child("requiredClusterSelector")
		static, faults := r.compileSelector(required.LabelSelector, required.ClaimSelector, path)
		errs = append(errs, faults...)
		compiled := predicate{selector: static}
		for j, source := range required.CelSelector.CelExpressions {
			expression, err := compileExpression(source, &r.reads)
			if err != nil {
				errs = append(errs, field.Invalid(path.Child("celSelector", "celExpressions").Index(j), shorten(source, 200), err.Error()))
			}
			compiled.expressions = append(compiled.expressions, expression)
		}
		r.predicates = append(r.predicates, compiled)
	}
	return errs
}

// mayMatch runs the predicates without their CEL expressions.
func (r *Rules) mayMatch(c *Cluster) bool {
	for i := range r.predicates {
		if r.predicates[i].matches(c) {
			return true
		}
	}
	return len(r.predicates) == 0
}

func (r *Rules) matchWithMemo(ctx context.Context, c *Cluster, memo *Memo) match {
	if memo == nil || r.reads.cel == 0 || !r.mayMatch(c) {
		return r.match(ctx, c)
	}
	if known, found := memo.matches[c.Name]; found && known.revision == c.Revision {
		return known.match
	}
	outcome := r.match(ctx, c)
	if ctx.Err() == nil {
		if memo.matches == nil {
			memo.matches = map[string]remembered{}
		}
		memo.matches[c.Name] = remembered{c.Revision, outcome}
	}
	return outcome
}

func (r *Rules) match(ctx context.Context, c *Cluster) match {
	outcome := match{ok: len(r.predicates) == 0}
	var variables map[string]any
	for i := range r.predicates {
		p := &r.predicates[i]
		if !p.matches(c) {
			continue
		}
		if len(p.expressions) > 0 && variables == nil {
			variables = celVariables(c, r.reads.cel)
		}
		unmet, err := p.evaluate(ctx, variables)
		if unmet == nil && err == nil {
			return match{ok: true, predicate: i + 1}
		}
		if outcome.err == nil {
			outcome.err = err
		}
	}
	return outcome
}

// evaluate returns the first false expression or else the first error: as in
// CEL's own "and", one false operand settles the matter.
func (p *predicate) evaluate(ctx context.Context, variables map[string]any) (*expression, error) {
	var budget expr.Budget
	var failure error
	for i := range p.expressions {
		e := &p.expressions[i]
		ok, err := e.program.EvalBool(ctx, variables, &budget)
		if err == nil && !ok {
			return e, nil
		}
		if err != nil && failure == nil {
			failure = fmt.Errorf("`%s` failed: %s", e.summary, shorten(err.Error(), 200))
		}
	}
	return nil, failure
}

// mismatch says of each predicate why it does not match c.
func (r *Rules) mismatch(ctx context.Context, c *Cluster) string {
	reasons := make([]string, len(r.predicates))
	for i := range r.predicates {
		p := &r.predicates[i]
		reasons[i] = p.mismatch(c)
		if reasons[i] == "" {
			if unmet, _ := p.evaluate(ctx, celVariables(c, r.reads.cel)); unmet != nil {
				reasons[i] = fmt.Sprintf("`%s` is false", unmet.summary)
			}
		}
		if len(r.predicates) > 1 {
			reasons[i] = fmt.Sprintf("predicate %d: %s", i+1, reasons[i])
		}
	}
	return strings.Join(reasons, "; ")
}

package scheduler

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/multicluster-controlplane/controlplane/pkg/expr"
)

const (
	clusterVariable   = "managedCluster"
	scoresFunction    = "scores"
	scoresOverload    = "cluster_scores_string"
	parseJSONOverload = "string_parse_json"
)

// environment is built on first use, which keeps it off the hub's start-up path.
var environment = sync.OnceValues(func() (*cel.Env, error) {
	return expr.NewEnv(
		cel.Variable(clusterVariable, cel.MapType(cel.StringType, cel.DynType)),
		cel.Function(scoresFunction, cel.MemberOverload(scoresOverload,
			[]*cel.Type{cel.DynType, cel.StringType}, cel.ListType(cel.DynType), cel.BinaryBinding(scoresOf))),
		cel.Function("parseJSON", cel.MemberOverload(parseJSONOverload,
			[]*cel.Type{cel.StringType}, cel.DynType, cel.UnaryBinding(parseJSON))),
	)
})

type expression struct {
	// summary is the source on one short line.
	summary string
	program *expr.Program
}

// compileExpression also adds what the expression can read to reads.
func compileExpression(source string, reads *reads) (expression, error) {
	env, err := environment()
	if err != nil {
		return expression{}, err
	}
	checked, issues := env.Compile(source)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return expression{}, fmt.Errorf("line %d, column %d: %s",
			max(first.Location.Line(), 1), first.Location.Column()+1, shorten(first.Message, 300))
	}
	if output := checked.OutputType(); !output.IsAssignableType(cel.BoolType) {
		return expression{}, fmt.Errorf("must give a bool, not %s", output)
	}
	program, err := expr.Compile(env, source, cel.CostTrackerOptions(
		interpreter.OverloadCostTracker(scoresOverload, scoresCost),
		interpreter.OverloadCostTracker(parseJSONOverload, parseJSONCost),
	))
	if err != nil {
		return expression{}, err
	}
	noteReads(checked.NativeRep(), reads)
	return expression{summary: shorten(strings.Join(strings.Fields(source), " "), 120), program: program}, nil
}

// noteReads follows each use of the cluster variable. A use that is not a
// plain chain of field names or a call of scores may read anything.
func noteReads(tree *ast.AST, reads *reads) {
	reads.cel |= identity
	for _, node := range ast.MatchDescendants(ast.NavigateAST(tree), ast.KindMatcher(ast.IdentKind)) {
		if strings.TrimPrefix(node.AsIdent(), ".") != clusterVariable {
			continue
		}
		parent, found := node.Parent()
		if found && parent.Kind() == ast.CallKind && parent.AsCall().FunctionName() == scoresFunction {
			if name, literal := parent.AsCall().Args()[0].AsLiteral().(types.String); literal {
				reads.scores = append(reads.scores, string(name))
			} else {
				reads.anyScore = true
			}
			continue
		}
		path := ""
		for ; found && parent.Kind() == ast.SelectKind; parent, found = parent.Parent() {
			path += parent.AsSelect().FieldName() + "."
		}
		reads.cel |= fieldsAt(path)
		reads.anyScore = reads.anyScore || path == ""
	}
}

// clusterValue is a ManagedCluster as a CEL map that also knows its scores.
type clusterValue struct {
	traits.Mapper
	cluster *Cluster
}

// celVariables converts only the wanted fields, since converting a cluster
// costs far more than evaluating a usual expression.
func celVariables(c *Cluster, wanted fields) map[string]any {
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(project(c.ManagedCluster, wanted))
	if err != nil {
		return map[string]any{clusterVariable: types.WrapErr(err)}
	}
	return map[string]any{clusterVariable: clusterValue{types.NewStringInterfaceMap(types.DefaultTypeAdapter, object), c}}
}

func scoresOf(receiver, name ref.Val) ref.Val {
	value, ok := receiver.(clusterValue)
	if !ok {
		return types.NewErr("scores can only be called on %s", clusterVariable)
	}
	score := value.cluster.Scores[fmt.Sprint(name.Value())]
	if score == nil {
		return types.NewErr("the cluster has no AddOnPlacementScore %q", name.Value())
	}
	items := make([]map[string]any, len(score.Status.Scores))
	for i, item := range score.Status.Scores {
		items[i] = map[string]any{"name": item.Name, "value": int64(item.Value)}
	}
	return types.NewDynamicList(types.DefaultTypeAdapter, items)
}

func parseJSON(text ref.Val) ref.Val {
	var parsed any
	if err := json.Unmarshal(fmt.Append(nil, text.Value()), &parsed); err != nil {
		return types.NewErr("parseJSON: %v", err)
	}
	return types.DefaultTypeAdapter.NativeToValue(parsed)
}

func scoresCost(_ []ref.Val, result ref.Val) *uint64 {
	return new(common.ListCreateBaseCost + sizeOf(result)*common.MapCreateBaseCost)
}

func parseJSONCost(args []ref.Val, _ ref.Val) *uint64 {
	return new(common.MapCreateBaseCost + sizeOf(args[0]))
}

func sizeOf(value ref.Val) uint64 {
	if sized, ok := value.(traits.Sizer); ok {
		size, _ := sized.Size().(types.Int)
		return uint64(size)
	}
	return 0
}

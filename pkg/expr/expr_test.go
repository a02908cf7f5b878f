package expr

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/cel-go/cel"
)

func compile(t *testing.T, source string) *Program {
	t.Helper()
	env, err := NewEnv(cel.Variable("x", cel.DynType))
	if err != nil {
		t.Fatal(err)
	}
	program, err := Compile(env, source)
	if err != nil {
		t.Fatalf("compile %s: %v", source, err)
	}
	return program
}

func TestLibraries(t *testing.T) {
	for _, source := range []string{
		`x.?missing.orValue(1) == 1`,
		`"A-b".lowerAscii().split("-") == ["a", "b"]`,
		`[1, 2].sum() == 3`,
		`"v12".find("[0-9]+") == "12"`,
		`url("https://example.com/a").getHost() == "example.com"`,
		`quantity("1Gi").isGreaterThan(quantity("1G"))`,
		`cidr("10.0.0.0/8").containsIP(ip("10.1.2.3"))`,
		`!format.dns1123Label().validate("name").hasValue()`,
		`semver("v1.2", true).isLessThan(semver("1.10.0"))`,
	} {
		got, err := compile(t, source).EvalBool(t.Context(), map[string]any{"x": map[string]any{}}, &Budget{})
		if err != nil || !got {
			t.Errorf("%s = %v, %v; want true", source, got, err)
		}
	}
}

func TestResultMustBeBool(t *testing.T) {
	_, err := compile(t, `x`).EvalBool(t.Context(), map[string]any{"x": "text"}, &Budget{})
	if err == nil || !strings.Contains(err.Error(), "not string") {
		t.Errorf("got %v, want an error that names the type", err)
	}
}

func TestCostLimits(t *testing.T) {
	search := compile(t, `x.contains(x)`)
	_, err := search.EvalBool(t.Context(), map[string]any{"x": strings.Repeat("a", 20_000)}, &Budget{})
	if err == nil || !strings.Contains(err.Error(), "cost limit") {
		t.Errorf("one costly run: got %v, want the cost limit", err)
	}

	var budget Budget
	variables := map[string]any{"x": strings.Repeat("a", 9_000)}
	for run := range 20 {
		if _, err = search.EvalBool(t.Context(), variables, &budget); err != nil {
			if run < 10 || !errors.Is(err, ErrBudgetSpent) {
				t.Fatalf("run %d: %v", run, err)
			}
			return
		}
	}
	t.Error("20 runs near the limit did not spend the budget")
}

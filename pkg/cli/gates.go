package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
)

// featureGates holds the values of --feature-gates.
type featureGates map[string]bool

// addTo defines the flag, whose help points at page.
func (g *featureGates) addTo(flags *pflag.FlagSet, page string) {
	flags.Var(cliflag.NewMapStringBool((*map[string]bool)(g)), "feature-gates", "OCM feature gates, as NAME=true|false; "+page+" says what each does here")
}

// apply calls set for each gate, in order of name. A warning from set ends the
// sentence that starts with the gate and its value.
func (g featureGates) apply(set func(name string, on bool) (warning string, err error)) (warnings []string, err error) {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(g)) {
		warning, err := set(name, g[name])
		if warning != "" {
			warnings = append(warnings, fmt.Sprintf("Feature gate %s=%t %s", name, g[name], warning))
		}
		errs = append(errs, err)
	}
	return warnings, errors.Join(errs...)
}

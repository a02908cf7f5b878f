// Package rollout decides which clusters get a change next, and which may lose
// a workload. Its functions depend on their arguments alone, so a caller that
// restarts picks up where it stopped.
package rollout

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
)

// NoDeadline is the progressDeadline that waits for good.
const NoDeadline = "None"

// Strategy is a checked rollout strategy. The zero value starts every cluster
// at once.
type Strategy struct {
	Type clusterv1alpha1.RolloutType
	// Soak is how long a cluster stays in flight after it has succeeded.
	Soak time.Duration
	// Deadline is how long a cluster has to succeed; zero is for good.
	Deadline    time.Duration
	MaxFailures intstr.IntOrString
	// Window is how many clusters a Progressive rollout has in flight; zero is all.
	Window    intstr.IntOrString
	Mandatory []clusterv1alpha1.MandatoryDecisionGroup
	// SkipFailed takes a failed cluster out of the window at once. Without it
	// the cluster stays there until its deadline.
	SkipFailed bool
}

// Parse checks a strategy as the API spells it.
func Parse(spec clusterv1alpha1.RolloutStrategy) (Strategy, error) {
	strategy := Strategy{Type: spec.Type}
	var config clusterv1alpha1.RolloutConfig
	switch spec.Type {
	case clusterv1alpha1.All, "":
		if spec.All != nil {
			config = spec.All.RolloutConfig
			config.MinSuccessTime.Duration = 0
		}
	case clusterv1alpha1.Progressive:
		if p := spec.Progressive; p != nil {
			config, strategy.Window = p.RolloutConfig, p.MaxConcurrency
			strategy.Mandatory = p.MandatoryDecisionGroups.MandatoryDecisionGroups
		}
	case clusterv1alpha1.ProgressivePerGroup:
		if p := spec.ProgressivePerGroup; p != nil {
			config = p.RolloutConfig
			strategy.Mandatory = p.MandatoryDecisionGroups.MandatoryDecisionGroups
		}
	default:
		return Strategy{}, fmt.Errorf("type %q is unknown: use All, Progressive or ProgressivePerGroup", spec.Type)
	}

	strategy.Soak, strategy.MaxFailures = config.MinSuccessTime.Duration, config.MaxFailures
	if strategy.Soak < 0 {
		return Strategy{}, fmt.Errorf("minSuccessTime %s is negative", strategy.Soak)
	}
	if text := config.ProgressDeadline; text != "" && text != NoDeadline {
		deadline, err := time.ParseDuration(text)
		if err != nil || deadline < 0 {
			return Strategy{}, fmt.Errorf("progressDeadline %q is neither %s nor a duration such as 90s, 10m or 2h", text, NoDeadline)
		}
		strategy.Deadline = deadline
	}
	var err error
	if strategy.MaxFailures, err = normalize(strategy.MaxFailures); err != nil {
		return Strategy{}, fmt.Errorf("maxFailures %w", err)
	}
	if strategy.Window, err = normalize(strategy.Window); err != nil {
		return Strategy{}, fmt.Errorf("maxConcurrency %w", err)
	}
	return strategy, nil
}

// normalize also accepts a quoted number, as the API's schema does.
func normalize(amount intstr.IntOrString) (intstr.IntOrString, error) {
	amount = intstr.Parse(amount.String())
	if _, err := intstr.GetScaledValueFromIntOrPercent(&amount, 100, true); err != nil {
		return amount, fmt.Errorf("%q is neither a number nor a percentage", amount.String())
	}
	return amount, nil
}

// IsMandatory reports whether a decision group goes first and may not fail.
func (s Strategy) IsMandatory(name string, index int32) bool {
	return slices.ContainsFunc(s.Mandatory, func(m clusterv1alpha1.MandatoryDecisionGroup) bool {
		if m.GroupName != "" {
			return m.GroupName == name
		}
		return m.GroupIndex == index
	})
}

// share rounds a percentage up, and keeps the result within the population.
func share(amount intstr.IntOrString, population int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(&amount, population, true) // checked by Parse
	return min(max(n, 0), population)
}

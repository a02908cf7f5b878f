package work

import (
	"fmt"
	"slices"
	"strings"

	workv1 "open-cluster-management.io/api/work/v1"
)

// configFor gathers a work's settings for one object. Of the entries that
// match, the first to give a setting wins.
func configFor(spec *workv1.ManifestWorkSpec, object workv1.ResourceIdentifier) workv1.ManifestConfigOption {
	var config workv1.ManifestConfigOption
	for _, entry := range spec.ManifestConfigs {
		if !identifies(entry.ResourceIdentifier, object) {
			continue
		}
		if config.UpdateStrategy == nil {
			config.UpdateStrategy = entry.UpdateStrategy
		}
		if len(config.FeedbackRules) == 0 {
			config.FeedbackRules = entry.FeedbackRules
		}
		if len(config.ConditionRules) == 0 {
			config.ConditionRules = entry.ConditionRules
		}
	}
	return config
}

func identifies(pattern, object workv1.ResourceIdentifier) bool {
	return pattern.Group == object.Group && pattern.Resource == object.Resource &&
		matches(pattern.Namespace, object.Namespace) && matches(pattern.Name, object.Name)
}

// matches lets each * in pattern stand for any run of characters.
func matches(pattern, text string) bool {
	parts := strings.Split(pattern, "*")
	rest, ok := strings.CutPrefix(text, parts[0])
	if len(parts) == 1 {
		return pattern == text
	}
	for _, part := range parts[1 : len(parts)-1] {
		if ok {
			_, rest, ok = strings.Cut(rest, part)
		}
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}

func readOnly(spec *workv1.ManifestWorkSpec, object workv1.ResourceIdentifier) bool {
	strategy := configFor(spec, object).UpdateStrategy
	return strategy != nil && strategy.Type == workv1.UpdateStrategyTypeReadOnly
}

// spares reports whether a work must leave an object in place when it lets go.
func spares(spec *workv1.ManifestWorkSpec, object workv1.ResourceIdentifier) bool {
	if spec == nil {
		return false
	}
	option := spec.DeleteOption
	switch {
	case readOnly(spec, object):
		return true
	case option == nil:
		return false
	case option.PropagationPolicy == workv1.DeletePropagationPolicyTypeSelectivelyOrphan:
		return slices.Contains(orphaningRules(spec), workv1.OrphaningRule(object))
	default:
		return option.PropagationPolicy == workv1.DeletePropagationPolicyTypeOrphan
	}
}

// unusedConfigs describes the entries that match none of the objects.
func unusedConfigs(spec *workv1.ManifestWorkSpec, objects []workv1.ResourceIdentifier) []string {
	var unused []string
	for i, entry := range spec.ManifestConfigs {
		id := entry.ResourceIdentifier
		if !slices.ContainsFunc(objects, func(object workv1.ResourceIdentifier) bool { return identifies(id, object) }) {
			unused = append(unused, fmt.Sprintf("manifestConfigs[%d] (group %q, resource %q, namespace %q, name %q) matches no manifest",
				i, id.Group, id.Resource, id.Namespace, id.Name))
		}
	}
	return unused
}

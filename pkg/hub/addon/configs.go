package addon

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
)

const (
	templates         = "addontemplates"
	deploymentConfigs = "addondeploymentconfigs"
)

func kindOf(resource string) addonv1alpha1.ConfigGroupResource {
	return addonv1alpha1.ConfigGroupResource{Group: addonv1alpha1.GroupName, Resource: resource}
}

// config is one configuration object at one content.
type config struct {
	addonv1alpha1.AddOnConfig
	hash string
}

func configAt(kind addonv1alpha1.ConfigGroupResource, at *addonv1alpha1.ConfigSpecHash) config {
	c := config{ConfigGroupResource: kind}
	if at != nil {
		c.ConfigReferent, c.hash = at.ConfigReferent, at.SpecHash
	}
	return c
}

func (c config) specHash() *addonv1alpha1.ConfigSpecHash {
	return &addonv1alpha1.ConfigSpecHash{ConfigReferent: c.ConfigReferent, SpecHash: c.hash}
}

// configs are in order of group and resource, and then as the user listed them.
type configs []config

// overlay returns c with each kind that more has replaced as a whole.
func (c configs) overlay(more configs) configs {
	if len(more) == 0 {
		return c
	}
	merged := slices.DeleteFunc(slices.Clone(c), func(own config) bool {
		return slices.ContainsFunc(more, func(other config) bool { return other.ConfigGroupResource == own.ConfigGroupResource })
	})
	for _, added := range more {
		if !slices.Contains(merged, added) {
			merged = append(merged, added)
		}
	}
	slices.SortStableFunc(merged, func(a, b config) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource))
	})
	return merged
}

// first returns the config of one of OCM's kinds that takes effect.
func (c configs) first(resource string) (config, bool) {
	for _, candidate := range c {
		if candidate.ConfigGroupResource == kindOf(resource) {
			return candidate, true
		}
	}
	return config{}, false
}

// hashOf returns the hash that c has for an object, if any.
func (c configs) hashOf(object addonv1alpha1.AddOnConfig) string {
	for _, candidate := range c {
		if candidate.AddOnConfig == object {
			return candidate.hash
		}
	}
	return ""
}

// hashes returns c as a work's annotation has it.
func (c configs) hashes() map[string]string {
	hashes := make(map[string]string, len(c))
	for _, one := range c {
		hashes[fmt.Sprintf("%s/%s/%s", schema.GroupResource(one.ConfigGroupResource), one.Namespace, one.Name)] = one.hash
	}
	return hashes
}

// desiredOf returns the configs that a cluster has been given.
func desiredOf(addOn *installation) configs {
	desired := make(configs, len(addOn.Status.ConfigReferences))
	for i, reference := range addOn.Status.ConfigReferences {
		desired[i] = configAt(reference.ConfigGroupResource, reference.DesiredConfig)
	}
	return desired
}

// hasApplied reports whether a cluster has run with all its desired configs.
func hasApplied(addOn *installation) bool {
	return !slices.ContainsFunc(addOn.Status.ConfigReferences, func(reference addonv1alpha1.ConfigReference) bool {
		return reference.LastAppliedConfig == nil || reference.DesiredConfig == nil || *reference.LastAppliedConfig != *reference.DesiredConfig
	})
}

// predecessor returns the entry whose history a config continues: that of the
// same object, else the first of its kind, else a zero one.
func predecessor[T any](old []T, c config, configOf func(T) config) (entry T) {
	at := slices.IndexFunc(old, func(entry T) bool { return configOf(entry).AddOnConfig == c.AddOnConfig })
	if at < 0 {
		at = slices.IndexFunc(old, func(entry T) bool { return configOf(entry).ConfigGroupResource == c.ConfigGroupResource })
	}
	if at >= 0 {
		entry = old[at]
	}
	return entry
}

// templated reports whether the hub itself deploys the add-on.
func templated(def *definition) bool {
	return slices.ContainsFunc(def.Spec.SupportedConfigs, func(supported addonv1alpha1.ConfigMeta) bool {
		return supported.ConfigGroupResource == kindOf(templates)
	})
}

// managed is false for an add-on whose own manager installs and configures it.
func managed(def *definition) bool {
	lifecycle, set := def.Annotations[addonv1alpha1.AddonLifecycleAnnotationKey]
	return !set || lifecycle == addonv1alpha1.AddonLifecycleAddonManagerAnnotationValue
}

func placementsOf(def *definition) []addonv1alpha1.PlacementStrategy {
	if def.Spec.InstallStrategy.Type != addonv1alpha1.AddonInstallStrategyPlacements {
		return nil
	}
	return def.Spec.InstallStrategy.Placements
}

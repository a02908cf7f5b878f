package addon

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
)

func TestEachLevelReplacesAWholeKindOfConfig(t *testing.T) {
	named := func(resource, name string) config {
		return configAt(kindOf(resource), &addonv1alpha1.ConfigSpecHash{Name: name})
	}
	defaults := configs{named(deploymentConfigs, "default"), named(templates, "default")}
	placement := configs{named(deploymentConfigs, "z"), named(deploymentConfigs, "a"), named(deploymentConfigs, "z")}
	have := defaults.overlay(placement).overlay(configs{named(templates, "own")})
	if want := (configs{named(deploymentConfigs, "z"), named(deploymentConfigs, "a"), named(templates, "own")}); !slices.Equal(have, want) {
		t.Errorf("have %v, want %v", have, want)
	}
	if defaults[0].Name != "default" {
		t.Error("the defaults were changed")
	}
}

func TestMirrorRemovesOnlyWhatItCopied(t *testing.T) {
	const own, copied = addonv1alpha1.GroupName + "/own", addonv1alpha1.GroupName + "/copied"
	addOn := &metav1.ObjectMeta{Annotations: map[string]string{own: "1"}}
	if mirror(addOn, map[string]string{copied: "2", "other": "3"}); addOn.Annotations[copied] != "2" || addOn.Annotations["other"] != "" {
		t.Errorf("after copying: %v", addOn.Annotations)
	}
	if mirror(addOn, nil); len(addOn.Annotations) != 1 || addOn.Annotations[own] != "1" {
		t.Errorf("after removing: %v", addOn.Annotations)
	}
}

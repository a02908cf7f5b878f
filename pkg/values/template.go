package values

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
)

// Template is a work's spec with checked placeholders.
type Template struct {
	spec       *workv1.ManifestWorkSpec
	references []reference
}

// Parse checks every placeholder of spec, which must not change afterwards.
func Parse(spec *workv1.ManifestWorkSpec) (*Template, error) {
	found := map[reference]bool{}
	template := &Template{spec: spec}
	_, err := fill(spec, func(ref reference) (string, error) {
		if !found[ref] {
			found[ref] = true
			template.references = append(template.references, ref)
		}
		return "", nil
	})
	// Maps are walked in any order, and Values must not depend on it.
	slices.SortFunc(template.references, func(a, b reference) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return template, err
}

// Values returns all that Render takes from cluster, in a fixed order. It is
// much cheaper than rendering, and fails if a value is missing.
func (t *Template) Values(cluster *clusterv1.ManagedCluster) ([]string, error) {
	result := make([]string, len(t.references))
	for i, ref := range t.references {
		var err error
		if result[i], err = ref.lookUp(cluster); err != nil {
			return nil, err
		}
	}
	return result, nil
}

// Render returns the spec for one cluster.
func (t *Template) Render(cluster *clusterv1.ManagedCluster) (*workv1.ManifestWorkSpec, error) {
	return fill(t.spec, func(ref reference) (string, error) { return ref.lookUp(cluster) })
}

// fill expands the manifests and the names that refer to them. It leaves out
// CEL and jq expressions, where a value would be code.
func fill(template *workv1.ManifestWorkSpec, resolve func(reference) (string, error)) (*workv1.ManifestWorkSpec, error) {
	spec := template.DeepCopy()
	for i := range spec.Workload.Manifests {
		manifest := &spec.Workload.Manifests[i]
		if !Mentioned(manifest.Raw) {
			continue
		}
		var err error
		if manifest.Raw, err = fillManifest(manifest.Raw, resolve); err != nil {
			return nil, fmt.Errorf("manifest %d: %w", i+1, err)
		}
	}
	var names []*string
	for i := range spec.ManifestConfigs {
		id := &spec.ManifestConfigs[i].ResourceIdentifier
		names = append(names, &id.Name, &id.Namespace)
	}
	if option := spec.DeleteOption; option != nil && option.SelectivelyOrphan != nil {
		for i := range option.SelectivelyOrphan.OrphaningRules {
			rule := &option.SelectivelyOrphan.OrphaningRules[i]
			names = append(names, &rule.Name, &rule.Namespace)
		}
	}
	for _, name := range names {
		filled, err := expand(*name, resolve)
		if err != nil {
			return nil, fmt.Errorf("the resource name %q: %w", *name, err)
		}
		*name = filled
	}
	return spec, nil
}

// Check reports the first bad placeholder of one manifest.
func Check(manifest []byte) error {
	_, err := fillManifest(manifest, func(reference) (string, error) { return "", nil })
	return err
}

func fillManifest(raw []byte, resolve func(reference) (string, error)) ([]byte, error) {
	var object map[string]any
	if err := utiljson.Unmarshal(raw, &object); err != nil {
		return nil, err
	}
	if strings.Contains(fmt.Sprint(object["apiVersion"], object["kind"]), opening) {
		return nil, errors.New("apiVersion and kind cannot hold a placeholder")
	}
	if err := Unfold(object); err != nil {
		return nil, err
	}
	if _, err := fillValue(object, "", resolve); err != nil {
		return nil, err
	}
	return json.Marshal(object)
}

// fillValue changes maps and lists in place, and returns the new value.
func fillValue(value any, path string, resolve func(reference) (string, error)) (any, error) {
	var err error
	switch value := value.(type) {
	case string:
		if value, err = expand(value, resolve); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return value, nil
	case []any:
		for i := range value {
			if value[i], err = fillValue(value[i], fmt.Sprintf("%s[%d]", path, i), resolve); err != nil {
				return nil, err
			}
		}
	case map[string]any:
		for key := range value {
			if strings.Contains(key, opening) {
				return nil, fmt.Errorf("%s: the key %q holds a placeholder, and only values can", path, key)
			}
			if value[key], err = fillValue(value[key], path+"."+key, resolve); err != nil {
				return nil, err
			}
		}
	}
	return value, nil
}

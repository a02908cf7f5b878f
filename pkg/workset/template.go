package workset

import (
	"encoding/json"
	"errors"
	"fmt"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/values"
)

// MaxManifestBytes is the most that the manifests of one work may add up to.
const MaxManifestBytes = 500 * 1024

// Content is the part of a set that revisions keep and undo restores.
type Content struct {
	Spec      workv1.ManifestWorkSpec `json:"spec"`
	Templated bool                    `json:"templated,omitempty"`
}

// ContentOf returns the content of set, sharing its memory.
func ContentOf(set *Set) Content {
	return Content{Spec: set.Spec.ManifestWorkTemplate, Templated: Enabled(set, Templated)}
}

// WriteTo makes c the content of set.
func (c Content) WriteTo(set *Set) {
	set.Spec.ManifestWorkTemplate = c.Spec
	Switch(set, Templated, c.Templated)
}

// Hash identifies the content.
func (c Content) Hash() string {
	if c.Templated {
		return Digest(specHash(&c.Spec), Templated)
	}
	return specHash(&c.Spec)
}

// specHash ignores key order, and the null creationTimestamp that some
// encoders add to a manifest.
func specHash(spec *workv1.ManifestWorkSpec) string {
	rest := *spec
	rest.Workload.Manifests = nil
	encoded, _ := json.Marshal(rest) // only manifests can fail to encode
	parts := []string{string(encoded)}
	for _, manifest := range spec.Workload.Manifests {
		canonical := manifest.Raw
		var object map[string]any
		if utiljson.Unmarshal(manifest.Raw, &object) == nil {
			if metadata, ok := object["metadata"].(map[string]any); ok && metadata["creationTimestamp"] == nil {
				delete(metadata, "creationTimestamp")
			}
			canonical, _ = json.Marshal(object) // it came from JSON
		}
		parts = append(parts, string(canonical))
	}
	return Digest(parts...)
}

// Template makes the works of a set.
type Template struct {
	Content Content
	Hash    string
	values  *values.Template
}

// NewTemplate checks the content of set, which must not change afterwards.
// Its error is a *Problem.
func NewTemplate(set *Set) (*Template, error) {
	t := &Template{Content: ContentOf(set)}
	if err := t.parse(); err != nil {
		return nil, &Problem{ReasonInvalidTemplate, err.Error()}
	}
	t.Hash = t.Content.Hash()
	return t, nil
}

func (t *Template) parse() (err error) {
	manifests := t.Content.Spec.Workload.Manifests
	if len(manifests) == 0 {
		return errors.New("the template has no manifests: to remove the workload, delete the set")
	}
	if t.Content.Templated {
		t.values, err = values.Parse(&t.Content.Spec)
		return err
	}
	for i, manifest := range manifests {
		if values.Folded(manifest.Raw) {
			return fmt.Errorf("manifest %d has per-cluster metadata, so the set needs the annotation %s: \"true\"", i+1, Templated)
		}
	}
	return nil
}

var errNoCluster = errors.New("the ManagedCluster does not exist, so its values are unknown")

// HashFor identifies the spec that a cluster should have, without making it.
// The cluster is nil if it does not exist, and is read only if the content is templated.
func (t *Template) HashFor(cluster *clusterv1.ManagedCluster) (string, error) {
	if t.values == nil {
		return t.Hash, nil
	}
	if cluster == nil {
		return "", errNoCluster
	}
	used, err := t.values.Values(cluster)
	if err != nil {
		return "", err
	}
	return Digest(append(used, t.Hash)...), nil
}

// SpecFor returns the spec that a cluster should have.
func (t *Template) SpecFor(cluster *clusterv1.ManagedCluster) (*workv1.ManifestWorkSpec, error) {
	if t.values == nil {
		return t.Content.Spec.DeepCopy(), nil
	}
	if cluster == nil {
		return nil, errNoCluster
	}
	return t.values.Render(cluster)
}

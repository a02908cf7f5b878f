package values

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// standInsAnnotation maps each stand-in of a manifest to its original text.
const standInsAnnotation = wire.Prefix + "stand-ins"

// Fold makes a manifest with placeholders storable. The API's schema checks the
// name, namespace and labels of every manifest, and a placeholder is not valid
// there, so each gets a stand-in and an annotation keeps the original.
func Fold(manifest map[string]any) error {
	if err := Unfold(manifest); err != nil {
		return err
	}
	metadata, _ := manifest["metadata"].(map[string]any)
	originals := map[string]string{}
	replaceChecked(metadata, func(text string) string {
		if !strings.Contains(text, opening) {
			return text
		}
		standIn := fmt.Sprintf("per-cluster-%.6x", sha256.Sum256([]byte(text)))
		originals[standIn] = text
		return standIn
	})
	if len(originals) == 0 {
		return nil
	}
	encoded, err := json.Marshal(originals)
	if err != nil {
		return err
	}
	annotations, _ := metadata["annotations"].(map[string]any)
	if annotations == nil {
		annotations = map[string]any{}
		metadata["annotations"] = annotations
	}
	annotations[standInsAnnotation] = string(encoded)
	return nil
}

// Unfold reverses Fold.
func Unfold(manifest map[string]any) error {
	metadata, _ := manifest["metadata"].(map[string]any)
	annotations, _ := metadata["annotations"].(map[string]any)
	encoded, found := annotations[standInsAnnotation].(string)
	if !found {
		return nil
	}
	var originals map[string]string
	if err := json.Unmarshal([]byte(encoded), &originals); err != nil {
		return fmt.Errorf("the annotation %s is damaged, so apply the original manifest again: %w", standInsAnnotation, err)
	}
	if delete(annotations, standInsAnnotation); len(annotations) == 0 {
		delete(metadata, "annotations")
	}
	replaceChecked(metadata, func(text string) string {
		if original, found := originals[text]; found {
			return original
		}
		return text
	})
	return nil
}

// Folded reports whether a manifest has stand-ins.
func Folded(manifest []byte) bool { return strings.Contains(string(manifest), standInsAnnotation) }

func replaceChecked(metadata map[string]any, replace func(string) string) {
	for _, key := range []string{"name", "namespace"} {
		if text, ok := metadata[key].(string); ok {
			metadata[key] = replace(text)
		}
	}
	labels, _ := metadata["labels"].(map[string]any)
	for key, value := range labels {
		if text, ok := value.(string); ok {
			labels[key] = replace(text)
		}
	}
}

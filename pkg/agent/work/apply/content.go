// Package apply writes one manifest to a cluster under an update strategy, and
// tells drift from the changes that others are free to make.
package apply

import (
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/apply/fields"
)

// ErrIgnoreFields marks a failure that the manifest's ignoreFields caused.
var ErrIgnoreFields = errors.New("ignoreFields")

// Content is what one work wants of one object.
type Content struct {
	// Strategy is never empty.
	Strategy workv1.UpdateStrategyType
	// Hash changes when the object has to be written again.
	Hash string

	manifest *unstructured.Unstructured
	schema   fields.Schema
	ssa      workv1.ServerSideApplyConfig
	// enforced holds the fields that must keep their value.
	enforced fields.Object
	// onceOnly is ignored once the object exists; ignored also has the fields
	// that are written only when the manifest changes.
	onceOnly, ignored fields.Selection
	// specHash is the value of OCM's annotation, if fields are ignored.
	specHash string
}

// NewContent prepares a manifest, which it takes over. The strategy may be nil.
func NewContent(ctx context.Context, manifest *unstructured.Unstructured, strategy *workv1.UpdateStrategy) (*Content, error) {
	c := &Content{Strategy: workv1.UpdateStrategyTypeUpdate, manifest: manifest, schema: fields.SchemaFor(manifest.GroupVersionKind())}
	if strategy != nil && strategy.Type != "" {
		c.Strategy = strategy.Type
	}
	for _, name := range []string{"uid", "resourceVersion", "generation", "managedFields", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"} {
		unstructured.RemoveNestedField(manifest.Object, "metadata", name)
	}
	for _, name := range []string{"labels", "annotations"} {
		if _, _, err := unstructured.NestedNullCoercingStringMap(manifest.Object, "metadata", name); err != nil {
			return nil, err
		}
	}
	// A manifest exported from a cluster may carry another work's marks.
	for _, key := range []string{ownerAnnotation, contentsAnnotation} {
		unstructured.RemoveNestedField(manifest.Object, "metadata", "annotations", key)
	}
	switch c.Strategy {
	case workv1.UpdateStrategyTypeReadOnly:
		return c, nil
	case workv1.UpdateStrategyTypeUpdate, workv1.UpdateStrategyTypeCreateOnly:
		manifest.SetOwnerReferences(nil)
	case workv1.UpdateStrategyTypeServerSideApply:
		if err := c.configureServerSide(ctx, strategy.ServerSideApply); err != nil {
			return nil, err
		}
	default:
		return nil, fmt.Errorf("this agent does not know the update strategy %q", c.Strategy)
	}
	if err := normalize(manifest); err != nil {
		return nil, err
	}
	c.enforced = c.managedPart(c.ignored.Without(manifest.Object))
	c.Hash = digest([]any{c.Strategy, c.ssa.FieldManager, c.onceOnly.Without(manifest.Object)})
	return c, nil
}

func (c *Content) configureServerSide(ctx context.Context, config *workv1.ServerSideApplyConfig) error {
	if config != nil {
		c.ssa = *config
	}
	if c.ssa.FieldManager == "" {
		c.ssa.FieldManager = workv1.DefaultFieldManager
	}
	dropNullTimestamps(c.manifest.Object)
	for _, ignore := range c.ssa.IgnoreFields {
		err := selectFields(ctx, &c.ignored, c.manifest.Object, ignore)
		if err == nil && ignore.Condition != workv1.IgnoreFieldsConditionOnSpokeChange {
			err = selectFields(ctx, &c.onceOnly, c.manifest.Object, ignore)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrIgnoreFields, err)
		}
	}
	if len(c.ssa.IgnoreFields) > 0 {
		// OCM's agent uses this formula, so neither resets a field after a swap.
		sum := md5.Sum(fmt.Appendf(nil, "%v", &unstructured.Unstructured{Object: c.onceOnly.Without(c.manifest.Object)}))
		c.specHash = hex.EncodeToString(sum[:])
	}
	return nil
}

func selectFields(ctx context.Context, selection *fields.Selection, object fields.Object, ignore workv1.IgnoreField) error {
	var errs []error
	for _, path := range ignore.JSONPaths {
		errs = append(errs, selection.AddJSONPath(object, path))
	}
	for _, pointer := range ignore.JSONPointers {
		errs = append(errs, selection.AddPointer(pointer))
	}
	for _, expression := range ignore.JQPathExpressions {
		errs = append(errs, selection.AddJQ(ctx, object, expression))
	}
	return errors.Join(errs...)
}

// dropNullTimestamps removes what Go's types add to templates, and what
// server-side apply would take for a change each time.
func dropNullTimestamps(value any) {
	switch value := value.(type) {
	case fields.Object:
		if value["creationTimestamp"] == nil {
			delete(value, "creationTimestamp")
		}
		for _, child := range value {
			dropNullTimestamps(child)
		}
	case []any:
		for _, child := range value {
			dropNullTimestamps(child)
		}
	}
}

// managedPart returns the fields of a manifest that the strategy keeps in force.
func (c *Content) managedPart(manifest fields.Object) fields.Object {
	part := fields.Object{}
	if c.Strategy == workv1.UpdateStrategyTypeServerSideApply || !updatesMetadataOnly(c.manifest) {
		part = body(manifest)
	}
	metadata := fields.Object{}
	for _, name := range []string{"labels", "annotations"} {
		entries, _, _ := unstructured.NestedMap(manifest, "metadata", name)
		maps.DeleteFunc(entries, func(key string, _ any) bool { return strings.HasSuffix(key, "-") })
		if len(entries) > 0 {
			metadata[name] = entries
		}
	}
	part["metadata"] = metadata
	return part
}

// body returns what an object holds besides its type, metadata and status.
func body(object fields.Object) fields.Object {
	rest := maps.Clone(object)
	for _, name := range []string{"apiVersion", "kind", "metadata", "status"} {
		delete(rest, name)
	}
	return rest
}

// Enforces reports whether the content keeps writing an object that exists.
func (c *Content) Enforces() bool {
	return c.Strategy == workv1.UpdateStrategyTypeUpdate || c.Strategy == workv1.UpdateStrategyTypeServerSideApply
}

// Conflicts returns the fields to which two contents give different values.
func (c *Content) Conflicts(other *Content) []string {
	if !c.Enforces() || !other.Enforces() {
		return nil
	}
	return c.schema.Conflicts(c.enforced, other.enforced)
}

// Fingerprint sums up the values that live has in the enforced fields. Taken
// after a write, it records how the server and its webhooks spell the manifest.
func (c *Content) Fingerprint(live *unstructured.Unstructured) string {
	return digest(c.schema.Project(c.enforced, live.Object))
}

// Restored returns the enforced fields that a write has changed.
func (c *Content) Restored(before, after *unstructured.Unstructured) []string {
	return c.schema.Missing(c.schema.Project(c.enforced, after.Object), before.Object)
}

// Manifest returns the object as it would be created, without the agent's marks.
func (c *Content) Manifest() *unstructured.Unstructured {
	object := c.manifest.DeepCopy()
	object.SetLabels(mergeEntries(nil, object.GetLabels()))
	object.SetAnnotations(mergeEntries(nil, object.GetAnnotations()))
	return object
}

// mergeEntries adds labels or annotations to live ones. "name-" removes "name".
func mergeEntries(live, wanted map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, live)
	for key, value := range wanted {
		if name, removes := strings.CutSuffix(key, "-"); removes {
			delete(merged, name)
		} else {
			merged[key] = value
		}
	}
	if len(merged) == 0 {
		return nil
	}
	return merged
}

func digest(decodedJSON any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(decodedJSON) // what was decoded encodes
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

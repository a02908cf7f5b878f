package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/apply/fields"
)

// Target is one object, and all that bears on writing it.
type Target struct {
	*Content
	Client dynamic.ResourceInterface
	// Live is nil if the object does not exist.
	Live  *unstructured.Unstructured
	Owner Owner
	Bond  Bond
	// Sharers are other works' contents for the object, whose fields stay.
	Sharers []*Content
	// Yield leaves the object's content alone, as when another work has it.
	Yield bool
	// Settled is the Fingerprint after this content was last written, if known.
	Settled string
	// MayDelete is asked before an object is deleted in order to change it.
	MayDelete func(context.Context) error
}

// Action is the write that a target needs.
type Action int

const (
	// None means that the object is as it should be.
	None Action = iota
	// Mark changes ownership alone.
	Mark
	// Create makes a missing object.
	Create
	// Update brings new content to the object, and drops what the old one had.
	Update
	// Repair puts back fields that somebody changed, and touches no others.
	Repair
)

// Plan returns the write that the target needs.
func (t Target) Plan() Action {
	switch {
	case t.Live == nil && (t.Yield || t.Strategy == workv1.UpdateStrategyTypeReadOnly):
		return None
	case t.Live == nil:
		return Create
	case t.writes() && t.outdated():
		return Update
	case t.writes() && t.Fingerprint(t.Live) != t.Settled && len(t.Drift()) > 0:
		return Repair
	case t.Strategy == workv1.UpdateStrategyTypeReadOnly && !t.Owner.Holds(t.Live):
		return None
	case marksPatch(t.Live, t.owned(t.Live)) != nil:
		return Mark
	default:
		return None
	}
}

func (t Target) writes() bool { return t.Enforces() && !t.Yield }

// Drift returns the enforced fields in which the live object differs.
func (t Target) Drift() []string { return t.schema.Missing(t.enforced, t.Live.Object) }

func (t Target) appliedHashes() []string {
	if t.Live == nil {
		return nil
	}
	return strings.FieldsFunc(t.Live.GetAnnotations()[contentsAnnotation], func(r rune) bool { return r == ',' })
}

// stale returns the hashes that stand for fields which no work names any more.
// Only Update can remove them all, so server-side apply leaves them to a sharer
// with that strategy.
func (t Target) stale() (own, others []string) {
	stale := slices.DeleteFunc(t.appliedHashes(), func(hash string) bool {
		hash = strings.TrimPrefix(hash, carried)
		return hash == t.Hash || slices.ContainsFunc(t.Sharers, func(sharer *Content) bool { return sharer.Hash == hash })
	})
	updates := func(c *Content) bool { return c.Strategy == workv1.UpdateStrategyTypeUpdate }
	if !updates(t.Content) && slices.ContainsFunc(t.Sharers, updates) {
		return nil, stale
	}
	return stale, nil
}

func (t Target) outdated() bool {
	stale, _ := t.stale()
	return len(stale) > 0 || !slices.Contains(t.appliedHashes(), t.Hash)
}

// contents returns the annotation after a write. It has an entry for every
// content whose fields the object may then hold.
func (t Target) contents() string {
	_, hashes := t.stale()
	hashes = append(hashes, t.Hash)
	for _, sharer := range t.Sharers {
		if sharer.Hash == t.Hash || slices.Contains(t.appliedHashes(), sharer.Hash) {
			hashes = append(hashes, sharer.Hash)
		} else {
			hashes = append(hashes, carried+sharer.Hash)
		}
	}
	slices.Sort(hashes)
	return strings.Join(slices.Compact(hashes), ",")
}

// owned returns a copy of object with the marks of ownership.
func (t Target) owned(object *unstructured.Unstructured) *unstructured.Unstructured {
	object = object.DeepCopy()
	t.Owner.mark(object, t.Bond)
	return object
}

// marked is owned for a write of the content.
func (t Target) marked(object *unstructured.Unstructured) *unstructured.Unstructured {
	object = t.owned(object)
	if t.writes() {
		annotate(object, contentsAnnotation, t.contents())
	}
	return object
}

// Write carries out an action and returns the object as it is afterwards.
func (t Target) Write(ctx context.Context, action Action) (*unstructured.Unstructured, error) {
	switch {
	case action == None:
		return t.Live, nil
	case action == Mark:
		return patchMarks(ctx, t.Client, t.Live, t.owned(t.Live))
	case t.Strategy == workv1.UpdateStrategyTypeServerSideApply:
		return t.serverSideApply(ctx)
	case action == Create:
		return t.create(ctx, t.marked(t.Manifest()))
	case action == Repair:
		// Merging can give nonsense, such as two sources for one volume.
		if written, err := t.put(ctx, t.merged()); !apierrors.IsInvalid(err) {
			return written, err
		}
	}
	replacement := t.replacement()
	written, err := t.put(ctx, replacement)
	if apierrors.IsInvalid(err) && recreatedIfImmutable(t.Live) {
		return t.recreate(ctx, replacement, err)
	}
	return written, err
}

func (t Target) create(ctx context.Context, object *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
	return t.Client.Create(ctx, object, metav1.CreateOptions{FieldManager: FieldManager, FieldValidation: metav1.FieldValidationStrict, DryRun: dryRun})
}

func (t Target) put(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return t.Client.Update(ctx, object, metav1.UpdateOptions{FieldManager: FieldManager, FieldValidation: metav1.FieldValidationStrict})
}

// merged returns the live object with the manifest's fields set.
func (t Target) merged() *unstructured.Unstructured {
	object := t.marked(&unstructured.Unstructured{Object: t.schema.Overlay(t.Live.Object, t.enforced)})
	object.SetLabels(mergeEntries(object.GetLabels(), t.manifest.GetLabels()))
	object.SetAnnotations(mergeEntries(object.GetAnnotations(), t.manifest.GetAnnotations()))
	object.SetManagedFields(nil) // the server keeps them
	return object
}

// replacement returns the live object with the manifest's body in place of its own.
func (t Target) replacement() *unstructured.Unstructured {
	object := t.merged()
	if updatesMetadataOnly(t.Live) || completedByCluster(t.Live) {
		return object
	}
	for name := range body(object.Object) {
		delete(object.Object, name)
	}
	maps.Copy(object.Object, body(t.withSharers(t.manifest.Object, t.Sharers)))
	keepInjected(object, t.Live)
	return object
}

// withSharers returns a copy of manifest that also has the sharers' fields. The
// values are the live ones: only a sharer itself, checked against its own
// executor, may write new ones.
func (t Target) withSharers(manifest fields.Object, sharers []*Content) fields.Object {
	for _, sharer := range sharers {
		theirs := t.schema.Project(sharer.managedPart(sharer.manifest.Object), t.Live.Object)
		manifest = t.schema.Overlay(t.schema.Overlay(manifest, theirs), manifest)
	}
	return runtime.DeepCopyJSON(manifest)
}

// recreate deletes an object that cannot be changed, once it is clear that its
// replacement will be accepted.
func (t Target) recreate(ctx context.Context, replacement *unstructured.Unstructured, refusal error) (*unstructured.Unstructured, error) {
	replacement.SetUID("")
	replacement.SetResourceVersion("")
	if _, err := t.create(ctx, replacement, metav1.DryRunAll); !apierrors.IsAlreadyExists(err) {
		return nil, refusal
	}
	if finalizers := t.Live.GetFinalizers(); len(finalizers) > 0 {
		return nil, fmt.Errorf("%w; it cannot be recreated while it has the finalizers %s", refusal, strings.Join(finalizers, ", "))
	}
	if err := t.MayDelete(ctx); err != nil {
		return nil, err
	}
	if err := Delete(ctx, t.Client, t.Live); err != nil {
		return nil, err
	}
	return t.create(ctx, replacement)
}

// Delete deletes an object, unless it has changed since it was read.
func Delete(ctx context.Context, client dynamic.ResourceInterface, live *unstructured.Unstructured) error {
	return client.Delete(ctx, live.GetName(), metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
}

// serverSideApply patches the marks in afterwards, so that they belong to no
// field manager that another work could share or conflict with.
func (t Target) serverSideApply(ctx context.Context) (*unstructured.Unstructured, error) {
	object := t.Manifest()
	if t.Live == nil {
		annotate(object, ownerAnnotation, t.owned(object).GetAnnotations()[ownerAnnotation])
	} else {
		ignored := &t.onceOnly
		if slices.Contains(t.appliedHashes(), t.Hash) || t.specHash == t.Live.GetAnnotations()[workv1.ManifestConfigSpecHashAnnotationKey] {
			ignored = &t.ignored
		}
		// To leave a field out would remove it, so it is sent as it is.
		sameManager := slices.DeleteFunc(slices.Clone(t.Sharers), func(sharer *Content) bool { return sharer.ssa.FieldManager != t.ssa.FieldManager })
		object.Object = t.withSharers(ignored.From(object.Object, t.Live.Object, t.schema), sameManager)
		object.SetUID(t.Live.GetUID())
		object.SetResourceVersion(t.Live.GetResourceVersion())
		annotate(object, ownerAnnotation, t.Live.GetAnnotations()[ownerAnnotation])
	}
	annotate(object, workv1.ManifestConfigSpecHashAnnotationKey, t.specHash)
	patch, err := json.Marshal(object.Object)
	if err != nil {
		return nil, err
	}
	applied, err := t.Client.Patch(ctx, t.manifest.GetName(), types.ApplyPatchType, patch,
		metav1.PatchOptions{FieldManager: t.ssa.FieldManager, Force: &t.ssa.Force, FieldValidation: metav1.FieldValidationStrict})
	if err != nil {
		return nil, err
	}
	t.Live = applied // Another work may have created it meanwhile.
	return patchMarks(ctx, t.Client, applied, t.marked(applied))
}

// IsRace reports whether a write failed only because the object changed after
// it was read.
func IsRace(err error) bool {
	return apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) && !IsFieldConflict(err)
}

// IsFieldConflict reports whether another field manager stands in the way.
func IsFieldConflict(err error) bool {
	return apierrors.HasStatusCause(err, metav1.CauseTypeFieldManagerConflict)
}

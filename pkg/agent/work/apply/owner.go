package apply

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	// ownerAnnotation is written together with an object that a work creates, so
	// that no crash can make it look like one that was there before. It holds
	// "work/NAME" or "orphan". An adopted object has none.
	ownerAnnotation = wire.Prefix + "delivered-for"
	orphanMark      = "orphan"

	// contentsAnnotation lists the hashes of the contents that are applied, and
	// after carried, those whose fields were only kept from the live object.
	contentsAnnotation = wire.Prefix + "applied"
	carried            = "~"

	// FieldManager is the agent's name in managedFields, server-side apply aside.
	FieldManager = "controlplane-agent"

	appliedWorkKind = "AppliedManifestWork"
)

// Owner is a work as its objects know it.
type Owner struct {
	Work    string
	Applied *workv1.AppliedManifestWork
}

func workMark(work string) string { return "work/" + work }

// DeliveredFor returns the work that an object's annotation names, if any.
func DeliveredFor(object metav1.Object) string {
	work, named := strings.CutPrefix(object.GetAnnotations()[ownerAnnotation], workMark(""))
	if !named {
		return ""
	}
	return work
}

func isWorkReference(reference metav1.OwnerReference) bool {
	return reference.Kind == appliedWorkKind && strings.HasPrefix(reference.APIVersion, workv1.GroupName+"/")
}

func (o Owner) is(reference metav1.OwnerReference) bool {
	return isWorkReference(reference) && reference.Name == o.Applied.Name
}

// Shares reports whether another work owns the object.
func (o Owner) Shares(object metav1.Object) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return isWorkReference(r) && !o.is(r) })
}

// IsReferenced reports whether the object has the work's owner reference.
func (o Owner) IsReferenced(object metav1.Object) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), o.is)
}

// Holds reports whether the work owns the object, alone or not, even if the
// owner reference is still to be written.
func (o Owner) Holds(object metav1.Object) bool {
	return o.IsReferenced(object) || DeliveredFor(object) == o.Work
}

// Delivered reports whether some work created the object. The annotation alone
// may be left over from a removed agent, so it counts only if the object is in
// use by one of this agent's works.
func (o Owner) Delivered(object metav1.Object, inUse bool) bool {
	return o.Holds(object) || o.Shares(object) || inUse && object.GetAnnotations()[ownerAnnotation] != ""
}

// Bond is how an object stands to a work that names it.
type Bond int

const (
	// Adopted objects were there before, and stay after.
	Adopted Bond = iota
	// Orphaned objects were created by a work, and stay after.
	Orphaned
	// Owned objects go with their last owner.
	Owned
)

// mark sets the owner reference and annotation for the bond.
func (o Owner) mark(object metav1.Object, bond Bond) {
	references := object.GetOwnerReferences()
	own := metav1.OwnerReference{APIVersion: workv1.GroupVersion.String(), Kind: appliedWorkKind, Name: o.Applied.Name, UID: o.Applied.UID}
	switch i := slices.IndexFunc(references, o.is); {
	case bond != Owned && i >= 0:
		object.SetOwnerReferences(slices.DeleteFunc(references, o.is))
	case bond == Owned && i < 0:
		object.SetOwnerReferences(append(references, own))
	case bond == Owned && references[i].UID != own.UID:
		references[i] = own
		object.SetOwnerReferences(references)
	}

	mark := object.GetAnnotations()[ownerAnnotation]
	switch sole := mark == "" || !o.Shares(object); {
	case bond == Adopted:
		mark = ""
	case bond == Owned && sole:
		mark = workMark(o.Work)
	case bond == Orphaned && (sole || mark == workMark(o.Work)):
		mark = orphanMark
	}
	annotate(object, ownerAnnotation, mark)
}

// Leave takes the work's marks off an object that stays. The heir, if any, is a
// work that still names it. With bequeath, an object that only this work owns
// becomes the heir's.
func (o Owner) Leave(ctx context.Context, client dynamic.ResourceInterface, live *unstructured.Unstructured, heir string, bequeath bool) error {
	marked := live.DeepCopy()
	marked.SetOwnerReferences(slices.DeleteFunc(marked.GetOwnerReferences(), o.is))
	switch {
	case !o.Holds(live) && DeliveredFor(live) != "": // That work has yet to see to it.
	case heir == "" && !o.Shares(live):
		annotate(marked, ownerAnnotation, "")
		annotate(marked, contentsAnnotation, "")
	case !o.Holds(live):
	case bequeath && !o.Shares(live):
		annotate(marked, ownerAnnotation, workMark(heir))
	default:
		annotate(marked, ownerAnnotation, orphanMark)
	}
	_, err := patchMarks(ctx, client, live, marked)
	return err
}

// annotate sets an annotation, or removes it if the value is empty.
func annotate(object metav1.Object, key, value string) {
	if value == "" {
		key += "-"
	}
	object.SetAnnotations(mergeEntries(object.GetAnnotations(), map[string]string{key: value}))
}

// marksPatch returns the merge patch from live's marks to marked's, or nil.
func marksPatch(live, marked *unstructured.Unstructured) []byte {
	annotations := map[string]*string{}
	for _, key := range []string{ownerAnnotation, contentsAnnotation} {
		if value := marked.GetAnnotations()[key]; value != live.GetAnnotations()[key] {
			if annotations[key] = nil; value != "" {
				annotations[key] = &value
			}
		}
	}
	metadata := map[string]any{}
	if len(annotations) > 0 {
		metadata["annotations"] = annotations
	}
	sameUID := func(a, b metav1.OwnerReference) bool { return a.UID == b.UID }
	if references := marked.GetOwnerReferences(); !slices.EqualFunc(references, live.GetOwnerReferences(), sameUID) {
		metadata["ownerReferences"] = references
	}
	if len(metadata) == 0 {
		return nil
	}
	metadata["uid"], metadata["resourceVersion"] = live.GetUID(), live.GetResourceVersion()
	patch, _ := json.Marshal(map[string]any{"metadata": metadata}) // plain data encodes
	return patch
}

func patchMarks(ctx context.Context, client dynamic.ResourceInterface, live, marked *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	patch := marksPatch(live, marked)
	if patch == nil {
		return live, nil
	}
	return client.Patch(ctx, live.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: FieldManager})
}

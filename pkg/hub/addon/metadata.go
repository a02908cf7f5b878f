package addon

import (
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	// mirroredAnnotation lists the annotations that came from the cluster, so that
	// the installation's own are never removed.
	mirroredAnnotation = wire.Prefix + "mirrored"

	installNamespaceAnnotation = addonv1alpha1.GroupName + "/v1alpha1-install-namespace"
)

// setMetadata ties the installation to its definition and its Placement.
func (p *pass) setMetadata() {
	setOwner(p.addOn, p.def, "ClusterManagementAddOn")
	if p.part.selected {
		metav1.SetMetaDataAnnotation(&p.addOn.ObjectMeta, placedAnnotation, "true")
		delete(p.addOn.Annotations, mandatoryAnnotation)
		if p.part.mandatory {
			p.addOn.Annotations[mandatoryAnnotation] = "true"
		}
	}
	if len(placementsOf(p.def)) > 0 && p.cluster != nil {
		mirror(&p.addOn.ObjectMeta, p.cluster.Annotations)
	}
}

// setOwner replaces any owner of the same kind, and leaves another controller in charge.
func setOwner(object, owner metav1.Object, kind string) {
	owners := object.GetOwnerReferences()
	if slices.ContainsFunc(owners, func(o metav1.OwnerReference) bool { return o.UID == owner.GetUID() }) {
		return
	}
	object.SetOwnerReferences(slices.DeleteFunc(slices.Clone(owners), func(o metav1.OwnerReference) bool { return o.Kind == kind }))
	reference := metav1.NewControllerRef(owner, schema.GroupVersion(addonv1alpha1.GroupVersion).WithKind(kind))
	if metav1.GetControllerOfNoCopy(object) != nil {
		reference.Controller = nil
	}
	object.SetOwnerReferences(append(object.GetOwnerReferences(), *reference))
}

// own makes an object in the cluster's namespace go when the installation does.
func (p *pass) own(object metav1.Object) { setOwner(object, p.addOn, "ManagedClusterAddOn") }

func mirror(addOn *metav1.ObjectMeta, cluster map[string]string) {
	for key := range strings.FieldsSeq(addOn.Annotations[mirroredAnnotation]) {
		delete(addOn.Annotations, key)
	}
	delete(addOn.Annotations, mirroredAnnotation)
	var copied []string
	for _, key := range slices.Sorted(maps.Keys(cluster)) {
		// In the stored version the install namespace is a field.
		if strings.HasPrefix(key, addonv1alpha1.GroupName) && key != installNamespaceAnnotation {
			metav1.SetMetaDataAnnotation(addOn, key, cluster[key])
			copied = append(copied, key)
		}
	}
	if len(copied) > 0 {
		addOn.Annotations[mirroredAnnotation] = strings.Join(copied, " ")
	}
}

// writeMetadata stores the metadata if it has changed, and keeps the status that is still to be written.
func (p *pass) writeMetadata(ctx context.Context) error {
	if equality.Semantic.DeepEqual(p.addOn.ObjectMeta, p.stored.ObjectMeta) {
		return nil
	}
	return p.write(func() error {
		written := p.addOn.DeepCopy()
		if err := p.client.Update(ctx, written); err != nil {
			return err
		}
		p.stored, p.addOn.ObjectMeta = written, *written.ObjectMeta.DeepCopy()
		return nil
	})
}

package crds

import (
	"context"
	"errors"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
)

// Guard is an admission plugin that keeps everybody but the hub from deleting
// or redefining its CRDs. Deleting one would delete the fleet's record, and the
// add-on CRDs as OCM publishes them would drop fields.
type Guard struct {
	*admission.Handler
	names sets.Set[string]
}

// NewGuard protects the given CRDs.
func NewGuard(protected []*apiextensionsv1.CustomResourceDefinition) *Guard {
	guard := &Guard{Handler: admission.NewHandler(admission.Update, admission.Delete), names: sets.New[string]()}
	for _, crd := range protected {
		guard.names.Insert(crd.Name)
	}
	return guard
}

// Validate implements admission.ValidationInterface.
func (g *Guard) Validate(_ context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	// The name comes from the object: a request that deletes a collection has none.
	old, ok := request.GetOldObject().(*apiextensions.CustomResourceDefinition)
	if !ok || !g.names.Has(old.Name) {
		return nil
	}
	if request.GetOperation() == admission.Delete {
		return admission.NewForbidden(request, errors.New("the hub needs this CRD, and deleting it would delete every object of its kind: delete the objects instead"))
	}
	updated, ok := request.GetObject().(*apiextensions.CustomResourceDefinition)
	if ok && request.GetUserInfo().GetName() != user.APIServerUser && !equality.Semantic.DeepEqual(old.Spec, updated.Spec) {
		return admission.NewForbidden(request, errors.New("the hub installs and upgrades this CRD itself: leave it out of what you apply (with Helm, --skip-crds)"))
	}
	return nil
}

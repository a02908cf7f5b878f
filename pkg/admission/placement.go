package admission

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/decisions"
	"github.com/multicluster-controlplane/controlplane/pkg/printable"
	"github.com/multicluster-controlplane/controlplane/pkg/scheduler"
)

// validatePlacement only warns of a faulty spec. OCM accepts one too, and the
// scheduler keeps the last decisions until it is corrected.
func validatePlacement(ctx context.Context, r request, placement, old *clusterv1beta1.Placement) error {
	if old == nil && len(placement.Name) > validation.LabelValueMaxLength {
		return apierrors.NewInvalid(r.GetKind().GroupKind(), placement.Name, field.ErrorList{
			field.Invalid(field.NewPath("metadata", "name"), placement.Name,
				fmt.Sprintf("must be at most %d characters, because it labels the PlacementDecisions", validation.LabelValueMaxLength)),
		})
	}
	if placement.DeletionTimestamp != nil || decisions.External(placement) {
		return nil
	}
	if _, err := scheduler.Compile(&placement.Spec); err != nil {
		// A warning with a control character would be dropped.
		warning.AddWarning(ctx, "", fmt.Sprintf("Placement %s is misconfigured, and its decisions will not change until it is corrected: %s",
			placement.Name, printable.Line(err.Error())))
	}
	return nil
}

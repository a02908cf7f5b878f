package admission

import (
	"context"

	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
)

func validateReplicaSet(_ context.Context, _ request, _, _ *workv1alpha1.ManifestWorkReplicaSet) error {
	return nil
}

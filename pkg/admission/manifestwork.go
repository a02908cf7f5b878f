package admission

import (
	"context"

	workv1 "open-cluster-management.io/api/work/v1"
)

func validateManifestWork(_ context.Context, _ request, _, _ *workv1.ManifestWork) error {
	return nil
}

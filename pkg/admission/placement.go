package admission

import (
	"context"

	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
)

func validatePlacement(_ context.Context, _ request, _, _ *clusterv1beta1.Placement) error {
	return nil
}

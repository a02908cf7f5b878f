package retained

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	pollInterval    = 200 * time.Millisecond
	withdrawTimeout = 5 * time.Second
)

// Read returns the latest report of a cluster's agent.
func Read(ctx context.Context, reader client.Reader, name string) (Report, error) {
	var cluster clusterv1.ManagedCluster
	if err := reader.Get(ctx, client.ObjectKey{Name: name}, &cluster); err != nil {
		return Report{}, err
	}
	condition := meta.FindStatusCondition(cluster.Status.Conditions, wire.ClusterWorksRetained)
	if condition == nil || condition.Status != metav1.ConditionTrue {
		return Report{}, nil
	}
	return Parse(condition.Message), nil
}

// Prune has a cluster's agent remove retained works, and waits until none of them
// is retained any more. It withdraws its request on return, so that an agent that
// comes back later does not act on it.
func Prune(ctx context.Context, c client.Client, cluster string, works []string, progress func(string)) (err error) {
	var requestedID, state string
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
		defer cancel()
		if requestedID != "" {
			err = cmp.Or(err, annotate(ctx, c, cluster, nil))
		}
	}()
	chosen := func(name string) bool { return slices.Contains(works, name) }
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		report, err := Read(ctx, c, cluster)
		if err != nil {
			return false, err
		}
		var next string
		switch {
		case slices.ContainsFunc(report.Works, chosen):
			next = "waiting for the agent of " + cluster
			if report.ID != requestedID {
				requestedID, err = report.ID, annotate(ctx, c, cluster, new(Request{ID: report.ID, Works: works}.Encode()))
			}
		case slices.ContainsFunc(report.Removing, chosen):
			next = "the agent goes on removing: " + cmp.Or(report.Blocker, join(report.Removing))
		default:
			return true, nil
		}
		if next != state {
			state = next
			progress(state)
		}
		return false, err
	})
	if err != nil && ctx.Err() != nil && state != "" {
		return fmt.Errorf("stopped early, %s; see 'controlplane status %s', then prune again", state, cluster)
	}
	return err
}

func annotate(ctx context.Context, c client.Client, cluster string, request *string) error {
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": map[string]*string{PruneAnnotation: request}}})
	if err != nil {
		return err
	}
	return c.Patch(ctx, &clusterv1.ManagedCluster{Name: cluster}, client.RawPatch(types.MergePatchType, patch))
}

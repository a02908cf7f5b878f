package enroll

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func getCluster(ctx context.Context, reader client.Reader, name string) (*clusterv1.ManagedCluster, error) {
	cluster := &clusterv1.ManagedCluster{}
	err := reader.Get(ctx, client.ObjectKey{Name: name}, cluster)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the hub has no cluster %q; 'controlplane status' lists those that it knows", name)
	}
	if err != nil {
		return nil, fmt.Errorf("read cluster %q: %w", name, err)
	}
	return cluster, nil
}

// retryOnConflict outlasts the burst of writes that the hub makes at a join.
func retryOnConflict(attempt func() error) error {
	return retry.RetryOnConflict(wait.Backoff{Steps: 10, Duration: 10 * time.Millisecond, Factor: 1.5, Jitter: 0.5}, attempt)
}

// changeCluster applies change to the latest version of the same cluster, never
// to a later one of its name.
func changeCluster(ctx context.Context, c client.Client, cluster *clusterv1.ManagedCluster, change func(*clusterv1.ManagedCluster) error) error {
	return retryOnConflict(func() error {
		latest, err := sameCluster(ctx, c, cluster)
		if err != nil {
			return err
		}
		changed := latest.DeepCopy()
		if err := change(changed); err != nil {
			return err
		}
		return c.Patch(ctx, changed, client.MergeFromWithOptions(latest, client.MergeFromWithOptimisticLock{}))
	})
}

// sameCluster reads a cluster again. One that was made anew is not found.
func sameCluster(ctx context.Context, reader client.Reader, cluster *clusterv1.ManagedCluster) (*clusterv1.ManagedCluster, error) {
	latest := &clusterv1.ManagedCluster{}
	if err := reader.Get(ctx, client.ObjectKeyFromObject(cluster), latest); err != nil {
		return nil, err
	}
	if latest.UID != cluster.UID {
		return nil, apierrors.NewNotFound(clusterv1.Resource("managedclusters"), cluster.Name)
	}
	return latest, nil
}

// errTimedOut is wrapped by the error of a wait that ran out of time.
var errTimedOut = errors.New("timed out")

// await calls check until it names nothing more to wait for. It reports each
// new cause that lasts long enough for a person to wonder.
func await(ctx context.Context, progress func(string), check func() (waitingFor string, err error)) error {
	const quiet = time.Second
	started, delay := time.Now(), 10*time.Millisecond
	last, reported := "the hub's answer", ""
	for {
		waitingFor, err := check()
		switch {
		case err == nil && waitingFor == "":
			return nil
		case err == nil:
			last = waitingFor
		case ctx.Err() == nil:
			return err
		}
		if progress != nil && last != reported && time.Since(started) > quiet {
			progress("Waiting for " + last)
			reported = last
		}
		select {
		case <-ctx.Done():
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return fmt.Errorf("%w waiting for %s", errTimedOut, last)
			}
			return fmt.Errorf("interrupted while waiting for %s", last)
		case <-time.After(delay):
			delay = min(2*delay, 250*time.Millisecond)
		}
	}
}

package simulator

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	concurrentRemovals = 16
	longestRemovalPoll = 2 * time.Second
)

// Clean removes the simulated clusters of a prefix, whichever run made them, and
// returns their number.
func Clean(ctx context.Context, config *rest.Config, prefix string) (int, error) {
	admin, err := newAdmin(config)
	if err != nil {
		return 0, err
	}
	return admin.remove(ctx, func(name, _ string) bool {
		number, found := strings.CutPrefix(name, prefix+"-")
		return found && !strings.Contains(number, "-")
	})
}

type object = metav1.PartialObjectMetadata

// remove deletes the chosen simulated clusters, then what a hub may leave behind.
func (a *admin) remove(ctx context.Context, chosen func(name, run string) bool) (int, error) {
	names := sets.New[string]()
	for delay := (backoff{firstRetry}); ; {
		left, err := a.each(ctx, clusterv1.GroupName, "ManagedCluster", func(cluster *object) bool {
			run := cluster.Annotations[runAnnotation]
			if run == "" || !chosen(cluster.Name, run) {
				return false
			}
			names.Insert(cluster.Name)
			return true
		}, a.delete)
		if err != nil {
			return 0, err
		}
		if _, err := a.each(ctx, workv1.GroupName, "ManifestWork", func(work *object) bool { return names.Has(work.Namespace) }, a.release); err != nil {
			return 0, err
		}
		if left == 0 {
			break
		}
		if !sleep(ctx, min(delay.step(), longestRemovalPoll)) {
			return 0, fmt.Errorf("the hub is still removing %d simulated clusters: %w", left, ctx.Err())
		}
	}

	_, err := a.each(ctx, certificatesv1.GroupName, "CertificateSigningRequest", func(csr *object) bool {
		return names.Has(csr.Labels[clusterv1.ClusterNameLabelKey])
	}, a.delete)
	if err != nil {
		return 0, err
	}
	_, err = a.each(ctx, corev1.GroupName, "Namespace", func(namespace *object) bool { return names.Has(namespace.Name) }, a.delete)
	return names.Len(), err
}

// each acts on the chosen objects of a kind, and returns their number.
func (a *admin) each(ctx context.Context, group, kind string, chosen func(*object) bool, act func(context.Context, *object) error) (int, error) {
	objects, err := a.list(ctx, group, kind)
	if err != nil {
		return 0, err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(concurrentRemovals)
	count := 0
	for i := range objects {
		if o := &objects[i]; chosen(o) {
			count++
			tasks.Go(func() error {
				// After a conflict the object is another, or the next round has it.
				if err := act(ctx, o); client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
					return fmt.Errorf("remove %s %s: %w", kind, o.Name, err)
				}
				return nil
			})
		}
	}
	return count, tasks.Wait()
}

func (a *admin) delete(ctx context.Context, o *object) error {
	if o.DeletionTimestamp != nil {
		return nil
	}
	return a.client.Delete(ctx, o, client.Preconditions{UID: &o.UID})
}

// release stands in for the agent, which has stopped, in letting a work go.
func (a *admin) release(ctx context.Context, work *object) error {
	if !slices.Contains(work.Finalizers, workv1.ManifestWorkFinalizer) {
		return nil
	}
	patch := client.MergeFromWithOptions(work.DeepCopy(), client.MergeFromWithOptimisticLock{})
	work.Finalizers = withoutWorkFinalizer(work.Finalizers)
	return a.client.Patch(ctx, work, patch)
}

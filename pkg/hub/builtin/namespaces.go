package builtin

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/kubernetes/pkg/controller/namespace/deletion"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// A namespace is emptied only once admission everywhere has seen that it is
// terminating, and the creates under way have landed. Kubernetes allows five
// seconds for that; within one process far less does.
const (
	settleAlone      = 500 * time.Millisecond
	settleReplicated = 5 * time.Second
	remainingRetry   = 2 * time.Second
)

// setupNamespaces drives Kubernetes' namespace deleter.
func (c *Controllers) setupNamespaces(mgr manager.Manager) error {
	settle := settleAlone
	if c.opts.Replicated {
		settle = settleReplicated
	}
	enqueue := func(namespace client.Object, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
		if namespace.GetDeletionTimestamp() != nil {
			queue.AddAfter(reconcile.Request{NamespacedName: client.ObjectKeyFromObject(namespace)}, settle)
		}
	}
	// Building it takes a discovery, which a start can do without.
	deleter := sync.OnceValue(func() deletion.NamespacedResourcesDeleterInterface {
		core := c.opts.Client.CoreV1()
		return deletion.NewNamespacedResourcesDeleter(context.Background(), core.Namespaces(), c.metadata, core,
			c.opts.Client.Discovery().ServerPreferredNamespacedResources, corev1.FinalizerKubernetes)
	})

	return builder.ControllerManagedBy(mgr).Named("namespace").
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 16,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](5*time.Millisecond, time.Minute),
		}).
		Watches(&corev1.Namespace{}, handler.Funcs{
			CreateFunc: func(_ context.Context, e event.CreateEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
				enqueue(e.Object, queue)
			},
			UpdateFunc: func(_ context.Context, e event.UpdateEvent, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) {
				enqueue(e.ObjectNew, queue)
			},
		}).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			err := deleter().Delete(ctx, request.Name)
			if _, waiting := errors.AsType[*deletion.ResourcesRemainingError](err); waiting {
				return reconcile.Result{RequeueAfter: remainingRetry}, nil
			}
			return reconcile.Result{}, client.IgnoreNotFound(err)
		}))
}

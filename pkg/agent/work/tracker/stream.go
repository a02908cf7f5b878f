package tracker

import (
	"context"
	"errors"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
)

// scope is what one watch covers. An empty namespace stands for all.
type scope struct {
	resource  schema.GroupVersionResource
	namespace string
	// whole watches objects rather than their metadata.
	whole bool
}

// stream is one watch. The Tracker's lock guards its maps.
type stream struct {
	scope
	stop      context.CancelFunc
	works     map[Key][]string
	selectors map[Key]labels.Selector
}

// run reports every key as changed at each attempt to start the watch. That
// closes the gap before it, and turns into polling where watching is refused.
func (t *Tracker) run(ctx context.Context, s *stream) {
	backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: math.MaxInt, Cap: 10 * time.Second}
	delay := backoff.DelayWithReset(clock.RealClock{}, time.Minute)
	_ = delay.Until(ctx, true, true, func(ctx context.Context) (bool, error) { // ends only with ctx
		err := t.follow(ctx, s)
		klog.FromContext(ctx).V(2).Info("Watch ended", "resource", s.resource, "namespace", s.namespace, "err", err)
		return false, nil
	})
}

func (t *Tracker) follow(ctx context.Context, s *stream) error {
	client := t.metadata.Resource(s.resource).Namespace(s.namespace)
	now, err := client.List(ctx, metav1.ListOptions{Limit: 1})
	t.allChanged(s)
	if err != nil {
		return err
	}
	open := client.Watch
	if s.whole {
		open = t.dynamic.Resource(s.resource).Namespace(s.namespace).Watch
	}
	// The library would retry a resource that is gone, or has no watch, for ever.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watcher, err := watchtools.NewRetryWatcherWithContext(klog.NewContext(ctx, klog.Logger{}), now.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			w, err := open(ctx, options)
			if status := apierrors.APIStatus(nil); errors.As(err, &status) {
				cancel(err)
			}
			return w, err
		},
	})
	if err != nil {
		return err
	}
	defer func() {
		watcher.Stop()
		<-watcher.Done()
	}()
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(metav1.Object)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		t.changed(s, object, event.Type == watch.Deleted)
	}
	return context.Cause(ctx)
}

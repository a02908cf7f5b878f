package addon

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	never = time.Duration(math.MaxInt64)
	// recheck bounds a wait for a renewal, as timers stand still while a machine sleeps.
	recheck = time.Hour
	// patience is how long a failure goes unreported, since most are races.
	patience = 2 * time.Second
	// removalTimeout bounds the clearing up that outlasts the connection to the hub.
	removalTimeout = 5 * time.Second
)

// The resources of the objects that duties look after.
const (
	secrets         = "secrets"
	serviceAccounts = "serviceaccounts"
	leases          = "leases"
)

// duty is one thing to keep doing. It is a comparable value that holds all that
// the hub has said about it, so a change on the hub makes it another duty.
type duty interface {
	// object is what it looks after on the cluster.
	object() object
	// step does what is due, and returns the time until more is.
	step(ctx context.Context, w *worker) (time.Duration, error)
	// fail makes a lasting failure known.
	fail(ctx context.Context, w *worker, err error)
}

// worker carries out one duty.
type worker struct {
	*follower
	stop  func()
	since time.Time
	// verdict is for the status of the add-on.
	verdict atomic.Pointer[metav1.Condition]
	// application is the certificate that it has last asked for.
	application *application
}

func (w *worker) conclude(conditionType string, status metav1.ConditionStatus, reason, message string) {
	verdict := metav1.Condition{Type: conditionType, Status: status, Reason: reason, Message: message}
	if old := w.verdict.Swap(&verdict); old == nil || *old != verdict {
		w.changed.raise()
	}
}

func (f *follower) dismiss(wanted map[duty]bool) {
	for d, w := range f.workers {
		if !wanted[d] {
			w.stop()
			delete(f.workers, d)
		}
	}
}

func (f *follower) employ(ctx context.Context, wanted map[duty]bool) {
	for d := range wanted {
		if f.workers[d] != nil {
			continue
		}
		ctx, cancel := context.WithCancel(ctx)
		done := make(chan struct{})
		w := &worker{follower: f, since: time.Now(), stop: func() { cancel(); <-done }}
		f.workers[d] = w
		f.running.Go(func() {
			defer close(done)
			w.run(ctx, d)
		})
	}
}

func (w *worker) run(ctx context.Context, d duty) {
	o, due := d.object(), make(signal, 1)
	client, kind := w.spoke.core.RESTClient(), runtime.Object(&corev1.Secret{})
	switch o.Resource {
	case serviceAccounts:
		kind = &corev1.ServiceAccount{}
	case leases:
		client, kind = w.spoke.leases.RESTClient(), &coordinationv1.Lease{}
	}
	w.watch(ctx, cache.NewListWatchFromClient(client, o.Resource, o.Namespace, fields.OneTermEqualSelector("metadata.name", o.Name)), kind, due)

	var pace backoff
	for ctx.Err() == nil {
		again, err := d.step(ctx, w)
		if pace.persists(err) && ctx.Err() == nil {
			d.fail(ctx, w, err)
		}
		due.await(ctx, pace.next(err, again))
	}
}

// watch raises the signal once it has listed, and on each change.
func (f *follower) watch(ctx context.Context, source cache.ListerWatcher, kind runtime.Object, changed signal) cache.SharedIndexInformer {
	informer := cache.NewSharedIndexInformer(source, kind, 0, nil)
	refusals := wait.Backoff{Duration: time.Second, Factor: 4, Jitter: 0.2, Steps: math.MaxInt, Cap: time.Hour}
	// Neither call fails on an informer that has not started.
	_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, _ *cache.Reflector, err error) {
		klog.FromContext(ctx).V(1).Info("Cannot watch for add-ons", "err", err)
		// Another hub may never offer ManagedServiceAccounts to its agents.
		if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
			signal(nil).await(ctx, refusals.Step())
		}
	})
	_, _ = informer.AddEventHandler(changed.onEvent())
	f.running.Go(func() { informer.RunWithContext(ctx) })
	f.running.Go(func() {
		if cache.WaitFor(ctx, "", informer.HasSyncedChecker()) {
			changed.raise()
		}
	})
	return informer
}

// signal wakes one goroutine. Raising it again before that has woken adds nothing.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) onEvent() cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { s.raise() }, UpdateFunc: func(any, any) { s.raise() }, DeleteFunc: func(any) { s.raise() },
	}
}

func (s signal) await(ctx context.Context, limit time.Duration) {
	select {
	case <-s:
	case <-time.After(limit):
	case <-ctx.Done():
	}
}

// backoff paces retries by how long something has been failing.
type backoff struct {
	since time.Time
	told  string
}

// persists is true once for each cause that outlasts patience.
func (b *backoff) persists(err error) bool {
	if err == nil || b.since.IsZero() || time.Since(b.since) < patience || b.told == err.Error() {
		return false
	}
	b.told = err.Error()
	return true
}

// next returns the time until a retry, or the usual wait after a success.
func (b *backoff) next(err error, usual time.Duration) time.Duration {
	if err == nil {
		*b = backoff{}
		return usual
	}
	if b.since.IsZero() {
		b.since = time.Now()
	}
	return wait.Jitter(min(50*time.Millisecond+time.Since(b.since)/4, 30*time.Second), 0.5)
}

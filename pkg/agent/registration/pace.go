package registration

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// signal wakes one goroutine. Raising it again before that has woken adds nothing.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// await returns when the signal is raised, after limit, or when ctx ends. A nil
// signal makes it a plain pause.
func (s signal) await(ctx context.Context, limit time.Duration) {
	select {
	case <-s:
	case <-time.After(limit):
	case <-ctx.Done():
	}
}

func pause(ctx context.Context, period time.Duration) { signal(nil).await(ctx, period) }

const (
	shortestRetry = 20 * time.Millisecond
	longestRetry  = 6 * time.Second
	// patience is how long a passing state goes unreported.
	patience = 2 * time.Second
)

// trouble paces retries by how long something has been failing: quickly while
// it may be a blip, then slowly enough for a large fleet. The zero value means
// that nothing fails.
type trouble struct{ since time.Time }

// age counts from its first call.
func (t *trouble) age() time.Duration {
	if t.since.IsZero() {
		t.since = time.Now()
	}
	return time.Since(t.since)
}

func (t *trouble) retryIn() time.Duration {
	return wait.Jitter(min(shortestRetry+t.age()/4, longestRetry), 0.5)
}

func (t *trouble) clear() { t.since = time.Time{} }

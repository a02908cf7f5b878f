package simulator

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	firstRetry     = 200 * time.Millisecond
	firstReconnect = time.Second
	longestWait    = 20 * time.Second
)

// backoff doubles a wait, and spreads it so that a fleet does not act in step.
type backoff struct{ next time.Duration }

func (b *backoff) step() time.Duration {
	wait := around(b.next)
	b.next = min(2*b.next, longestWait)
	return wait
}

// isRefusal tells an answer of the hub from a failure of the connection.
func isRefusal(err error) bool {
	var refusal *apierrors.StatusError
	return errors.As(err, &refusal)
}

// retry repeats an attempt for as long as the hub refuses it. Any other error is
// returned, since it takes a new connection.
func (c *cluster) retry(ctx context.Context, what string, attempt func() error) error {
	for delay := (backoff{firstRetry}); ; {
		err := attempt()
		if err == nil {
			return nil
		}
		err = fmt.Errorf("%s: %w", what, err)
		if !isRefusal(err) {
			return err
		}
		c.noteFailure(ctx, err)
		wait := delay.step()
		if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
			wait += time.Duration(seconds) * time.Second
		}
		if !sleep(ctx, wait) {
			return context.Cause(ctx)
		}
	}
}

func (c *cluster) noteFailure(ctx context.Context, err error) {
	c.fleet.noteFailure(ctx, fmt.Errorf("%s: %w", c.name, err))
}

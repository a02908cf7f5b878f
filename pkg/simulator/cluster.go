package simulator

import (
	"context"
	"crypto/ecdsa"
	"crypto/tls"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

var (
	errReconnect = errors.New("asked to reconnect")
	errRemoved   = errors.New("the cluster was removed")
)

// cluster is what one simulated cluster keeps from one connection to the next.
type cluster struct {
	profile
	fleet *Fleet

	key         *ecdsa.PrivateKey
	certificate *tls.Certificate
	endSession  atomic.Pointer[context.CancelCauseFunc]

	registered, joined, down, unknown bool
	nextRenewal                       time.Time
}

// run joins, then stays connected until ctx ends or the cluster is removed.
func (c *cluster) run(ctx context.Context) {
	for delay := (backoff{firstReconnect}); ctx.Err() == nil; {
		var err error
		if c.certificate == nil {
			err = c.join(ctx)
		} else {
			s := &session{cluster: c}
			if err = s.run(ctx); s.connected {
				delay = backoff{firstReconnect}
			}
		}
		if errors.Is(err, errRemoved) {
			if !c.joined {
				<-c.fleet.joinSlots
			}
			return
		}
		if err != nil && !errors.Is(err, errReconnect) {
			c.noteFailure(ctx, err)
			sleep(ctx, delay.step())
		}
	}
}

// watchesPerCluster counts those of the cluster, its works, add-ons and requests.
const watchesPerCluster = 4

// session is a cluster's life on one connection.
type session struct {
	*cluster
	conn  *connection
	began time.Time
	end   context.CancelCauseFunc
	tasks sync.WaitGroup

	syncedWatches atomic.Int32
	connected     bool
	applications  applications
}

func (s *session) run(ctx context.Context) (err error) {
	ctx, s.end = context.WithCancelCause(ctx)
	defer s.end(nil)
	s.began = time.Now()
	if s.conn, err = s.fleet.hub.dial(ctx, s.certificate); err != nil {
		return err
	}
	s.endSession.Store(&s.end)

	s.end(s.keepAlive(ctx))
	_ = s.conn.Close()
	s.tasks.Wait()
	if s.connected {
		s.fleet.connected.Add(-1)
	}
	return context.Cause(ctx)
}

// spawn runs a task whose failure ends the session.
func (s *session) spawn(task func() error) {
	s.tasks.Go(func() {
		if err := task(); err != nil {
			s.end(err)
		}
	})
}

func (s *session) watchSynced() {
	if s.syncedWatches.Add(1) < watchesPerCluster {
		return
	}
	s.connected = true
	if observe := s.fleet.opts.ObserveConnect; observe != nil {
		observe(time.Since(s.began))
	}
	s.fleet.connected.Add(1)
	s.fleet.connects.Add(1)
}

// watchTheRest opens the watches that only an accepted cluster may have.
func (s *session) watchTheRest(ctx context.Context) {
	s.applications.waiting, s.applications.issued = map[string]*addOn{}, map[string]bool{}
	follow(ctx, s, jsonSource[addOn]("add-ons", s.addOnsPath()), s.advanceAddOn)
	follow(ctx, s, requestSource(s.name), s.takeAddOnCertificate)
	follow(ctx, s, jsonSource[work]("works", s.worksPath()), s.advanceWork)
}

// follow keeps one of the session's watches open.
func follow[T watched](ctx context.Context, s *session, from source[T], handle func(context.Context, watch.EventType, *T) error) {
	w := &watcher[T]{source: from, cluster: s.cluster, conn: s.conn, handle: handle, synced: s.watchSynced}
	s.spawn(func() error { return w.run(ctx) })
}

package apiserver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

const (
	startPoll   = 2 * time.Millisecond
	hookTimeout = time.Minute
)

type runState struct {
	stop    context.CancelFunc
	stopped chan struct{}
	err     error
}

// SyncInformers starts the server's informers, those added since the last call
// included, and waits for them. Syncing before Serve lets the start-up hooks,
// which poll every 100 ms, pass at their first look.
func (s *Server) SyncInformers(ctx context.Context) error {
	s.Informers.StartWithContext(s.ctx)
	s.extensions.Informers.Start(s.ctx.Done())
	s.aggregator.APIRegistrationInformers.Start(s.ctx.Done())

	cache.WaitFor(ctx, "", s.CRDs.Informer().HasSyncedChecker(), s.APIServices.Informer().HasSyncedChecker())
	if result := s.Informers.WaitForCacheSyncWithContext(ctx); result.Err != nil {
		return fmt.Errorf("load the stored objects: %w", result.AsError())
	}
	return ctx.Err()
}

// Serve opens the port to health checks, and returns when discovery is
// complete. Other requests from outside wait until Open.
func (s *Server) Serve() error {
	// The aggregator's own PrepareRun would build OpenAPI at once.
	prepared := s.aggregator.GenericAPIServer.PrepareRun()
	var ctx context.Context
	ctx, s.run.stop = context.WithCancel(s.ctx)
	s.run.stopped = make(chan struct{})
	go func() {
		defer close(s.run.stopped)
		s.run.err = prepared.RunWithContext(ctx)
	}()
	s.background.Go(func() { s.remote.run(ctx) })

	// This wait cannot be interrupted: Kubernetes ends the process if a hook is cancelled.
	var pending error
	err := wait.PollUntilContextTimeout(s.ctx, startPoll, hookTimeout, true, func(ctx context.Context) (bool, error) {
		select {
		case <-s.run.stopped:
			return false, errors.Join(errors.New("it stopped"), s.run.err)
		default:
		}
		pending = s.pendingHook(ctx)
		return pending == nil, nil
	})
	if err != nil {
		return fmt.Errorf("start the API server: %w", errors.Join(err, pending))
	}
	return nil
}

func (s *Server) pendingHook(ctx context.Context) error {
	request := (&http.Request{}).WithContext(ctx)
	for _, check := range s.aggregator.GenericAPIServer.HealthzChecks() {
		if name := check.Name(); strings.HasPrefix(name, "poststarthook/") || name == "autoregister-completion" {
			if err := check.Check(request); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

// Open lets requests from outside through.
func (s *Server) Open() { s.gate.open() }

// Stopped is closed when a server that Serve started has ended.
func (s *Server) Stopped() <-chan struct{} { return s.run.stopped }

// Drain closes the port and finishes the requests in flight.
func (s *Server) Drain() {
	s.gate.abandon()
	if s.run.stop != nil {
		// Informers would take the closing server for a fault, and log it.
		s.transport.closing.Store(true)
		s.run.stop()
		time.AfterFunc(s.generic.ShutdownDelayDuration, func() { close(s.endWatches) })
		<-s.run.stopped
	}
}

// Close stops the informers and releases the storage. It follows Drain.
func (s *Server) Close() {
	s.cancel()
	s.Informers.Shutdown()
	if s.aggregator != nil {
		s.extensions.Informers.Shutdown()
		s.aggregator.APIRegistrationInformers.Shutdown()
	}
	s.background.Wait()
	if s.storage != nil {
		s.storage.close()
	}
}

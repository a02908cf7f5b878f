package dashboard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/store"
)

const (
	probeInterval = time.Second
	probeTimeout  = 10 * time.Second
)

// mirror keeps a copy of the fleet's objects, so that no page costs the hub a
// list. After an outage it makes a new copy and shows the old one until then:
// informers hide their outages, and can take a minute to return.
type mirror struct {
	config    *rest.Config
	namespace string
	live      client.WithWatch
	probe     rest.Interface

	mu    sync.Mutex
	state snapshot
	// changed is closed and replaced with each new version.
	changed chan struct{}
}

// snapshot is what the mirror knows at one moment.
type snapshot struct {
	copy *hubCopy
	// version rises with each change of an object or of outage.
	version uint64
	// outage says why the copy is not being updated.
	outage string
}

func newMirror(config *rest.Config, namespace string) (*mirror, error) {
	live, err := client.NewWithWatch(config, client.Options{Scheme: store.NewScheme()})
	if err != nil {
		return nil, err
	}
	probe, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	return &mirror{config: config, namespace: namespace, live: live, probe: probe.RESTClient(), changed: make(chan struct{})}, nil
}

// run follows the hub until ctx ends. It sends the outcome of its first attempt
// to first, and gives up if that failed.
func (m *mirror) run(ctx context.Context, first chan<- error) {
	started := false
	for {
		err := m.follow(ctx, func(fresh *hubCopy) {
			m.update(func(s *snapshot) { s.copy, s.outage = fresh, "" })
			if !started {
				started = true
				first <- nil
			}
		})
		if !started {
			first <- err
			return
		}
		m.update(func(s *snapshot) { s.outage = err.Error() })
		select {
		case <-ctx.Done():
			return
		case <-time.After(probeInterval):
		}
	}
}

// follow makes a copy and keeps it current. It returns why it no longer can.
func (m *mirror) follow(ctx context.Context, synced func(*hubCopy)) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	if err := m.ping(ctx); err != nil {
		return err
	}
	fresh, err := newHubCopy(ctx, m.live, m.config, m.namespace, func(_ context.Context, _ *toolscache.Reflector, err error) {
		if !errors.Is(err, io.EOF) && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
			fail(err)
		}
	})
	if err != nil {
		return err
	}
	if err := fresh.onChange(ctx, func() { m.update(func(*snapshot) {}) }); err != nil {
		return err
	}
	running.Go(func() { fail(fresh.cache.Start(ctx)) })
	running.Go(func() { fail(m.keepPinging(ctx)) })
	if fresh.cache.WaitForCacheSync(ctx) {
		synced(fresh)
	}
	<-ctx.Done()
	return context.Cause(ctx)
}

func (m *mirror) keepPinging(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(probeInterval):
		}
		if err := m.ping(ctx); err != nil {
			return err
		}
	}
}

// ping asks for what every signed-in user may read, and nobody else.
func (m *mirror) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := m.probe.Get().AbsPath("/api").Do(ctx).Error()
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("the hub does not accept the kubeconfig's credential; run 'controlplane ui' with a valid one: %w", err)
	}
	return err
}

func (m *mirror) update(change func(*snapshot)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.state)
	m.state.version++
	close(m.changed)
	m.changed = make(chan struct{})
}

// next returns the snapshot once its version is not the given one, or ctx ends.
func (m *mirror) next(ctx context.Context, version uint64) snapshot {
	for {
		m.mu.Lock()
		state, changed := m.state, m.changed
		m.mu.Unlock()
		if state.version != version || ctx.Err() != nil {
			return state
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

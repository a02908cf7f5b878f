package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/registration"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work"
)

const retryPeriod = 2 * time.Second

// delivery runs the work engine when registration says so, and again if it fails.
type delivery struct {
	config        Config
	crds          apiextensionsclient.CustomResourceDefinitionInterface
	crdsInstalled chan struct{}
	// engines offers the running engine to Follow.
	engines chan runningEngine
	// latest is the last engine that was started, and metrics are its own.
	latest  atomic.Pointer[work.Engine]
	metrics atomic.Pointer[prometheus.Registry]

	mu      sync.Mutex
	failure error
	logged  string
}

type runningEngine struct {
	*work.Engine
	stopped <-chan struct{}
}

func newDelivery(config Config) (*delivery, error) {
	// The options are checked now, though an engine starts only after the join.
	if err := config.Work.Validate(); err != nil {
		return nil, err
	}
	client, err := apiextensionsclient.NewForConfig(config.Spoke)
	if err != nil {
		return nil, err
	}
	d := &delivery{
		config: config, crds: client.CustomResourceDefinitions(),
		crdsInstalled: make(chan struct{}), engines: make(chan runningEngine),
		failure: errors.New("installing the agent's CRDs"),
	}
	d.metrics.Store(prometheus.NewRegistry())
	return d, nil
}

func (d *delivery) installCRDs(ctx context.Context) {
	d.retry(ctx, "install the agent's CRDs", func() error { return installCRDs(ctx, d.crds) })
	if ctx.Err() == nil {
		close(d.crdsInstalled)
	}
}

// Enforce implements registration.Delivery.
func (d *delivery) Enforce(ctx context.Context, identity registration.Identity) {
	select {
	case <-d.crdsInstalled:
	case <-ctx.Done():
		return
	}
	d.retry(ctx, "deliver works", func() error {
		metrics := prometheus.NewRegistry()
		engine, err := work.New(work.Config{
			ClusterName: identity.ClusterName, AgentID: identity.AgentID, HubURL: identity.HubURL,
			Spoke: d.config.Spoke, State: d.config.State, Metrics: metrics, Options: d.config.Work,
		})
		if err != nil {
			return err
		}
		d.latest.Store(engine)
		d.metrics.Store(metrics)
		result, stopped := make(chan error), make(chan struct{})
		defer close(stopped)
		go func() { result <- engine.Run(ctx) }()
		for {
			select {
			case d.engines <- runningEngine{Engine: engine, stopped: stopped}:
			case err := <-result:
				return err
			}
		}
	})
}

// Follow implements registration.Delivery.
func (d *delivery) Follow(ctx context.Context, hub *rest.Config, cluster cache.SharedIndexInformer) {
	for ctx.Err() == nil {
		select {
		case engine := <-d.engines:
			d.follow(ctx, engine, work.Hub{Config: hub, Cluster: cluster})
		case <-ctx.Done():
		}
	}
}

func (d *delivery) follow(ctx context.Context, engine runningEngine, hub work.Hub) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-engine.stopped:
			cancel()
		case <-ctx.Done():
		}
	}()
	d.retry(ctx, "follow the hub's works", func() error {
		d.setFailure(nil)
		return engine.Follow(ctx, hub)
	})
}

// retry repeats a task until it succeeds or ctx ends. It logs each new cause once.
func (d *delivery) retry(ctx context.Context, task string, run func() error) {
	for {
		err := run()
		if err == nil || ctx.Err() != nil {
			return
		}
		d.setFailure(fmt.Errorf("cannot %s: %w", task, err))
		select {
		case <-time.After(wait.Jitter(retryPeriod, 0.5)):
		case <-ctx.Done():
			return
		}
	}
}

func (d *delivery) setFailure(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failure = err
	if err != nil && err.Error() != d.logged {
		d.logged = err.Error()
		d.config.Log.Error(d.logged)
	}
}

func (d *delivery) ready() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if engine := d.latest.Load(); d.failure == nil && engine != nil {
		return engine.Ready()
	}
	return d.failure
}

// Package work delivers a cluster's ManifestWorks.
//
// Two loops meet in the ledger, so that a slow or absent hub never delays a
// repair. The hub loop (Follow) decides which spec of each work to accept,
// stores it as a record, and reports outcomes. The delivery loop (Run) makes the
// cluster match the records, woken by watches, and publishes the outcomes.
//
// A record is stored before anything in it is applied, and names the objects
// that earlier specs left behind until they are gone. The agent can therefore
// be killed at any point without leaking an object.
package work

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	authorizationv1client "k8s.io/client-go/kubernetes/typed/authorization/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	workv1client "open-cluster-management.io/api/client/work/clientset/versioned/typed/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/kinds"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/observe"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/tracker"
)

const (
	// workers, in each loop, is what bounds the load on either API server.
	workers = 8

	// hubHeadStart is how long stored records wait for the hub at start. They
	// may be out of date, and enforcing them first would undo newer changes.
	hubHeadStart = 2 * time.Second

	firstRetry = 200 * time.Millisecond
	lastRetry  = 15 * time.Second
)

// Store keeps the desired state on the spoke side, where it outlives the process.
type Store interface {
	Get(ctx context.Context, key string) ([]byte, error)
	Put(ctx context.Context, key string, value []byte) error
	Delete(ctx context.Context, key string) error
	List(ctx context.Context, prefix string) ([]string, error)
}

// Config is what an Engine needs before it has a hub.
type Config struct {
	ClusterName string
	// AgentID marks the AppliedManifestWorks that this agent looks after.
	AgentID string
	// HubURL is the server of the hub kubeconfig, exactly as written there.
	HubURL string
	Spoke  *rest.Config
	State  Store
	// Metrics may be nil.
	Metrics prometheus.Registerer
	Options
}

// Hub is a connection to the hub as an accepted cluster.
type Hub struct {
	Config *rest.Config
	// Cluster watches this cluster's own ManagedCluster. The caller runs it.
	Cluster cache.SharedIndexInformer
}

// Engine applies works to one cluster and reports their status.
type Engine struct {
	config  Config
	hubHash string

	objects      dynamic.Interface
	metadata     metadata.Interface
	appliedWorks workv1client.AppliedManifestWorkInterface
	reviews      authorizationv1client.SubjectAccessReviewInterface
	mapper       *kinds.Mapper
	observer     *observe.Observer
	metrics      *metrics
	ledger       *ledger

	// loaded is closed once Run has set the fields below and read the records.
	loaded   chan struct{}
	loadedAt time.Time
	queue    workqueue.TypedRateLimitingInterface[string]
	tracker  *tracker.Tracker
	// deliveries maps names to *delivery, each used by one worker at a time.
	deliveries sync.Map

	// loadError is why the last attempt to load failed.
	loadError atomic.Pointer[error]

	// hub is the latest session that has listed the hub's works.
	hub atomic.Pointer[session]
}

// New returns an Engine. It contacts no server.
func New(config Config) (*Engine, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	config.Spoke = unthrottled(config.Spoke)
	httpClient, err := rest.HTTPClientFor(config.Spoke)
	if err != nil {
		return nil, fmt.Errorf("connect to the spoke: %w", err)
	}
	objects, errObjects := dynamic.NewForConfigAndClient(config.Spoke, httpClient)
	partial, errPartial := metadata.NewForConfigAndClient(config.Spoke, httpClient)
	works, errWorks := workv1client.NewForConfigAndClient(config.Spoke, httpClient)
	core, errCore := corev1client.NewForConfigAndClient(config.Spoke, httpClient)
	authorization, errAuthorization := authorizationv1client.NewForConfigAndClient(config.Spoke, httpClient)
	if err := errors.Join(errObjects, errPartial, errWorks, errCore, errAuthorization); err != nil {
		return nil, fmt.Errorf("connect to the spoke: %w", err)
	}
	hubHash := sha256.Sum256([]byte(config.HubURL))
	e := &Engine{
		config:       config,
		hubHash:      hex.EncodeToString(hubHash[:]),
		objects:      objects,
		metadata:     partial,
		appliedWorks: works.AppliedManifestWorks(),
		reviews:      authorization.SubjectAccessReviews(),
		mapper:       kinds.NewMapper(core.RESTClient()),
		observer:     observe.New(core, partial),
		loaded:       make(chan struct{}),
	}
	e.ledger = newLedger(config.State, func(name string) { e.queue.Add(name) })
	if e.metrics, err = newMetrics(config.Metrics, e.ledger); err != nil {
		return nil, err
	}
	return e, nil
}

// unthrottled returns a copy of config for JSON with no client-side rate limit.
func unthrottled(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter, config.Timeout = -1, nil, 0
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.WarningHandlerWithContext = rest.NoWarnings{}
	return config
}

// Run enforces the desired state, hub or no hub, until ctx ends. Call it once.
func (e *Engine) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	e.queue = newQueue()
	e.tracker = tracker.New(ctx, e.metadata, e.objects, e.queue.AddAfter)
	defer e.tracker.Wait()
	defer e.queue.ShutDown()
	defer cancel()

	for failures := 0; ; failures++ {
		err := e.load(ctx)
		if err == nil {
			break
		} else if errors.Is(err, errNewerFormat) {
			return err
		}
		if last := e.loadError.Swap(&err); last == nil || (*last).Error() != err.Error() {
			logFailure(ctx, err, "Cannot load the delivered works yet")
		}
		if !sleep(ctx, retryDelay(failures)) {
			return nil
		}
	}
	e.loadedAt = time.Now()
	close(e.loaded)
	for _, rec := range e.ledger.all() {
		e.queue.Add(rec.Name)
	}
	process(ctx, e.queue, e.deliver, "Cannot deliver a work")
	return nil
}

// Ready is nil once Run has loaded the stored works.
func (e *Engine) Ready() error {
	select {
	case <-e.loaded:
		return nil
	default:
	}
	if err := e.loadError.Load(); err != nil {
		return fmt.Errorf("cannot load the delivered works: %w", *err)
	}
	return errors.New("the delivered works are being loaded")
}

func newQueue() workqueue.TypedRateLimitingInterface[string] {
	return workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry))
}

// process calls handle for each name on the queue, until ctx ends.
func process(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string], handle func(context.Context, string) error, failure string) {
	defer context.AfterFunc(ctx, queue.ShutDown)()
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for name, closed := queue.Get(); !closed && ctx.Err() == nil; name, closed = queue.Get() {
				if err := handle(ctx, name); err == nil {
					queue.Forget(name)
				} else {
					// One failure is usually a race that the retry settles.
					if queue.NumRequeues(name) == 3 {
						logFailure(ctx, err, failure, "work", name)
					}
					queue.AddRateLimited(name)
				}
				queue.Done(name)
			}
		})
	}
	running.Wait()
}

func logFailure(ctx context.Context, err error, message string, keysAndValues ...any) {
	if ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, message, keysAndValues...)
	}
}

func retryDelay(failures int) time.Duration {
	return wait.Jitter(min(firstRetry<<min(failures, 10), lastRetry), 0.2)
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

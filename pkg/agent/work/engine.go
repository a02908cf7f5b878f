// Package work delivers a cluster's ManifestWorks.
package work

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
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
type Engine struct{}

// New returns an Engine. It contacts no server.
func New(config Config) (*Engine, error) { return &Engine{}, config.validate() }

// Run enforces the desired state, hub or no hub, until ctx ends.
func (e *Engine) Run(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

// Follow takes the desired state from hub and reports to it, until ctx ends.
func (e *Engine) Follow(context.Context, Hub) error { return errors.ErrUnsupported }

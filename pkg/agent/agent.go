// Package agent is the part of the product that runs for a managed cluster: it
// joins a hub, stays joined, and delivers the cluster's ManifestWorks. An Agent
// is a plain value with no process-wide state, so a program can run many.
package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/addon"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/registration"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/state"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work"
	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
)

// Config is what an Agent needs.
type Config struct {
	// Spoke reaches the cluster to manage. Its QPS is not used: see Throttle.
	Spoke *rest.Config
	// State is where the agent keeps its desired state, and Credential where it
	// keeps its certificate and key. Storage.Open returns both.
	State      state.Store
	Credential state.Bundle
	// HubIdentity stands for the hub on the spoke. The default is its address.
	HubIdentity string
	// Namespace is the agent's own on the spoke. Storage.Open sets it.
	Namespace string
	// PublishedHub, if set, returns the hub's address for add-ons, where the agent's own would not do.
	PublishedHub func(context.Context) string

	Registration registration.Options
	Work         work.Options
	Tunnel       tunnel.Options
	AddOns       addon.Options
	// Log defaults to slog's default logger.
	Log *slog.Logger
}

// Agent manages one cluster for one hub.
type Agent struct {
	registrar *registration.Registrar
	delivery  *delivery
	tunnel    *tunnel.Agent
	metrics   *prometheus.Registry
}

// New returns an Agent. It contacts no server.
func New(config Config) (*Agent, error) {
	if config.Spoke == nil || config.State == nil || config.Credential == nil {
		return nil, errors.New("an agent needs Spoke, State and Credential")
	}
	if err := config.AddOns.Validate(); err != nil {
		return nil, err
	}
	config.Log = cmp.Or(config.Log, slog.Default())
	config.Spoke = spokeConfig(config.Spoke)
	delivery, err := newDelivery(config)
	if err != nil {
		return nil, err
	}
	tunnelEnd, err := tunnel.NewAgent(config.Spoke, config.Tunnel, config.Log)
	if err != nil {
		return nil, err
	}
	registrar, err := registration.New(registration.Config{
		Options: config.Registration, Spoke: config.Spoke, CRDsInstalled: delivery.crdsInstalled,
		HubIdentity: config.HubIdentity, Credential: config.Credential, Delivery: delivery, Tunnel: tunnelEnd, AddOns: config.serveAddOns, Log: config.Log,
	})
	if err != nil {
		return nil, err
	}
	a := &Agent{registrar: registrar, tunnel: tunnelEnd, delivery: delivery}
	a.metrics = a.newMetrics()
	return a, nil
}

func (c Config) serveAddOns(ctx context.Context, link registration.Link) {
	if c.PublishedHub != nil {
		link.Endpoint.Server = cmp.Or(c.PublishedHub(ctx), link.Endpoint.Server)
	}
	err := addon.Follow(ctx, addon.Config{
		Options: c.AddOns, Spoke: c.Spoke, State: c.State, Namespace: cmp.Or(c.Namespace, DefaultNamespace),
		CertificateLifetime: c.Registration.CertificateLifetime, Log: c.Log,
		Hub: link.Config, ClusterName: link.ClusterName, Cluster: link.Cluster, Endpoint: link.Endpoint, Certificate: link.Certificate,
	})
	if err != nil {
		c.Log.Error("Cannot serve add-ons", "error", err)
	}
}

// Run works until ctx ends, and then returns nil. Call it once. It returns an
// error only if the configuration cannot work; trouble with the hub or the
// spoke goes to the log and to Ready, and is retried.
func (a *Agent) Run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() { a.delivery.installCRDs(ctx) })
	running.Go(func() { a.tunnel.Run(ctx) })
	return a.registrar.Run(ctx)
}

// Ready is nil while the cluster is joined and works can be delivered.
// Otherwise it gives the cause and the cure.
func (a *Agent) Ready() error {
	if status := a.registrar.Status(); status.Reason != registration.Joined {
		return status
	}
	return a.delivery.ready()
}

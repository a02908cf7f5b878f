// Package registration keeps a cluster joined to its hub: it obtains and renews
// the agent's certificate, holds the lease, and reports the cluster's status.
//
// One loop asks the hub where the cluster stands and acts on the answer. With
// no certificate it joins; once accepted it runs a session, until the
// connection breaks, the certificate is renewed or the hub changes its mind;
// otherwise it says what is wrong and asks again.
package registration

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/state"
)

// Delivery is what an agent does for its hub besides staying joined. Both
// methods block until ctx ends, and may be called again afterwards.
type Delivery interface {
	// Enforce runs, hub or no hub, unless the cluster was removed.
	Enforce(ctx context.Context, identity Identity)
	// Follow runs while the hub answers and accepts the cluster. The informer
	// holds the agent's own ManagedCluster.
	Follow(ctx context.Context, hub *rest.Config, cluster cache.SharedIndexInformer)
}

// Tunnel lets the hub reach the cluster's API server.
type Tunnel interface {
	// Offered is asked whenever the spoke is found healthy.
	Offered(ctx context.Context) bool
	// Listen runs while the hub accepts the cluster. hub holds the agent's
	// credential, and shared is the connection that the agent has anyway.
	Listen(ctx context.Context, cluster string, hub *rest.Config, shared http.RoundTripper)
}

// Link is an accepted agent's connection to its hub.
type Link struct {
	ClusterName string
	Config      *rest.Config
	// Cluster holds the agent's own ManagedCluster.
	Cluster cache.SharedIndexInformer
	// Endpoint and Certificate are what Config was made from.
	Endpoint    clientcmdapi.Cluster
	Certificate *x509.Certificate
}

// Config is what a Registrar needs.
type Config struct {
	Options
	Spoke *rest.Config
	// CRDsInstalled is closed once the spoke serves ClusterClaims.
	CRDsInstalled <-chan struct{}
	// HubIdentity stands for the hub on the spoke in place of its address, if
	// that is a loopback one, which other hubs may have too.
	HubIdentity string
	// Credential is where the certificate and its key are kept.
	Credential state.Bundle
	Delivery   Delivery
	Tunnel     Tunnel
	// AddOns, if set, runs like Delivery.Follow, but not for a cluster that is denied.
	AddOns func(context.Context, Link)
	Log    *slog.Logger
}

// Registrar keeps one cluster joined.
type Registrar struct {
	config    Config
	keeper    *keeper
	requester requester
	inventory *inventory
	connected atomic.Bool

	// These belong to the loop in Run.
	loaded       bool
	retries      trouble
	rejected     trouble
	expiredToken string
	enforcing    Identity
	stopEnforcer func()

	mu     sync.Mutex
	status Status
	// logged is the last status in the log, which a reconnection does not repeat.
	logged Status
}

// New returns a Registrar. It contacts no server.
func New(config Config) (*Registrar, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	inventory, err := newInventory(config)
	if err != nil {
		return nil, err
	}
	keeper := &keeper{bundle: config.Credential}
	return &Registrar{
		config: config, keeper: keeper, inventory: inventory,
		requester:    requester{keeper: keeper, lifetime: config.CertificateLifetime},
		stopEnforcer: func() {},
		status:       connecting(),
	}, nil
}

func connecting() Status { return Status{Reason: Connecting, Message: "connecting to the hub"} }

// Status returns where the agent stands now.
func (r *Registrar) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}

// Connected reports whether the hub answers and accepts the cluster.
func (r *Registrar) Connected() bool { return r.connected.Load() }

// CertificateExpiry returns when the agent's certificate ends: zero if it has none.
func (r *Registrar) CertificateExpiry() time.Time {
	if certificate := r.keeper.get().certificate(); certificate != nil {
		return certificate.NotAfter
	}
	return time.Time{}
}

// Run returns nil when ctx ends. Before that it returns only for a mistake in
// the configuration; anything else it reports and tries again.
func (r *Registrar) Run(ctx context.Context) error {
	defer background(ctx, r.inventory.run)()
	defer func() { r.stopEnforcer() }()

	var reason Reason
	var lasting trouble
	for {
		began := time.Now()
		err := r.step(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if fatal, ok := errors.AsType[fatalError](err); ok {
			return fatal.error
		}
		if err == nil {
			r.retries.clear()
			reason = ""
			continue
		}
		status := statusOf(err)
		if status.Reason != reason {
			reason, lasting.since = status.Reason, began
		}
		if lasting.age() >= patience || r.retries.age() >= 3*patience || !reason.passing() {
			r.announce(ctx, status)
		}
		switch delay := r.retries.retryIn(); {
		case reason == AwaitingApproval:
			pause(ctx, shortestRetry) // the watch did the waiting
		case reason.passing():
			pause(ctx, delay)
		default:
			pause(ctx, max(delay, patience))
		}
	}
}

// step returns nil after progress, and otherwise what stands in the way.
func (r *Registrar) step(ctx context.Context) error {
	// A stopped agent reads its credential again, as deleting it lifts the stop.
	if !r.loaded || r.keeper.get().Removed {
		if err := r.keeper.load(ctx, r.config.ClusterName, r.config.AgentID); err != nil {
			return err
		}
		r.loaded = true
	}
	held := r.keeper.get()
	inv := held.updated(r.config.Bootstrap.read(held.hub))
	joined := held.certificate() != nil
	if inv.hub.Server == "" && r.config.Bootstrap.Kubeconfig == "" {
		return fatalError{errors.New("this agent has not joined a hub: give --hub, --token and --ca-hash as 'controlplane token create' prints them, or --bootstrap-kubeconfig")}
	}
	if !joined && inv.unusable != nil {
		return inv.unusable
	}
	r.enforce(ctx, inv)
	if err := inv.trust(ctx); err != nil {
		return err
	}
	if !joined {
		return r.join(ctx, inv)
	}

	conn, err := held.connect(inv.hub)
	if err != nil {
		return err
	}
	defer conn.close()
	cluster, err := r.askHub(ctx, conn, contactTimeout)
	if apierrors.IsUnauthorized(err) {
		return r.afterRejection(ctx, inv)
	}
	r.rejected.clear()
	switch {
	case err == nil:
		return r.serve(ctx, conn, inv, cluster)
	case errors.Is(err, errNotAccepted):
		return r.awaitAcceptance(ctx, inv)
	}
	return explain(inv.hub.Server, err)
}

var errNotAccepted = errors.New("not accepted")

// askHub returns the cluster if the agent may work for the hub. A stock hub
// hides a cluster that it is deleting but still wants its works removed; the
// cluster is nil then.
func (r *Registrar) askHub(ctx context.Context, conn *connection, timeout time.Duration) (*clusterv1.ManagedCluster, error) {
	name := r.keeper.get().clusterName
	cluster, err := conn.getCluster(ctx, name, timeout)
	switch {
	case err == nil && accepted(cluster):
		return cluster, nil
	case apierrors.IsForbidden(err), apierrors.IsNotFound(err):
		if conn.mayReadWorks(ctx, name) {
			return nil, nil
		}
	case err != nil:
		return nil, err
	}
	return nil, errNotAccepted
}

func accepted(cluster *clusterv1.ManagedCluster) bool {
	return cluster.Spec.HubAcceptsClient && meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ManagedClusterConditionHubAccepted)
}

// afterRejection handles a certificate that the hub does not take. The agent
// goes on trying it, since a hub that has lost its data may get it back.
func (r *Registrar) afterRejection(ctx context.Context, inv invitation) error {
	held := r.keeper.get()
	expiry := held.certificate().NotAfter
	if time.Now().After(expiry) && !held.Removed {
		if err := r.join(ctx, inv); err != nil {
			return fmt.Errorf("the agent's certificate expired at %s, so it must join again: %w", expiry.Format(time.RFC3339), err)
		}
		return nil
	}
	if held.joining(inv) || (r.rejected.age() >= patience && inv.unusable == nil && !held.used(inv)) {
		return r.join(ctx, inv)
	}
	return r.removed()
}

// awaitAcceptance handles a certificate that the hub takes but grants nothing.
// A stock hub answers so for a removed cluster too; the token can tell which.
func (r *Registrar) awaitAcceptance(ctx context.Context, inv invitation) error {
	held := r.keeper.get()
	if held.joining(inv) {
		return r.join(ctx, inv)
	}
	if conn, err := inv.connect(); err == nil && inv.fingerprint != r.expiredToken {
		defer conn.close()
		switch _, err := conn.getCluster(ctx, held.clusterName, contactTimeout); {
		case apierrors.IsNotFound(err):
			return r.join(ctx, inv)
		case apierrors.IsUnauthorized(err):
			r.expiredToken = inv.fingerprint // the hub logs each use of it
		case err == nil:
			r.keeper.note(ctx, func(c *credential) { c.markUsed(inv) })
		}
	}
	if held.Removed {
		return r.removed()
	}
	return problem(NotAccepted, "the hub has not accepted cluster %s, or has denied it: run 'controlplane accept %[1]s' on the hub", held.clusterName)
}

// enforce starts, restarts or stops the delivery to match the credential.
func (r *Registrar) enforce(ctx context.Context, inv invitation) {
	var wanted Identity
	if held := r.keeper.get(); held.certificatePEM != nil && !held.Removed {
		wanted = Identity{ClusterName: held.clusterName, AgentID: held.agentID, HubURL: cmp.Or(r.config.HubIdentity, inv.hub.Server)}
	}
	if wanted == r.enforcing {
		return
	}
	r.stopEnforcer()
	r.enforcing = wanted
	if wanted != (Identity{}) {
		r.stopEnforcer = background(ctx, func(ctx context.Context) { r.config.Delivery.Enforce(ctx, wanted) })
	}
}

// announce makes a status known, and stops the delivery of a removed cluster
// before it says so.
func (r *Registrar) announce(ctx context.Context, status Status) {
	if status.Reason == Removed {
		r.keeper.note(ctx, func(c *credential) { c.Removed, c.JoiningWith = true, "" })
		r.enforce(ctx, invitation{})
	}
	r.mu.Lock()
	r.status = status
	news := !status.sameAs(r.logged)
	if news {
		r.logged = status
	}
	r.mu.Unlock()
	if !news {
		return
	}
	level := slog.LevelError
	switch status.Reason {
	case Joined:
		level = slog.LevelInfo
	case AwaitingApproval, NotAccepted:
		level = slog.LevelWarn
	}
	r.config.Log.Log(ctx, level, status.Message, "reason", status.Reason)
	if r.loaded {
		r.keeper.note(ctx, func(c *credential) { c.Status = status })
	}
}

// serve runs a session and returns nil when it is over.
func (r *Registrar) serve(ctx context.Context, conn *connection, inv invitation, cluster *clusterv1.ManagedCluster) error {
	if cluster != nil {
		r.keeper.note(ctx, func(c *credential) {
			if c.JoiningWith != "" {
				c.JoiningWith, c.PendingKey, c.PendingRequest = "", nil, ""
			}
			c.hub, c.ClusterUID, c.Removed = inv.hub, cluster.UID, false
			c.markUsed(inv)
		})
		r.enforce(ctx, inv)
	}
	// Sessions that keep breaking must not flood the hub with lists.
	next := time.Now().Add(wait.Jitter(time.Second/2, 1))
	r.connected.Store(true)
	renewed := newSession(r, conn, inv.hub).run(ctx, cluster == nil)
	r.connected.Store(false)
	if !renewed {
		r.mu.Lock()
		r.status = connecting()
		r.mu.Unlock()
	}
	// A token that was rotated in meanwhile is no request to join again.
	r.keeper.note(ctx, func(c *credential) { c.markUsed(r.config.Bootstrap.read(inv.hub)) })
	pause(ctx, time.Until(next))
	return nil
}

// background runs a function until the returned one is called, which waits for it.
func background(ctx context.Context, run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

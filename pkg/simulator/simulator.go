// Package simulator runs many light clusters that speak the agent's protocol to
// any Open Cluster Management hub, with nothing behind them.
//
// A cluster sends what the stock agent sends, so that it loads a hub as a real
// one does. It keeps no cache: each event carries all that the next step needs.
package simulator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	// Label is "true" on every simulated ManagedCluster.
	Label = wire.Prefix + "simulated"
	// FailAnnotation, when "true" on a manifest, makes its work fail everywhere.
	FailAnnotation = wire.Prefix + "simulate-failure"

	// runAnnotation names the run that made a cluster. Unlike a label, a joining
	// cluster may set it, so the mark is there from the first write.
	runAnnotation = "agent.open-cluster-management.io/simulated-by"
)

// Fleet is a set of simulated clusters.
type Fleet struct {
	opts  Options
	run   string
	admin *admin
	// hub holds no credential; bootstrap holds the one to join with.
	hub, bootstrap *endpoint
	addOnVersion   string

	clusters  []*cluster
	joinSlots chan struct{}
	stop      context.CancelFunc
	running   sync.WaitGroup

	joined, connected, connects, markedUnknown                      atomic.Int64
	worksReady, worksFailed, addOnCertificates, plainLists, retries atomic.Int64
	lastError                                                       atomic.Pointer[error]
}

// Stats is a fleet's progress.
type Stats struct {
	// Joined counts the clusters that have been Available at least once.
	Joined int
	// Connected counts the clusters whose four watches are open and synced now.
	Connected int
	// Connects counts the times that a cluster became connected.
	Connects int
	// MarkedUnknown counts the times that the hub gave a joined cluster up.
	MarkedUnknown int
	// WorksReady and WorksFailed count the reports on generations of works.
	WorksReady, WorksFailed int
	// AddOnCertificates counts the hub certificates that add-ons have reported.
	AddOnCertificates int
	// PlainLists counts the streaming lists that the hub could not serve.
	PlainLists int
	// Retries counts the failures that were tried again; LastError is the latest.
	Retries   int
	LastError error
}

// New prepares a fleet for the hub that config, an administrator's, names.
func New(config *rest.Config, opts Options) (*Fleet, error) {
	if err := opts.validate(); err != nil {
		return nil, err
	}
	admin, err := newAdmin(config)
	if err != nil {
		return nil, err
	}
	f := &Fleet{opts: opts, run: rand.String(6), admin: admin, joinSlots: make(chan struct{}, concurrentJoins), stop: func() {}}
	for _, profile := range profiles(opts) {
		f.clusters = append(f.clusters, &cluster{fleet: f, profile: profile})
	}
	return f, nil
}

// Start checks the hub and sets the clusters joining. They run until Stop, or
// until ctx ends.
func (f *Fleet) Start(ctx context.Context) (err error) {
	if err := f.admin.checkRoom(ctx, f.opts); err != nil {
		return err
	}
	if f.addOnVersion, err = f.admin.addOnVersion(); err != nil {
		return err
	}
	bootstrap := f.opts.Bootstrap
	if bootstrap == nil {
		if bootstrap, err = f.admin.createToken(ctx, f.run, f.opts.HubApproves); err != nil {
			return err
		}
	}
	if f.bootstrap, err = newEndpoint(bootstrap, f.opts.ObserveRequest); err == nil {
		f.hub, err = newEndpoint(rest.AnonymousClientConfig(bootstrap), f.opts.ObserveRequest)
	}
	if err != nil {
		return errors.Join(err, f.deleteToken(ctx))
	}

	ctx, f.stop = context.WithCancel(ctx)
	f.running.Go(func() {
		for _, c := range f.clusters {
			select {
			case f.joinSlots <- struct{}{}:
				f.running.Go(func() { c.run(ctx) })
			case <-ctx.Done():
				return
			}
		}
	})
	return nil
}

// clusterJoined frees a cluster's slot, and after the last one the token.
func (f *Fleet) clusterJoined(ctx context.Context) {
	<-f.joinSlots
	if int(f.joined.Add(1)) == len(f.clusters) {
		f.noteFailure(ctx, f.deleteToken(ctx))
	}
}

func (f *Fleet) deleteToken(ctx context.Context) error {
	if f.opts.Bootstrap != nil {
		return nil
	}
	return f.admin.deleteToken(ctx, f.run)
}

// Stats returns the progress so far.
func (f *Fleet) Stats() Stats {
	stats := Stats{
		Joined: int(f.joined.Load()), Connected: int(f.connected.Load()), Connects: int(f.connects.Load()),
		WorksReady: int(f.worksReady.Load()), WorksFailed: int(f.worksFailed.Load()), AddOnCertificates: int(f.addOnCertificates.Load()),
		MarkedUnknown: int(f.markedUnknown.Load()), PlainLists: int(f.plainLists.Load()), Retries: int(f.retries.Load()),
	}
	if err := f.lastError.Load(); err != nil {
		stats.LastError = *err
	}
	return stats
}

// Reconnect makes every cluster drop its connection and dial again at once.
func (f *Fleet) Reconnect() {
	for _, c := range f.clusters {
		if end := c.endSession.Load(); end != nil {
			(*end)(errReconnect)
		}
	}
}

// Stop disconnects the clusters and leaves them on the hub.
func (f *Fleet) Stop() {
	f.stop()
	f.running.Wait()
}

// Remove stops the clusters and deletes them, with all that the hub holds for them.
func (f *Fleet) Remove(ctx context.Context) error {
	f.Stop()
	tokenErr := f.deleteToken(ctx)
	_, err := f.admin.remove(ctx, func(_, run string) bool { return run == f.run })
	return errors.Join(err, tokenErr)
}

// noteFailure records an error, unless it only stems from the end of ctx.
func (f *Fleet) noteFailure(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		f.retries.Add(1)
		f.lastError.Store(&err)
	}
}

// ClusterName returns the name of the cluster with an index, counted from 0.
func ClusterName(prefix string, index int) string { return fmt.Sprintf("%s-%05d", prefix, index+1) }

// sleep reports whether the whole time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

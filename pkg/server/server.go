// Package server runs a hub: etcd, the API server, the CRDs and the
// controllers, started in that order and stopped in reverse.
package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	kubeauthorizer "k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/multicluster-controlplane/controlplane/pkg/apiserver"
	"github.com/multicluster-controlplane/controlplane/pkg/authorizer"
	"github.com/multicluster-controlplane/controlplane/pkg/crds"
	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
	"github.com/multicluster-controlplane/controlplane/pkg/hub"
	"github.com/multicluster-controlplane/controlplane/pkg/limits"
	"github.com/multicluster-controlplane/controlplane/pkg/store"
	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
)

// server holds the parts of a hub as they come up.
type server struct {
	opts Options

	listener    net.Listener
	database    *etcd.Store
	keys        *keys
	definitions []*apiextensionsv1.CustomResourceDefinition
	native      nativeKinds
	base        *apiserver.Base
	store       *store.Store
	access      *authorizer.Authorizer
	publisher   *publisher
	tunnels     *tunnel.Hub
	api         *apiserver.Server
	hub         *hub.Hub
	ready       atomic.Bool

	// rights is the API server's whole authorizer.
	rights          kubeauthorizer.Authorizer
	pendingJoins    *limits.PendingJoins
	snapshotDue     chan struct{}
	snapshotFailure atomic.Pointer[string]
}

// Run serves a hub until ctx ends, and returns once it has stopped: nil if it
// was asked to, else the reason.
func Run(ctx context.Context, opts Options) error {
	s := &server{opts: opts.withDefaults(), snapshotDue: make(chan struct{}, 1)}
	err := s.run(ctx)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func (s *server) run(ctx context.Context) (err error) {
	if err := s.opts.validate(); err != nil {
		return err
	}
	release, err := s.opts.DataDir.Open()
	if err != nil {
		return err
	}
	defer release()

	if s.listener, err = s.listen(ctx); err != nil {
		return err
	}
	defer func() { _ = s.listener.Close() }() // closed already if it was served

	err = s.prepare(ctx)
	if s.database != nil {
		defer s.database.Close()
	}
	if err != nil {
		return err
	}

	// Caches and watches stay up until the last request has drained.
	lasting, stopCaches := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		if s.api != nil {
			s.api.Drain()
		}
		stopCaches()
		s.waitForCaches()
		if s.api != nil {
			s.api.Close()
		}
	}()
	closeTunnels, err := s.openTunnels(lasting)
	defer closeTunnels()
	if err != nil {
		return err
	}
	if err := s.buildAPI(ctx, lasting); err != nil {
		return err
	}

	if err := s.startAPI(ctx, lasting); err != nil {
		return err
	}
	return s.serve(ctx)
}

func (s *server) listen(ctx context.Context) (net.Listener, error) {
	listener, err := s.opts.API.Listen(ctx, s.opts.BindAddress, s.opts.Port)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("port %d is in use: stop what listens there, or pass another --port", s.opts.Port)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return nil, fmt.Errorf("--bind-address %s is not an address of this machine; an outside address belongs in --external-hostname", s.opts.BindAddress)
	case errors.Is(err, syscall.EACCES):
		return nil, fmt.Errorf("this user may not listen on port %d: pass a --port from 1024 up", s.opts.Port)
	}
	return listener, err
}

// prepare opens the database and loads the keys, and meanwhile does the work that needs neither.
func (s *server) prepare(ctx context.Context) error {
	ownCA, err := readOwnCA(s.opts)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.Go(func() (err error) {
		if s.database, err = openDatabase(ctx, s.opts); err == nil {
			s.keys, err = loadKeys(ctx, s.database, s.opts, ownCA)
		}
		return err
	})
	group.Go(func() (err error) {
		if s.definitions, err = crds.Load(); err == nil {
			s.native, err = nativeResources(s.definitions)
		}
		return err
	})
	group.Go(func() (err error) {
		s.base, err = apiserver.NewBase(s.opts.API)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	s.store, err = store.New(ctx, s.base.Loopback, s.base.Informers, s.native.source)
	return err
}

func (s *server) waitForCaches() {
	s.store.Wait()
	if s.publisher != nil && s.publisher.exposure != nil {
		s.publisher.exposure.watching.Wait()
	}
}

// serve runs the controllers until ctx ends or a part fails.
func (s *server) serve(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := s.hub.Start(ctx); err != nil {
			return fmt.Errorf("the controllers stopped: %w", err)
		}
		return nil
	})
	group.Go(func() error {
		select {
		case <-s.api.Stopped():
			return errors.New("the API server stopped")
		case <-s.database.Stopped:
			return errors.New("etcd stopped; its reason is in the log above")
		case <-ctx.Done():
			return nil
		}
	})
	group.Go(func() error {
		if err := s.becomeReady(ctx); err != nil {
			return err
		}
		s.upkeep(ctx)
		return nil
	})
	return group.Wait()
}

// upkeep renews certificates, takes snapshots and looks after the database, until ctx ends.
func (s *server) upkeep(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { s.keepSnapshots(ctx) })
	if space := s.database.Space; space != nil {
		running.Go(func() { space.Care(ctx) })
	} else {
		// Another replica may rotate the CAs. The publisher reports what fails.
		running.Go(func() { s.database.Follow(ctx, s.keys.path, func() { _ = s.keys.reload(ctx) }) })
	}
	s.publisher.run(ctx, s.hub.GetClient())
}

func (s *server) becomeReady(ctx context.Context) error {
	if err := createDefaultSets(ctx, s.hub.GetClient()); err != nil {
		return err
	}
	if err := s.publisher.writeObjects(ctx, s.hub.GetClient()); err != nil {
		return err
	}
	// A replica serves whether or not it leads.
	if !s.opts.Etcd.External() {
		select {
		case <-s.hub.Running():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	info := Info{URL: s.publisher.reach.join.URL(), Kubeconfig: s.opts.DataDir.AdminKubeconfig()}
	s.enforceLimits()
	s.api.Open()
	s.ready.Store(true)
	s.opts.Ready(info)
	return nil
}

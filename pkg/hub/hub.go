// Package hub is the list of the hub's controllers, and the manager that runs them.
package hub

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/multicluster-controlplane/controlplane/pkg/hub/addon"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/builtin"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/clustersets"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/managedaccount"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/placement"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/profile"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/registration"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/replicaset"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/work"
	"github.com/multicluster-controlplane/controlplane/pkg/store"
)

// LeaderLease is the Lease in kube-system that the leading replica holds.
const LeaderLease = "controlplane-leader"

// A dead leader is replaced within about 15 s, and a live one outlasts an etcd election.
const (
	leaseDuration = 12 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = time.Second
)

// Options configure the controllers.
type Options struct {
	Loopback *rest.Config
	Store    *store.Store
	// Replicated runs the controllers only while this process holds LeaderLease.
	Replicated bool

	Builtin      builtin.Options
	Registration registration.Options
	Placement    placement.Options
	// ClusterProfiles turns on the inventory for SIG Multicluster tools.
	ClusterProfiles bool
}

// Hub runs the controllers from Start until its context ends.
type Hub struct {
	manager.Manager
	builtin *builtin.Controllers
}

// New sets the controllers up.
func New(ctx context.Context, opts Options) (*Hub, error) {
	mgr, err := manager.New(opts.Loopback, manager.Options{
		Scheme:         opts.Store.Scheme,
		Logger:         klog.FromContext(ctx),
		NewCache:       func(*rest.Config, cache.Options) (cache.Cache, error) { return opts.Store, nil },
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return opts.Store.Mapper, nil },
		Metrics:        metricsserver.Options{BindAddress: "0"},
		// A program may embed several hubs.
		Controller: config.Controller{SkipNameValidation: new(true)},

		LeaderElection:                opts.Replicated,
		LeaderElectionNamespace:       metav1.NamespaceSystem,
		LeaderElectionID:              LeaderLease,
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 new(leaseDuration),
		RenewDeadline:                 new(renewDeadline),
		RetryPeriod:                   new(retryPeriod),
	})
	if err != nil {
		return nil, err
	}

	hub := &Hub{Manager: mgr}
	opts.Builtin.Replicated = opts.Replicated
	if hub.builtin, err = builtin.Setup(mgr, opts.Builtin); err != nil {
		return nil, fmt.Errorf("set up Kubernetes' controllers: %w", err)
	}
	if err := registration.Setup(ctx, mgr, opts.Registration); err != nil {
		return nil, fmt.Errorf("set up registration: %w", err)
	}
	if err := clustersets.Setup(ctx, mgr); err != nil {
		return nil, fmt.Errorf("set up cluster sets: %w", err)
	}
	if err := placement.Setup(ctx, mgr, opts.Placement); err != nil {
		return nil, fmt.Errorf("set up placement: %w", err)
	}
	if err := replicaset.Setup(ctx, mgr); err != nil {
		return nil, fmt.Errorf("set up replica sets: %w", err)
	}
	if err := work.Setup(ctx, mgr); err != nil {
		return nil, fmt.Errorf("set up works: %w", err)
	}
	if err := addon.Setup(mgr, addon.Options{Signer: opts.Registration.Signer}); err != nil {
		return nil, fmt.Errorf("set up add-ons: %w", err)
	}
	if err := managedaccount.Setup(mgr); err != nil {
		return nil, fmt.Errorf("set up managed service accounts: %w", err)
	}
	if opts.ClusterProfiles {
		if err := profile.Setup(ctx, mgr); err != nil {
			return nil, fmt.Errorf("set up cluster profiles: %w", err)
		}
	}
	return hub, nil
}

// Running is closed once this process leads and its controllers run.
func (h *Hub) Running() <-chan struct{} { return h.builtin.Running() }

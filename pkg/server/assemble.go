package server

import (
	"context"
	"errors"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	kubeadmission "k8s.io/apiserver/pkg/admission"
	kubeauthorizer "k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/tools/cache"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/multicluster-controlplane/controlplane/pkg/admission"
	"github.com/multicluster-controlplane/controlplane/pkg/apiserver"
	"github.com/multicluster-controlplane/controlplane/pkg/authorizer"
	"github.com/multicluster-controlplane/controlplane/pkg/crds"
	"github.com/multicluster-controlplane/controlplane/pkg/hub"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/builtin"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/registration"
	"github.com/multicluster-controlplane/controlplane/pkg/limits"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// buildAPI issues the hub's certificates and builds its API server. Watches
// that it starts run until lasting ends.
func (s *server) buildAPI(ctx, lasting context.Context) (err error) {
	s.publisher = &publisher{opts: s.opts, keys: s.keys, listener: s.listener, serving: &apiserver.ServingCert{}}
	if s.opts.Host.Service != "" {
		if s.publisher.exposure, err = followExposure(ctx, lasting, s.opts, s.store.Mapper); err != nil {
			return err
		}
	}
	if err := s.publisher.writeFiles(); err != nil {
		return err
	}

	s.access, s.pendingJoins = authorizer.New(s.store), limits.NewPendingJoins(s.opts.MaxPendingJoins)
	config := apiserver.Config{
		Listener: s.listener, ServingCert: s.publisher.serving,
		ClientCA: s.keys, ServiceAccountKey: s.keys.serviceAccount, FrontProxy: s.opts.FrontProxy,
		Etcd: s.database, KeyPrefix: s.opts.Etcd.KeyPrefix(), Seeds: seeds(s.definitions),
		Access: &filteredAccess{Access: s.access, server: s, rate: limits.NewAgentRate(s.opts.AgentRequestRate)}, Tunnels: s.tunnels, Native: s.native, Untracked: isMachine,
		Admission: func(access kubeauthorizer.Authorizer) kubeadmission.Interface {
			s.rights = access
			return kubeadmission.NewChainHandler(crds.NewGuard(s.definitions), s.pendingJoins,
				admission.New(s.store, access, admission.Options{ValidateNilExecutor: s.opts.ValidateNilExecutor}))
		},
		Webhooks: map[string]http.Handler{crds.ConversionHost: http.HandlerFunc(crds.ServeConversion)},
	}
	if s.opts.Host.DelegateAuthentication {
		config.Host = s.opts.Host.Config
	}
	s.api, err = apiserver.New(ctx, s.base, config)
	return err
}

// startAPI fills the caches, sets the controllers up and opens the port to health checks.
func (s *server) startAPI(ctx, lasting context.Context) (err error) {
	err = s.api.AddReadyzCheck("hub", func(context.Context) error {
		if !s.ready.Load() {
			return errors.New("the controllers are starting")
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.access.Watch(lasting, s.store); err != nil {
		return err
	}
	if err := s.pendingJoins.Watch(lasting, s.store); err != nil {
		return err
	}
	if err := standing.IndexRequests(ctx, s.store); err != nil {
		return err
	}
	if err := s.buildHub(ctx); err != nil {
		return err
	}
	if err := s.api.SyncInformers(ctx); err != nil {
		return err
	}
	if err := s.upgradeCRDs(ctx); err != nil {
		return err
	}
	s.store.Run(lasting)
	var group errgroup.Group
	group.Go(s.api.Serve)
	group.Go(func() error { return s.store.WaitForSync(ctx) })
	return group.Wait()
}

func (s *server) upgradeCRDs(ctx context.Context) error {
	client, err := apiextensionsclient.NewForConfig(s.api.Loopback)
	if err != nil {
		return err
	}
	installed := s.api.CRDs.Lister()
	if err := crds.Upgrade(ctx, client.CustomResourceDefinitions(), installed, s.definitions); err != nil {
		return err
	}
	// Whatever is read before the server has seen the upgrade is pruned by the old schema.
	for _, crd := range s.definitions {
		err := wait.PollUntilContextTimeout(ctx, time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
			return crds.Current(installed, crd), nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *server) buildHub(ctx context.Context) error {
	tokens, err := apiserver.LegacyTokens(s.keys.serviceAccount)
	if err != nil {
		return err
	}
	s.hub, err = hub.New(ctx, hub.Options{
		Loopback: s.api.Loopback, Store: s.store, Replicated: s.opts.Etcd.External(),
		Builtin: builtin.Options{
			Client: s.api.Client, Informers: s.api.Informers, Cached: s.cachedInformer,
			ClientCAFile: s.opts.DataDir.ClientCA(), CertificateLifetime: s.opts.CertificateLifetime,
			ServerCA: s.keys.get().ServerTrust().PEM(), Tokens: tokens,
		},
		Placement: s.opts.Placement, ClusterProfiles: s.opts.ClusterProfiles,
		Registration: registration.Options{
			Authority:           func() pki.Pair { return s.keys.get().ClientCA },
			CertificateLifetime: s.opts.CertificateLifetime, AutoApprovedUsers: s.opts.AutoApprovedUsers,
		},
	})
	if err != nil || len(s.opts.LocalSpokes) == 0 {
		return err
	}

	spokes := localSpokeOptions{
		Loopback: s.api.Loopback, HubURL: ownAddress(s.listener).URL(), Keys: func() pki.Keyring { return s.keys.get().Keyring },
		Spokes: s.opts.LocalSpokes, StateNamespace: s.opts.Host.Namespace, Log: s.opts.Log,
	}
	if !s.opts.Etcd.External() {
		spokes.StateDir = s.opts.DataDir.LocalSpokes()
	}
	return s.hub.Add(manager.RunnableFunc(func(ctx context.Context) error { return runLocalSpokes(ctx, spokes) }))
}

func (s *server) cachedInformer(resource schema.GroupResource) (cache.SharedIndexInformer, bool) {
	switch resource {
	case apiextensionsv1.Resource("customresourcedefinitions"):
		return s.api.CRDs.Informer(), true
	case registrationv1.Resource("apiservices"):
		return s.api.APIServices.Informer(), true
	}
	return s.store.Informer(resource)
}

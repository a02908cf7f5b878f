// Package apiserver assembles the hub's Kubernetes API server: the generic
// control plane, custom resources and the aggregator, over one etcd client.
// It is handed its authorizer, its admission plugins and its first objects.
package apiserver

import (
	"context"
	"crypto"
	"fmt"
	"net"
	"net/http"
	"sync"

	apiextensionsapiserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	apiextensionsinformers "k8s.io/apiextensions-apiserver/pkg/client/informers/externalversions/apiextensions/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	genericapifilters "k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/util/notfoundhandler"
	"k8s.io/client-go/rest"
	aggregatorapiserver "k8s.io/kube-aggregator/pkg/apiserver"
	registrationinformers "k8s.io/kube-aggregator/pkg/client/informers/externalversions/apiregistration/v1"
	controlplaneapiserver "k8s.io/kubernetes/pkg/controlplane/apiserver"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/apiserver/native"
	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
)

// Access decides what agents may do, beside RBAC.
type Access interface {
	authorizer.UnconditionalAuthorizer
	// Authenticator wraps the server's authenticator.
	Authenticator(authenticator.Request) authenticator.Request
	// Filter runs after authentication and authorization.
	Filter(http.Handler) http.Handler
	// Guard calls end if the caller loses its access before release, and fails if it has.
	Guard(ctx context.Context, caller user.Info, end func()) (release func(), err error)
}

// Tunnels serves paths of its own, which stand for subresources.
type Tunnels interface {
	// RequestInfo wraps the server's resolver.
	RequestInfo(request.RequestInfoResolver) request.RequestInfoResolver
	// Filter runs after that of Access.
	Filter(http.Handler, authorizer.UnconditionalAuthorizer) http.Handler
}

// Config is what the hub provides to its API server.
type Config struct {
	Listener    net.Listener
	ServingCert *ServingCert
	// ClientCA verifies client certificates.
	ClientCA          dynamiccertificates.CAContentProvider
	ServiceAccountKey crypto.Signer
	FrontProxy        config.Aggregator
	// Host, if set, is a cluster whose users may sign in here, under HostPrefix.
	Host *rest.Config

	Etcd      *etcd.Store
	KeyPrefix string
	// Seeds are stored before anything is served, where they do not exist.
	Seeds []client.Object

	Access Access
	// Tunnels may be nil.
	Tunnels Tunnels
	// Native are the custom resources to serve without the CRD handler. What the
	// users that Untracked picks create, of any kind, gets no managedFields.
	Native    []*native.Resource
	Untracked func(user.Info) bool
	// Admission returns the plugins that run before Kubernetes' own.
	Admission func(authorizer.Authorizer) admission.Interface
	// Webhooks are served in process, by the host name in their URL.
	Webhooks map[string]http.Handler
}

// Server is an API server that serves its loopback client, and, from Serve to
// Drain, its port.
type Server struct {
	*Base
	// CRDs and APIServices are the server's own informers.
	CRDs        apiextensionsinformers.CustomResourceDefinitionInformer
	APIServices registrationinformers.APIServiceInformer

	extensions *apiextensionsapiserver.CustomResourceDefinitions
	aggregator *aggregatorapiserver.APIAggregator
	storage    *storageProvider
	remote     *remoteProber
	gate       *gate
	native     nativeRouter
	endWatches shutdownSignal

	// ctx outlives the caller's, so that storage stays up while requests drain.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
	run        runState
}

// New builds the server and stores its seeds. The caller
// must call Close.
func New(ctx context.Context, base *Base, config Config) (_ *Server, err error) {
	s := &Server{Base: base, endWatches: make(shutdownSignal), gate: newGate(), native: nativeRouter{}}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if err := s.build(ctx, config); err != nil {
		return nil, err
	}
	base.transport.handler.Store(&s.aggregator.GenericAPIServer.Handler.FullHandlerChain)
	return s, nil
}

func (s *Server) build(ctx context.Context, config Config) error {
	opts, err := s.completeOptions(s.ctx, config)
	if err != nil {
		return err
	}
	s.generic.BuildHandlerChainFunc = func(api http.Handler, c *genericapiserver.Config) http.Handler {
		api = s.native.wrap(api)
		if config.Tunnels != nil {
			api = config.Tunnels.Filter(api, c.Authorization.Authorizer)
		}
		return s.gate.wrap(offerLeanWatch(s.withFilters(config.Access.Filter(api), c), config.Access, s.endWatches))
	}
	factory, err := s.configure(s.ctx, opts, config)
	if err != nil {
		return err
	}
	resolver := serviceResolver(s.settings.ServiceAddresses)
	core, initializers, err := controlplaneapiserver.CreateConfig(opts, s.generic, s.Informers, nil, factory, resolver, nil)
	if err != nil {
		return err
	}
	s.generic.AdmissionControl = admission.NewChainHandler(untrackedCreates(config.Untracked),
		native.TypedAdmission(config.Admission(s.generic.Authorization.Authorizer), config.Native), s.generic.AdmissionControl)

	// With more than one server named, a new CRD waits five seconds for the others.
	const servers = 1
	extensions, err := controlplaneapiserver.CreateAPIExtensionsConfig(*s.generic, s.Informers, initializers, opts, servers, resolver, webhookClients(core, config.Webhooks))
	if err != nil {
		return err
	}
	aggregator, err := controlplaneapiserver.CreateAggregatorConfig(*s.generic, opts, s.Informers, resolver, core.ProxyTransport, nil, initializers)
	if err != nil {
		return err
	}
	aggregator.ExtraConfig.DisableRemoteAvailableConditionController = true // it watches Services

	if s.storage, err = newStorageProvider(ctx, config.Etcd, opts.Etcd); err != nil {
		return err
	}
	s.generic.RESTOptionsGetter = s.storage.wrap(s.generic.RESTOptionsGetter)
	extensions.GenericConfig.RESTOptionsGetter = s.storage.wrap(extensions.GenericConfig.RESTOptionsGetter)
	extensions.ExtraConfig.CRDRESTOptionsGetter = s.storage.wrap(extensions.ExtraConfig.CRDRESTOptionsGetter)
	aggregator.GenericConfig.RESTOptionsGetter = s.storage.wrap(aggregator.GenericConfig.RESTOptionsGetter)

	seeds := seeder{core: s.generic.RESTOptionsGetter, extensions: extensions.GenericConfig.RESTOptionsGetter, aggregator: aggregator.GenericConfig.RESTOptionsGetter}
	if err := seeds.store(ctx, config.Etcd, config.Seeds); err != nil {
		return fmt.Errorf("store the built-in objects: %w", err)
	}
	if err := s.openNative(config, extensions.ExtraConfig.CRDRESTOptionsGetter); err != nil {
		return err
	}
	if err := s.chain(core, extensions, aggregator); err != nil {
		return err
	}
	if s.remote, err = newRemoteProber(s.APIServices, s.generic.LoopbackClientConfig, resolver, config.FrontProxy); err != nil {
		return err
	}
	return s.AddReadyzCheck("etcd", s.storage.check)
}

// chain builds the three servers, each handing on what it does not serve:
// aggregator, built-in kinds, custom resources.
func (s *Server) chain(coreConfig *controlplaneapiserver.Config, extensionsConfig *apiextensionsapiserver.Config, aggregatorConfig *aggregatorapiserver.Config) (err error) {
	notFound := notfoundhandler.New(s.generic.Serializer, genericapifilters.NoMuxAndDiscoveryIncompleteKey)
	if s.extensions, err = extensionsConfig.Complete().New(genericapiserver.NewEmptyDelegateWithCustomHandler(notFound)); err != nil {
		return fmt.Errorf("build the custom resource server: %w", err)
	}
	s.CRDs = s.extensions.Informers.Apiextensions().V1().CustomResourceDefinitions()

	completed := coreConfig.Complete()
	core, err := completed.New("controlplane", s.extensions.GenericAPIServer)
	if err != nil {
		return fmt.Errorf("build the API server: %w", err)
	}
	providers, err := completed.GenericStorageProviders(s.Client.Discovery())
	if err != nil {
		return err
	}
	if err := core.InstallAPIs(providers...); err != nil {
		return err
	}

	s.aggregator, err = controlplaneapiserver.CreateAggregatorServer(aggregatorConfig.Complete(), core.GenericAPIServer, s.CRDs, true,
		controlplaneapiserver.DefaultGenericAPIServicePriorities())
	if err != nil {
		return fmt.Errorf("build the aggregator: %w", err)
	}
	s.APIServices = s.aggregator.APIRegistrationInformers.Apiregistration().V1().APIServices()

	installOpenAPI(s.generic, s.CRDs.Lister(), s.aggregator.GenericAPIServer, core.GenericAPIServer, s.extensions.GenericAPIServer)
	return nil
}

// AddReadyzCheck makes /readyz depend on check. It must precede Serve.
func (s *Server) AddReadyzCheck(name string, check func(context.Context) error) error {
	return s.aggregator.GenericAPIServer.AddReadyzChecks(healthz.NamedCheck(name, func(r *http.Request) error { return check(r.Context()) }))
}

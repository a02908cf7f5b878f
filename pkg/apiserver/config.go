package apiserver

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/filters"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	openapicommon "k8s.io/kube-openapi/pkg/common"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/controlplane"
	"k8s.io/kubernetes/pkg/controlplane/apiserver/options"
	"k8s.io/kubernetes/pkg/kubeapiserver"
	rbacrest "k8s.io/kubernetes/pkg/registry/rbac/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
)

// StreamingPathPrefix starts the hub's own paths, whose requests have no time limit.
const StreamingPathPrefix = "/controlplane/"

// Base is the part of a server that needs neither database nor keys. It exists
// first, so that the hub can build its cache on the server's informers, and so
// that the costly part of setting up runs while etcd elects itself.
type Base struct {
	// Loopback calls the server in process, as a member of system:masters.
	// Requests fail until the server is built.
	Loopback *rest.Config
	// Informers holds the one copy of the built-in kinds.
	Informers informers.SharedInformerFactory
	// Client uses Loopback.
	Client kubernetes.Interface

	settings  *Settings
	transport *handlerTransport
	generic   *genericapiserver.Config
}

// NewBase prepares a server.
func NewBase(settings *Settings) (*Base, error) {
	if err := setFeatureGates(); err != nil {
		return nil, err
	}
	transport := &handlerTransport{}
	loopback := &rest.Config{
		Host: "https://controlplane.invalid", Transport: transport, BearerToken: rand.Text(),
		QPS: -1, DisableCompression: true, WarningHandler: rest.NoWarnings{}, UserAgent: "controlplane",
	}
	generic := genericapiserver.NewConfig(legacyscheme.Codecs)
	generic.LoopbackClientConfig = rest.CopyConfig(loopback)
	generic.LoopbackClientConfig.ContentType = runtime.ContentTypeProtobuf
	client, err := kubernetes.NewForConfig(generic.LoopbackClientConfig)
	if err != nil {
		return nil, err
	}
	generic.OpenAPIV3Config = newOpenAPIV3Config()
	generic.SkipOpenAPIInstallation = true

	return &Base{
		Loopback:  loopback,
		Informers: informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(cache.TransformStripManagedFields())),
		Client:    client,
		settings:  settings, transport: transport, generic: generic,
	}, nil
}

// servedResources is the generic control plane less the kinds that would be
// stored here and have no effect.
func servedResources() *serverstorage.ResourceConfig {
	resources := controlplane.DefaultGenericAPIResourceConfigSource()
	resources.DisableResources(
		corev1.SchemeGroupVersion.WithResource("resourcequotas"),
		certificatesv1.SchemeGroupVersion.WithResource("clustertrustbundles"),
		admissionregistrationv1.SchemeGroupVersion.WithResource("mutatingadmissionpolicies"),
		admissionregistrationv1.SchemeGroupVersion.WithResource("mutatingadmissionpolicybindings"),
	)
	return resources
}

// completeOptions fills the Kubernetes options in from what the hub provides.
func (b *Base) completeOptions(ctx context.Context, config Config) (options.CompletedOptions, error) {
	kube := b.settings.kube
	kube.GenericServerRunOptions.AdvertiseAddress = net.IPv6loopback // only discovery shows it, and no client reads that
	kube.SecureServing.Listener = config.Listener
	kube.Etcd.StorageConfig.Prefix = config.KeyPrefix
	kube.Etcd.SkipHealthEndpoints = true // they dial etcd themselves
	kube.Etcd.WatchCacheSizes = append(kube.Etcd.WatchCacheSizes, "events#0", "events.events.k8s.io#0")
	kube.Authorization = nil
	if err := configureAuthentication(kube, config); err != nil {
		return options.CompletedOptions{}, err
	}
	// Complete would make a self-signed certificate unless one is named.
	kube.SecureServing.ServerCert.CertKey.CertFile = "in memory"
	completed, err := kube.Complete(ctx, nil, nil)
	kube.SecureServing.ServerCert.CertKey.CertFile = ""
	return completed, err
}

// configure does what the generic control plane's BuildGenericConfig does,
// with a loopback that needs no TLS and an authorizer of our own.
func (b *Base) configure(ctx context.Context, opts options.CompletedOptions, config Config) (*serverstorage.DefaultStorageFactory, error) {
	generic := b.generic
	generic.MergedResourceConfig = servedResources()
	generic.AggregatedDiscoveryGroupManager = aggregated.NewResourceManager("apis")
	if config.Tunnels != nil {
		generic.RequestInfoResolver = config.Tunnels.RequestInfo(genericapiserver.NewRequestInfoResolver(generic))
	}
	longRunning := filters.BasicLongRunningRequestCheck(sets.NewString("watch", "proxy"), sets.NewString("proxy"))
	generic.LongRunningFunc = func(r *http.Request, info *request.RequestInfo) bool {
		return longRunning(r, info) || strings.HasPrefix(r.URL.Path, StreamingPathPrefix)
	}
	generic.DisabledPostStartHooks.Insert(
		rbacrest.PostStartHookName, // sleeps a second; the roles are seeded
		"storage-readiness",        // storage makes its first readers wait
		"start-legacy-token-tracking-controller",
	)
	if config.FrontProxy.RequestHeaderClientCAFile == "" {
		// It publishes what aggregated servers need to trust the front proxy.
		generic.DisabledPostStartHooks.Insert("start-cluster-authentication-info-controller")
	}

	if err := opts.GenericServerRunOptions.ApplyTo(generic); err != nil {
		return nil, err
	}
	generic.EffectiveVersion = servedVersion{generic.EffectiveVersion}
	if err := opts.SecureServing.SecureServingOptions.ApplyTo(&generic.SecureServing); err != nil {
		return nil, err
	}
	generic.SecureServing.Cert = config.ServingCert
	if err := opts.Features.ApplyTo(generic, b.Client, b.Informers); err != nil {
		return nil, err
	}
	generic.FlowControl = fleetFlowControl{generic.FlowControl}

	factoryConfig := kubeapiserver.NewStorageFactoryConfigEffectiveVersion(generic.EffectiveVersion)
	factoryConfig.APIResourceConfig = generic.MergedResourceConfig
	factory, err := factoryConfig.Complete(opts.Etcd).New()
	if err != nil {
		return nil, err
	}
	factory.StorageConfig.StorageObjectCountTracker = generic.StorageObjectCountTracker
	if err := opts.Etcd.ApplyWithStorageFactoryTo(factory, generic); err != nil {
		return nil, fmt.Errorf("--encryption-provider-config: %w", err)
	}

	err = opts.Authentication.ApplyTo(ctx, &generic.Authentication, generic.SecureServing, nil,
		&openapicommon.Config{}, generic.OpenAPIV3Config, b.Client, b.Informers, generic.APIServerID)
	if err != nil {
		return nil, fmt.Errorf("set up authentication: %w", err)
	}
	generic.Authentication.Authenticator = &verifiedCertificates{
		inner:   generic.Authentication.Authenticator,
		trusted: config.ClientCA, proxyHeaders: opts.Authentication.RequestHeader.UsernameHeaders,
	}
	if config.Host != nil {
		if err := delegateAuthentication(ctx, generic, config.Host); err != nil {
			return nil, fmt.Errorf("set up delegated authentication: %w", err)
		}
	}
	generic.Authentication.Authenticator = config.Access.Authenticator(generic.Authentication.Authenticator)
	if generic.Authorization.Authorizer, generic.RuleResolver, err = newAuthorizer(b.Informers, config.Access); err != nil {
		return nil, err
	}
	if err := opts.Audit.ApplyTo(generic); err != nil {
		return nil, fmt.Errorf("set up the audit log: %w", err)
	}
	return factory, nil
}

// Package builtin runs the controllers that the hub imports from Kubernetes:
// garbage collection, namespaces, certificates, service accounts, tokens and roles.
package builtin

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/bootstrap"
	"k8s.io/kubernetes/pkg/controller/certificates/cleaner"
	"k8s.io/kubernetes/pkg/controller/certificates/signer"
	"k8s.io/kubernetes/pkg/controller/clusterroleaggregation"
	serviceaccountcontroller "k8s.io/kubernetes/pkg/controller/serviceaccount"
	"k8s.io/kubernetes/pkg/serviceaccount"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

const workers = 2

// Options are what the controllers need from the hub.
type Options struct {
	Client    kubernetes.Interface
	Informers informers.SharedInformerFactory
	// Cached returns the informer that the hub already has for a resource
	// outside Informers, so that the garbage collector keeps no second copy.
	Cached func(schema.GroupResource) (cache.SharedIndexInformer, bool)

	// ClientCAFile holds the certificate and key that sign client certificates.
	ClientCAFile        string
	CertificateLifetime time.Duration
	// ServerCA, in PEM, and Tokens fill service account token Secrets.
	ServerCA []byte
	Tokens   serviceaccount.TokenGenerator
	// Replicated says that other servers share the database.
	Replicated bool
}

// Controllers is the set of imported controllers.
type Controllers struct {
	opts     Options
	metadata metadata.Interface
	running  chan struct{}
}

// Setup adds the controllers to mgr.
func Setup(mgr manager.Manager, opts Options) (*Controllers, error) {
	client, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	c := &Controllers{opts: opts, metadata: client, running: make(chan struct{})}
	if err := c.setupNamespaces(mgr); err != nil {
		return nil, err
	}
	return c, mgr.Add(c)
}

// Running is closed once every controller runs on synced caches.
func (c *Controllers) Running() <-chan struct{} { return c.running }

// Start builds the controllers, whose queues would otherwise fill on a replica
// that does not lead, and runs them until ctx ends.
func (c *Controllers) Start(ctx context.Context) error {
	client, logger := c.opts.Client, klog.FromContext(ctx)
	core, requests := c.opts.Informers.Core().V1(), c.opts.Informers.Certificates().V1().CertificateSigningRequests()

	signing, err := signer.NewKubeAPIServerClientCSRSigningController(ctx, client, withoutAgentRequests{requests},
		c.opts.ClientCAFile, c.opts.ClientCAFile, c.opts.CertificateLifetime)
	if err != nil {
		return err
	}
	accounts, err := serviceaccountcontroller.NewServiceAccountsController(logger, core.ServiceAccounts(), withoutClusterNamespaces{core.Namespaces()}, client,
		serviceaccountcontroller.DefaultServiceAccountsControllerOptions())
	if err != nil {
		return err
	}
	tokens, err := serviceaccountcontroller.NewTokensController(logger, core.ServiceAccounts(), core.Secrets(), client,
		serviceaccountcontroller.TokensControllerOptions{TokenGenerator: c.opts.Tokens, RootCA: c.opts.ServerCA})
	if err != nil {
		return err
	}
	expiredTokens, err := bootstrap.NewTokenCleaner(client, core.Secrets(), bootstrap.DefaultTokenCleanerOptions())
	if err != nil {
		return err
	}
	oldRequests := cleaner.NewCSRCleanerController(client.CertificatesV1().CertificateSigningRequests(), requests)
	roles := clusterroleaggregation.NewClusterRoleAggregation(c.opts.Informers.Rbac().V1().ClusterRoles(), client.RbacV1())

	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group.Go(func() { signing.Run(ctx, workers) })
	group.Go(func() { oldRequests.Run(ctx, 1) })
	group.Go(func() { accounts.Run(ctx, workers) })
	group.Go(func() { tokens.Run(ctx, 1) })
	group.Go(func() { expiredTokens.Run(ctx) })
	group.Go(func() { roles.Run(ctx, 1) })
	return c.collectGarbage(ctx)
}

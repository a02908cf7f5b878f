// Package addon is the agent's part in add-ons: it keeps their hub credentials
// in Secrets, reports on their leases, and runs the built-in add-on for
// ManagedServiceAccounts.
//
// What the hub asks for is a set of duties, each with a goroutine and a watch on
// one object. With no add-on there are none, and only two watches of the hub.
package addon

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	certificatesclient "k8s.io/client-go/kubernetes/typed/certificates/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	addonclient "open-cluster-management.io/api/client/addon/clientset/versioned/typed/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/state"
	"github.com/multicluster-controlplane/controlplane/pkg/apis/accountv1beta1"
	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

const (
	// DefaultTokenSeconds is the validity that an add-on's token is asked for.
	DefaultTokenSeconds = 365 * 24 * 60 * 60
	// minTokenSeconds is the least that Kubernetes lets a request ask for.
	minTokenSeconds = 600
)

// Options are the settings that a user can change.
type Options struct {
	// NoAddOns and NoAccounts turn off add-ons and ManagedServiceAccounts.
	NoAddOns, NoAccounts bool
	// Driver is how add-ons sign in to the hub. The default is identity.DriverCSR.
	Driver string
	// TokenSeconds applies to identity.DriverToken. Zero means DefaultTokenSeconds.
	TokenSeconds int64
}

// AddFlags binds the options to flags with the names that OCM's agent has.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Driver, "addon-kubeclient-registration-auth", identity.DriverCSR, "How add-ons sign in to the hub: csr (a certificate) or token")
	flags.Int64Var(&o.TokenSeconds, "addon-token-expiration-seconds", DefaultTokenSeconds, "Validity to ask for in the tokens of add-ons")
}

// Validate returns the first mistake in the options.
func (o Options) Validate() error {
	if o.Driver != "" && o.Driver != identity.DriverCSR && o.Driver != identity.DriverToken {
		return fmt.Errorf("--addon-kubeclient-registration-auth is %q: use csr or token", o.Driver)
	}
	if o.TokenSeconds != 0 && o.TokenSeconds < minTokenSeconds {
		return fmt.Errorf("--addon-token-expiration-seconds must be at least %d", minTokenSeconds)
	}
	return nil
}

// Config is what Follow needs.
type Config struct {
	Options
	Spoke *rest.Config
	State state.Store
	// Namespace holds the ServiceAccounts of ManagedServiceAccounts.
	Namespace string
	// CertificateLifetime is what to ask for. Zero leaves it to the signer.
	CertificateLifetime time.Duration
	Log                 *slog.Logger

	// Hub acts as the agent, and Cluster holds its ManagedCluster.
	Hub         *rest.Config
	ClusterName string
	Cluster     cache.SharedIndexInformer
	// Endpoint is the hub as add-ons are to reach it.
	Endpoint clientcmdapi.Cluster
	// Certificate is the agent's own. An add-on's follows it to a new authority.
	Certificate *x509.Certificate
}

// follower serves the add-ons of one cluster over one connection to the hub.
type follower struct {
	Config
	hub struct {
		addOns   addonclient.AddonV1alpha1Interface
		accounts rest.Interface
		requests certificatesclient.CertificatesV1Interface
		core     coreclient.CoreV1Interface
	}
	spoke struct {
		core    coreclient.CoreV1Interface
		leases  coordinationclient.CoordinationV1Interface
		reviews authenticationclient.AuthenticationV1Interface
	}
	addOns, accounts cache.SharedIndexInformer

	changed signal
	running sync.WaitGroup
	// departing is the cluster once it is being deleted. The informer may have dropped it since.
	departing atomic.Pointer[clusterv1.ManagedCluster]
	// workers and ledger belong to the loop in Follow.
	workers map[duty]*worker
	ledger  ledger
}

// Follow serves the cluster's add-ons until ctx ends. It returns an error only
// if the configuration cannot work.
func Follow(ctx context.Context, config Config) error {
	if config.NoAddOns && config.NoAccounts {
		return nil
	}
	config.Driver, config.TokenSeconds = cmp.Or(config.Driver, identity.DriverCSR), cmp.Or(config.TokenSeconds, DefaultTokenSeconds)
	f := &follower{Config: config, changed: make(signal, 1), workers: map[duty]*worker{}, ledger: ledger{store: config.State}}
	if err := f.connect(); err != nil {
		return err
	}
	defer f.running.Wait()
	watchHub := func(client rest.Interface, resource string, kind runtime.Object) cache.SharedIndexInformer {
		return f.watch(ctx, cache.NewListWatchFromClient(client, resource, f.ClusterName, fields.Everything()), kind, f.changed)
	}
	f.addOns = watchHub(f.hub.addOns.RESTClient(), "managedclusteraddons", &addonv1alpha1.ManagedClusterAddOn{})
	if !f.NoAccounts {
		f.accounts = watchHub(f.hub.accounts, accountv1beta1.Resource, &accountv1beta1.ManagedServiceAccount{})
	}
	if !cache.WaitFor(ctx, "", f.Cluster.HasSyncedChecker(), f.addOns.HasSyncedChecker()) {
		return nil
	}
	if _, err := f.Cluster.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: f.noteCluster, UpdateFunc: func(_, cluster any) { f.noteCluster(cluster) },
	}); err != nil {
		return nil // the informer has stopped, and this connection is over
	}

	var pace backoff
	for ctx.Err() == nil {
		err := f.sync(ctx)
		if pace.persists(err) && ctx.Err() == nil {
			f.Log.Error("Cannot serve the cluster's add-ons; trying on", "error", err)
		}
		f.changed.await(ctx, pace.next(err, never))
	}
	if err := f.leave(ctx); err != nil {
		f.Log.Error("Cannot delete the ServiceAccounts of the removed cluster; delete them to end their tokens", "error", err)
	}
	return nil
}

func (f *follower) noteCluster(item any) {
	if cluster := item.(*clusterv1.ManagedCluster); cluster.DeletionTimestamp != nil {
		f.departing.Store(cluster)
	}
	f.changed.raise()
}

// leave ends the accounts of a cluster that is being deleted. The hub does not
// wait for that, so the cluster and the connection may be gone before a sync.
func (f *follower) leave(ctx context.Context) error {
	cluster := f.departing.Load()
	if cluster == nil || f.NoAccounts {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
	defer cancel()
	f.dismiss(nil)
	if err := f.ledger.record(ctx, nil); err != nil {
		return err
	}
	return f.ledger.sweep(ctx, nil, func(o object) (bool, error) {
		if o.Resource != serviceAccounts {
			return false, nil
		}
		return true, f.remove(ctx, o, cluster)
	})
}

func (f *follower) connect() error {
	scheme := runtime.NewScheme()
	accounts := rest.CopyConfig(f.Hub)
	accounts.APIPath, accounts.GroupVersion = "/apis", new(accountv1beta1.GroupVersion())
	accounts.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	errs := [8]error{accountv1beta1.Install(scheme)}
	f.hub.accounts, errs[1] = rest.RESTClientFor(accounts)
	f.hub.addOns, errs[2] = addonclient.NewForConfig(f.Hub)
	f.hub.requests, errs[3] = certificatesclient.NewForConfig(f.Hub)
	f.hub.core, errs[4] = coreclient.NewForConfig(f.Hub)
	f.spoke.core, errs[5] = coreclient.NewForConfig(f.Spoke)
	f.spoke.leases, errs[6] = coordinationclient.NewForConfig(f.Spoke)
	f.spoke.reviews, errs[7] = authenticationclient.NewForConfig(f.Spoke)
	return errors.Join(errs[:]...)
}

// sync runs the duties that the hub asks for and no others, and reports on them.
func (f *follower) sync(ctx context.Context) error {
	item, _, _ := f.Cluster.GetStore().GetByKey(f.ClusterName)
	cluster, exists := item.(*clusterv1.ManagedCluster)
	if !exists {
		return nil
	}
	var addOns []*addonv1alpha1.ManagedClusterAddOn
	wanted := map[duty]bool{}
	if !f.NoAddOns {
		for _, item := range f.addOns.GetStore().List() {
			addOn := item.(*addonv1alpha1.ManagedClusterAddOn)
			addOns = append(addOns, addOn)
			for _, d := range f.dutiesOf(addOn) {
				wanted[d] = true
			}
		}
	}
	knowsAccounts := f.accounts != nil && f.accounts.HasSynced()
	if knowsAccounts {
		for _, d := range f.accountDuties(cluster) {
			wanted[d] = true
		}
	}

	f.dismiss(wanted)
	if err := f.ledger.record(ctx, wanted); err != nil {
		return err
	}
	errs := []error{f.ledger.sweep(ctx, wanted, func(o object) (bool, error) {
		if o.Resource == secrets && !f.NoAddOns || o.Resource == serviceAccounts && knowsAccounts {
			return true, f.remove(ctx, o, cluster)
		}
		return false, nil
	})}
	f.employ(ctx, wanted)
	for _, addOn := range addOns {
		errs = append(errs, f.report(ctx, addOn, cluster))
	}
	return errors.Join(errs...)
}

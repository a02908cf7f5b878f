// Package registration takes a cluster from its request to join, through
// acceptance, certificates and heartbeats, to its removal.
//
// All of it is one reconciler, keyed by cluster name. That way the steps never
// race each other for the ManagedCluster, whose writes are the main cost of a
// join, and changes that are due together share a write.
package registration

import (
	"context"
	"errors"
	"fmt"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const (
	// DefaultCertificateLifetime applies when Options gives none.
	DefaultCertificateLifetime = 365 * 24 * time.Hour

	workers = 8
	// catchUp is the fallback while waiting for an event that is on its way.
	catchUp = time.Second
	// batchDelay gathers the deletions of a cluster's works into few passes.
	batchDelay = 100 * time.Millisecond
)

// Options configures the controller.
type Options struct {
	// Authority returns the CA that signs the certificates of agents now.
	Authority func() pki.Pair
	// CertificateLifetime is the longest life of such a certificate.
	CertificateLifetime time.Duration
	// AutoApprovedUsers may add new clusters with no administrator.
	AutoApprovedUsers []string
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

type reconciler struct {
	Options
	client   client.Client
	live     client.Reader
	recorder events.EventRecorder
	memory   *memory
}

// Setup adds the controller to the manager, whose cache must have the index of
// standing.IndexRequests.
func Setup(_ context.Context, mgr manager.Manager, opts Options) error {
	if opts.Authority == nil {
		return errors.New("registration needs a certificate authority")
	}
	if opts.CertificateLifetime <= 0 {
		opts.CertificateLifetime = DefaultCertificateLifetime
	}
	r := &reconciler{
		Options:  opts,
		client:   mgr.GetClient(),
		live:     mgr.GetAPIReader(),
		recorder: mgr.GetEventRecorder("registration"),
		memory:   newMemory(),
	}
	if err := mgr.Add(manager.RunnableFunc(r.memory.stayAwake)); err != nil {
		return fmt.Errorf("add the stall detector: %w", err)
	}
	dependents := handler.Funcs{DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) {
		q.AddAfter(keyOf(e.Object.GetNamespace()), batchDelay)
	}}
	return builder.ControllerManagedBy(mgr).
		Named("registration").
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		For(&clusterv1.ManagedCluster{}).
		Watches(&certificatesv1.CertificateSigningRequest{}, handler.EnqueueRequestsFromMapFunc(clusterOfRequest)).
		Watches(&corev1.Namespace{}, &handler.EnqueueRequestForObject{}).
		Watches(&coordinationv1.Lease{}, handler.Funcs{UpdateFunc: r.leaseUpdated, DeleteFunc: leaseDeleted}).
		Watches(&workv1.ManifestWork{}, dependents).
		Watches(&addonv1alpha1.ManagedClusterAddOn{}, dependents).
		Complete(r)
}

func keyOf(cluster string) reconcile.Request {
	return reconcile.Request{Name: cluster}
}

func clusterOfRequest(_ context.Context, csr client.Object) []reconcile.Request {
	if cluster := identity.RequestedCluster(csr.GetLabels()); cluster != "" {
		return []reconcile.Request{keyOf(cluster)}
	}
	return nil
}

// pass is the state of one reconciliation.
type pass struct {
	*reconciler
	name     string
	now      time.Time
	cluster  *clusterv1.ManagedCluster // nil if there is none
	requests []certificatesv1.CertificateSigningRequest
	// wrote is set once the cache is behind on the cluster.
	wrote bool
	// next is how soon another pass is due even if nothing changes.
	next time.Duration
}

// Reconcile implements reconcile.Reconciler.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	p := &pass{reconciler: r, name: request.Name, now: time.Now()}
	switch err := p.run(ctx); {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		return reconcile.Result{RequeueAfter: catchUp}, nil
	case err != nil && ctx.Err() == nil:
		return reconcile.Result{}, err
	default:
		return reconcile.Result{RequeueAfter: p.next}, nil
	}
}

func (p *pass) run(ctx context.Context) error {
	if err := p.load(ctx); err != nil {
		return err
	}
	if p.memory.behind(p.name, p.cluster, p.requests) {
		p.again(catchUp)
		return nil
	}
	switch {
	case p.cluster == nil:
		return p.runWithoutCluster(ctx)
	case p.cluster.DeletionTimestamp != nil:
		return p.runRemoval(ctx)
	}

	if err := p.updateSpec(ctx); err != nil {
		return err
	}
	ready, trouble := p.provide(ctx)
	err := p.updateStatus(ctx, func(cluster *clusterv1.ManagedCluster) {
		setAcceptance(cluster, ready, trouble)
		p.setLiveness(cluster)
	})
	if err != nil {
		return err
	}
	// The authorizer reads the same cache. Signing only once that shows the
	// access means that a new agent never meets a refusal.
	if !p.wrote {
		if err := p.serveRequests(ctx, ready); err != nil {
			return err
		}
	}
	if errors.Is(trouble, errNamespaceTerminating) {
		return nil
	}
	return trouble
}

func (p *pass) load(ctx context.Context) (err error) {
	cluster := &clusterv1.ManagedCluster{}
	if err = p.client.Get(ctx, client.ObjectKey{Name: p.name}, cluster); client.IgnoreNotFound(err) != nil {
		return err
	}
	if err == nil {
		p.cluster = cluster
	}
	p.requests, err = standing.Requests(ctx, p.client, p.name)
	return err
}

// again asks for another pass no later than after the delay.
func (p *pass) again(delay time.Duration) {
	if delay = max(delay, time.Millisecond); p.next == 0 || delay < p.next {
		p.next = delay
	}
}

// update writes what change does to the cluster's metadata and spec, if anything.
func (p *pass) update(ctx context.Context, change func(*clusterv1.ManagedCluster)) error {
	changed := p.cluster.DeepCopy()
	change(changed)
	if equality.Semantic.DeepEqual(changed.ObjectMeta, p.cluster.ObjectMeta) && equality.Semantic.DeepEqual(changed.Spec, p.cluster.Spec) {
		return nil
	}
	if err := p.client.Patch(ctx, changed, client.MergeFromWithOptions(p.cluster, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("update cluster %q: %w", p.name, err)
	}
	p.stored(changed)
	return nil
}

// updateStatus writes what change does to the cluster's conditions, if anything.
func (p *pass) updateStatus(ctx context.Context, change func(*clusterv1.ManagedCluster)) error {
	changed := p.cluster.DeepCopy()
	change(changed)
	if equality.Semantic.DeepEqual(changed.Status.Conditions, p.cluster.Status.Conditions) {
		return nil
	}
	if err := p.client.Status().Patch(ctx, changed, client.MergeFromWithOptions(p.cluster, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("update the status of cluster %q: %w", p.name, err)
	}
	if lost(changed) && !lost(p.cluster) {
		p.warn("AvailableUnknown", "CheckLease", lostMessage)
	}
	p.stored(changed)
	return nil
}

func (p *pass) stored(cluster *clusterv1.ManagedCluster) {
	p.wrote = p.wrote || cluster.ResourceVersion != p.cluster.ResourceVersion
	p.cluster = cluster
	p.memory.wrote(p.name, cluster)
}

// warn records an event about the cluster in the cluster's namespace.
func (p *pass) warn(reason, action, message string) {
	regarding := p.cluster.DeepCopy()
	regarding.Namespace = p.name
	p.recorder.Eventf(regarding, nil, corev1.EventTypeWarning, reason, action, "%s", message)
}

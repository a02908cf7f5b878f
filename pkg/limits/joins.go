package limits

import (
	"context"
	"fmt"
	"sync"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	toolscache "k8s.io/client-go/tools/cache"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// DefaultPendingJoins is how many clusters may wait for approval under one token.
const DefaultPendingJoins = 2000

// PendingJoins is an admission plugin that limits, for each credential for
// joining, the clusters that are not accepted and the requests that are not
// signed. It counts from the cache, so simultaneous requests can overshoot a little.
type PendingJoins struct {
	*admission.Handler
	limit int

	mu     sync.Mutex
	counts map[holding]int
}

// holding is one user's objects of one resource.
type holding struct {
	user     string
	resource schema.GroupResource
}

var _ admission.ValidationInterface = (*PendingJoins)(nil)

// NewPendingJoins returns the plugin, which counts from Watch on.
func NewPendingJoins(limit int) *PendingJoins {
	return &PendingJoins{Handler: admission.NewHandler(admission.Create), limit: limit, counts: map[holding]int{}}
}

// Watch keeps the counts up to date.
func (p *PendingJoins) Watch(ctx context.Context, informers cache.Informers) error {
	for _, kind := range []client.Object{&clusterv1.ManagedCluster{}, &certificatesv1.CertificateSigningRequest{}} {
		informer, err := informers.GetInformer(ctx, kind, cache.BlockUntilSynced(false))
		if err != nil {
			return err
		}
		_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { p.count(object, 1) },
			UpdateFunc: func(old, current any) { p.count(current, 1); p.count(old, -1) },
			DeleteFunc: func(object any) { p.count(object, -1) },
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *PendingJoins) count(object any, change int) {
	var held holding
	switch object := object.(type) {
	case toolscache.DeletedFinalStateUnknown:
		p.count(object.Obj, change)
	case *clusterv1.ManagedCluster:
		if !object.Spec.HubAcceptsClient && !standing.Enrolled(object) {
			held = holding{object.Annotations[standing.CreatorAnnotation], clusterv1.Resource("managedclusters")}
		}
	case *certificatesv1.CertificateSigningRequest:
		if standing.OpenJoin(object) {
			held = holding{object.Spec.Username, certificatesv1.Resource("certificatesigningrequests")}
		}
	}
	if held.user == "" {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.counts[held] += change; p.counts[held] == 0 {
		delete(p.counts, held)
	}
}

// Validate implements admission.ValidationInterface.
func (p *PendingJoins) Validate(_ context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	if _, isJoiner := identity.JoinerOf(request.GetUserInfo()); !isJoiner {
		return nil
	}
	p.mu.Lock()
	waiting := p.counts[holding{request.GetUserInfo().GetName(), request.GetResource().GroupResource()}]
	p.mu.Unlock()
	if waiting < p.limit {
		return nil
	}
	return admission.NewForbidden(request, fmt.Errorf("%d joins with this token are waiting already: an administrator must accept or remove some, or raise --max-pending-joins", waiting))
}

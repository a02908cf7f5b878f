package registration

import (
	"context"
	"fmt"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	// keptCertificates and standing.MaxOpenRequests add up to less than the ten
	// requests at which a stock agent stops filing more.
	keptCertificates = 3
	// requestLifetime matches Kubernetes' cleaner, which overlooks a pending
	// request once it has a condition.
	requestLifetime = 24 * time.Hour
	// clusterLag is how long a request may be ahead of its ManagedCluster before
	// that is worth a write.
	clusterLag = 3 * time.Second
)

// verdict is what to do with an open request: sign it, hold it for a reason,
// or neither while access is moments away.
type verdict struct {
	sign            bool
	reason, message string
}

func held(reason, format string, args ...any) verdict {
	return verdict{reason: reason, message: fmt.Sprintf(format, args...)}
}

// judge decides on an open request. Approval alone never gets one signed.
func judge(cluster *clusterv1.ManagedCluster, csr *certificatesv1.CertificateSigningRequest, request identity.AgentRequest, ready bool) verdict {
	name := request.Agent.Cluster
	if cluster == nil {
		return held(standing.ReasonClusterMissing, "The hub has no ManagedCluster %q: restart the agent, or create it on the hub.", name)
	}
	if standing.Denied(cluster) {
		return held(standing.ReasonClusterDenied, "An administrator denied the cluster; 'controlplane accept %s' on the hub lets it in.", name)
	}
	if binding, renewal := standing.Renewal(csr); renewal {
		return verdict{sign: cluster.Spec.HubAcceptsClient && standing.Binding(cluster).Matches(binding) && csr.Spec.Username == request.Agent.User()}
	}

	enrolled := standing.FromEnrolled(cluster, csr, request)
	accepted := meta.FindStatusCondition(cluster.Status.Conditions, clusterv1.ManagedClusterConditionHubAccepted)
	switch {
	case cluster.DeletionTimestamp != nil:
		return held(standing.ReasonClusterDeleting, "The cluster %q is being removed; the name is free again once that has finished.", name)
	case enrolled && accepted != nil && accepted.Reason == "Error":
		return held(standing.ReasonAccessPending, "The hub cannot prepare the cluster yet: %s.", accepted.Message)
	case enrolled:
		return verdict{sign: ready && accepted != nil && accepted.Status == metav1.ConditionTrue}
	case standing.Enrolled(cluster):
		return held(standing.ReasonAlreadyJoined, "Another agent has already joined as %q. Choose another cluster name, or run 'controlplane accept --replace %s' on the hub to lock that agent out and let this one in.", name, name)
	case standing.Approved(csr):
		return held(standing.ReasonAcceptancePending, "The request is approved, but the cluster is not accepted yet: run 'controlplane accept %s' on the hub.", name)
	default:
		return held(standing.ReasonApprovalPending, "The request waits for approval: run 'controlplane accept %s' on the hub.", name)
	}
}

// surplus returns the names of the requests, given oldest first, to delete.
func surplus(cluster *clusterv1.ManagedCluster, requests []certificatesv1.CertificateSigningRequest, now time.Time) []string {
	var current identity.Binding
	var enrolled *certificatesv1.CertificateSigningRequest
	var issued []*certificatesv1.CertificateSigningRequest
	var open, names []string
	if cluster != nil {
		current = standing.Binding(cluster)
		for i := range requests {
			if string(requests[i].UID) == cluster.Annotations[standing.EnrollmentAnnotation] {
				enrolled = &requests[i]
			}
		}
	}
	for i := range requests {
		csr := &requests[i]
		binding, renewal := standing.Renewal(csr)
		switch {
		case renewal && !current.Matches(binding):
			names = append(names, csr.Name)
		case len(csr.Status.Certificate) > 0:
			issued = append(issued, csr)
		case !standing.OpenJoin(csr) || csr == enrolled:
		case now.Sub(csr.CreationTimestamp.Time) >= requestLifetime || supersedes(enrolled, csr):
			names = append(names, csr.Name)
		default:
			open = append(open, csr.Name)
		}
	}
	// Timestamps count whole seconds, so only versions tell which was signed last.
	slices.SortStableFunc(issued, func(a, b *certificatesv1.CertificateSigningRequest) int {
		order, _ := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
		return order
	})
	for _, csr := range issued[:max(0, len(issued)-keptCertificates)] {
		names = append(names, csr.Name)
	}
	// Admission keeps to the limit on open requests, but for simultaneous ones.
	return append(names, open[min(len(open), standing.MaxOpenRequests):]...)
}

// supersedes reports whether the same joiner filed enrolled after other.
func supersedes(enrolled, other *certificatesv1.CertificateSigningRequest) bool {
	if enrolled == nil || !other.CreationTimestamp.Before(&enrolled.CreationTimestamp) {
		return false
	}
	a, errA := identity.ParseAgentRequest(enrolled)
	b, errB := identity.ParseAgentRequest(other)
	return errA == nil && errB == nil && sameJoiner(candidate{AgentRequest: a, csr: enrolled}, candidate{AgentRequest: b, csr: other})
}

// serveRequests signs, holds or deletes each of the cluster's requests.
func (p *pass) serveRequests(ctx context.Context, ready bool) error {
	unwanted := surplus(p.cluster, p.requests, p.now)
	for i := range p.requests {
		var err error
		if csr := &p.requests[i]; slices.Contains(unwanted, csr.Name) {
			err = p.deleteExactly(ctx, csr)
		} else if standing.Open(csr) {
			err = p.serve(ctx, csr.DeepCopy(), ready)
		}
		if err != nil {
			return fmt.Errorf("certificate request %q: %w", p.requests[i].Name, err)
		}
	}
	return nil
}

func (p *pass) serve(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, ready bool) error {
	age := p.now.Sub(csr.CreationTimestamp.Time)
	if p.cluster == nil && age < clusterLag {
		p.again(clusterLag - age)
		return nil
	}
	request, err := identity.ParseAgentRequest(csr)
	if err != nil {
		return p.hold(ctx, csr, held(standing.ReasonInvalidRequest, "The hub will not sign this request, because %v.", err))
	}
	switch verdict := judge(p.cluster, csr, request, ready); {
	case verdict.sign:
		return p.issue(ctx, csr, request)
	case verdict.reason != "":
		return p.hold(ctx, csr, verdict)
	default:
		return nil
	}
}

func (p *pass) hold(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, why verdict) error {
	if standing.OpenJoin(csr) {
		p.again(csr.CreationTimestamp.Add(requestLifetime).Sub(p.now))
	}
	if known := standing.RequestCondition(csr, wire.CSRHeld); known != nil && known.Message == why.message {
		return nil
	}
	setHeld(csr, why)
	if err := p.client.Status().Update(ctx, csr); err != nil {
		return err
	}
	p.memory.wrote(p.name, csr)
	if why.reason == standing.ReasonAlreadyJoined {
		p.warn("SecondJoinerHeld", "HoldRequest", fmt.Sprintf("Request %s: %s", csr.Name, why.message))
	}
	return nil
}

// setHeld replaces the Held condition; the zero verdict removes it.
func setHeld(csr *certificatesv1.CertificateSigningRequest, why verdict) {
	csr.Status.Conditions = slices.DeleteFunc(csr.Status.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool {
		return c.Type == wire.CSRHeld
	})
	if why.reason != "" {
		csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
			Type: wire.CSRHeld, Status: corev1.ConditionTrue, Reason: why.reason, Message: why.message,
		})
	}
}

func (p *pass) issue(ctx context.Context, csr *certificatesv1.CertificateSigningRequest, request identity.AgentRequest) (err error) {
	setHeld(csr, verdict{})
	if !standing.Approved(csr) {
		csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
			Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
			Reason: "AutoApprovedByHubCSRApprovingController", Message: "The request is from the cluster's enrolled agent.",
		})
		if err := p.client.SubResource("approval").Update(ctx, csr); err != nil {
			return err
		}
	}
	if csr.Status.Certificate, err = p.sign(request, standing.Binding(p.cluster), csr.Spec.ExpirationSeconds, p.now); err != nil {
		return err
	}
	if err := p.client.Status().Update(ctx, csr); err != nil {
		return err
	}
	p.memory.wrote(p.name, csr)
	return nil
}

// deleteExactly deletes an object, but not a later one of the same name.
func (p *pass) deleteExactly(ctx context.Context, object client.Object) error {
	uid := object.GetUID()
	return client.IgnoreNotFound(p.client.Delete(ctx, object, client.Preconditions{UID: &uid}))
}

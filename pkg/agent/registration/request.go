package registration

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/certificate/csr"
	"k8s.io/client-go/util/keyutil"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	firstRefile   = 10 * time.Second
	longestRefile = 15 * time.Minute
)

// requester obtains certificates, for a join and for a renewal alike. The key
// is stored before the hub sees it and gives the request its name, so that a
// restarted agent finds its request instead of filing another.
type requester struct {
	keeper   *keeper
	lifetime time.Duration

	denied trouble
	// refileAfter is how long a denial stands. It doubles with each one.
	refileAfter time.Duration
}

// application is one try at a certificate.
type application struct {
	conn *connection
	hub  hubEntry
	// applicant stands for the credential that asks. A hub judges a request by
	// its author, so a new token needs a request of its own.
	applicant string
	renewal   bool
	// wait is how long to watch for an answer.
	wait time.Duration
}

// obtain files the request if need be, and returns nil once the certificate is
// stored. While the hub has not answered, the error is AwaitingApproval.
func (r *requester) obtain(ctx context.Context, app application) error {
	ctx, cancel := context.WithTimeout(ctx, app.wait+requestTimeout)
	defer cancel()
	request, err := r.file(ctx, app)
	if err != nil {
		return err
	}
	if standing.Open(request) {
		if request, err = awaitNews(ctx, app, request); err != nil {
			return err
		}
	}
	if refusal := refusalOf(request); refusal != nil {
		return r.backOff(ctx, request, refusal)
	}
	if standing.Open(request) {
		return pending(request)
	}
	issued := r.keeper.get()
	issued.certificatePEM, issued.keyPEM = request.Status.Certificate, issued.PendingKey
	if issued.certificate() == nil {
		return r.backOff(ctx, request, &certificatesv1.CertificateSigningRequestCondition{Message: "it issued a certificate for another key or name"})
	}
	r.refileAfter = 0
	return r.keeper.update(ctx, func(c *credential) {
		c.hub, c.certificatePEM, c.keyPEM = app.hub, issued.certificatePEM, issued.keyPEM
		c.PendingKey, c.PendingRequest, c.JoiningWith, c.Removed = nil, "", "", false
		c.IssuedAt, c.Renewed = time.Now().UTC(), app.renewal
	})
}

func (r *requester) file(ctx context.Context, app application) (*certificatesv1.CertificateSigningRequest, error) {
	requests := app.conn.requests.CertificateSigningRequests()
	held := r.keeper.get()
	key := held.PendingKey
	if key == nil {
		var err error
		if key, err = keyutil.MakeEllipticPrivateKeyPEM(); err != nil {
			return nil, err
		}
	}
	request, err := r.newRequest(held, key, app.applicant)
	if err != nil {
		return nil, err
	}
	if held.PendingRequest != "" {
		filed, err := requests.Get(ctx, held.PendingRequest, metav1.GetOptions{})
		same := held.PendingRequest == request.Name
		// The request of an earlier token is good if it was granted meanwhile.
		if err == nil && (same || len(filed.Status.Certificate) > 0) {
			return filed, nil
		}
		if same && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	err = r.keeper.update(ctx, func(c *credential) { c.PendingKey, c.PendingRequest = key, request.Name })
	if err != nil {
		return nil, err
	}
	filed, err := requests.Create(ctx, request, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return requests.Get(ctx, request.Name, metav1.GetOptions{})
	}
	return filed, err
}

func (r *requester) newRequest(held credential, keyPEM []byte, applicant string) (*certificatesv1.CertificateSigningRequest, error) {
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, err
	}
	name := pkix.Name{CommonName: held.user(), Organization: []string{identity.ClusterGroup(held.clusterName), identity.AgentsGroup}}
	requestPEM, err := cert.MakeCSR(key, &name, nil, nil)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(fmt.Append(nil, keyPEM, held.agentID, held.ClusterUID, applicant))
	request := &certificatesv1.CertificateSigningRequest{
		Name:   fmt.Sprintf("%s-%x", held.clusterName, sum[:5]),
		Labels: map[string]string{clusterv1.ClusterNameLabelKey: held.clusterName},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    requestPEM,
			SignerName: certificatesv1.KubeAPIServerClientSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment, certificatesv1.UsageClientAuth},
		},
	}
	if r.lifetime > 0 {
		request.Spec.ExpirationSeconds = csr.DurationToExpirationSeconds(r.lifetime)
	}
	return request, nil
}

// awaitNews returns the request once it is answered, held for another reason or
// deleted, or as it is when the wait is over.
func awaitNews(ctx context.Context, app application, request *certificatesv1.CertificateSigningRequest) (*certificatesv1.CertificateSigningRequest, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Version 0 starts from the hub's cache, which may lag; the wait is bounded.
	watcher, err := app.conn.requests.CertificateSigningRequests().Watch(ctx, metav1.ListOptions{
		FieldSelector:   "metadata.name=" + request.Name,
		LabelSelector:   clusterv1.ClusterNameLabelKey + "=" + request.Labels[clusterv1.ClusterNameLabelKey],
		ResourceVersion: "0",
	})
	if err != nil {
		return nil, err
	}
	defer watcher.Stop()
	timeout := time.After(app.wait)
	for {
		select {
		case <-timeout:
			return request, nil
		case event := <-watcher.ResultChan():
			latest, ok := event.Object.(*certificatesv1.CertificateSigningRequest)
			if !ok {
				return nil, errors.New("the hub ended the watch of the certificate request")
			}
			if event.Type == watch.Deleted || !standing.Open(latest) || pending(latest) != pending(request) {
				return latest, nil
			}
		}
	}
}

// backOff lets a refusal stand for a while, then gives up the key, so that the
// next try files a new request.
func (r *requester) backOff(ctx context.Context, request *certificatesv1.CertificateSigningRequest, refusal *certificatesv1.CertificateSigningRequestCondition) error {
	r.refileAfter = max(r.refileAfter, firstRefile)
	status := problem(JoinRefused, "the hub refused certificate request %s (%s): the agent asks again later, and 'controlplane accept %s' on the hub lets it in then",
		request.Name, cmp.Or(refusal.Message, refusal.Reason, "no reason given"), request.Labels[clusterv1.ClusterNameLabelKey])
	if r.denied.age() >= r.refileAfter {
		if err := r.keeper.update(ctx, func(c *credential) { c.PendingKey, c.PendingRequest = nil, "" }); err != nil {
			return err
		}
		r.denied.clear()
		r.refileAfter = min(2*r.refileAfter, longestRefile)
	}
	return status
}

func refusalOf(request *certificatesv1.CertificateSigningRequest) *certificatesv1.CertificateSigningRequestCondition {
	return cmp.Or(standing.RequestCondition(request, certificatesv1.CertificateDenied), standing.RequestCondition(request, certificatesv1.CertificateFailed))
}

func pending(request *certificatesv1.CertificateSigningRequest) Status {
	cluster := request.Labels[clusterv1.ClusterNameLabelKey]
	if held := standing.RequestCondition(request, wire.CSRHeld); held != nil {
		return problem(AwaitingApproval, "cluster %s is waiting for approval: %s", cluster, held.Message)
	}
	if standing.Approved(request) {
		return problem(AwaitingApproval, "certificate request %s is approved but not signed yet: if this lasts, check the hub's signer", request.Name)
	}
	return problem(AwaitingApproval, "cluster %s is waiting for approval: run 'controlplane accept %[1]s' on the hub", cluster)
}

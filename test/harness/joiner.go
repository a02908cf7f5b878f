package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"fmt"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Joiner takes an agent's steps on the hub one by one, with no cluster behind
// it. It spells out OCM's names itself, so that tests also check ours.
type Joiner struct {
	Cluster string
	Agent   string
	// Requester files the request: a token holder, or an agent that renews.
	Requester *API
	// Request is the certificate request, once it is filed.
	Request *certificatesv1.CertificateSigningRequest
	// API is the hub as the agent sees it, once it has its certificate.
	*API
	key *ecdsa.PrivateKey
}

// NewJoiner returns a joiner with a new key. It sends nothing.
func NewJoiner(t testing.TB, requester *API, cluster string) *Joiner {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	return &Joiner{Cluster: cluster, Agent: Name("agent"), Requester: requester, key: key}
}

// AsToken returns the hub as seen with a new token, made with tokenFlags, once
// the hub knows that token.
func (a *API) AsToken(t testing.TB, tokenFlags ...string) *API {
	t.Helper()
	holder := a.As(t, clientcmdapi.AuthInfo{Token: a.Token(t, tokenFlags...)})
	holder.WaitSignedIn(t)
	return holder
}

// Ask creates the cluster unless it exists, and files a request to join as it.
func (a *API) Ask(t testing.TB, cluster string) *Joiner {
	t.Helper()
	joiner := NewJoiner(t, a, cluster)
	Must(t, client.IgnoreAlreadyExists(a.Client.Create(t.Context(), joiner.ManagedCluster())))
	joiner.File(t)
	return joiner
}

// Enroll joins a cluster with an auto-approving token and reports it available.
// It sends no heartbeats, so the hub gives it up after five lease durations.
func (a *API) Enroll(t testing.TB, cluster string) *Joiner {
	t.Helper()
	joiner := a.AsToken(t, "--auto-approve", "--cluster-name", cluster).Ask(t, cluster)
	joiner.WaitCertificate(t)
	joiner.Report(t, metav1.ConditionTrue)
	return joiner
}

// ManagedCluster returns an object that holds only the cluster's name.
func (j *Joiner) ManagedCluster() *clusterv1.ManagedCluster {
	return &clusterv1.ManagedCluster{Name: j.Cluster}
}

// Lease returns an object that holds only the name of the cluster's lease.
func (j *Joiner) Lease() *coordinationv1.Lease {
	return &coordinationv1.Lease{Namespace: j.Cluster, Name: "managed-cluster-lease"}
}

// Subject returns what a stock agent asks to be certified as.
func (j *Joiner) Subject() pkix.Name {
	group := "system:open-cluster-management:" + j.Cluster
	return pkix.Name{CommonName: group + ":" + j.Agent, Organization: []string{group, "system:open-cluster-management:managed-clusters"}}
}

// NewRequest returns a request for any subject, otherwise as a stock agent makes it.
func (j *Joiner) NewRequest(t testing.TB, subject pkix.Name, dnsNames ...string) *certificatesv1.CertificateSigningRequest {
	t.Helper()
	request, err := cert.MakeCSR(j.key, &subject, dnsNames, nil)
	Must(t, err)
	return &certificatesv1.CertificateSigningRequest{
		GenerateName: j.Cluster + "-", Labels: map[string]string{clusterv1.ClusterNameLabelKey: j.Cluster},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: certificatesv1.KubeAPIServerClientSignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment, certificatesv1.UsageClientAuth},
		},
	}
}

// File files the joiner's request.
func (j *Joiner) File(t testing.TB) {
	t.Helper()
	j.Request = j.NewRequest(t, j.Subject())
	j.Requester.Create(t, j.Request)
}

// WaitHeld waits until the hub holds the request for the reason, and returns
// the message. A certificate fails the test.
func (j *Joiner) WaitHeld(t testing.TB, reason string) (message string) {
	t.Helper()
	j.Requester.WaitFor(t, j.Request, func() error {
		if len(j.Request.Status.Certificate) > 0 {
			t.Fatalf("the hub signed request %s instead of holding it as %s", j.Request.Name, reason)
		}
		for _, condition := range j.Request.Status.Conditions {
			if condition.Type == "Held" && condition.Reason == reason {
				message = condition.Message
				return nil
			}
		}
		return fmt.Errorf("want it held as %s, have %+v", reason, j.Request.Status.Conditions)
	})
	return message
}

// WaitCertificate waits until the request is signed, and sets API.
func (j *Joiner) WaitCertificate(t testing.TB) {
	t.Helper()
	j.Requester.WaitFor(t, j.Request, func() error {
		if len(j.Request.Status.Certificate) == 0 {
			return fmt.Errorf("no certificate yet: %+v", j.Request.Status.Conditions)
		}
		return nil
	})
	key, err := keyutil.MarshalPrivateKeyToPEM(j.key)
	Must(t, err)
	j.API = j.Requester.As(t, clientcmdapi.AuthInfo{ClientCertificateData: j.Request.Status.Certificate, ClientKeyData: key})
}

// Renew returns the same agent with a new key and certificate.
func (j *Joiner) Renew(t testing.TB) *Joiner {
	t.Helper()
	renewed := NewJoiner(t, j.API, j.Cluster)
	renewed.Agent = j.Agent
	renewed.File(t)
	renewed.WaitCertificate(t)
	return renewed
}

// Report says that the cluster has joined, and whether it is available.
func (j *Joiner) Report(t testing.TB, available metav1.ConditionStatus) {
	t.Helper()
	cluster := j.ManagedCluster()
	j.UpdateStatus(t, cluster, func() {
		meta.SetStatusCondition(&cluster.Status.Conditions, metav1.Condition{Type: clusterv1.ManagedClusterConditionJoined, Status: metav1.ConditionTrue, Reason: "ManagedClusterJoined"})
		meta.SetStatusCondition(&cluster.Status.Conditions, metav1.Condition{Type: clusterv1.ManagedClusterConditionAvailable, Status: available, Reason: "Reported"})
	})
}

// Heartbeat renews the lease with the time on the agent's clock.
func (j *Joiner) Heartbeat(t testing.TB, now time.Time) {
	t.Helper()
	lease := j.Lease()
	j.Update(t, lease, func() { lease.Spec.RenewTime = &metav1.MicroTime{Time: now} })
}

package addon

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// approvalPatience is ample for an add-on's manager to approve a request.
const approvalPatience = 30 * time.Second

// certificateDuty keeps one certificate of an add-on valid.
type certificateDuty struct {
	credential
	// subject is in JSON, and empty while it is not settled.
	subject string
}

// application is a certificate request with its key.
type application struct {
	name        string
	filed       time.Time
	key         []byte
	certificate []byte
}

func (d certificateDuty) toHub() bool {
	return d.signer == certificatesv1.KubeAPIServerClientSignerName
}

func (d certificateDuty) step(ctx context.Context, w *worker) (time.Duration, error) {
	var subject addonv1alpha1.Subject
	if d.subject == "" {
		return never, nil
	}
	if err := json.Unmarshal([]byte(d.subject), &subject); err != nil {
		return 0, err
	}
	name := pkix.Name{CommonName: subject.User, Organization: subject.Groups, OrganizationalUnit: subject.OrganizationUnits}
	secret, err := d.load(ctx, w)
	if err != nil {
		return 0, err
	}
	certificate, key := secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]
	leaf := leafOf(certificate, key)
	if leaf == nil || untilRenewal(leaf.NotBefore, leaf.NotAfter) <= 0 || !d.fits(w, leaf, certificate, name) {
		if leaf, err = d.obtain(ctx, w, name); err != nil {
			return 0, err
		}
		certificate, key = w.application.certificate, w.application.key
	}

	var user *clientcmdapi.AuthInfo
	if d.toHub() {
		user = &clientcmdapi.AuthInfo{ClientCertificate: corev1.TLSCertKey, ClientKey: corev1.TLSPrivateKeyKey}
	}
	if err := d.store(ctx, w, secret, map[string][]byte{corev1.TLSCertKey: certificate, corev1.TLSPrivateKeyKey: key}, user); err != nil {
		return 0, err
	}
	w.conclude(wire.AddOnCertificateRotated, metav1.ConditionTrue, "ClientCertificateUpdated", "The certificate is valid until "+leaf.NotAfter.UTC().Format(time.RFC3339)+".")
	return min(untilRenewal(leaf.NotBefore, leaf.NotAfter), recheck), nil
}

func (d certificateDuty) fail(_ context.Context, w *worker, err error) {
	w.conclude(wire.AddOnCertificateRotated, metav1.ConditionFalse, "ClientCertificateUpdateFailed", fmt.Sprintf("The certificate from %s: %v", d.signer, err))
}

func leafOf(certificate, key []byte) *x509.Certificate {
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil
	}
	return pair.Leaf
}

// fits reports whether a stored certificate is one that its signer would issue now.
func (d certificateDuty) fits(w *worker, leaf *x509.Certificate, encoded []byte, name pkix.Name) bool {
	if w.application != nil && bytes.Equal(encoded, w.application.certificate) {
		return true
	}
	if leaf.Subject.CommonName != name.CommonName || !sets.New(leaf.Subject.Organization...).Equal(sets.New(name.Organization...)) ||
		!sets.New(leaf.Subject.OrganizationalUnit...).Equal(sets.New(name.OrganizationalUnit...)) {
		return false
	}
	if !d.toHub() || w.Certificate == nil {
		return true
	}
	sponsor, _ := identity.SponsorIn(leaf)
	return sponsor.Binding == identity.BindingOf(w.Certificate) && bytes.Equal(leaf.AuthorityKeyId, w.Certificate.AuthorityKeyId)
}

// obtain leaves a certificate in w.application. It takes up an earlier request,
// so that no failure files more than it must.
func (d certificateDuty) obtain(ctx context.Context, w *worker, name pkix.Name) (*x509.Certificate, error) {
	if a := w.application; a != nil && a.certificate != nil {
		leaf := leafOf(a.certificate, a.key)
		switch {
		case leaf != nil && untilRenewal(leaf.NotBefore, leaf.NotAfter) > 0:
			return leaf, nil
		case time.Since(a.filed) < time.Minute && (leaf == nil || untilRenewal(leaf.NotBefore, leaf.NotAfter)+time.Since(a.filed) <= 0):
			return nil, errors.New("the signer's answer is for another key, or about to expire: check its CA, and the clocks")
		}
		w.application = nil
	}
	var csr *certificatesv1.CertificateSigningRequest
	var err error
	if w.application == nil {
		csr, err = d.file(ctx, w, name)
	} else if csr, err = w.hub.requests.CertificateSigningRequests().Get(ctx, w.application.name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		csr, err = d.file(ctx, w, name)
	}
	if err != nil {
		return nil, err
	}
	if w.application.certificate, err = d.await(ctx, w, csr); err != nil {
		return nil, err
	}
	return d.obtain(ctx, w, name)
}

func (d certificateDuty) file(ctx context.Context, w *worker, name pkix.Name) (*certificatesv1.CertificateSigningRequest, error) {
	key, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	request, err := cert.MakeCSR(key, &name, []string{d.id.DNSName()}, nil)
	if err := errors.Join(keyErr, err); err != nil {
		return nil, err
	}
	csr := &certificatesv1.CertificateSigningRequest{
		GenerateName: "addon-" + d.id.Cluster + "-" + d.id.Name + "-",
		Labels:       map[string]string{clusterv1.ClusterNameLabelKey: d.id.Cluster, addonv1alpha1.AddonLabelKey: d.id.Name},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: d.signer,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment, certificatesv1.UsageClientAuth},
		},
	}
	if w.CertificateLifetime > 0 {
		csr.Spec.ExpirationSeconds = new(int32(w.CertificateLifetime.Seconds()))
	}
	if csr, err = w.hub.requests.CertificateSigningRequests().Create(ctx, csr, metav1.CreateOptions{}); err != nil {
		return nil, fmt.Errorf("ask the hub: %w", err)
	}
	w.application = &application{name: csr.Name, filed: time.Now(), key: keyPEM}
	return csr, nil
}

// await watches one request until it is signed, and reports why it is not.
func (d certificateDuty) await(ctx context.Context, w *worker, csr *certificatesv1.CertificateSigningRequest) ([]byte, error) {
	events, err := w.hub.requests.CertificateSigningRequests().Watch(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("metadata.name", csr.Name).String(), ResourceVersion: "0",
	})
	if err != nil {
		return nil, fmt.Errorf("watch the request %s: %w", csr.Name, err)
	}
	defer events.Stop()
	overdue := time.After(approvalPatience - time.Since(w.application.filed))
	for len(csr.Status.Certificate) == 0 {
		held := standing.RequestCondition(csr, wire.CSRHeld)
		if !standing.Open(csr) {
			d.fail(ctx, w, fmt.Errorf("the hub has turned down the request %s; the agent asks again once that is deleted", csr.Name))
		} else if held != nil {
			d.fail(ctx, w, errors.New(held.Message))
		}
		select {
		case <-overdue:
			if held == nil && standing.Open(csr) {
				d.fail(ctx, w, fmt.Errorf("nobody has approved and signed the request %s: check that the add-on's manager runs", csr.Name))
			}
		case event := <-events.ResultChan():
			changed, ok := event.Object.(*certificatesv1.CertificateSigningRequest)
			if !ok || event.Type == watch.Deleted {
				return nil, fmt.Errorf("the request %s is not signed", csr.Name)
			}
			csr = changed
		}
	}
	return csr.Status.Certificate, nil
}

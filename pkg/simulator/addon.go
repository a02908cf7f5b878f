package simulator

import (
	"context"
	"crypto/x509/pkix"
	"net/http"
	"slices"
	"strings"
	"sync"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	certutil "k8s.io/client-go/util/cert"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// addOn is the part of a ManagedClusterAddOn that the cluster reads.
type addOn struct {
	header
	Status addOnStatus `json:"status"`
}

// addOnStatus fits both API versions, whose registrations differ.
type addOnStatus struct {
	Conditions    []metav1.Condition `json:"conditions,omitempty"`
	Registrations []map[string]any   `json:"registrations,omitempty"`
	Driver        string             `json:"kubeClientDriver,omitempty"`
}

// applications are the add-ons that have asked for a certificate in this
// session, by the name of the request. Two watches share them.
type applications struct {
	mu      sync.Mutex
	waiting map[string]*addOn
	issued  map[string]bool
}

func (s *session) addOnsPath() string {
	return "/apis/addon.open-cluster-management.io/" + s.fleet.addOnVersion + "/namespaces/" + s.name + "/managedclusteraddons"
}

// advanceAddOn takes one step towards the add-on's hub certificate: name the
// driver, file the request, report the certificate.
func (s *session) advanceAddOn(ctx context.Context, change watch.EventType, a *addOn) error {
	at := slices.IndexFunc(a.Status.Registrations, func(r map[string]any) bool {
		return r["type"] == "kubeClient" || r["signerName"] == certificatesv1.KubeAPIServerClientSignerName
	})
	if at < 0 || change == watch.Deleted || a.Metadata.DeletionTimestamp != "" || meta.IsStatusConditionTrue(a.Status.Conditions, wire.AddOnCertificateRotated) {
		return nil
	}
	registration := a.Status.Registrations[at]
	if registration["type"] == nil && a.Status.Driver == "" {
		return s.patchAddOn(ctx, a, addOnStatus{Driver: identity.DriverCSR})
	}
	if registration["type"] != nil {
		if driver, _, _ := unstructured.NestedString(registration, "kubeClient", "driver"); driver == "" {
			if err := unstructured.SetNestedField(registration, identity.DriverCSR, "kubeClient", "driver"); err != nil {
				return err
			}
			return s.patchAddOn(ctx, a, addOnStatus{Registrations: a.Status.Registrations})
		}
		registration, _ = registration["kubeClient"].(map[string]any)
	}

	name := strings.Join([]string{"addon", s.name, a.Metadata.Name, string(a.Metadata.UID)}, "-")
	s.applications.mu.Lock()
	defer s.applications.mu.Unlock()
	if s.applications.issued[name] {
		return s.reportCertificate(ctx, a)
	}
	asked := s.applications.waiting[name] != nil
	if s.applications.waiting[name] = a; asked {
		return nil
	}
	return s.retry(ctx, "ask for an add-on's certificate", func() error { return s.requestAddOnCertificate(ctx, name, a, registration) })
}

func (s *session) requestAddOnCertificate(ctx context.Context, name string, a *addOn, registration map[string]any) error {
	id, registered := identity.AddOn{Cluster: s.name, Name: a.Metadata.Name}, addonv1alpha1.RegistrationConfig{SignerName: certificatesv1.KubeAPIServerClientSignerName}
	registered.Subject.User, _, _ = unstructured.NestedString(registration, "subject", "user")
	registered.Subject.Groups, _, _ = unstructured.NestedStringSlice(registration, "subject", "groups")
	subject := id.Subject(registered)
	pem, err := certutil.MakeCSR(s.key, &pkix.Name{CommonName: subject.User, Organization: subject.Groups}, []string{id.DNSName()}, nil)
	if err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(s.conn.sendBuiltin(ctx, http.MethodPost, requestsPath, &certificatesv1.CertificateSigningRequest{
		Name: name, Labels: map[string]string{clusterv1.ClusterNameLabelKey: s.name, addonv1alpha1.AddonLabelKey: id.Name},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: pem, SignerName: registered.SignerName,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment, certificatesv1.UsageClientAuth},
		},
	}))
}

func (s *session) takeAddOnCertificate(ctx context.Context, change watch.EventType, csr *signingRequest) error {
	name := csr.Metadata.Name
	if change == watch.Deleted || len(csr.certificate) == 0 || !strings.HasPrefix(name, "addon-") {
		return nil
	}
	s.applications.mu.Lock()
	defer s.applications.mu.Unlock()
	s.applications.issued[name] = true
	a := s.applications.waiting[name]
	if delete(s.applications.waiting, name); a == nil {
		return nil
	}
	return s.reportCertificate(ctx, a)
}

func (s *session) reportCertificate(ctx context.Context, a *addOn) error {
	meta.SetStatusCondition(&a.Status.Conditions, metav1.Condition{
		Type: wire.AddOnCertificateRotated, Status: metav1.ConditionTrue, Reason: "ClientCertificateUpdated", Message: "The certificate is issued.",
	})
	return s.patchAddOn(ctx, a, addOnStatus{Conditions: a.Status.Conditions})
}

func (s *session) patchAddOn(ctx context.Context, a *addOn, status addOnStatus) error {
	return s.retry(ctx, "report on an add-on", func() error {
		written, err := newPatch(a.Metadata, &status).send(ctx, s.conn, s.addOnsPath()+"/"+a.Metadata.Name+"/status")
		if written && status.Conditions != nil {
			s.fleet.addOnCertificates.Add(1)
		}
		return err
	})
}

package addon

import (
	"cmp"
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/certify"
	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	// signingNamespace holds a custom signer's CA unless the template names another.
	signingNamespace = "open-cluster-management-hub"
	customLifetime   = 24 * time.Hour
	// holdDelay is the time between looks at a request that cannot be signed yet.
	holdDelay = 2 * time.Second
)

type request = certificatesv1.CertificateSigningRequest

// signer approves the requests of template add-ons and runs their custom signers.
// It also signs every approved add-on request for the hub's API, so that the
// certificate is tied to the agent that asked for it.
type signer struct {
	client client.Client
	hub    func() certify.Signer
}

// heldError says why a request is not signed yet.
type heldError struct{ reason, message string }

func (e *heldError) Error() string { return e.message }

func (s *signer) addTo(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).
		Named("addon-signer").
		For(&request{}, builder.WithPredicates(predicate.NewPredicateFuncs(func(csr client.Object) bool {
			return csr.GetLabels()[addonv1alpha1.AddonLabelKey] != "" && standing.Open(csr.(*request))
		}))).
		WithOptions(controller.Options{MaxConcurrentReconciles: 8}).
		Complete(reconcile.AsReconciler(s.client, s))
}

// Reconcile implements reconcile.ObjectReconciler.
func (s *signer) Reconcile(ctx context.Context, csr *request) (reconcile.Result, error) {
	sponsor, fromAgent := identity.AddOnRequester(csr)
	if !fromAgent || !standing.Open(csr) {
		return reconcile.Result{}, nil
	}
	err := s.serve(ctx, csr, sponsor)
	if held, ok := errors.AsType[*heldError](err); ok {
		// The wait grows with the request's age, which the cleaner ends after a day.
		return outcome(ctx, min(holdDelay+time.Since(csr.CreationTimestamp.Time)/10, time.Minute), s.hold(ctx, csr, held))
	}
	return outcome(ctx, 0, err)
}

func (s *signer) serve(ctx context.Context, csr *request, sponsor identity.Sponsor) error {
	id := identity.AddOn{Cluster: sponsor.Cluster, Name: csr.Labels[addonv1alpha1.AddonLabelKey]}
	cluster, err := cached[clusterv1.ManagedCluster](ctx, s.client, "", id.Cluster)
	if err != nil {
		return err
	}
	if cluster == nil || !cluster.Spec.HubAcceptsClient || !standing.Binding(cluster).Matches(sponsor.Binding) {
		return &heldError{standing.ReasonClusterDenied, "The agent that asked has lost its access to the hub."}
	}
	parsed, err := identity.ParsePEM(csr.Spec.Request)
	if err != nil {
		return &heldError{standing.ReasonInvalidRequest, err.Error()}
	}
	declared, err := s.declaration(ctx, id, csr, parsed)
	if err != nil {
		return err
	}
	toHub := csr.Spec.SignerName == certificatesv1.KubeAPIServerClientSignerName
	if declared == nil && (!toHub || !standing.Approved(csr)) {
		return nil // it is for the add-on's own manager
	}

	authority := s.hub()
	grant := certify.Grant{
		Key: parsed.PublicKey, DNSNames: parsed.DNSNames, ExpirationSeconds: csr.Spec.ExpirationSeconds, Serves: !toHub,
		Subject: pkix.Name{CommonName: parsed.Subject.CommonName, Organization: parsed.Subject.Organization, OrganizationalUnit: parsed.Subject.OrganizationalUnit},
	}
	if toHub {
		grant.URIs = []*url.URL{sponsor.URI()}
	} else if authority, err = s.customSigner(ctx, declared.CustomSigner.SigningCA); err != nil {
		return err
	}
	certificate, err := authority.Sign(grant, time.Now())
	if err != nil {
		return &heldError{"SignerUnusable", err.Error()}
	}
	if !standing.Approved(csr) {
		csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
			Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
			Reason: "AutoApprovedByHubCSRApprovingController", Message: "The add-on's template declares this certificate.",
		})
		if err := s.client.SubResource("approval").Update(ctx, csr); err != nil {
			return err
		}
	}
	csr.Status.Conditions, csr.Status.Certificate = withoutHold(csr), certificate
	return s.client.Status().Update(ctx, csr)
}

// declaration returns the entry of the cluster's template that a request matches.
// It is nil if the add-on has a manager of its own, or if somebody has approved
// a request for the hub. The template decides rather than the add-on's status,
// which more people may write.
func (s *signer) declaration(ctx context.Context, id identity.AddOn, csr *request, parsed *x509.CertificateRequest) (*addonv1alpha1.RegistrationSpec, error) {
	toHub := csr.Spec.SignerName == certificatesv1.KubeAPIServerClientSignerName
	def, err := cached[definition](ctx, s.client, "", id.Name)
	if err != nil || (toHub && standing.Approved(csr)) {
		return nil, err
	}
	addOn, err := cached[installation](ctx, s.client, id.Cluster, id.Name)
	if err != nil || addOn == nil || def == nil || !templated(def) {
		return nil, err
	}

	// This one is the same in every template, so it outlasts a change or loss of the template.
	var specs []addonv1alpha1.RegistrationSpec
	if slices.ContainsFunc(addOn.Status.Registrations, identity.SignsInToHub) {
		specs = append(specs, addonv1alpha1.RegistrationSpec{Type: addonv1alpha1.RegistrationTypeKubeClient})
	}
	if reference, found := desiredOf(addOn).first(templates); found && !toHub {
		template, err := cached[addonv1alpha1.AddOnTemplate](ctx, s.client, "", reference.Name)
		if err != nil {
			return nil, err
		}
		if template != nil {
			specs = append(specs, template.Spec.Registration...)
		}
	}
	for i := range specs {
		if registration, err := registrationOf(id, specs[i]); err == nil && id.Covers(registration, csr.Spec.SignerName, parsed.Subject) {
			return &specs[i], nil
		}
	}
	return nil, &heldError{standing.ReasonInvalidRequest, "The add-on's AddOnTemplate declares no certificate with this signer and subject."}
}

func (s *signer) customSigner(ctx context.Context, ca addonv1alpha1.SigningCARef) (certify.Signer, error) {
	namespace := cmp.Or(ca.Namespace, signingNamespace)
	unusable := func(cause any) error {
		return &heldError{"SignerUnusable", fmt.Sprintf("The hub Secret %s/%s must hold the signer's CA in tls.crt and tls.key: %v", namespace, ca.Name, cause)}
	}
	secret, err := cached[corev1.Secret](ctx, s.client, namespace, ca.Name)
	if err != nil {
		return certify.Signer{}, err
	}
	if secret == nil {
		return certify.Signer{}, unusable("it does not exist")
	}
	pair, err := pki.ParsePair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return certify.Signer{}, unusable(err)
	}
	return certify.Signer{CA: pair.Cert(), Key: pair.Key, Lifetime: customLifetime}, nil
}

func (s *signer) hold(ctx context.Context, csr *request, held *heldError) error {
	if old := standing.RequestCondition(csr, wire.CSRHeld); old != nil && old.Message == held.message {
		return nil
	}
	csr.Status.Conditions = append(withoutHold(csr), certificatesv1.CertificateSigningRequestCondition{
		Type: wire.CSRHeld, Status: corev1.ConditionTrue, Reason: held.reason, Message: held.message, LastUpdateTime: metav1.Now(),
	})
	return s.client.Status().Update(ctx, csr)
}

func withoutHold(csr *request) []certificatesv1.CertificateSigningRequestCondition {
	return slices.DeleteFunc(csr.Status.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool { return c.Type == wire.CSRHeld })
}

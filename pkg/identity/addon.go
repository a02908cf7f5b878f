package identity

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net/url"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	// SponsorKey is the user extra of an add-on: the cluster whose agent got the
	// credential for it, and the Binding of that agent.
	SponsorKey = wire.Prefix + "sponsor"

	// TokenAccountLabel is "true" on the hub ServiceAccount of an add-on.
	TokenAccountLabel = "addon.open-cluster-management.io/token-infrastructure"
	// TokenAccountSuffix follows the add-on's name in the name of that account.
	TokenAccountSuffix = "-agent"

	// DriverCSR and DriverToken are the ways in which an add-on signs in to the hub.
	DriverCSR   = "csr"
	DriverToken = "token"

	sponsorPrefix = "multicluster-controlplane:sponsor:"
)

// AddOn names one add-on of one cluster.
type AddOn struct {
	Cluster string
	Name    string
}

// Group returns the group of the add-on on its own cluster.
func (a AddOn) Group() string { return subjectPrefix + "cluster:" + a.Cluster + ":addon:" + a.Name }

// DNSName returns the one alternative name that its requests may ask for.
func (a AddOn) DNSName() string { return a.Name + ".addon.open-cluster-management.io" }

// Account returns the name of its ServiceAccount in the cluster's hub namespace.
func (a AddOn) Account() string { return a.Name + TokenAccountSuffix }

// TokenSubject returns who it is with the token driver.
func (a AddOn) TokenSubject() addonv1alpha1.Subject {
	return addonv1alpha1.Subject{User: serviceaccount.MakeUsername(a.Cluster, a.Account())}
}

// TemplateSubject returns who it is if an AddOnTemplate describes it.
func (a AddOn) TemplateSubject() addonv1alpha1.Subject {
	return addonv1alpha1.Subject{User: a.Group() + ":agent:" + a.Name + "-agent", Groups: []string{a.Group(), subjectPrefix + "addon:" + a.Name}}
}

// Subject returns what an agent asks to have certified for a registration.
func (a AddOn) Subject(registration addonv1alpha1.RegistrationConfig) addonv1alpha1.Subject {
	subject := registration.Subject
	if subject.User == "" {
		subject.User = a.Group() + ":agent:" + a.Name
	}
	if len(subject.Groups) == 0 && SignsInToHub(registration) {
		subject.Groups = []string{a.Group()}
	}
	return subject
}

// Covers reports whether a request asks for no more than a registration grants.
func (a AddOn) Covers(registration addonv1alpha1.RegistrationConfig, signer string, asked pkix.Name) bool {
	subject := a.Subject(registration)
	return registration.SignerName == signer && subject.User == asked.CommonName &&
		sets.New(subject.Groups...).Insert(user.AllAuthenticated).HasAll(asked.Organization...) &&
		sets.New(subject.OrganizationUnits...).HasAll(asked.OrganizationalUnit...)
}

// SecretName returns the Secret in which the cluster keeps its credential from a signer.
func (a AddOn) SecretName(signer string) string {
	if signer == certificatesv1.KubeAPIServerClientSignerName {
		return a.Name + "-hub-kubeconfig"
	}
	return a.Name + "-" + strings.ReplaceAll(signer, "/", "-") + "-client-cert"
}

// SignsInToHub tells a registration for the hub's API from one with a custom signer.
func SignsInToHub(registration addonv1alpha1.RegistrationConfig) bool {
	return registration.SignerName == certificatesv1.KubeAPIServerClientSignerName
}

// Sponsor is the enrollment of a cluster through which an add-on got its
// credential. The credential lasts only as long as the agent's own.
type Sponsor struct {
	Cluster string
	Binding Binding
}

// URI returns the subject alternative name that carries the Sponsor.
func (s Sponsor) URI() *url.URL {
	return &url.URL{Scheme: bindingScheme, Opaque: sponsorPrefix + s.Cluster + ":" + string(s.Binding)}
}

// Extra returns the value for SponsorKey.
func (s Sponsor) Extra() []string { return []string{s.Cluster, string(s.Binding)} }

// SponsorIn returns the Sponsor that a certificate names, if any.
func SponsorIn(cert *x509.Certificate) (Sponsor, bool) {
	for _, uri := range cert.URIs {
		if rest, ok := strings.CutPrefix(uri.Opaque, sponsorPrefix); ok && uri.Scheme == bindingScheme {
			cluster, binding, _ := strings.Cut(rest, ":")
			return Sponsor{Cluster: cluster, Binding: Binding(binding)}, true
		}
	}
	return Sponsor{}, false
}

// SponsorOf returns the Sponsor of a user that is an add-on.
func SponsorOf(u user.Info) (Sponsor, bool) {
	if u == nil {
		return Sponsor{}, false
	}
	values := u.GetExtra()[SponsorKey]
	if len(values) != 2 {
		return Sponsor{}, false
	}
	return Sponsor{Cluster: values[0], Binding: Binding(values[1])}, true
}

// AddOnRequester returns the agent that filed a request for an add-on. It reads
// only the spec, which the API server vouches for and nobody can change.
func AddOnRequester(csr *certificatesv1.CertificateSigningRequest) (Sponsor, bool) {
	agent, isAgent := ParseAgent(csr.Spec.Username)
	binding := csr.Spec.Extra[BindingKey]
	if !isAgent || len(binding) == 0 || IsAgentRequest(csr) {
		return Sponsor{}, false
	}
	return Sponsor{Cluster: agent.Cluster, Binding: Binding(binding[0])}, true
}

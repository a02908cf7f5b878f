package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// serverBackend serves TLS on loopback under the given name, and verifies
// client certificates, where there are any, against ca.
func serverBackend(t *testing.T, ca serverPair, name string, handler http.HandlerFunc) *httptest.Server {
	t.Helper()
	pair := ca.issue(t, pkix.Name{CommonName: name}, name)
	certificate, err := tls.X509KeyPair(pair.text, pair.text)
	harness.Must(t, err)
	clients := x509.NewCertPool()
	clients.AddCert(ca.Cert())
	backend := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		handler(w, r)
	}))
	backend.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, ClientCAs: clients, ClientAuth: tls.VerifyClientCertIfGiven}
	backend.StartTLS()
	t.Cleanup(backend.Close)
	return backend
}

func TestServerCallsAdmissionWebhooks(t *testing.T) {
	ca := serverAuthority(t)
	review := func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			t.Error(err)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		if r.URL.Path == "/mutate" {
			review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
			review.Response.Patch = []byte(`[{"op": "add", "path": "/metadata/labels/stamped", "value": "yes"}]`)
		} else if review.Request.Name == "unwanted" {
			review.Response.Allowed, review.Response.Result = false, &metav1.Status{Message: "the webhook says no"}
		}
		_ = json.NewEncoder(w).Encode(review)
	}
	byURL, byService := serverBackend(t, ca, "127.0.0.1", review), serverBackend(t, ca, "policy.hooks.svc", review)
	hub := harness.StartHub(t, "--service-address", "hooks/policy="+byService.Listener.Addr().String())
	for kind, target := range map[string]string{"Mutating": "url: " + byURL.URL + "/mutate", "Validating": "service: {namespace: hooks, name: policy}"} {
		hub.Apply(t, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: %sWebhookConfiguration
metadata: {name: test}
webhooks:
- name: test.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {caBundle: %s, %s}
  rules: [{apiGroups: [cluster.open-cluster-management.io], apiVersions: [v1], operations: [CREATE], resources: [managedclusters]}]
`, kind, base64.StdEncoding.EncodeToString(ca.CertPEM()), target))
	}
	harness.Eventually(t, "both webhooks", func() error {
		wanted := &clusterv1.ManagedCluster{Name: "wanted"}
		harness.Must(t, hub.Client.Create(t.Context(), wanted, client.DryRunAll))
		refusal := hub.Client.Create(t.Context(), &clusterv1.ManagedCluster{Name: "unwanted"}, client.DryRunAll)
		return harness.Contains(fmt.Sprint(wanted.Labels, refusal), "stamped:yes", "the webhook says no")
	})
}

func TestServerForwardsToAggregatedAPIs(t *testing.T) {
	ca := serverAuthority(t)
	proxy := ca.issue(t, pkix.Name{CommonName: "front-proxy"})
	backend := serverBackend(t, ca, "api.extra.svc", func(w http.ResponseWriter, r *http.Request) {
		switch {
		case len(r.TLS.PeerCertificates) == 0:
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/apis/extra.example.com/v1":
			_, _ = fmt.Fprint(w, `{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "extra.example.com/v1",
				"resources": [{"name": "greetings", "kind": "Greeting", "verbs": ["get"]}]}`)
		case r.URL.Path == "/apis/extra.example.com/v1/greetings/hello":
			_, _ = fmt.Fprintf(w, `{"kind": "Greeting", "apiVersion": "extra.example.com/v1", "metadata": {"name": "hello"}, "for": %q}`, r.Header.Get("X-Remote-User"))
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	})
	hub := harness.StartHub(t, "--service-address", "extra/api="+backend.Listener.Addr().String(), serverConfigFlag(t, `
aggregator:
  proxyClientCertFile: %s
  proxyClientKeyFile: %[1]s
  requestheaderClientCAFile: %s
  requestheaderAllowedNames: [front-proxy]
`, proxy.file, serverFile(t, "ca.crt", "%s", ca.CertPEM())))
	hub.Apply(t, fmt.Sprintf(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.extra.example.com},
  spec: {group: extra.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 1, service: {namespace: extra, name: api}, caBundle: %s}}`,
		base64.StdEncoding.EncodeToString(ca.CertPEM())))
	harness.Eventually(t, "the aggregated API", func() error {
		return harness.Contains(hub.KubectlCommand(t, "get", "greeting", "hello", "-o", "yaml").Run(t).String(), "for: system:admin")
	})
	harness.Eventually(t, "what aggregated servers need to trust the hub", func() error {
		return harness.Contains(hub.KubectlCommand(t, "get", "-n", "kube-system", "configmap", "extension-apiserver-authentication", "-o", "yaml").Run(t).Stdout, "front-proxy")
	})
	backend.Close()
	hub.Kubectl(t, "wait", "apiservice/v1.extra.example.com", "--for", "condition=Available=False", "--timeout", "2m")
}

func TestServerAdmitsOIDCUsers(t *testing.T) {
	ca := serverAuthority(t)
	issuer := serverBackend(t, ca, "127.0.0.1", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/keys" {
			_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: ca.Key.Public(), Algorithm: "ES256", Use: "sig"}}})
			return
		}
		_, _ = fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "https://%[1]s/keys"}`, r.Host)
	})
	hub := harness.StartHub(t, "--authentication-config", serverFile(t, "authentication.yaml", `
apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
jwt:
- issuer: {url: %q, audiences: [hub], certificateAuthority: %q}
  claimMappings: {username: {claim: sub, prefix: "oidc:"}}
`, issuer.URL, ca.CertPEM()))
	whoami := func(audience string) harness.Result {
		signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: ca.Key}, nil)
		harness.Must(t, err)
		signed, err := signer.Sign(fmt.Appendf(nil, `{"iss": %q, "aud": %q, "sub": "operator", "exp": %d}`, issuer.URL, audience, time.Now().Add(time.Hour).Unix()))
		harness.Must(t, err)
		token, err := signed.CompactSerialize()
		harness.Must(t, err)
		return hub.As(t, clientcmdapi.AuthInfo{Token: token}).KubectlCommand(t, "auth", "whoami").Run(t)
	}
	harness.Eventually(t, "the issuer's keys", func() error { return harness.Contains(whoami("hub").String(), "oidc:operator") })
	whoami("another").Fails(t, "Unauthorized")
}

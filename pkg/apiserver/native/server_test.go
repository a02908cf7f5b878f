package native_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/apiserver"
	"github.com/multicluster-controlplane/controlplane/pkg/apiserver/native"
	"github.com/multicluster-controlplane/controlplane/pkg/crds"
	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
	"github.com/multicluster-controlplane/controlplane/pkg/logging"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testServer is an API server on its own etcd, with no controllers and none of the hub's admission.
type testServer struct {
	host   string
	client *http.Client
}

type noAgents struct{ authorizer.AuthorizerFunc }

func (noAgents) Authenticator(inner authenticator.Request) authenticator.Request { return inner }
func (noAgents) Filter(next http.Handler) http.Handler                           { return next }

func (noAgents) Guard(context.Context, user.Info, func()) (func(), error) { return func() {}, nil }

func startServer(t *testing.T, definitions []*apiextensionsv1.CustomResourceDefinition, natively bool) *testServer {
	t.Helper()
	logging.Setup(io.Discard, 0)
	ctx := context.Background()
	database, err := etcd.StartEmbedded(ctx, etcd.Embedded{Dir: t.TempDir()})
	must(t, err)
	t.Cleanup(database.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	ca, err := pki.NewAuthority("test")
	must(t, err)
	clientCA, err := dynamiccertificates.NewStaticCAContent("test", ca.CertPEM())
	must(t, err)

	config := apiserver.Config{
		Listener: listener, ServingCert: &apiserver.ServingCert{}, ClientCA: clientCA, ServiceAccountKey: ca.Key,
		Etcd: database, KeyPrefix: "/registry", Seeds: []client.Object{&corev1.Namespace{Name: "default"}},
		Access: noAgents{}, Untracked: func(user.Info) bool { return false },
		Admission: func(authorizer.Authorizer) admission.Interface { return admission.NewChainHandler() },
	}
	for _, crd := range definitions {
		config.Seeds = append(config.Seeds, crd)
		if prototype := crds.HotKinds()[crd.Spec.Names.Kind]; natively && prototype != nil {
			resource, err := native.New(crd, prototype)
			must(t, err)
			config.Native = append(config.Native, resource)
		}
	}
	base, err := apiserver.NewBase(apiserver.NewSettings())
	must(t, err)
	server, err := apiserver.New(ctx, base, config)
	must(t, err)
	t.Cleanup(server.Close)
	must(t, server.SyncInformers(ctx))
	httpClient, err := rest.HTTPClientFor(server.Loopback)
	must(t, err)
	return &testServer{host: server.Loopback.Host, client: httpClient}
}

func (s *testServer) open(t *testing.T, c call) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), c.method, s.host+c.path, bytes.NewReader(c.body))
	must(t, err)
	request.Header.Set("Content-Type", c.contentType)
	request.Header.Set("Accept", c.accept)
	response, err := s.client.Do(request)
	must(t, err)
	return response
}

// watch collects events as they come: the server drops a watcher that does not keep up.
func (s *testServer) watch(t *testing.T, path string) <-chan map[string]any {
	t.Helper()
	response := s.open(t, call{method: http.MethodGet, path: path + "?watch=true"})
	t.Cleanup(func() { _ = response.Body.Close() })
	events := make(chan map[string]any, 10*stepsPerKind)
	go func() {
		defer close(events)
		for decoder := json.NewDecoder(response.Body); ; {
			var event map[string]any
			if decoder.Decode(&event) != nil {
				return
			}
			events <- event
		}
	}()
	return events
}

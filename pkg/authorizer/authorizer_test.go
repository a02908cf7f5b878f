package authorizer

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// fleet answers as the hub's cache does. It holds only clusters, and a decision
// that walked the fleet would panic.
type fleet struct {
	client.Reader
	clusters map[string]*clusterv1.ManagedCluster
	err      error
}

func (*fleet) List(_ context.Context, _ client.ObjectList, options ...client.ListOption) error {
	if (&client.ListOptions{}).ApplyOptions(options).Namespace == "" {
		panic("a list beyond one namespace")
	}
	return nil
}

func (f *fleet) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if _, isCluster := into.(*clusterv1.ManagedCluster); !isCluster {
		return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
	}
	if f.err != nil {
		return f.err
	}
	cluster, ok := f.clusters[key.Name]
	if !ok {
		return apierrors.NewNotFound(clusterv1.Resource("managedclusters"), key.Name)
	}
	*into.(*clusterv1.ManagedCluster) = *cluster
	return nil
}

func newFleet(size int) *fleet {
	f := &fleet{clusters: map[string]*clusterv1.ManagedCluster{}}
	for i := range size {
		name := fmt.Sprint("c", i)
		f.clusters[name] = &clusterv1.ManagedCluster{
			Name: name, UID: types.UID("uid-" + name), Annotations: map[string]string{standing.EnrollmentAnnotation: "first"},
			Spec: clusterv1.ManagedClusterSpec{HubAcceptsClient: true},
		}
	}
	return f
}

func agentOf(cluster string) user.Info {
	return &user.DefaultInfo{Name: identity.Agent{Cluster: cluster, Name: "x"}.User(), Groups: []string{identity.ClusterGroup(cluster), identity.AgentsGroup}}
}

// heartbeat returns a function that signs in as the agent of c0 and renews its
// lease, and gives the status code that the server would.
func heartbeat(a *Authorizer, binding identity.Binding) func() int {
	response := &authenticator.Response{User: agentOf("c0")}
	signIn := a.Authenticator(authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) { return response, true, nil }))
	req := &http.Request{}
	if binding != "" {
		leaf := &x509.Certificate{Subject: pkix.Name{CommonName: response.User.GetName()}, URIs: []*url.URL{binding.URI()}}
		req.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{leaf}}
	}
	return func() int {
		signedIn, ok, _ := signIn.AuthenticateRequest(req)
		if !ok {
			return http.StatusUnauthorized
		}
		switch decision, _, err := a.Authorize(req.Context(), authorizer.AttributesRecord{
			User: signedIn.User, ResourceRequest: true, Verb: "update", APIGroup: "coordination.k8s.io", Resource: "leases", Namespace: "c0", Name: standing.LeaseName,
		}); {
		case decision == authorizer.DecisionAllow:
			return http.StatusOK
		case err != nil:
			return http.StatusInternalServerError
		default:
			return http.StatusForbidden
		}
	}
}

func TestAccessFollowsStanding(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*fleet)
		want   int
	}{
		"accepted":        {func(*fleet) {}, http.StatusOK},
		"being removed":   {func(f *fleet) { f.clusters["c0"].DeletionTimestamp = &metav1.Time{} }, http.StatusOK},
		"denied":          {func(f *fleet) { f.clusters["c0"].Spec.HubAcceptsClient = false }, http.StatusForbidden},
		"removed":         {func(f *fleet) { delete(f.clusters, "c0") }, http.StatusUnauthorized},
		"made anew":       {func(f *fleet) { f.clusters["c0"].UID = "other" }, http.StatusUnauthorized},
		"replaced":        {func(f *fleet) { f.clusters["c0"].Annotations[standing.EnrollmentAnnotation] = "second" }, http.StatusUnauthorized},
		"vacant":          {func(f *fleet) { f.clusters["c0"].Annotations = nil }, http.StatusUnauthorized},
		"cache not ready": {func(f *fleet) { f.err = errors.New("not synced") }, http.StatusInternalServerError},
	} {
		f := newFleet(1)
		renew := heartbeat(New(f), standing.Binding(f.clusters["c0"]))
		test.change(f)
		if got := renew(); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
	if got := heartbeat(New(newFleet(1)), "")(); got != http.StatusUnauthorized {
		t.Errorf("an agent's name with no certificate: got %d", got)
	}
}

func TestNobodyIsGrantedWhatBelongsToAnotherCluster(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	resources := [][2]string{
		{"", "secrets"}, {"", "configmaps"}, {"", "events"}, {"events.k8s.io", "events"}, {"coordination.k8s.io", "leases"},
		{"work.open-cluster-management.io", "manifestworks"}, {"addon.open-cluster-management.io", "managedclusteraddons"},
		{clusterv1.GroupName, "managedclusters"}, {standing.RegisterGroup, "managedclusters"},
	}
	bound := &user.DefaultInfo{Name: "system:bootstrap:abcdef", Groups: identity.Joiner{Cluster: "c1", AutoApprove: true}.Groups()}
	a, granted := New(newFleet(11)), 0
	for range 20000 {
		resource := resources[random.IntN(len(resources))]
		asked := authorizer.AttributesRecord{
			User: []user.Info{agentOf("c1"), bound}[random.IntN(2)], ResourceRequest: true, APIGroup: resource[0], Resource: resource[1],
			Verb: pick("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"), Subresource: pick("", "", "status", "accept"),
		}
		owner := pick("c1", "c10", "c", "")
		if asked.Name = owner; asked.Resource != "managedclusters" {
			asked.Namespace, asked.Name = owner, pick("", "c1", standing.LeaseName)
		}
		if decision, _, _ := a.Authorize(t.Context(), asked); decision != authorizer.DecisionAllow {
			continue
		}
		granted++
		joining := asked.User == bound && asked.Resource == "managedclusters" && asked.Subresource == ""
		nameless := joining && owner == "" && (asked.Verb == "create" || asked.Verb == "get")
		if (owner != "c1" && !nameless) || (asked.User == bound && !joining) ||
			asked.Resource == "secrets" || asked.Subresource == "accept" || asked.Verb == "delete" || asked.Verb == "deletecollection" {
			t.Fatalf("granted to %s: %+v", asked.User.GetName(), asked)
		}
	}
	if granted < 100 {
		t.Fatalf("only %d requests were granted", granted)
	}
}

func TestFilterNarrowsEverySelector(t *testing.T) {
	a := New(newFleet(2))
	own, other := labels.Set{clusterv1.ClusterNameLabelKey: "c0", "x": "y"}, labels.Set{clusterv1.ClusterNameLabelKey: "c1", "x": "y"}
	for query, want := range map[string]struct {
		code    int
		seesOwn bool
	}{
		"":                               {http.StatusOK, true},
		"labelSelector=x%3Dy":            {http.StatusOK, true},
		"labelSelector=x%3Dz":            {http.StatusOK, false},
		"labelSelector=&labelSelector=x": {http.StatusOK, true},
		"labelSelector=" + url.QueryEscape(clusterv1.ClusterNameLabelKey+" in (c0,c1)"): {http.StatusOK, true},
		"labelSelector=" + url.QueryEscape("x in (y"):                                   {http.StatusBadRequest, false},
	} {
		ctx := request.WithRequestInfo(request.WithUser(t.Context(), agentOf("c0")),
			&request.RequestInfo{IsResourceRequest: true, Verb: "watch", APIGroup: "certificates.k8s.io", Resource: csrResource})
		recorder := httptest.NewRecorder()
		a.Filter(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			values := req.URL.Query()["labelSelector"]
			selector, err := labels.Parse(values[0])
			if err != nil || len(values) != 1 || selector.Matches(other) || selector.Matches(own) != want.seesOwn {
				t.Errorf("%q became %q: %v", query, values, err)
			}
		})).ServeHTTP(recorder, httptest.NewRequestWithContext(ctx, http.MethodGet, "/?"+query, nil))
		if recorder.Code != want.code {
			t.Errorf("%q: code %d", query, recorder.Code)
		}
	}
}

func TestFilterTracksAWatchAsLongAsItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := New(newFleet(2))
		open := func(ctx context.Context, cluster string) (served context.Context) {
			ctx = request.WithRequestInfo(request.WithUser(ctx, agentOf(cluster)), &request.RequestInfo{IsResourceRequest: true, Verb: "watch"})
			a.Filter(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { served = req.Context() })).
				ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
			return served
		}
		ctx, hangUp := context.WithCancel(t.Context())
		denied, other := open(ctx, "c0"), open(ctx, "c1")
		if open(ctx, "removed") != nil {
			t.Error("a watch of a removed cluster was served")
		}
		a.watches.end("c0", func(user.Info) bool { return true })
		if denied.Err() == nil || other.Err() != nil {
			t.Errorf("the denied watch ended with %v, the other with %v", denied.Err(), other.Err())
		}
		hangUp()
		if synctest.Wait(); len(a.watches.byCluster) > 0 {
			t.Errorf("still tracks %v", a.watches.byCluster)
		}
	})
}

// BenchmarkAgentRequest measures what this package adds to an agent's request.
func BenchmarkAgentRequest(b *testing.B) {
	for _, size := range []int{10, 10000} {
		b.Run(fmt.Sprint(size, "-clusters"), func(b *testing.B) {
			f := newFleet(size)
			renew := heartbeat(New(f), standing.Binding(f.clusters["c0"]))
			b.ReportAllocs()
			for b.Loop() {
				if code := renew(); code != http.StatusOK {
					b.Fatal(code)
				}
			}
		})
	}
}

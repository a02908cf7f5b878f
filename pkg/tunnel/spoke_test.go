package tunnel

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"
)

func TestSpokeTrustsTheHubOnlyToNameTheCaller(t *testing.T) {
	arrived := make(chan *http.Request, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { arrived <- r }))
	defer server.Close()
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("another server was reached") }))
	defer other.Close()
	s, err := newSpoke(&rest.Config{Host: server.URL + "/base", BearerToken: "agent", UserAgent: "agent"}, "hub")
	if err != nil {
		t.Fatal(err)
	}
	send := func(method, target string, header http.Header) int {
		req, reply := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
		req.Header = header
		s.ServeHTTP(reply, req)
		return reply.Code
	}

	send(http.MethodGet, other.URL+"/api", http.Header{
		userHeader: {"alice"}, groupHeader: {"system:masters"}, "Connection": {"Impersonate-User"}, "User-Agent": {"kubectl"},
		"Authorization": {"Bearer hub"}, "Impersonate-User": {"root"}, "Impersonate-Group": {"system:masters"}, "Impersonate-Extra-Scope": {"all"},
	})
	got := <-arrived
	want := http.Header{
		"Authorization": {"Bearer agent"}, "User-Agent": {"kubectl"},
		"Impersonate-User":  {"multicluster-controlplane:hub:user:alice"},
		"Impersonate-Group": {"multicluster-controlplane:hub:group:system:masters"},
	}
	if diff := cmp.Diff(want, got.Header); diff != "" || got.URL.Path != "/base/api" {
		t.Errorf("%s arrived: %s", got.URL, diff)
	}

	named := http.Header{userHeader: {"alice"}}
	for what, code := range map[string]int{
		"no user":         send(http.MethodGet, "/api", http.Header{}),
		"CONNECT":         send(http.MethodConnect, other.Listener.Addr().String(), named),
		"out of the base": send(http.MethodGet, "/%2e%2e/other", named),
	} {
		if code != http.StatusBadRequest {
			t.Errorf("%s: got %d", what, code)
		}
	}
}

func TestNoRedirectLeavesTheCluster(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"/", "/", "/", ".", "..", "%2e", "%2f", "\\", "a", "?", "#", "@", ":", "https:", "\t", " "}
	base, passed := &url.URL{Scheme: "https", Host: "hub", Path: "/clusters/edge/api"}, 0
	for range 20000 {
		var location strings.Builder
		for range 1 + random.IntN(7) {
			location.WriteString(pieces[random.IntN(len(pieces))])
		}
		reply, err := confine(&http.Response{StatusCode: http.StatusFound, Header: http.Header{"Location": {location.String()}}}, "edge")
		if err != nil {
			continue
		}
		passed++
		// A browser reads a backslash as a slash.
		target, err := base.Parse(strings.ReplaceAll(reply.Header.Get("Location"), "\\", "/"))
		if err != nil || target.Host != "hub" || !strings.HasPrefix(path.Clean(target.Path)+"/", "/clusters/edge/") {
			t.Fatalf("%q leads to %v: %v", location.String(), target, err)
		}
	}
	if passed == 0 {
		t.Error("no redirect passed")
	}
}

func TestOnlyDataKeepsItsType(t *testing.T) {
	for contentType, kept := range map[string]bool{
		"application/json;stream=watch": true, "application/vnd.kubernetes.protobuf": true,
		"": false, "text/html": false, "image/svg+xml": false, "text/javascript": false, "application/json;a=b,text/html": false,
	} {
		if got := inertType(contentType); (got == contentType) != kept || !kept && !strings.HasPrefix(got, "text/plain") {
			t.Errorf("%q became %q", contentType, got)
		}
	}
}

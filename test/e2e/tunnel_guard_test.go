package e2e

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// tunnelMock joins a cluster whose API server is the handler. Its end of the
// tunnel stays up whatever the hub says, which a whole agent's would not.
func tunnelMock(t *testing.T, hub *harness.API, name string, handler http.HandlerFunc) *harness.Joiner {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "accessreviews") {
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, "{}")
		} else if r.URL.Path != "/livez" {
			handler(w, r)
		}
	}))
	joiner := hub.Enroll(t, name)
	cluster := joiner.ManagedCluster()
	joiner.UpdateStatus(t, cluster, func() {
		cluster.Status.ClusterClaims = []clusterv1.ManagedClusterClaim{{Name: standing.TunnelClaim, Value: "on"}}
	})
	end, err := tunnel.NewAgent(&rest.Config{Host: server.URL, BearerToken: "of-the-agent"}, tunnel.Options{Mode: tunnel.On}, slog.Default())
	harness.Must(t, err)
	shared, err := rest.TransportFor(joiner.Config)
	harness.Must(t, err)
	end.Offered(t.Context())
	var running sync.WaitGroup
	running.Go(func() { end.Run(t.Context()) })
	running.Go(func() { end.Listen(t.Context(), name, joiner.Config, shared) })
	t.Cleanup(func() {
		running.Wait()
		server.Close()
	})
	harness.Eventually(t, "the tunnel", func() error { return tunnelGets(t, hub, "/clusters/"+name+"/livez", "200") })
	return joiner
}

func TestTunnelGuardsTheHubAndItsUsers(t *testing.T) {
	hub, name := harness.SharedHub(t), harness.Name("odd")
	var seen atomic.Pointer[http.Request]
	joiner := tunnelMock(t, hub.API, name, func(w http.ResponseWriter, r *http.Request) {
		seen.Store(r)
		switch r.URL.Path {
		case "/page":
			w.Header().Set("Link", "</script.js>; rel=preload")
			w.WriteHeader(http.StatusEarlyHints)
			for header, value := range map[string]string{
				"Content-Type": "text/html", "Set-Cookie": "a=b", "Refresh": "0; url=/api", "Access-Control-Allow-Origin": "*", "Trailer": "Late",
			} {
				w.Header().Set(header, value)
			}
			_, _ = io.WriteString(w, "<h1>hello</h1>")
			w.Header().Set("Late", "header")
		case "/redirect":
			w.Header().Set("Location", r.URL.Query().Get("to"))
			w.WriteHeader(http.StatusTemporaryRedirect)
		case "/unauthorized":
			w.WriteHeader(http.StatusUnauthorized)
		case "/api/v1/namespaces":
			w.Header().Set("Content-Type", "application/json")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	})
	user, userName := tunnelUser(t, hub.API, name, "*")
	through := tunnelTo(t, user, name)

	t.Run("no credential of the caller arrives", func(t *testing.T) {
		tunnelSend(t, through, http.MethodGet, "/a%2Fb?c=d", "Cookie", "secret", "X-Remote-User", "secret", "X-Api-Key", "secret",
			"Proxy-Authorization", "secret", "Tunnel-Group", "secret", "Sec-Websocket-Protocol", "v5.channel.k8s.io, base64url.bearer.authorization.k8s.io.secret")
		got := seen.Load()
		if all := fmt.Sprint(got.Header); strings.Contains(all, "secret") || strings.Contains(all, user.Config.BearerToken) {
			t.Errorf("the spoke got %s", all)
		}
		if got.RequestURI != "/a%2Fb?c=d" || got.Header.Get("Authorization") != "Bearer of-the-agent" || got.Header.Get("Impersonate-User") != tunnelPrefix+"user:"+userName {
			t.Errorf("the spoke got %s with %v", got.RequestURI, got.Header)
		}
	})

	t.Run("a reply is no page", func(t *testing.T) {
		response, text := tunnelSend(t, through, http.MethodGet, "/page")
		harness.Must(t, harness.Contains(text+fmt.Sprint(response.Header), "<h1>hello</h1>", "text/plain", "sandbox", "nosniff"))
		for _, header := range []string{"Set-Cookie", "Refresh", "Access-Control-Allow-Origin", "Link", "Late"} {
			if response.Header.Get(header)+response.Trailer.Get(header) != "" {
				t.Errorf("%s came through", header)
			}
		}
		early := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(code int, header textproto.MIMEHeader) error {
			return fmt.Errorf("a %d came through with %v", code, header)
		}})
		harness.Must(t, through.Clientset.Discovery().RESTClient().Get().AbsPath("/page").Do(early).Error())
		harness.Must(t, tunnelGets(t, through, "/unauthorized", "502", "agent's credentials"))
	})

	t.Run("a redirect stays in the cluster", func(t *testing.T) {
		response, _ := tunnelSend(t, through, http.MethodGet, "/redirect?to=/api/v1/secrets")
		if got := response.Header.Get("Location"); got != "/clusters/"+name+"/api/v1/secrets" {
			t.Errorf("it leads to %s", got)
		}
		for _, target := range []string{hub.URL + "/api", strings.TrimPrefix(hub.URL, "https:"), "/../../api", "../api", "/%252e%252e/api"} {
			harness.Must(t, tunnelGets(t, through, "/redirect?to="+target, "502", "redirect"))
		}
	})

	t.Run("only its own agent is a cluster's end", func(t *testing.T) {
		other := hub.Enroll(t, harness.Name("other"))
		for _, caller := range []*harness.API{hub.API, user, other.API} {
			harness.Must(t, tunnelGets(t, caller, "/controlplane/tunnel/agents/"+name, "403"))
		}
		harness.Must(t, tunnelGets(t, other.API, "/clusters/"+name+"/livez", "403"))
		_, text := tunnelSend(t, joiner.API, http.MethodGet, "/controlplane/tunnel/agents/"+name, "Tunnel-Ticket", "made.up")
		harness.Must(t, harness.Contains(text, "410"))
	})

	t.Run("open requests are limited", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for range 500 {
			_, err := through.Clientset.CoreV1().Namespaces().Watch(ctx, metav1.ListOptions{})
			harness.Must(t, err)
		}
		harness.Must(t, tunnelGets(t, through, "/livez", "429", "500 open requests"))
		cancel()
		harness.Eventually(t, "a free place", func() error { return tunnelGets(t, through, "/livez", "200") })
	})

	t.Run("the hub cuts an agent that will not let go", func(t *testing.T) {
		awaitEnd := tunnelWatch(t, through)
		hub.CLI(t, "deny", name)
		awaitEnd()
		harness.Must(t, tunnelGets(t, joiner.API, "/controlplane/tunnel/agents/"+name, "403"))
	})
}

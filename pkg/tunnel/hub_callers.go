package tunnel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// probeAfter is how long a reply may take before the hub checks that the agent
// is still there. A connection that died silently would keep a caller for minutes.
const probeAfter = 2 * time.Second

// serveCaller passes an authorized request on to its cluster.
func (h *Hub) serveCaller(w http.ResponseWriter, req *http.Request, name string, access authorizer.UnconditionalAuthorizer) {
	caller, _ := request.UserFrom(req.Context())
	target := &url.URL{Scheme: "http", Host: name, RawQuery: req.URL.RawQuery}
	target.Path = "/" + strings.TrimPrefix(strings.TrimPrefix(req.URL.Path, PathPrefix+name), "/")
	target.RawPath = strings.TrimPrefix(req.URL.RawPath, PathPrefix+name)
	switch {
	case slices.Contains(caller.GetGroups(), user.AllUnauthenticated):
		refuse(w, http.StatusUnauthorized, "sign in to the hub to reach a cluster")
		return
	case !fitsHeader(caller.GetName()):
		refuse(w, http.StatusForbidden, "the user name %q has control characters or outer spaces, so a cluster could mistake it for another", caller.GetName())
		return
	case req.Method == http.MethodConnect || !plainPath(target.Path):
		refuse(w, http.StatusBadRequest, "the tunnel leads to the cluster's API only: it takes no CONNECT, and no path with . or .. in it")
		return
	}
	if err := cmp.Or(h.check(req.Context(), name), h.recentFailure(name)); err != nil {
		unreachable(w, target, err)
		return
	}
	if !h.enter(name) {
		w.Header().Set("Retry-After", "1")
		refuse(w, http.StatusTooManyRequests, "cluster %q has %d open requests through the hub: end some watches or sessions", name, maxRequests)
		return
	}
	defer h.leave(name)

	ctx, cancel := context.WithCancelCause(req.Context())
	defer cancel(nil)
	proxy := h.proxies.forRequest(req)
	proxy.Rewrite = func(r *httputil.ProxyRequest) {
		r.Out.URL, r.Out.Host, r.Out.Trailer = target, "", nil
		r.Out.Header = requestHeaders(r.Out.Header)
		nameCaller(ctx, r.Out.Header, caller, access)
	}
	// The proxy's own context would make it pass on 1xx replies, with any header.
	proxy.Transport = roundTripper(func(out *http.Request) (*http.Response, error) { return h.send(out.WithContext(ctx), cancel) })
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) { unreachable(w, target, err) }
	defer func() {
		// The proxy aborts a reply that it cannot finish, and the server logs that.
		// A caller who leaves, as from a watch, is no fault.
		if cause := recover(); cause != nil {
			if err, _ := cause.(error); !errors.Is(err, http.ErrAbortHandler) || req.Context().Err() == nil {
				panic(cause)
			}
		}
	}()
	proxy.ServeHTTP(w, req)
}

func (h *Hub) send(out *http.Request, abandon context.CancelCauseFunc) (*http.Response, error) {
	name := out.URL.Host
	replied := make(chan struct{})
	defer close(replied)
	watchdog := time.AfterFunc(probeAfter, func() {
		select {
		case probe := <-h.probes.DoChan(name, func() (any, error) { return nil, h.probe(name) }):
			if probe.Err != nil {
				abandon(probe.Err)
			}
		case <-replied:
		}
	})
	defer watchdog.Stop()

	reply, err := h.transport.RoundTrip(out)
	if err != nil {
		return nil, err
	}
	// The proxy leaves the body open when it refuses a reply, such as an upgrade that nobody asked for.
	context.AfterFunc(out.Context(), func() { _ = reply.Body.Close() })
	return confine(reply, name)
}

func (h *Hub) probe(name string) error {
	conn, err := h.dial(context.Background(), name)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func nameCaller(ctx context.Context, header http.Header, caller user.Info, access authorizer.UnconditionalAuthorizer) {
	header.Set(userHeader, caller.GetName())
	for _, group := range caller.GetGroups() {
		if fitsHeader(group) {
			header.Add(groupHeader, group)
		}
	}
	// Whoever may do anything on the hub can do anything in its clusters by a work.
	anything := authorizer.AttributesRecord{User: caller, ResourceRequest: true, Verb: "*", APIGroup: "*", APIVersion: "*", Resource: "*"}
	if decision, _, _ := access.Authorize(ctx, anything); decision == authorizer.DecisionAllow {
		header.Set(adminHeader, "true")
	}
	if id, ok := audit.AuditIDFrom(ctx); ok {
		header.Set("Audit-Id", string(id))
	}
}

func unreachable(w http.ResponseWriter, target *url.URL, cause error) {
	code := http.StatusServiceUnavailable
	switch {
	case apierrors.IsNotFound(cause):
		// A 404 would tell a client that the object it asked for is gone.
		cause = ErrNoCluster
	case errors.Is(cause, errRedirect):
		code = http.StatusBadGateway
	}
	explain(w, target.Path, code, fmt.Sprintf("cannot reach cluster %s: %v", target.Host, cause))
}

func (h *Hub) enter(name string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.requests[name] >= maxRequests {
		return false
	}
	h.requests[name]++
	return true
}

func (h *Hub) leave(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.requests[name]--; h.requests[name] == 0 {
		delete(h.requests, name)
	}
}

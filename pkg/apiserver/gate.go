package apiserver

import (
	"net/http"
	"strings"
	"sync"
)

// gate holds requests from outside until the hub's caches are full. An agent
// that reconnects a moment early would otherwise be told that it was removed.
type gate struct {
	opened, abandoned chan struct{}
	open, abandon     func()
}

func newGate() *gate {
	g := &gate{opened: make(chan struct{}), abandoned: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	g.abandon = sync.OnceFunc(func() { close(g.abandoned) })
	return g
}

func (g *gate) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-g.opened:
		default:
			if !inProcess(r) && !isHealthCheck(r.URL.Path) && !g.await(w, r) {
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func (g *gate) await(w http.ResponseWriter, r *http.Request) bool {
	select {
	case <-g.opened:
		return true
	case <-g.abandoned:
		http.Error(w, "the hub is stopping", http.StatusServiceUnavailable)
	case <-r.Context().Done():
	}
	return false
}

func isHealthCheck(path string) bool {
	return strings.HasPrefix(path, "/readyz") || strings.HasPrefix(path, "/livez") || strings.HasPrefix(path, "/healthz")
}

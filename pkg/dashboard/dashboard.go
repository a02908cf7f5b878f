// Package dashboard serves the fleet's web page on loopback. It acts on the hub
// with its user's credential, which never reaches the browser, and shows what
// the packages behind status, explain, accept and rollout work out.
package dashboard

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

//go:embed assets
var assets embed.FS

// Options say which hub to show, and where.
type Options struct {
	Hub *rest.Config
	// Namespace, if set, is the only one whose rollouts and Placements are shown.
	Namespace string
	// Port is on 127.0.0.1; 0 picks a free one.
	Port int
	// Ready is given the page's link once the fleet is read. The link holds the
	// key to the dashboard, and so to the user's rights.
	Ready func(link string)
}

type server struct {
	mirror *mirror
	fleet  fleetMemo
}

// Run serves the dashboard until ctx ends. It fails if it cannot read the hub
// at first, and outlasts any later outage.
func Run(ctx context.Context, opts Options) error {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(opts.Port)))
	if err != nil {
		return fmt.Errorf("%w; choose another port, or 0 for any free one", err)
	}
	defer func() { _ = listener.Close() }()
	mirror, err := newMirror(opts.Hub, opts.Namespace)
	if err != nil {
		return err
	}

	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	first := make(chan error, 1)
	running.Go(func() { mirror.run(ctx, first) })
	if err := <-first; ctx.Err() != nil {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the hub at %s: %w", opts.Hub.Host, err)
	}

	key := rand.Text()
	web := &http.Server{
		Handler:           (&server{mirror: mirror}).handler(key),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    64 << 10,
	}
	context.AfterFunc(ctx, func() { _ = web.Close() })
	// Browsers send a fragment to no server, not even in a Referer.
	opts.Ready("http://" + listener.Addr().String() + "/#key=" + key)
	if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *server) handler(key string) http.Handler {
	api := http.NewServeMux()
	api.Handle("GET /api/fleet", page(s, s.fleetPage))
	api.Handle("GET /api/joins", page(s, s.joinsPage))
	api.Handle("GET /api/clusters/{name}", page(s, s.clusterPage))
	api.Handle("POST /api/clusters/{name}/accept", action(s.accept))
	api.Handle("POST /api/clusters/{name}/deny", action(s.deny))
	api.Handle("GET /api/rollouts", page(s, s.rolloutsPage))
	api.Handle("GET /api/rollouts/{namespace}/{name}", page(s, s.rolloutPage))
	api.Handle("GET /api/rollouts/{namespace}/{name}/history", page(s, s.historyPage))
	api.Handle("POST /api/rollouts/{namespace}/{name}/pause", action(s.pause))
	api.Handle("POST /api/rollouts/{namespace}/{name}/resume", action(s.resume))
	api.Handle("POST /api/rollouts/{namespace}/{name}/undo", action(s.undo))
	api.Handle("GET /api/placements", page(s, s.placementsPage))
	api.Handle("GET /api/placements/{namespace}/{name}", page(s, s.placementPage))

	files, _ := fs.Sub(assets, "assets") // fails only for a malformed name
	mux := http.NewServeMux()
	mux.Handle("/api/", requireKey(key, api))
	mux.Handle("/", http.FileServerFS(files))
	return guard(mux)
}

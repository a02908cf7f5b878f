package tunnel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Each read is written and flushed at once, so throughput follows the buffer's size.
// A watch or a followed log holds its buffer for long, and mostly idles.
const (
	bulkBufferSize    = 256 << 10
	trickleBufferSize = 32 << 10
)

// refuse answers with a Status, which kubectl prints.
func refuse(w http.ResponseWriter, code int, format string, args ...any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(metav1.Status{
		APIVersion: "v1", Kind: "Status",
		Status: metav1.StatusFailure, Code: int32(code), Message: fmt.Sprintf(format, args...),
		Reason: metav1.StatusReason(strings.ReplaceAll(http.StatusText(code), " ", "")),
	})
}

// explain says why a request for a path of a cluster's API did not get there.
func explain(w http.ResponseWriter, path string, code int, message string) {
	switch path {
	case "/api", "/apis", "/version":
		// Clients ask for these first, and show the cause only if it is the text of a 502.
		http.Error(w, message, http.StatusBadGateway)
	default:
		refuse(w, code, "%s", message)
	}
}

// dialUpgraded returns the connection of a request that the server upgrades.
// The transport must speak HTTP/1.1.
func dialUpgraded(ctx context.Context, transport http.RoundTripper, url string, header http.Header) (net.Conn, error) {
	var conn net.Conn
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { conn = got.Conn }})
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	req.Header = header
	req.Header.Set("Connection", "Upgrade")
	req.Header.Set("Upgrade", protocol)
	response, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusSwitchingProtocols {
		_ = response.Body.Close()
		return nil, errors.New(response.Status)
	}
	return upgradedConn{conn, response.Body}, nil
}

// upgradedConn reads through the response, which may have buffered the first bytes.
type upgradedConn struct {
	net.Conn
	body io.Reader
}

func (c upgradedConn) Read(buffer []byte) (int, error) { return c.body.Read(buffer) }

// acceptUpgrade is the other end of dialUpgraded. The agent is silent until it
// is asked something, so the server has buffered nothing.
func acceptUpgrade(w http.ResponseWriter) (net.Conn, error) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		refuse(w, http.StatusBadRequest, "a tunnel connection needs HTTP/1.1")
		return nil, err
	}
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n"); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// splice copies both ways until either side ends.
func splice(a, b net.Conn) {
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_, _ = to.Close(), from.Close()
	}
	var other sync.WaitGroup
	other.Go(func() { pass(a, b) })
	pass(b, a)
	other.Wait()
}

// proxies makes the reverse proxies of both ends.
type proxies struct {
	bulk, trickle bufferPool
	// log drops their errors, which go to the caller.
	log *log.Logger
}

func newProxies() *proxies {
	return &proxies{bulk: bufferPool{size: bulkBufferSize}, trickle: bufferPool{size: trickleBufferSize}, log: log.New(io.Discard, "", 0)}
}

func (p *proxies) forRequest(req *http.Request) *httputil.ReverseProxy {
	proxy := &httputil.ReverseProxy{BufferPool: &p.bulk, ErrorLog: p.log}
	if query := req.URL.Query(); query.Has("watch") || query.Has("follow") {
		proxy.BufferPool = &p.trickle
	}
	return proxy
}

type bufferPool struct {
	size int
	pool sync.Pool
}

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, p.size)
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put(&buffer) }

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

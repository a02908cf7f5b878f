package harness

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// FreePort reserves a loopback port until the test process ends. It lies below
// the ephemeral range and is locked against other test processes, so that it
// is still free when a server restarts.
func FreePort(t testing.TB) int {
	t.Helper()
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("controlplane-test-ports-%d", os.Getuid()))
	Must(t, os.MkdirAll(dir, 0o700))
	for range 200 {
		port := 12000 + rand.IntN(8000)
		claim := flock.New(filepath.Join(dir, strconv.Itoa(port)))
		if locked, err := claim.TryLock(); err != nil || !locked {
			continue
		}
		run.mu.Lock()
		run.ports = append(run.ports, claim)
		run.mu.Unlock()
		if listener, err := net.Listen("tcp", loopback(port)); err == nil {
			Must(t, listener.Close())
			return port
		}
	}
	t.Fatal("found no free port")
	return 0
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Proxy forwards TCP connections, and can stop doing so.
type Proxy struct {
	// URL is the proxy's address as an https URL.
	URL string

	mu      sync.Mutex
	changed *sync.Cond
	target  string
	cut     bool
	stalled bool
	conns   map[net.Conn]struct{}
}

// StartProxy forwards to a loopback port until the test ends.
func StartProxy(t testing.TB, port int) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", loopback(0))
	Must(t, err)
	p := &Proxy{URL: "https://" + listener.Addr().String(), target: loopback(port), conns: map[net.Conn]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go p.forward(conn)
		}
	}()
	t.Cleanup(func() {
		_ = listener.Close()
		p.Cut()
	})
	return p
}

// Cut closes every connection, and each new one at once.
func (p *Proxy) Cut() {
	p.update(func() {
		p.cut, p.stalled = true, false
		p.closeAll()
	})
}

// Stall keeps connections open but passes nothing, like a network that drops
// packets.
func (p *Proxy) Stall() { p.update(func() { p.stalled = true }) }

// Restore ends a cut or a stall.
func (p *Proxy) Restore() { p.update(func() { p.cut, p.stalled = false, false }) }

// Redirect closes every connection, and sends new ones to another port.
func (p *Proxy) Redirect(port int) {
	p.update(func() {
		p.target = loopback(port)
		p.closeAll()
	})
}

func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

func (p *Proxy) closeAll() {
	for conn := range p.conns {
		_ = conn.Close()
	}
}

func (p *Proxy) forward(client net.Conn) {
	defer func() { _ = client.Close() }()
	var cut bool
	var target string
	p.update(func() { cut, target, p.conns[client] = p.cut, p.target, struct{}{} })
	defer p.update(func() { delete(p.conns, client) })
	if cut {
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(stallingWriter{p, server}, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(stallingWriter{p, client}, server)
}

type stallingWriter struct {
	proxy *Proxy
	to    io.Writer
}

func (w stallingWriter) Write(data []byte) (int, error) {
	w.proxy.mu.Lock()
	for w.proxy.stalled {
		w.proxy.changed.Wait()
	}
	w.proxy.mu.Unlock()
	return w.to.Write(data)
}

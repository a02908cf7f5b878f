package tunnel

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const (
	// DefaultHubName is the hub's part in the names of its users.
	DefaultHubName = "hub"

	maxDials = 64
	// agentIdleTimeout is the longer one, so that the hub never writes to a connection being closed.
	agentIdleTimeout = 2 * idleTimeout
	firstRetry       = 100 * time.Millisecond
	longestRetry     = 5 * time.Second
	// refusedRetry is for a hub that has no tunnels, such as a stock one.
	refusedRetry = 5 * time.Minute
)

var errRefused = errors.New("the hub takes no tunnel")

// Options are the settings of an agent's end that a user can change.
type Options struct {
	Mode Mode
	// HubName keeps the users of two hubs apart in one cluster. The default is DefaultHubName.
	HubName string
}

// Validate returns the mistake in the options, if any.
func (o Options) Validate() error {
	if o.HubName != "" && len(validation.IsDNS1123Label(o.HubName)) > 0 {
		return fmt.Errorf("--tunnel-hub-name %q: use up to 63 lower-case letters, digits and '-'", o.HubName)
	}
	return nil
}

// Agent is a cluster's end of the tunnel.
type Agent struct {
	mode  Mode
	spoke *spoke
	log   *slog.Logger
	conns chan net.Conn

	// offered is final once decided is closed.
	decide  sync.Once
	decided chan struct{}
	offered bool
}

// NewAgent returns the end that leads to the spoke. It contacts no server.
func NewAgent(config *rest.Config, options Options, log *slog.Logger) (*Agent, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	spoke, err := newSpoke(config, cmp.Or(options.HubName, DefaultHubName))
	if err != nil {
		return nil, err
	}
	return &Agent{mode: options.Mode, spoke: spoke, log: log, conns: make(chan net.Conn), decided: make(chan struct{})}, nil
}

// Offered reports whether the cluster offers the tunnel. Under Auto it asks the
// spoke, and says no until that has answered once.
func (a *Agent) Offered(ctx context.Context) bool {
	select {
	case <-a.decided:
		return a.offered
	default:
	}
	offered := a.mode == On
	if a.mode == Auto {
		var err error
		if offered, err = a.spoke.agentMayDoAnything(ctx); err != nil {
			return false
		}
	}
	a.decide.Do(func() {
		a.offered = offered
		close(a.decided)
	})
	return a.offered
}

// Run serves the hub's requests until ctx ends. They outlast a Listen, so that
// renewing the certificate ends nobody's session.
func (a *Agent) Run(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := &http.Server{
		Handler: a.spoke, BaseContext: func(net.Listener) context.Context { return ctx }, ErrorLog: a.spoke.proxies.log,
		ReadHeaderTimeout: agentIdleTimeout, IdleTimeout: agentIdleTimeout,
	}
	_ = server.Serve(&dialedListener{conns: a.conns, done: ctx.Done(), close: cancel}) // fails when ctx ends
	_ = server.Close()
}

// Listen waits for the hub's tickets over the shared transport until ctx ends,
// and answers each with a connection of its own. It needs Offered to have decided.
func (a *Agent) Listen(ctx context.Context, cluster string, hub *rest.Config, shared http.RoundTripper) {
	select {
	case <-a.decided:
	case <-ctx.Done():
		return
	}
	if !a.offered {
		return
	}
	own, err := ownTransport(hub)
	if err != nil {
		a.log.Error("Cannot offer the tunnel", "err", err)
		return
	}
	url := strings.TrimSuffix(hub.Host, "/") + agentPrefix + cluster
	var dials sync.WaitGroup
	defer dials.Wait()
	slots := make(chan struct{}, maxDials)
	answer := func(ticket string) {
		slots <- struct{}{}
		dials.Go(func() {
			defer func() { <-slots }()
			a.answer(ctx, own, url, ticket)
		})
	}

	for pause := firstRetry; ; pause = min(2*pause, longestRetry) {
		began := time.Now()
		err := awaitTickets(ctx, shared, url, answer)
		a.log.Debug("The agent stopped waiting for tunnel requests", "err", err)
		if errors.Is(err, errRefused) {
			pause = refusedRetry
		} else if time.Since(began) > longestRetry {
			pause = firstRetry
		}
		select {
		case <-time.After(wait.Jitter(pause, 0.5)):
		case <-ctx.Done():
			return
		}
	}
}

// ownTransport speaks HTTP/1.1, and keeps large streams out of the heartbeats' way.
func ownTransport(hub *rest.Config) (http.RoundTripper, error) {
	config, err := rest.TLSConfigFor(hub)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		TLSClientConfig: config, Proxy: hub.Proxy, DisableKeepAlives: true,
		DialContext: (&net.Dialer{Timeout: answerTimeout}).DialContext, TLSHandshakeTimeout: answerTimeout,
	}
	if hub.Proxy == nil {
		transport.Proxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	return transport, nil
}

func awaitTickets(ctx context.Context, transport http.RoundTripper, url string, answer func(ticket string)) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	// Our hub answers 403 only for a moment, or until it has ended the agent's session.
	if response.StatusCode == http.StatusNotFound || response.StatusCode == http.StatusForbidden && !namesTunnel(response) {
		return errRefused
	}
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	tickets := bufio.NewScanner(response.Body)
	tickets.Buffer(nil, 2*maxTicketSize)
	for tickets.Scan() {
		answer(tickets.Text())
	}
	return tickets.Err()
}

// namesTunnel tells a refusal of the subresource from one of an unknown path.
func namesTunnel(refusal *http.Response) bool {
	text, _ := io.ReadAll(io.LimitReader(refusal.Body, 4<<10))
	return strings.Contains(string(text), "managedclusters/"+standing.TunnelSubresource)
}

func (a *Agent) answer(ctx context.Context, transport http.RoundTripper, url, ticket string) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	conn, err := dialUpgraded(ctx, transport, url, http.Header{ticketHeader: {ticket}})
	if err != nil {
		a.log.Debug("Cannot open a tunnel connection", "err", err)
		return
	}
	select {
	case a.conns <- conn:
	case <-ctx.Done():
		_ = conn.Close()
	}
}

// dialedListener hands the connections that the agent dialed to its HTTP server.
type dialedListener struct {
	conns <-chan net.Conn
	done  <-chan struct{}
	close func()
}

func (l *dialedListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.done:
		return nil, net.ErrClosed
	}
}

func (l *dialedListener) Close() error {
	l.close()
	return nil
}

func (*dialedListener) Addr() net.Addr { return &net.TCPAddr{} }

package tunnel

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/server/routine"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const (
	// absenceGrace lets an agent come back that is reconnecting just now.
	absenceGrace = 2 * time.Second
	ringPause    = 200 * time.Millisecond
	// answerTimeout allows for several round trips over a slow link.
	answerTimeout = 8 * time.Second
	ringAgain     = 3 * time.Second
	// failureMemory spares kubectl, which tries six times, a wait for each.
	failureMemory = 2 * time.Second
)

var (
	errAbsent = errors.New("its agent is not connected to the hub; see the agent's log")
	errSilent = errors.New("its agent does not answer; check the network between it and the hub")
)

// listener is the request on which an agent waits for tickets.
type listener struct {
	tickets chan string
	ended   <-chan struct{}
	end     context.CancelFunc
}

// call is a ticket whose connection has not come yet.
type call struct {
	cluster  string
	answer   chan net.Conn
	finished <-chan struct{}
}

func (h *Hub) serveAgent(w http.ResponseWriter, req *http.Request, name string) {
	// No role makes anybody else a cluster's end of the tunnel.
	caller, _ := request.UserFrom(req.Context())
	agent, ok := identity.AgentOf(caller)
	if !ok || agent.Cluster != name || len(caller.GetExtra()[identity.BindingKey]) != 1 {
		refuse(w, http.StatusForbidden, "only the agent of cluster %q may open its tunnel", name)
		return
	}
	binding := identity.Binding(caller.GetExtra()[identity.BindingKey][0])
	ticket := req.Header.Get(ticketHeader)
	switch owner, _, _ := strings.Cut(ticket, "."); {
	case ticket == "":
		h.listen(w, req, name, binding)
	case owner == h.id || h.replicas == nil:
		h.answer(w, req, name, binding)
	default:
		h.relay(w, req, owner, name, binding)
	}
}

// admits is asked after a listener or connection is on record, so that a cut
// cannot slip in between the check and the record.
func (h *Hub) admits(ctx context.Context, name string, binding identity.Binding) bool {
	cluster, err := h.cluster(ctx, name)
	h.mu.Lock()
	defer h.mu.Unlock()
	return err == nil && !h.closed && cluster.Spec.HubAcceptsClient && standing.Binding(cluster).Matches(binding)
}

func (h *Hub) listen(w http.ResponseWriter, req *http.Request, name string, binding identity.Binding) {
	ctx, cancel := context.WithCancel(req.Context())
	l := &listener{tickets: make(chan string), ended: ctx.Done(), end: cancel}
	h.mu.Lock()
	if earlier := h.listeners[name]; earlier != nil {
		earlier.end()
	}
	h.listeners[name] = l
	delete(h.failures, name)
	h.mu.Unlock()
	leave := func() {
		cancel()
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.listeners[name] == l {
			delete(h.listeners, name)
		}
	}
	if !h.admits(ctx, name, binding) {
		leave()
		refuse(w, http.StatusServiceUnavailable, "the hub takes no tunnel of cluster %q now", name)
		return
	}

	w.Header().Set("Content-Type", "text/plain")
	w.WriteHeader(http.StatusOK)
	wait := func() {
		defer leave()
		for http.NewResponseController(w).Flush() == nil {
			select {
			case ticket := <-l.tickets:
				_, _ = io.WriteString(w, ticket+"\n") // the flush fails too
			case <-l.ended:
				return
			}
		}
	}
	// Waiting after the filter chain has returned frees that chain's deep stack.
	if !routine.AppendTask(ctx, &routine.Task{Func: wait}) {
		wait()
	}
}

// ring hands a ticket to the cluster's agent, if it waits on this replica.
func (h *Hub) ring(ctx context.Context, name, ticket string) bool {
	h.mu.Lock()
	l := h.listeners[name]
	h.mu.Unlock()
	if l == nil {
		return false
	}
	select {
	case l.tickets <- ticket:
		return true
	case <-l.ended:
	case <-ctx.Done():
	}
	return false
}

// dial returns a new connection from the cluster's agent.
func (h *Hub) dial(ctx context.Context, name string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	ticket, pending := h.id+"."+rand.Text(), &call{cluster: name, answer: make(chan net.Conn), finished: ctx.Done()}
	h.mu.Lock()
	h.calls[ticket] = pending
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.calls, ticket)
	}()

	for began, heard := time.Now(), false; ; {
		if err := h.check(ctx, name); err != nil {
			return nil, err
		}
		// An agent that did not answer may have moved to another replica unnoticed.
		here := h.ring(ctx, name, ticket)
		elsewhere := (heard || !here) && h.replicas != nil && h.replicas.ring(ctx, name, ticket)
		pause := ringPause
		if here || elsewhere {
			heard, pause = true, ringAgain
		} else if !heard && time.Since(began) > absenceGrace {
			return nil, h.remember(name, h.absence())
		}
		select {
		case conn := <-pending.answer:
			return conn, nil
		case <-ctx.Done():
			return nil, h.remember(name, errSilent)
		case <-time.After(pause):
		}
	}
}

func (h *Hub) remember(name string, failure error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failures[name] = failure
	time.AfterFunc(failureMemory, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.failures, name)
	})
	return failure
}

func (h *Hub) recentFailure(name string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.failures[name]
}

func (h *Hub) absence() error {
	if h.replicas != nil {
		return errors.New("its agent is not connected to a replica of the hub that this one can reach; see the agent's log, and --replica-address")
	}
	return errAbsent
}

func (h *Hub) check(ctx context.Context, name string) error {
	h.mu.Lock()
	closed, listening := h.closed, h.listeners[name] != nil
	h.mu.Unlock()
	if closed {
		return errStopping
	}
	cluster, err := h.cluster(ctx, name)
	if err != nil {
		return err
	}
	// A cluster that has just joined reports its claims a moment later.
	if err := Check(cluster); !listening || !errors.Is(err, errStockAgent) {
		return err
	}
	return nil
}

// answer takes the connection for one of this replica's tickets.
func (h *Hub) answer(w http.ResponseWriter, req *http.Request, name string, binding identity.Binding) {
	ticket := req.Header.Get(ticketHeader)
	h.mu.Lock()
	pending := h.calls[ticket]
	h.mu.Unlock()
	if pending == nil || pending.cluster != name {
		refuse(w, http.StatusGone, "nobody waits for this ticket")
		return
	}
	conn, err := acceptUpgrade(w)
	if err != nil {
		return
	}
	tracked := h.track(name, conn)
	if h.admits(req.Context(), name, binding) {
		select {
		case pending.answer <- tracked:
			return
		case <-pending.finished:
		}
	}
	_ = tracked.Close()
}

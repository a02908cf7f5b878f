package tunnel

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

const (
	replicaTimeout = 2 * time.Second
	maxTicketSize  = 128
)

// Directory returns the host and port of each running replica, by its ID.
type Directory func(context.Context) (map[string]string, error)

// Replicas is the way from one replica of a hub to the others.
type Replicas struct {
	id        string
	directory Directory
	transport *http.Transport
}

// NewReplicas returns the way out of the replica with the ID, which has no dot in
// it. credentials must trust the replicas, and sign in as a member of system:masters.
func NewReplicas(id string, directory Directory, credentials func() (*tls.Config, error)) *Replicas {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		config, err := credentials()
		if err != nil {
			return nil, err
		}
		return (&tls.Dialer{NetDialer: &net.Dialer{Timeout: replicaTimeout}, Config: config}).DialContext(ctx, network, address)
	}
	return &Replicas{id: id, directory: directory, transport: &http.Transport{
		DialTLSContext: dial, IdleConnTimeout: idleTimeout, MaxIdleConnsPerHost: maxIdlePerCluster,
	}}
}

// ring asks the other replicas to hand the ticket to the cluster's agent, and
// reports whether one did. A dead replica delays none of the others.
func (r *Replicas) ring(ctx context.Context, name, ticket string) bool {
	addresses, err := r.directory(ctx)
	if err != nil {
		return false
	}
	delete(addresses, r.id)
	results := make(chan bool, len(addresses))
	for _, address := range addresses {
		go func() { results <- r.ringAt(context.WithoutCancel(ctx), address, name, ticket) }()
	}
	for range addresses {
		if <-results {
			return true
		}
	}
	return false
}

func (r *Replicas) ringAt(ctx context.Context, address, name, ticket string) bool {
	ctx, cancel := context.WithTimeout(ctx, replicaTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+address+replicaPrefix+name, nil)
	if err != nil {
		return false
	}
	req.Header.Set(ticketHeader, ticket)
	response, err := r.transport.RoundTrip(req)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode == http.StatusNoContent
}

func (h *Hub) serveReplica(w http.ResponseWriter, req *http.Request, name string) {
	caller, _ := request.UserFrom(req.Context())
	switch ticket := req.Header.Get(ticketHeader); {
	case !slices.Contains(caller.GetGroups(), user.SystemPrivilegedGroup):
		refuse(w, http.StatusForbidden, "this path is for the hub's replicas")
	case !strings.Contains(ticket, ".") || len(ticket) > maxTicketSize:
		refuse(w, http.StatusBadRequest, "the request has no valid ticket")
	case req.Method != http.MethodPost:
		h.answer(w, req, name, identity.Binding(req.Header.Get(bindingHeader)))
	case h.ring(req.Context(), name, ticket):
		w.WriteHeader(http.StatusNoContent)
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

// relay joins an agent's connection to the replica that asked for it. The address
// comes from the directory, so an agent cannot make the hub dial anything else.
func (h *Hub) relay(w http.ResponseWriter, req *http.Request, owner, name string, binding identity.Binding) {
	ctx, cancel := context.WithTimeout(req.Context(), answerTimeout)
	defer cancel()
	addresses, err := h.replicas.directory(ctx)
	if err != nil || addresses[owner] == "" {
		refuse(w, http.StatusGone, "the replica that gave this ticket is not known")
		return
	}
	header := http.Header{ticketHeader: {req.Header.Get(ticketHeader)}, bindingHeader: {string(binding)}}
	replica, err := dialUpgraded(ctx, h.replicas.transport, "https://"+addresses[owner]+replicaPrefix+name, header)
	if err != nil {
		refuse(w, http.StatusBadGateway, "the replica that gave this ticket does not take the connection")
		return
	}
	defer func() { _ = replica.Close() }()
	conn, err := acceptUpgrade(w)
	if err != nil {
		return
	}
	agent := h.track(name, conn)
	defer func() { _ = agent.Close() }()
	if h.admits(req.Context(), name, binding) {
		splice(agent, replica)
	}
}

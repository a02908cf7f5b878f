package tunnel

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	toolscache "k8s.io/client-go/tools/cache"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const (
	// maxRequests limits the open requests to one cluster through one replica.
	maxRequests = 500
	// idleTimeout is below the minute after which many load balancers forget a connection.
	idleTimeout = 45 * time.Second
	// These bound what a query of the whole fleet leaves open.
	maxIdle           = 256
	maxIdlePerCluster = 16
)

var errStopping = errors.New("the hub is stopping")

// Hub is the hub's end of every tunnel.
type Hub struct {
	clusters client.Reader
	// replicas is nil for a hub that has none.
	replicas *Replicas
	// id starts this replica's tickets.
	id        string
	proxies   *proxies
	transport *http.Transport
	probes    singleflight.Group

	mu        sync.Mutex
	closed    bool
	listeners map[string]*listener
	calls     map[string]*call
	conns     map[string]sets.Set[*trackedConn]
	requests  map[string]int
	failures  map[string]error
}

// NewHub returns a Hub that reads clusters from a cache. replicas may be nil.
func NewHub(clusters client.Reader, replicas *Replicas) *Hub {
	h := &Hub{
		clusters: clusters, replicas: replicas, id: rand.Text(), proxies: newProxies(),
		listeners: map[string]*listener{}, calls: map[string]*call{}, conns: map[string]sets.Set[*trackedConn]{},
		requests: map[string]int{}, failures: map[string]error{},
	}
	if replicas != nil {
		h.id = replicas.id
	}
	h.transport = &http.Transport{
		// The host of a request is the name of its cluster.
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return h.dial(ctx, strings.TrimSuffix(address, ":80"))
		},
		DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
		IdleConnTimeout: idleTimeout, MaxIdleConns: maxIdle, MaxIdleConnsPerHost: maxIdlePerCluster,
	}
	return h
}

// Filter serves the tunnel's paths. It must run after authentication and
// authorization, in a server that resolves requests with RequestInfo.
func (h *Hub) Filter(next http.Handler, access authorizer.UnconditionalAuthorizer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		switch path := req.URL.Path; {
		case strings.HasPrefix(path, PathPrefix) && info.IsResourceRequest:
			h.serveCaller(w, req, info.Name, access)
		case strings.HasPrefix(path, agentPrefix) && info.IsResourceRequest:
			h.serveAgent(w, req, info.Name)
		case strings.HasPrefix(path, replicaPrefix) && h.replicas != nil:
			h.serveReplica(w, req, strings.TrimPrefix(path, replicaPrefix))
		default:
			next.ServeHTTP(w, req)
		}
	})
}

// Watch follows the clusters, to cut the tunnel of one that is denied, removed,
// given to another agent, or found offline.
func (h *Hub) Watch(ctx context.Context, informers cache.Informers) error {
	informer, err := informers.GetInformer(ctx, &clusterv1.ManagedCluster{}, cache.BlockUntilSynced(false))
	if err != nil {
		return fmt.Errorf("watch clusters: %w", err)
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		UpdateFunc: func(oldObject, newObject any) {
			old, cluster := oldObject.(*clusterv1.ManagedCluster), newObject.(*clusterv1.ManagedCluster)
			if !cluster.Spec.HubAcceptsClient || standing.Binding(old) != standing.Binding(cluster) {
				h.cut(cluster.Name)
			} else if Check(old) == nil && Check(cluster) != nil {
				h.closeConns(cluster.Name)
			}
		},
		DeleteFunc: func(object any) {
			if name, err := toolscache.DeletionHandlingObjectToName(object); err == nil {
				h.cut(name.Name)
			}
		},
	})
	if err != nil {
		return fmt.Errorf("watch clusters: %w", err)
	}
	return nil
}

// Close cuts every tunnel, and refuses new ones. A server cannot drain before that.
func (h *Hub) Close() {
	h.mu.Lock()
	h.closed = true
	names := sets.KeySet(h.listeners).Union(sets.KeySet(h.conns))
	h.mu.Unlock()
	for name := range names {
		h.cut(name)
	}
}

func (h *Hub) cut(name string) {
	h.mu.Lock()
	if l := h.listeners[name]; l != nil {
		l.end()
	}
	h.mu.Unlock()
	h.closeConns(name)
}

func (h *Hub) closeConns(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for conn := range h.conns[name] {
		// Closing a TLS connection may wait for a peer that is gone.
		go func() { _ = conn.Close() }()
	}
}

// cluster returns the cached object, which must not be changed.
func (h *Hub) cluster(ctx context.Context, name string) (*clusterv1.ManagedCluster, error) {
	cluster := &clusterv1.ManagedCluster{}
	return cluster, h.clusters.Get(ctx, client.ObjectKey{Name: name}, cluster, client.UnsafeDisableDeepCopy)
}

// trackedConn is a connection from an agent, which the hub can cut.
type trackedConn struct {
	net.Conn
	hub     *Hub
	cluster string
}

func (h *Hub) track(name string, conn net.Conn) *trackedConn {
	tracked := &trackedConn{Conn: conn, hub: h, cluster: name}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.conns[name] == nil {
		h.conns[name] = sets.New[*trackedConn]()
	}
	h.conns[name].Insert(tracked)
	return tracked
}

func (c *trackedConn) Close() error {
	c.hub.mu.Lock()
	if c.hub.conns[c.cluster].Delete(c).Len() == 0 {
		delete(c.hub.conns, c.cluster)
	}
	c.hub.mu.Unlock()
	return c.Conn.Close()
}

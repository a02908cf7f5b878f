// Package tunnel holds both ends of the way from the hub to the API server of a
// cluster that can only dial out.
//
// An idle tunnel is one open request, on the connection that the agent has
// anyway. When the hub needs a connection it writes a ticket there. The agent
// dials the hub, shows the ticket, and serves HTTP/1.1 on that connection, which
// the hub reuses until it has been idle for a while. Nothing is stored.
//
// With several replicas, the one that needs the connection asks the others to
// pass its ticket on, and the one that the agent reaches relays the connection.
package tunnel

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const (
	// PathPrefix, then a cluster's name, is where the hub serves that cluster's API.
	PathPrefix = "/clusters/"
	// agentPrefix and replicaPrefix are followed by a cluster's name too. GET waits
	// for tickets, POST passes one on, and an upgrade brings the connection for one.
	agentPrefix   = "/controlplane/tunnel/agents/"
	replicaPrefix = "/controlplane/tunnel/replicas/"

	protocol      = "controlplane-tunnel.v1"
	ticketHeader  = "Tunnel-Ticket"
	bindingHeader = "Tunnel-Binding"

	// The hub names the caller in these; the agent adds the prefix.
	userHeader  = "Tunnel-User"
	groupHeader = "Tunnel-Group"
	adminHeader = "Tunnel-Admin"

	proxySubresource = "proxy"
)

// ErrNoCluster is the cause that the hub gives for a name that it does not know.
var ErrNoCluster = errors.New("the hub has no such cluster; 'controlplane status' lists them")

var errStockAgent = errors.New("it runs a stock agent, which has no tunnel; 'controlplane join' installs one that has")

// Check returns why the cluster has no tunnel now, as far as its object tells.
// The text does not name the cluster.
func Check(cluster *clusterv1.ManagedCluster) error {
	switch {
	case !cluster.Spec.HubAcceptsClient:
		return errors.New("it is not accepted; 'controlplane accept' lets it in")
	case standing.Availability(cluster) == metav1.ConditionUnknown:
		return errors.New("it is offline; 'controlplane status' has the details")
	case hasClaim(cluster, standing.TunnelClaim):
		return nil
	case slices.Contains(cluster.Status.ClusterClaims, clusterv1.ManagedClusterClaim{Name: standing.AgentClaim, Value: standing.SimulatedAgent}):
		return errors.New("it is simulated, and has no API server")
	case hasClaim(cluster, standing.AgentClaim):
		return errors.New("its tunnel is off; --tunnel=on for 'controlplane join' or the agent turns it on, or --self-management-tunnel for the hub's own cluster")
	default:
		return errStockAgent
	}
}

func hasClaim(cluster *clusterv1.ManagedCluster, name string) bool {
	for _, claim := range cluster.Status.ClusterClaims {
		if claim.Name == name {
			return true
		}
	}
	return false
}

// RequestInfo wraps an API server's resolver, so that the tunnel's paths are
// authorized and audited as subresources of their ManagedCluster.
func (*Hub) RequestInfo(next request.RequestInfoResolver) request.RequestInfoResolver {
	return resolver{next}
}

type resolver struct{ next request.RequestInfoResolver }

func (r resolver) NewRequestInfo(req *http.Request) (*request.RequestInfo, error) {
	subresource := proxySubresource
	rest, ok := strings.CutPrefix(req.URL.Path, PathPrefix)
	if !ok {
		subresource = standing.TunnelSubresource
		rest, ok = strings.CutPrefix(req.URL.Path, agentPrefix)
	}
	name, _, _ := strings.Cut(rest, "/")
	if !ok || name == "" {
		return r.next.NewRequestInfo(req)
	}
	return &request.RequestInfo{
		IsResourceRequest: true, Path: req.URL.Path, Verb: verbOf(req),
		APIPrefix: "apis", APIGroup: clusterv1.GroupName, APIVersion: clusterv1.GroupVersion.Version,
		Resource: "managedclusters", Subresource: subresource, Name: name,
	}, nil
}

func verbOf(req *http.Request) string {
	// A WebSocket starts as a GET, and may run a command.
	if req.Header.Get("Upgrade") != "" {
		return "create"
	}
	switch req.Method {
	case http.MethodGet, http.MethodHead:
		return "get"
	case http.MethodPut:
		return "update"
	case http.MethodPatch:
		return "patch"
	case http.MethodDelete:
		return "delete"
	default:
		return "create"
	}
}

// Mode says whether an agent offers the tunnel. It is a flag value.
type Mode string

// The modes. The zero value is Auto.
const (
	// Auto offers the tunnel if the agent may do anything in its cluster.
	Auto Mode = ""
	On   Mode = "on"
	Off  Mode = "off"
)

// Set implements pflag.Value.
func (m *Mode) Set(text string) error {
	switch text {
	case "auto":
		*m = Auto
	case "on", "true":
		*m = On
	case "off", "false":
		*m = Off
	default:
		return fmt.Errorf("%q is none of auto, on and off", text)
	}
	return nil
}

// String implements pflag.Value.
func (m Mode) String() string {
	if m == Auto {
		return "auto"
	}
	return string(m)
}

// Type implements pflag.Value.
func (Mode) Type() string { return "auto|on|off" }

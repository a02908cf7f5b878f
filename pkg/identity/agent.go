// Package identity builds and parses the user and group names of agents and
// of those who ask to join, and the certificate requests that carry them.
package identity

import (
	"crypto/x509"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	subjectPrefix = "system:open-cluster-management:"

	// AgentsGroup is the group that the agents of all clusters share.
	AgentsGroup = subjectPrefix + "managed-clusters"

	// BindingKey is the user extra that holds the Binding of the certificate
	// that an agent presented.
	BindingKey = wire.Prefix + "binding"

	bindingScheme = "urn"
	bindingPrefix = "multicluster-controlplane:enrollment:"
)

// Agent names one agent of one cluster.
type Agent struct {
	Cluster string
	Name    string
}

// User returns the agent's user name, which is its certificate's common name.
func (a Agent) User() string { return subjectPrefix + a.Cluster + ":" + a.Name }

// ClusterGroup returns the group of a cluster's agent.
func ClusterGroup(cluster string) string { return subjectPrefix + cluster }

// ParseAgent is the inverse of Agent.User.
func ParseAgent(userName string) (Agent, bool) {
	rest, ok := strings.CutPrefix(userName, subjectPrefix)
	if !ok {
		return Agent{}, false
	}
	cluster, name, _ := strings.Cut(rest, ":")
	if cluster == "" || name == "" || strings.Contains(name, ":") {
		return Agent{}, false
	}
	return Agent{Cluster: cluster, Name: name}, true
}

// AgentOf returns the agent that a user is, if it is one.
func AgentOf(u user.Info) (Agent, bool) {
	if u == nil {
		return Agent{}, false
	}
	agent, ok := ParseAgent(u.GetName())
	if !ok {
		return Agent{}, false
	}
	return agent, slices.ContainsFunc(u.GetGroups(), func(group string) bool {
		cluster, ok := strings.CutPrefix(group, subjectPrefix)
		return ok && cluster == agent.Cluster
	})
}

// IsHub reports whether the user is the hub process itself.
func IsHub(u user.Info) bool {
	return u != nil && u.GetName() == user.APIServerUser && slices.Contains(u.GetGroups(), user.SystemPrivilegedGroup)
}

// Binding ties a certificate to one enrollment of one ManagedCluster object.
// The empty Binding matches nothing.
type Binding string

// NewBinding returns the Binding for an enrollment of the cluster with the UID.
func NewBinding(cluster types.UID, enrollment string) Binding {
	if enrollment == "" {
		return ""
	}
	return Binding(string(cluster) + ":" + enrollment)
}

// Matches reports whether both name the same enrollment.
func (b Binding) Matches(other Binding) bool { return b != "" && b == other }

// URI returns the subject alternative name that carries the Binding. Stock
// agents compare only the subject with what they asked for, so it is safe there.
func (b Binding) URI() *url.URL {
	return &url.URL{Scheme: bindingScheme, Opaque: bindingPrefix + string(b)}
}

// BindingOf returns the Binding in a certificate, or the empty one.
func BindingOf(cert *x509.Certificate) Binding {
	for _, uri := range cert.URIs {
		if binding, ok := strings.CutPrefix(uri.Opaque, bindingPrefix); ok && uri.Scheme == bindingScheme {
			return Binding(binding)
		}
	}
	return ""
}

package identity

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	// BootstrapNamespace and BootstrapAccount name the service account whose
	// tokens `clusteradm get token` hands out.
	BootstrapNamespace = "open-cluster-management"
	BootstrapAccount   = "agent-registration-bootstrap"

	// JoinerLabel marks a certificate request that no agent filed. Its value is
	// the JoinerLabelValue of the requester.
	JoinerLabel = wire.Prefix + "joiner"

	bootstrapAccountUser = "system:serviceaccount:" + BootstrapNamespace + ":" + BootstrapAccount

	// A token's powers travel as groups, so that every request shows them.
	autoApproveGroup = wire.BootstrapGroup + ":auto-approve"
	onlyGroupPrefix  = wire.BootstrapGroup + ":only:"
)

// Joiner is what a credential for joining clusters may do.
type Joiner struct {
	// AutoApprove lets a new cluster in with no administrator.
	AutoApprove bool
	// Cluster, if set, is the only name that may be joined.
	Cluster string
	// Local is set for an agent inside the hub process.
	Local bool
}

// Groups returns the groups that give a bootstrap token the joiner's powers.
func (j Joiner) Groups() []string {
	groups := []string{wire.BootstrapGroup}
	if j.AutoApprove {
		groups = append(groups, autoApproveGroup)
	}
	if j.Cluster != "" {
		groups = append(groups, onlyGroupPrefix+j.Cluster)
	}
	return groups
}

// MayJoin reports whether the joiner may use the cluster name.
func (j Joiner) MayJoin(cluster string) bool { return j.Cluster == "" || j.Cluster == cluster }

// ParseJoiner returns the joiner that a user name and its groups amount to.
func ParseJoiner(userName string, groups []string) (Joiner, bool) {
	if userName == bootstrapAccountUser {
		return Joiner{}, true
	}
	if !slices.Contains(groups, wire.BootstrapGroup) {
		return Joiner{}, false
	}
	if cluster, ok := strings.CutPrefix(userName, wire.LocalSpokeUserPrefix); ok && cluster != "" {
		return Joiner{AutoApprove: true, Cluster: cluster, Local: true}, true
	}
	joiner := Joiner{AutoApprove: slices.Contains(groups, autoApproveGroup)}
	for _, group := range groups {
		if cluster, ok := strings.CutPrefix(group, onlyGroupPrefix); ok {
			joiner.Cluster = cluster
		}
	}
	return joiner, true
}

// JoinerOf returns the joiner that a user is, if it is one.
func JoinerOf(u user.Info) (Joiner, bool) {
	if u == nil {
		return Joiner{}, false
	}
	return ParseJoiner(u.GetName(), u.GetGroups())
}

// TokenSecret returns the Secret of the bootstrap token that a user name stands
// for, if it stands for one.
func TokenSecret(userName string) (types.NamespacedName, bool) {
	id, ok := strings.CutPrefix(userName, bootstrapapi.BootstrapUserPrefix)
	return types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: bootstrapapi.BootstrapTokenSecretPrefix + id}, ok
}

// JoinerLabelValue turns any user name into a valid label value.
func JoinerLabelValue(userName string) string {
	sum := sha256.Sum256([]byte(userName))
	return hex.EncodeToString(sum[:16])
}

package standing

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// CheckName says why a cluster cannot have the name, or returns nil.
func CheckName(name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("the cluster name %q is not valid: use at most 63 lower-case letters, digits and '-', starting and ending with a letter or digit", name)
	}
	hubNamespaces := []string{"default", "kube-system", "kube-public", "kube-node-lease", identity.BootstrapNamespace}
	if slices.Contains(hubNamespaces, name) || strings.HasPrefix(name, identity.BootstrapNamespace+"-") {
		return fmt.Errorf("the cluster name %q is reserved for a namespace of the hub: choose another", name)
	}
	// OCM derives shared groups and roles from these.
	if slices.Contains([]string{"managed-clusters", "registration", "work"}, name) {
		return fmt.Errorf("the cluster name %q is reserved for the groups and roles of all agents: choose another", name)
	}
	return nil
}

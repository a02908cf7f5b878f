package agent

import (
	"cmp"
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/multicluster-controlplane/controlplane/pkg/version"
)

// LoadKubeconfig returns the cluster of one context of a file: by default the
// current one. It never falls back to another cluster, such as a pod's own.
func LoadKubeconfig(path, context string) (*rest.Config, error) {
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, context, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("%s names no cluster: set its current context", path)
	}
	return config, err
}

// spokeConfig lifts client-go's default limit of five requests a second. The
// agent's workers bound its load, and the API server's flow control does too.
func spokeConfig(spoke *rest.Config) *rest.Config {
	spoke = rest.CopyConfig(spoke)
	spoke.QPS = cmp.Or(spoke.QPS, -1)
	spoke.UserAgent = cmp.Or(spoke.UserAgent, "controlplane-agent/"+version.Release)
	return spoke
}

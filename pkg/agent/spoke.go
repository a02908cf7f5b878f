package agent

import (
	"cmp"
	"fmt"
	"net/http"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/flowcontrol"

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

// spokeConfig lifts client-go's limit of five requests a second for each client.
// The agent's workers bound its load, and the API server's flow control does too.
func spokeConfig(spoke *rest.Config) *rest.Config {
	spoke = rest.CopyConfig(spoke)
	spoke.QPS = -1
	spoke.UserAgent = cmp.Or(spoke.UserAgent, "controlplane-agent/"+version.Release)
	return spoke
}

// Throttle makes all clients of config together keep to a rate of requests.
func Throttle(config *rest.Config, perSecond float32, burst int) {
	limiter := flowcontrol.NewTokenBucketRateLimiter(perSecond, burst)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return throttled{limiter, next} })
}

type throttled struct {
	limiter flowcontrol.RateLimiter
	next    http.RoundTripper
}

func (t throttled) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.limiter.Wait(request.Context()); err != nil {
		return nil, fmt.Errorf("--kube-api-qps holds the request back: %w", err)
	}
	return t.next.RoundTrip(request)
}

package apiserver

import (
	"net"
	"net/http"
	"net/url"

	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
	controlplaneapiserver "k8s.io/kubernetes/pkg/controlplane/apiserver"
)

// serviceResolver finds a Service at the address given for it, else at its
// cluster DNS name.
type serviceResolver map[string]string

func (r serviceResolver) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	if address, ok := r[namespace+"/"+name]; ok {
		return &url.URL{Scheme: "https", Host: address}, nil
	}
	return webhook.NewDefaultServiceResolver().ResolveEndpoint(namespace, name, port)
}

// webhookClients connects conversion webhooks: in process for the given hosts,
// and as Kubernetes does for the rest.
func webhookClients(core *controlplaneapiserver.Config, inProcess map[string]http.Handler) webhook.AuthenticationInfoResolverWrapper {
	standard := webhook.NewDefaultAuthenticationInfoResolverWrapper(core.ProxyTransport, nil, core.Generic.LoopbackClientConfig, core.Generic.TracerProvider)
	return func(delegate webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
		delegate = standard(delegate)
		return &webhook.AuthenticationInfoResolverDelegator{
			ClientConfigForServiceFunc: delegate.ClientConfigForService,
			ClientConfigForFunc: func(hostPort string) (*rest.Config, error) {
				host, _, _ := net.SplitHostPort(hostPort)
				if handler, ok := inProcess[host]; ok {
					return &rest.Config{Transport: newHandlerTransport(handler)}, nil
				}
				return delegate.ClientConfigFor(hostPort)
			},
		}
	}
}

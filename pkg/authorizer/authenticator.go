package authorizer

import (
	"errors"
	"maps"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// Authenticator wraps the hub's authenticator, so that an agent signs in only
// with a certificate of its cluster's current enrollment, and a revoked token
// stops working at once rather than when the server's token cache forgets it.
func (a *Authorizer) Authenticator(inner authenticator.Request) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := inner.AuthenticateRequest(req)
		if !ok || err != nil {
			return response, ok, err
		}
		if secret, isToken := identity.TokenSecret(response.User.GetName()); isToken {
			if apierrors.IsNotFound(a.reader.Get(req.Context(), secret, &corev1.Secret{}, client.UnsafeDisableDeepCopy)) {
				return nil, false, nil
			}
		}
		agent, isAgent := identity.AgentOf(response.User)
		if !isAgent {
			return a.authenticateOther(req, response)
		}
		// Refusals carry no error, which the server would log on every retry.
		binding := presentedBinding(req, response.User)
		if binding == "" {
			return nil, false, nil
		}
		bound := withBinding(response.User, binding)
		// A 401 makes an agent give up, so a cache that cannot answer yet must
		// not cause one. Authorize repeats the check and fails the request.
		if errors.Is(a.checkAccess(req.Context(), agent.Cluster, bound), errRevoked) {
			return nil, false, nil
		}
		return &authenticator.Response{Audiences: response.Audiences, User: bound}, true, nil
	})
}

// authenticateOther ends the credential of an add-on together with that of its cluster's agent.
func (a *Authorizer) authenticateOther(req *http.Request, response *authenticator.Response) (*authenticator.Response, bool, error) {
	addOn, revoked, err := a.asAddOn(req, response.User)
	if err != nil || revoked {
		return nil, false, err
	}
	if addOn == nil {
		return response, true, nil
	}
	if cluster, _ := clusterOf(addOn); errors.Is(a.checkAccess(req.Context(), cluster, addOn), errRevoked) {
		return nil, false, nil
	}
	return &authenticator.Response{Audiences: response.Audiences, User: addOn}, true, nil
}

func presentedBinding(req *http.Request, agent user.Info) identity.Binding {
	if req.TLS == nil || len(req.TLS.PeerCertificates) == 0 {
		return ""
	}
	leaf := req.TLS.PeerCertificates[0]
	if leaf.Subject.CommonName != agent.GetName() {
		return ""
	}
	return identity.BindingOf(leaf)
}

func withBinding(agent user.Info, binding identity.Binding) user.Info {
	extra := make(map[string][]string, len(agent.GetExtra())+1)
	maps.Copy(extra, agent.GetExtra())
	extra[identity.BindingKey] = []string{string(binding)}
	return &user.DefaultInfo{Name: agent.GetName(), UID: agent.GetUID(), Groups: agent.GetGroups(), Extra: extra}
}

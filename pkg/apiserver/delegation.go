package apiserver

import (
	"context"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/user"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// HostPrefix starts every user and group name that the hosting cluster vouches
// for, so that none of them means anything here until RBAC names it.
const HostPrefix = "host:"

// delegateAuthentication asks the hosting cluster about tokens and client
// certificates that the hub itself does not know.
func delegateAuthentication(ctx context.Context, generic *genericapiserver.Config, host *rest.Config) error {
	client, err := kubernetes.NewForConfig(host)
	if err != nil {
		return err
	}
	hostCA, err := dynamiccertificates.NewDynamicCAFromConfigMapController("host-client-ca",
		metav1.NamespaceSystem, "extension-apiserver-authentication", "client-ca-file", client)
	if err != nil {
		return err
	}
	go hostCA.Run(ctx, 1)
	if err := generic.Authentication.ApplyClientCert(hostCA, generic.SecureServing); err != nil {
		return err
	}
	delegate, _, err := authenticatorfactory.DelegatingAuthenticatorConfig{
		TokenAccessReviewClient:            client.AuthenticationV1(),
		TokenAccessReviewTimeout:           10 * time.Second,
		CacheTTL:                           10 * time.Second,
		WebhookRetryBackoff:                genericoptions.DefaultAuthWebhookRetryBackoff(),
		ClientCertificateCAContentProvider: hostCA,
	}.New()
	if err != nil {
		return err
	}

	own := generic.Authentication.Authenticator
	generic.Authentication.Authenticator = authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := own.AuthenticateRequest(r)
		if ok {
			return response, ok, err
		}
		// The host's tokens are meant for the host's audience; the request's context names ours.
		audiences, _ := authenticator.AudiencesFrom(r.Context())
		if hosted, ok, _ := delegate.AuthenticateRequest(r.WithContext(ctx)); ok {
			return &authenticator.Response{User: prefixed(hosted.User), Audiences: audiences}, true, nil
		}
		return nil, false, err
	})
	return nil
}

// prefixed renames a host identity, and drops its extras, in which the hub
// keeps facts of its own.
func prefixed(hosted user.Info) user.Info {
	groups := []string{user.AllAuthenticated}
	for _, group := range hosted.GetGroups() {
		groups = append(groups, HostPrefix+group)
	}
	return &user.DefaultInfo{Name: HostPrefix + hosted.GetName(), UID: hosted.GetUID(), Groups: groups}
}

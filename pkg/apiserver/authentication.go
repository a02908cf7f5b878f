package apiserver

import (
	"context"
	"crypto"
	"errors"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/kubernetes/pkg/controlplane/apiserver/options"
	"k8s.io/kubernetes/pkg/serviceaccount"
)

const serviceAccountIssuer = "https://kubernetes.default.svc"

func configureAuthentication(kube *options.Options, config Config) (err error) {
	kube.Authentication.ClientCert.CAContentProvider = config.ClientCA

	if kube.ServiceAccountIssuer, err = serviceaccount.JWTTokenGenerator(serviceAccountIssuer, config.ServiceAccountKey); err != nil {
		return err
	}
	kube.Authentication.ServiceAccounts.ExternalPublicKeysGetter, err = serviceaccount.StaticPublicKeysGetter([]any{config.ServiceAccountKey.Public()})
	if err != nil {
		return err
	}

	proxy, headers := config.FrontProxy, kube.Authentication.RequestHeader
	kube.ProxyClientCertFile, kube.ProxyClientKeyFile = proxy.ProxyClientCertFile, proxy.ProxyClientKeyFile
	if headers.ClientCAFile = proxy.RequestHeaderClientCAFile; headers.ClientCAFile != "" {
		headers.UsernameHeaders = orDefault(proxy.RequestHeaderUsernameHeaders, "X-Remote-User")
		headers.GroupHeaders = orDefault(proxy.RequestHeaderGroupHeaders, "X-Remote-Group")
		headers.ExtraHeaderPrefixes = orDefault(proxy.RequestHeaderExtraHeadersPrefix, "X-Remote-Extra-")
		headers.AllowedNames = proxy.RequestHeaderAllowedNames
	}
	return errors.Join(headers.Validate()...)
}

func orDefault(values []string, fallback string) []string {
	if len(values) == 0 {
		return []string{fallback}
	}
	return values
}

// LegacyTokens signs the tokens that are kept in Secrets.
func LegacyTokens(key crypto.Signer) (serviceaccount.TokenGenerator, error) {
	return serviceaccount.JWTTokenGenerator(serviceaccount.LegacyIssuer, key)
}

// tokenGetter finds what a service account token is bound to. Kubernetes' own
// would watch pods and nodes, which are not served.
type tokenGetter struct {
	secrets  corelisters.SecretLister
	accounts corelisters.ServiceAccountLister
}

func newTokenGetter(factory informers.SharedInformerFactory) serviceaccount.ServiceAccountTokenGetter {
	return tokenGetter{factory.Core().V1().Secrets().Lister(), factory.Core().V1().ServiceAccounts().Lister()}
}

func (g tokenGetter) GetServiceAccount(_ context.Context, namespace, name string) (*corev1.ServiceAccount, error) {
	return g.accounts.ServiceAccounts(namespace).Get(name)
}

func (g tokenGetter) GetSecret(_ context.Context, namespace, name string) (*corev1.Secret, error) {
	return g.secrets.Secrets(namespace).Get(name)
}

func (tokenGetter) GetPod(_ context.Context, _, name string) (*corev1.Pod, error) {
	return nil, apierrors.NewNotFound(corev1.Resource("pods"), name)
}

func (tokenGetter) GetNode(_ context.Context, name string) (*corev1.Node, error) {
	return nil, apierrors.NewNotFound(corev1.Resource("nodes"), name)
}

func (tokenGetter) GetValidatingWebhookConfiguration(_ context.Context, name string) (*admissionregistrationv1.ValidatingWebhookConfiguration, error) {
	return nil, apierrors.NewNotFound(admissionregistrationv1.Resource("validatingwebhookconfigurations"), name)
}

func (tokenGetter) GetMutatingWebhookConfiguration(_ context.Context, name string) (*admissionregistrationv1.MutatingWebhookConfiguration, error) {
	return nil, apierrors.NewNotFound(admissionregistrationv1.Resource("mutatingwebhookconfigurations"), name)
}

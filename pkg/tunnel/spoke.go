package tunnel

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"
)

const (
	// namePrefix, then the hub's name, starts every user and group that the tunnel acts as.
	namePrefix = "multicluster-controlplane:"

	reviewTimeout = 10 * time.Second
	reviewPoll    = 20 * time.Millisecond
)

// spoke passes the hub's requests to the one API server, as their callers. It
// trusts the hub to name the caller, and with nothing else.
type spoke struct {
	server    *url.URL
	prefix    string
	proxies   *proxies
	transport http.RoundTripper
	reviews   authorizationclient.AuthorizationV1Interface
	bindings  rbacclient.ClusterRoleBindingsGetter
	// adminsSettled says that the hub's admins have what the agent can give them.
	adminsSettled atomic.Bool
}

func newSpoke(config *rest.Config, hubName string) (*spoke, error) {
	s := &spoke{prefix: namePrefix + hubName + ":", proxies: newProxies()}
	upgradable := rest.CopyConfig(config)
	upgradable.NextProtos, upgradable.DisableCompression = []string{"http/1.1"}, true
	var errs [4]error
	s.server, _, errs[0] = rest.DefaultServerUrlFor(config)
	s.transport, errs[1] = rest.TransportFor(upgradable)
	s.reviews, errs[2] = authorizationclient.NewForConfig(config)
	s.bindings, errs[3] = rbacclient.NewForConfig(config)
	return s, errors.Join(errs[:]...)
}

func (s *spoke) admins() string { return s.prefix + "admins" }

func (s *spoke) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.Header.Get(userHeader) == "" || req.Method == http.MethodConnect || !plainPath(req.URL.Path) {
		refuse(w, http.StatusBadRequest, "the tunnel takes only requests of a named user for the cluster's API")
		return
	}
	if req.Header.Get(adminHeader) != "" && !s.adminsSettled.Load() {
		if err := s.bindAdmins(req.Context()); err != nil {
			s.fail(w, req, fmt.Errorf("give the hub's administrators their role: %w", err))
			return
		}
		s.adminsSettled.Store(true)
	}
	proxy := s.proxies.forRequest(req)
	proxy.Transport, proxy.Rewrite, proxy.ModifyResponse, proxy.ErrorHandler = s.transport, s.rewrite, checkSignedIn, s.fail
	proxy.ServeHTTP(w, req)
}

// checkSignedIn holds back a 401, which callers would take for a refusal of their own credentials.
func checkSignedIn(reply *http.Response) error {
	if reply.StatusCode == http.StatusUnauthorized {
		return errors.New("it does not take the agent's credentials")
	}
	return nil
}

func (s *spoke) fail(w http.ResponseWriter, req *http.Request, err error) {
	path := strings.TrimPrefix(req.URL.Path, strings.TrimSuffix(s.server.Path, "/"))
	explain(w, path, http.StatusBadGateway, "the agent cannot use the cluster's API server: "+err.Error())
}

func (s *spoke) rewrite(r *httputil.ProxyRequest) {
	r.SetURL(s.server)
	header := requestHeaders(r.Out.Header)
	header.Set(authenticationv1.ImpersonateUserHeader, s.prefix+"user:"+r.In.Header.Get(userHeader))
	for _, group := range r.In.Header.Values(groupHeader) {
		header.Add(authenticationv1.ImpersonateGroupHeader, s.prefix+"group:"+group)
	}
	if r.In.Header.Get(adminHeader) != "" {
		header.Add(authenticationv1.ImpersonateGroupHeader, s.admins())
	}
	r.Out.Header, r.Out.Trailer = header, nil
}

func anything() *authorizationv1.ResourceAttributes {
	return &authorizationv1.ResourceAttributes{Verb: "*", Group: "*", Resource: "*"}
}

func (s *spoke) agentMayDoAnything(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	review, err := s.reviews.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: anything()},
	}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

func (s *spoke) adminsMayDoAnything(ctx context.Context) (bool, error) {
	review, err := s.reviews.SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{Groups: []string{s.admins()}, ResourceAttributes: anything()},
	}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

// bindAdmins makes the hub's admins cluster-admin if the agent is, and no chart has
// done so. An existing binding stays as the cluster's owner left it.
func (s *spoke) bindAdmins(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	if full, err := s.agentMayDoAnything(ctx); !full {
		return err
	}
	if bound, err := s.adminsMayDoAnything(ctx); bound || err != nil {
		return err
	}
	binding := &rbacv1.ClusterRoleBinding{
		Name:     s.admins(),
		RoleRef:  rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: s.admins()}},
	}
	_, err := s.bindings.ClusterRoleBindings().Create(ctx, binding, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		// A request beside this one may have made it just now.
		existing, err := s.bindings.ClusterRoleBindings().Get(ctx, binding.Name, metav1.GetOptions{})
		if err != nil || existing.RoleRef != binding.RoleRef || !slices.Equal(existing.Subjects, binding.Subjects) {
			return err
		}
	} else if err != nil {
		return err
	}
	// The API server's authorizer learns of it a moment later.
	return wait.PollUntilContextCancel(ctx, reviewPoll, true, s.adminsMayDoAnything)
}

package authorizer

import (
	"context"
	"fmt"
	"net/http"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// Filter does what a yes or no cannot: it shows agents and joiners only their
// own certificate requests, hides other clusters from a joiner, and ends the
// watches of an agent and its add-ons when its access ends.
// It must run after authentication and authorization.
func (a *Authorizer) Filter(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		caller, _ := request.UserFrom(req.Context())
		info, ok := request.RequestInfoFrom(req.Context())
		if !ok || !info.IsResourceRequest {
			next.ServeHTTP(w, req)
			return
		}
		if info.APIGroup == certificatesv1.GroupName && info.Resource == csrResource {
			var refusal *apierrors.StatusError
			if req, refusal = a.narrow(req, info, caller); refusal != nil {
				refuse(w, refusal)
				return
			}
		}
		if info.APIGroup == clusterv1.GroupName && info.Resource == "managedclusters" && info.Subresource == "" {
			if joiner, ok := identity.JoinerOf(caller); ok && joiner.Cluster == "" {
				a.conceal(w, req, info, next)
				return
			}
		}
		if cluster, ok := clusterOf(caller); ok && info.Verb == "watch" {
			ctx, cancel := context.WithCancel(req.Context())
			release, err := a.Guard(ctx, caller, cancel)
			if err != nil {
				refuse(w, apierrors.NewForbidden(clusterv1.Resource("managedclusters"), cluster, err))
				return
			}
			// A watch goes on after this filter returns, until its request's context ends.
			context.AfterFunc(ctx, release)
			req = req.WithContext(ctx)
		}
		next.ServeHTTP(w, req)
	})
}

// narrow limits a read of certificate requests to those of the caller.
func (a *Authorizer) narrow(req *http.Request, info *request.RequestInfo, caller user.Info) (*http.Request, *apierrors.StatusError) {
	var own labels.Set
	agent, isAgent := identity.AgentOf(caller)
	if isAgent {
		own = labels.Set{clusterv1.ClusterNameLabelKey: agent.Cluster}
	} else if _, isJoiner := identity.JoinerOf(caller); isJoiner {
		own = labels.Set{identity.JoinerLabel: identity.JoinerLabelValue(caller.GetName())}
	} else {
		return req, nil
	}

	switch info.Verb {
	case "get":
		return req, a.checkOwnRequest(req.Context(), info.Name, own)
	case "list", "watch":
		asked, err := labels.Parse(req.URL.Query().Get("labelSelector"))
		if err != nil {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("invalid label selector: %v", err))
		}
		selector := own.String()
		if isAgent {
			// A stock agent stops renewing when it sees ten requests for its
			// name, so those of strangers are hidden from it.
			selector += ",!" + identity.JoinerLabel
		}
		if !asked.Empty() {
			selector += "," + asked.String()
		}
		req = withSelector(req, selector)
	}
	return req, nil
}

func withSelector(req *http.Request, selector string) *http.Request {
	query := req.URL.Query()
	query.Set("labelSelector", selector)
	req = req.Clone(req.Context())
	req.URL.RawQuery = query.Encode()
	return req
}

// conceal serves a joiner that may ask for any name. Of the cluster with that
// name it learns only what agents go by when they join.
func (a *Authorizer) conceal(w http.ResponseWriter, req *http.Request, info *request.RequestInfo, next http.Handler) {
	switch info.Verb {
	case "list", "watch": // a stock agent watches while it joins, and uses nothing of it
		next.ServeHTTP(w, withSelector(req, "none,!none"))
	case "get":
		cluster := &clusterv1.ManagedCluster{}
		if err := a.reader.Get(req.Context(), client.ObjectKey{Name: info.Name}, cluster, client.UnsafeDisableDeepCopy); err != nil {
			next.ServeHTTP(w, req) // there is none, or it is only just made
			return
		}
		responsewriters.WriteRawJSON(http.StatusOK, &clusterv1.ManagedCluster{
			APIVersion: clusterv1.GroupName + "/v1", Kind: "ManagedCluster",
			Name: cluster.Name, UID: cluster.UID, DeletionTimestamp: cluster.DeletionTimestamp,
			Spec: clusterv1.ManagedClusterSpec{HubAcceptsClient: cluster.Spec.HubAcceptsClient},
		}, w)
	default:
		next.ServeHTTP(w, req)
	}
}

func (a *Authorizer) checkOwnRequest(ctx context.Context, name string, own labels.Set) *apierrors.StatusError {
	csr := &certificatesv1.CertificateSigningRequest{}
	err := a.reader.Get(ctx, client.ObjectKey{Name: name}, csr, client.UnsafeDisableDeepCopy)
	switch {
	case apierrors.IsNotFound(err):
		// Either there is none, or it is so new that only its author knows its
		// name. That one would file again if it were told "not found".
		return nil
	case err != nil:
		return apierrors.NewInternalError(err)
	case !labels.SelectorFromValidatedSet(own).Matches(labels.Set(csr.Labels)):
		return apierrors.NewNotFound(certificatesv1.Resource(csrResource), name)
	default:
		return nil
	}
}

func refuse(w http.ResponseWriter, refusal *apierrors.StatusError) {
	status := responsewriters.ErrorToAPIStatus(refusal)
	responsewriters.WriteRawJSON(int(status.Code), status, w)
}

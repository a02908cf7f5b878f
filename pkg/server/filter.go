package server

import (
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/multicluster-controlplane/controlplane/pkg/apiserver"
	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/limits"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// filteredAccess adds the hub's own filters and endpoints behind the authorizer's filter.
type filteredAccess struct {
	apiserver.Access
	server *server
	rate   *limits.AgentRate
	// revision is one that external etcd is known to have reached.
	revision atomic.Int64
}

// Filter implements apiserver.Access.
func (a *filteredAccess) Filter(next http.Handler) http.Handler {
	endpoints := a.server.endpoints()
	return a.Access.Filter(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _ := request.UserFrom(r.Context())
		if agent, ok := identity.AgentOf(caller); ok {
			// Users decide how often an agent dials for the tunnel, and must not use up its heartbeats.
			budget := agent.Cluster
			if info, _ := request.RequestInfoFrom(r.Context()); info.Subresource == standing.TunnelSubresource {
				budget += "/" + standing.TunnelSubresource
			}
			if err := a.rate.Admit(budget); err != nil {
				refuse(w, err)
				return
			}
			w.Header().Set(pki.AnnouncementHeader, a.server.keys.get().announcement)
		}
		if endpoint, ok := endpoints[r.URL.Path]; ok {
			endpoint.ServeHTTP(w, r)
			return
		}
		if err := a.checkWatchStart(r); err != nil {
			refuse(w, err)
			return
		}
		next.ServeHTTP(w, r)
	}))
}

// checkWatchStart turns away a watch from a revision that etcd has not reached,
// which would miss every change until then. Its client knew the hub before a
// restore into external etcd, whose revision a restore cannot move ahead.
func (a *filteredAccess) checkWatchStart(r *http.Request) error {
	if !a.server.opts.Etcd.External() {
		return nil
	}
	// The versions of an aggregated API come from another database.
	info, ok := request.RequestInfoFrom(r.Context())
	if !ok || info.Verb != "watch" || a.server.aggregated(info.APIGroup, info.APIVersion) {
		return nil
	}
	from, _ := strconv.ParseInt(r.URL.Query().Get("resourceVersion"), 10, 64) // the API server refuses other text
	if from <= a.revision.Load() {
		return nil
	}
	current, err := a.server.database.Revision(r.Context())
	if err != nil {
		return err
	}
	if a.revision.Store(current); from > current {
		return apierrors.NewResourceExpired(fmt.Sprintf("resource version %d is from before the hub was restored: list again", from))
	}
	return nil
}

func (s *server) aggregated(group, version string) bool {
	service, err := s.api.APIServices.Lister().Get(version + "." + group)
	return err == nil && service.Spec.Service != nil
}

func refuse(w http.ResponseWriter, err error) {
	status := responsewriters.ErrorToAPIStatus(err)
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	responsewriters.WriteRawJSON(int(status.Code), status, w)
}

package apiserver

import (
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"

	"github.com/multicluster-controlplane/controlplane/pkg/apiserver/native"
)

// nativeRouter takes the requests for natively served resources. Their CRDs
// still provide discovery and OpenAPI.
type nativeRouter map[schema.GroupVersionResource]*native.Handler

func (n nativeRouter) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if info, ok := request.RequestInfoFrom(r.Context()); ok && info.IsResourceRequest {
			if handler, ok := n[schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}]; ok {
				handler.Serve(w, r, info)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func (s *Server) openNative(config Config, storage generic.RESTOptionsGetter) (err error) {
	server := native.Server{
		Storage: storage, Admission: s.generic.AdmissionControl, Authorizer: s.generic.Authorization.Authorizer, Untracked: config.Untracked,
		MaxRequestBodyBytes: s.generic.MaxRequestBodyBytes, MinRequestTimeout: time.Duration(s.generic.MinRequestTimeout) * time.Second,
	}
	for _, resource := range config.Native {
		if s.native[resource.GroupVersionResource()], err = resource.Open(server); err != nil {
			return err
		}
	}
	return nil
}

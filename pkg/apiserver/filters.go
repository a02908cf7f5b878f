package apiserver

import (
	"net/http"

	genericapifilters "k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	genericapiserver "k8s.io/apiserver/pkg/server"
	genericfilters "k8s.io/apiserver/pkg/server/filters"
	"k8s.io/apiserver/pkg/server/routine"
	flowcontrolrequest "k8s.io/apiserver/pkg/util/flowcontrol/request"
)

// withFilters puts Kubernetes' filters around api, in the order of its
// DefaultBuildHandlerChain. It leaves out those that only trace and time the
// others, which took a seventh of the hub's CPU, and CORS, HSTS and GOAWAY,
// which no flag turns on.
func (s *Server) withFilters(api http.Handler, c *genericapiserver.Config) http.Handler {
	authorized := genericapifilters.WithAuthorization(api, c.Authorization.Authorizer, c.Serializer)
	estimator := flowcontrolrequest.NewWorkEstimator(c.StorageObjectCountTracker.Get, c.FlowControl.GetInterestedWatchCount,
		flowcontrolrequest.DefaultWorkEstimatorConfig(), c.FlowControl.GetMaxSeats)
	queued := genericfilters.WithPriorityAndFairness(authorized, c.LongRunningFunc, c.FlowControl, estimator, c.RequestTimeout/4)

	// The hub's own requests are exempt from flow control, and need no second
	// goroutine to give up on them: they have no slow client.
	h := unlessInProcess(withHeartbeatLane(queued, authorized), authorized)
	h = impersonation.WithConstrainedImpersonation(h, c.Authorization.Authorizer, c.Serializer)
	h = genericapifilters.WithAudit(h, c.AuditBackend, c.AuditPolicyRuleEvaluator, c.LongRunningFunc)
	refused := genericapifilters.WithFailedAuthenticationAudit(genericapifilters.Unauthorized(c.Serializer), c.AuditBackend, c.AuditPolicyRuleEvaluator)
	h = genericapifilters.WithAuthentication(h, c.Authentication.Authenticator, refused, c.Authentication.APIAudiences, c.Authentication.RequestHeaderConfig)
	h = genericapifilters.WithWarningRecorder(h)
	h = unlessInProcess(genericfilters.WithTimeoutForNonLongRunningRequests(h, c.LongRunningFunc), h)
	h = genericapifilters.WithRequestDeadline(h, c.AuditBackend, c.AuditPolicyRuleEvaluator, c.LongRunningFunc, c.Serializer, c.RequestTimeout)
	h = genericfilters.WithWaitGroup(h, c.LongRunningFunc, c.NonLongRunningRequestWaitGroup)
	h = genericfilters.WithWatchTerminationDuringShutdown(h, s.endWatches, c.WatchRequestWaitGroup)
	h = genericapifilters.WithCacheControl(h)
	h = genericfilters.WithHTTPLogging(h)
	// An open watch keeps a shallow stack, not that of all the filters.
	h = routine.WithRoutine(h, c.LongRunningFunc)
	h = genericapifilters.WithRequestInfo(h, c.RequestInfoResolver)
	h = genericapifilters.WithRequestReceivedTimestamp(h)
	h = genericfilters.WithPanicRecovery(h, c.RequestInfoResolver)
	return genericapifilters.WithAuditInit(h)
}

// shutdownSignal is closed when the server stops taking requests.
type shutdownSignal chan struct{}

func (s shutdownSignal) ShuttingDown() <-chan struct{} { return s }

// inProcess reports whether a request came through the loopback: the port speaks only TLS.
func inProcess(r *http.Request) bool { return r.TLS == nil }

func unlessInProcess(outside, inside http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if inProcess(r) {
			inside.ServeHTTP(w, r)
		} else {
			outside.ServeHTTP(w, r)
		}
	})
}

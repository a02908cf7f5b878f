package apiserver

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

func leaseRequest(method, cluster, namespace, name string) *http.Request {
	r := httptest.NewRequest(method, "/apis/coordination.k8s.io/v1/namespaces/"+namespace+"/leases/"+name, nil)
	info, _ := (&request.RequestInfoFactory{APIPrefixes: sets.NewString("apis")}).NewRequestInfo(r)
	agent := identity.Agent{Cluster: cluster, Name: "agent"}
	caller := &user.DefaultInfo{Name: agent.User(), Groups: []string{identity.ClusterGroup(cluster)}}
	return r.WithContext(request.WithUser(request.WithRequestInfo(r.Context(), info), caller))
}

func TestAClusterHasOnePlaceInTheHeartbeatLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var queued, direct atomic.Int32
		done := make(chan struct{})
		defer close(done)
		lane := withHeartbeatLane(
			http.HandlerFunc(func(http.ResponseWriter, *http.Request) { queued.Add(1) }),
			http.HandlerFunc(func(http.ResponseWriter, *http.Request) { direct.Add(1); <-done }))
		for i, step := range []struct {
			request        *http.Request
			queued, direct int32
		}{
			{leaseRequest(http.MethodGet, "a", "b", standing.LeaseName), 1, 0},
			{leaseRequest(http.MethodGet, "a", "a", "other"), 2, 0},
			{leaseRequest(http.MethodDelete, "a", "a", standing.LeaseName), 3, 0},
			{leaseRequest(http.MethodGet, "a", "a", standing.LeaseName), 3, 1},
			{leaseRequest(http.MethodPut, "a", "a", standing.LeaseName), 4, 1},
			{leaseRequest(http.MethodPut, "b", "b", standing.LeaseName), 4, 2},
		} {
			go lane.ServeHTTP(httptest.NewRecorder(), step.request)
			synctest.Wait()
			if queued.Load() != step.queued || direct.Load() != step.direct {
				t.Fatalf("after request %d, %d were queued and %d let through", i, queued.Load(), direct.Load())
			}
		}
	})
}

func TestRenewalsWaitForTheBeatOnlyOnAnIdleHub(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
		lane := withHeartbeatLane(answer, answer)
		wait := func(method, name string) time.Duration {
			began := time.Now()
			lane.ServeHTTP(httptest.NewRecorder(), leaseRequest(method, "a", "a", name))
			return time.Since(began)
		}
		<-time.After(beat / 5)
		if read, renewal := wait(http.MethodGet, standing.LeaseName), wait(http.MethodPut, standing.LeaseName); read != 0 || renewal != beat*4/5 {
			t.Errorf("on an idle hub a read waited %s, and a renewal %s", read, renewal)
		}
		if write, renewal := wait(http.MethodPut, "other"), wait(http.MethodPut, standing.LeaseName); write != 0 || renewal != 0 {
			t.Errorf("another write waited %s, and the renewal after it %s", write, renewal)
		}
	})
}

package apiserver

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const (
	// heartbeatSeats keeps 10,000 clusters served even if each request takes a second.
	heartbeatSeats = 400
	// beat is how often a hub with nothing else to write takes up renewals.
	beat = 500 * time.Millisecond
)

// heartbeatLane takes each cluster's heartbeat past flow control, whose queues
// would refuse it when the hub is short of CPU, and so lose the cluster. A
// cluster has one place in the lane; its further requests queue like any other.
type heartbeatLane struct {
	seats chan struct{}
	// inside holds the names of the clusters that use their place.
	inside sync.Map
	// busyUntil is a beat after the last write that was no heartbeat, as time since began.
	busyUntil atomic.Int64
	began     time.Time
}

func withHeartbeatLane(queued, direct http.Handler) http.Handler {
	lane := &heartbeatLane{seats: make(chan struct{}, heartbeatSeats), began: time.Now()}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info, _ := request.RequestInfoFrom(r.Context())
		if !isHeartbeat(r, info) {
			if r.Method != http.MethodGet {
				lane.busyUntil.Store(int64(time.Since(lane.began) + beat))
			}
			queued.ServeHTTP(w, r)
		} else if _, taken := lane.inside.LoadOrStore(info.Namespace, struct{}{}); taken {
			queued.ServeHTTP(w, r)
		} else {
			defer lane.inside.Delete(info.Namespace)
			lane.serve(w, r, direct)
		}
	})
}

func isHeartbeat(r *http.Request, info *request.RequestInfo) bool {
	if info.APIGroup != coordinationv1.GroupName || info.Name != standing.LeaseName || (info.Verb != "get" && info.Verb != "update") {
		return false
	}
	caller, _ := request.UserFrom(r.Context())
	agent, ok := identity.AgentOf(caller)
	return ok && agent.Cluster == info.Namespace
}

func (l *heartbeatLane) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	// Waking up and syncing the disk cost more than a renewal itself, so those of a beat go together.
	if now := time.Since(l.began); r.Method == http.MethodPut && now > time.Duration(l.busyUntil.Load()) {
		time.Sleep(beat - now%beat)
	}
	select {
	case l.seats <- struct{}{}:
		defer func() { <-l.seats }()
		next.ServeHTTP(w, r)
	case <-r.Context().Done():
		http.Error(w, "the hub is too busy for a heartbeat; give it more CPU or a faster disk", http.StatusGatewayTimeout)
	}
}

package registration

import (
	"context"
	"sync"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const (
	// The hub counts as having been away when it misses ticks for stallAfter.
	tickEvery  = time.Second
	stallAfter = 3 * tickEvery
)

// memory holds what the controller knows beyond the API. All of it may be lost:
// a new leader merely gives every cluster a fresh grace period.
type memory struct {
	mu       sync.Mutex
	clusters map[string]*record
	// written holds the versions that the cache has yet to show, by cluster.
	written  map[string]map[types.UID]string
	lastTick time.Time
	resumed  time.Time
}

type record struct {
	uid types.UID
	// alive is the last sign of life, by the hub's own clock.
	alive time.Time
	grace time.Duration
	// silent is set while the cluster is known to have no agent reporting.
	silent bool
	// skew is how far the agent's clock was off at its last heartbeat.
	skew *time.Duration
	// removing is set from the start of a removal until its end.
	removing bool
}

func newMemory() *memory {
	return &memory{clusters: map[string]*record{}, written: map[string]map[types.UID]string{}}
}

// recordOf must be called with the lock held.
func (m *memory) recordOf(cluster *clusterv1.ManagedCluster) *record {
	r := m.clusters[cluster.Name]
	if r == nil || r.uid != cluster.UID {
		r = &record{uid: cluster.UID}
		m.clusters[cluster.Name] = r
	}
	return r
}

func (m *memory) forget(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.clusters, name)
}

func (m *memory) heartbeat(cluster *clusterv1.ManagedCluster, now time.Time, skew time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.recordOf(cluster)
	r.alive, r.skew = now, &skew
}

// liveness returns what is left of the cluster's grace period, and the skew of
// its clock if a heartbeat has shown it.
func (m *memory) liveness(cluster *clusterv1.ManagedCluster, now time.Time) (left time.Duration, skew *time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.recordOf(cluster)
	reporting := standing.Availability(cluster) != metav1.ConditionUnknown
	// A returning agent may report its health before it renews its lease, and
	// learns of a shorter lease duration only after the hub does.
	if grace := standing.Grace(cluster); r.grace != grace || (r.silent && reporting) {
		r.alive, r.grace = now, grace
	}
	r.silent = !reporting
	m.noticeStall(now)
	return max(r.alive.Sub(now), m.resumed.Sub(now)) + r.grace, r.skew
}

// stayAwake notices when the process was frozen, as by a paused container or
// virtual machine. Silence in that time says nothing about the clusters.
func (m *memory) stayAwake(ctx context.Context) error {
	ticker := time.NewTicker(tickEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			m.tick(time.Now())
		}
	}
}

func (m *memory) tick(now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.noticeStall(now)
}

func (m *memory) noticeStall(now time.Time) {
	if now.Sub(m.lastTick) > stallAfter {
		m.resumed = now
	}
	if now.After(m.lastTick) {
		m.lastTick = now
	}
}

func (m *memory) setRemoving(cluster *clusterv1.ManagedCluster, removing bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.recordOf(cluster).removing = removing
}

func (m *memory) removing(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.clusters[name] != nil && m.clusters[name].removing
}

func (m *memory) wrote(name string, object metav1.Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.written[name] == nil {
		m.written[name] = map[types.UID]string{}
	}
	m.written[name][object.GetUID()] = object.GetResourceVersion()
}

// behind reports whether the cache lacks one of the controller's own writes.
// Acting on it would only repeat that write and end in a conflict.
func (m *memory) behind(name string, cluster *clusterv1.ManagedCluster, requests []certificatesv1.CertificateSigningRequest) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	stale := func(object metav1.Object) bool {
		written, ok := m.written[name][object.GetUID()]
		if !ok {
			return false
		}
		order, err := resourceversion.CompareResourceVersion(object.GetResourceVersion(), written)
		return err == nil && order < 0
	}
	if cluster != nil && stale(cluster) {
		return true
	}
	for i := range requests {
		if stale(&requests[i]) {
			return true
		}
	}
	delete(m.written, name)
	return false
}

package replicaset

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// member is a cluster that a set selects, or that has one of its works.
type member struct {
	name string
	// works has one entry, or more if another hub made duplicates. The first
	// is the one that counts.
	works []trackedWork

	// target is nil unless the cluster is selected.
	target     *target
	mandatory  bool
	selectedAt time.Time

	// want is the hash of the spec that the cluster should have, and missing
	// says why there is none. Both are empty until worked out.
	want, missing string
	refusal       refusal
	// departure is nil until worked out, and while the cluster is selected.
	departure *departure
	leaving   bool
}

type trackedWork struct {
	workset.Work
	version string
}

// refusal is the API's answer to a write that is not worth repeating at once.
type refusal struct {
	message string
	until   time.Time
	delay   time.Duration
}

func (m *member) work() *workset.Work {
	if len(m.works) == 0 {
		return nil
	}
	return &m.works[0].Work
}

// served reports whether the cluster has the workload, at any revision.
func (m *member) served() bool { return len(m.works) > 0 && !m.works[0].Terminating }

func (m *member) upToDate() bool { return m.served() && m.works[0].Hash == m.want }

func (m *member) standing(now time.Time) (rollout.Cluster, string) {
	obstacle := m.missing
	if now.Before(m.refusal.until) {
		obstacle = m.refusal.message
	}
	state, since, message := workset.Standing(m.work(), m.want, obstacle)
	if state == rollout.Progressing && !m.served() && m.selectedAt.After(since) {
		since = m.selectedAt
	}
	return rollout.Cluster{Name: m.name, State: state, Since: since}, message
}

// reconsider forgets what was worked out from the template and the cluster.
func (m *member) reconsider() {
	m.want, m.missing, m.refusal, m.departure = "", "", refusal{}, nil
}

// rank puts live works before terminating ones, and is otherwise stable.
func (m *member) rank() {
	if live := slices.IndexFunc(m.works, func(w trackedWork) bool { return !w.Terminating }); live > 0 {
		m.works[0], m.works[live] = m.works[live], m.works[0]
	}
}

func (t *tracker) member(name string) *member {
	m := t.members[name]
	if m == nil {
		m = &member{name: name}
		t.members[name] = m
	}
	return m
}

// observe takes in a work from the cache or from the answer to a write. The
// cache lags behind those answers, so an older version is dropped.
func (t *tracker) observe(work *workv1.ManifestWork) {
	m := t.member(work.Namespace)
	now := t.now()
	at := slices.IndexFunc(m.works, func(w trackedWork) bool { return w.Name == work.Name })
	if at < 0 {
		seen := workset.Observe(work, nil)
		if seen.Since.After(now) {
			seen.Since = now
		}
		m.works, t.changed = append(m.works, trackedWork{seen, work.ResourceVersion}), true
		m.rank()
		return
	}
	known := &m.works[at]
	if !newer(work.ResourceVersion, known.version) {
		return
	}
	seen := workset.Observe(work, &known.Work)
	// A change that is seen as it happens is timed by the hub's clock, which
	// spares soaks and deadlines the agent's skew.
	seen.Since = now
	if seen.UID == known.UID && seen.Hash == known.Hash && (seen.State == rollout.Succeeded) == (known.State == rollout.Succeeded) {
		seen.Since = known.Since
	}
	t.changed = t.changed || seen != known.Work
	*known = trackedWork{seen, work.ResourceVersion}
	m.rank()
}

func (t *tracker) observeGone(work *workv1.ManifestWork) {
	if m := t.members[work.Namespace]; m != nil {
		m.works, t.changed = slices.DeleteFunc(m.works, func(w trackedWork) bool { return w.UID == work.UID }), true
		m.rank()
	}
}

func newer(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err != nil || order > 0
}

// cluster returns the cached ManagedCluster, or nil. It must not be changed.
func (t *tracker) cluster(ctx context.Context, name string) (*clusterv1.ManagedCluster, error) {
	cluster := &clusterv1.ManagedCluster{}
	err := t.client.Get(ctx, client.ObjectKey{Name: name}, cluster, client.UnsafeDisableDeepCopy)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read cluster %s: %w", name, err)
	}
	return cluster, nil
}

// resolve works out which spec a cluster should have, unless that is known.
func (t *tracker) resolve(ctx context.Context, m *member) error {
	if m.want != "" || m.missing != "" {
		return nil
	}
	var cluster *clusterv1.ManagedCluster
	var err error
	if t.template.Content.Templated {
		if cluster, err = t.cluster(ctx, m.name); err != nil {
			return err
		}
	}
	if m.want, err = t.template.HashFor(cluster); err != nil {
		m.missing = workset.Shorten(err.Error())
	}
	return nil
}

package work

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/retained"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	// retentionItem stands in the inbox for the cluster's condition. It is no
	// valid name for a work.
	retentionItem = "(retained works)"
	// retentionDelay gathers works that vanish together into one write.
	retentionDelay = 300 * time.Millisecond
)

func (s *session) reviewRetention() { s.inbox.AddAfter(retentionItem, retentionDelay) }

// syncRetention carries out a request to prune, and tells the hub which works
// run here that it does not have.
func (s *session) syncRetention(ctx context.Context) error {
	cached, _, _ := s.cluster.GetStore().GetByKey(s.config.ClusterName)
	cluster, found := cached.(*clusterv1.ManagedCluster)
	if !found {
		return nil
	}
	report := s.retention()
	if requested := retained.Requested(cluster.Annotations, report.ID); len(requested) > 0 {
		for _, name := range requested {
			if err := s.prune(ctx, name); err != nil {
				return err
			}
		}
		report = s.retention()
	}

	before := meta.FindStatusCondition(cluster.Status.Conditions, wire.ClusterWorksRetained)
	after := metav1.Condition{Type: wire.ClusterWorksRetained, Status: metav1.ConditionTrue, Reason: "WorksMissingFromHub", Message: report.Message(cluster.Name)}
	if after.Message == "" {
		after.Status, after.Reason, after.Message = metav1.ConditionFalse, "NoWorksRetained", "The hub has every work that runs on the cluster"
	}
	status := &struct {
		Conditions []metav1.Condition `json:"conditions"`
	}{slices.Clone(cluster.Status.Conditions)}
	if before == nil && after.Status == metav1.ConditionFalse || !meta.SetStatusCondition(&status.Conditions, after) {
		return nil
	}
	if _, err := s.clusters.Patch(ctx, cluster.Name, types.MergePatchType, patchOf(cluster, status).encode(), metav1.PatchOptions{}, "status"); err != nil {
		return err
	}
	if after.Status == metav1.ConditionTrue && (before == nil || before.Status != after.Status) {
		s.announce(ctx, corev1.ObjectReference{APIVersion: clusterv1.GroupVersion.String(), Kind: "ManagedCluster", Name: cluster.Name, UID: cluster.UID}, nil, &after)
	}
	return nil
}

func (s *session) retention() retained.Report {
	records := slices.DeleteFunc(s.ledger.all(), (*record).wanted)
	slices.SortFunc(records, func(a, b *record) int { return cmp.Compare(a.Name, b.Name) })
	var report retained.Report
	var identity []any
	for _, rec := range records {
		_, result := s.ledger.get(rec.Name)
		blocked := result != nil && result.removing && len(result.blockers) > 0
		switch work, _ := s.mirror.get(rec.Name); {
		case work != nil:
		case rec.retained():
			report.Works = append(report.Works, rec.Name)
			identity = append(identity, rec.Name, rec.UID, rec.MissingSince)
		case rec.Deleting && (blocked || rec.MissingSince != nil):
			report.Removing = append(report.Removing, rec.Name)
			if blocked && report.Blocker == "" {
				report.Blocker = clip(summarize(result.blockers))
			}
		}
	}
	report.ID = digest(identity)[:8]
	return report
}

// prune removes the workload of a retained work, once the hub has said afresh
// that it does not have it.
func (s *session) prune(ctx context.Context, name string) error {
	if rec, _ := s.ledger.get(name); rec == nil || !rec.retained() {
		return nil
	}
	if _, err := s.works.Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return s.ledger.update(ctx, name, func(old *record) *record {
		if old == nil || !old.retained() {
			return old
		}
		return old.with(func(r *record) { r.Deleting = true })
	})
}

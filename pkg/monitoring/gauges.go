package monitoring

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/fleet"
	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/operations"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const namespace = "controlplane"

// gauges are the values of one scrape.
type gauges struct{ *prometheus.Registry }

func (g gauges) set(name, help string, value float64) {
	gauge := prometheus.NewGauge(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help})
	gauge.Set(value)
	g.MustRegister(gauge)
}

func (g gauges) vector(name, help, label string) *prometheus.GaugeVec {
	vector := prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help}, []string{label})
	g.MustRegister(vector)
	return vector
}

// byState has a series for each state even while it is empty, which alerts rely on.
func byState[State ~string](g gauges, name, help string, states ...State) (add func(State, int)) {
	vector := g.vector(name, help, "state")
	add = func(state State, count int) { vector.WithLabelValues(string(state)).Add(float64(count)) }
	for _, state := range states {
		add(state, 0)
	}
	return add
}

func (g gauges) addFleet(ctx context.Context, cache client.Reader) error {
	summary, err := fleet.Read(ctx, cache, "")
	if err != nil {
		return err
	}
	clusters := byState(g, "clusters", "Clusters by state.",
		fleet.Available, fleet.Pending, fleet.Joining, fleet.Unavailable, fleet.Offline, fleet.Denied, fleet.Removing)
	works := byState(g, "works", "ManifestWorks by state.",
		fleet.WorkReady, fleet.WorkProgressing, fleet.WorkDeleting, fleet.WorkFailing, fleet.WorkHeld, fleet.WorkStuck)
	troubled := 0
	for _, cluster := range summary.Clusters {
		clusters(cluster.State, 1)
		troubled += min(len(cluster.Problems), 1)
		for _, work := range cluster.Works {
			works(work.State, 1)
		}
	}
	g.set("clusters_with_problems", "Clusters for which status lists a problem.", float64(troubled))

	var requests certificatesv1.CertificateSigningRequestList
	if err := cache.List(ctx, &requests, client.HasLabels{identity.JoinerLabel}); err != nil {
		return err
	}
	pending := 0
	for i := range requests.Items {
		if standing.OpenJoin(&requests.Items[i]) {
			pending++
		}
	}
	g.set("pending_joins", "Requests to join that are not signed yet.", float64(pending))
	return g.addRollouts(ctx, cache)
}

func (g gauges) addRollouts(ctx context.Context, cache client.Reader) error {
	var sets workv1alpha1.ManifestWorkReplicaSetList
	if err := cache.List(ctx, &sets); err != nil {
		return err
	}
	rollouts := byState(g, "rollouts", "ManifestWorkReplicaSets by state.", "Complete", "Progressing", workset.ConditionPaused, workset.ConditionStalled, workset.ConditionHeld)
	works := byState[string](g, "rollout_works", "Works of all rollouts; a work can count under several states.")
	var total workv1alpha1.ManifestWorkReplicaSetSummary
	for i := range sets.Items {
		status := &sets.Items[i].Status
		rollouts(rolloutState(status), 1)
		total.Total += status.Summary.Total
		total.Available += status.Summary.Available
		total.Progressing += status.Summary.Progressing
		total.Degraded += status.Summary.Degraded
	}
	works("Created", total.Total)
	works("Available", total.Available)
	works("Progressing", total.Progressing)
	works("Degraded", total.Degraded)
	return nil
}

func rolloutState(status *workv1alpha1.ManifestWorkReplicaSetStatus) string {
	for _, condition := range []string{workset.ConditionHeld, workset.ConditionStalled, workset.ConditionPaused} {
		if meta.IsStatusConditionTrue(status.Conditions, condition) {
			return condition
		}
	}
	if meta.IsStatusConditionTrue(status.Conditions, workv1alpha1.ManifestWorkReplicaSetConditionPlacementRolledOut) {
		return "Complete"
	}
	return "Progressing"
}

func (g gauges) addUpkeep(report operations.Report) {
	expiry := g.vector("certificate_expiry_timestamp_seconds", "When each of the hub's certificates expires.", "certificate")
	issue := g.vector("certificate_issue_timestamp_seconds", "When each of the hub's certificates became valid.", "certificate")
	for _, certificate := range report.Certificates {
		expiry.WithLabelValues(certificate.Name).Set(float64(certificate.Expires.Unix()))
		issue.WithLabelValues(certificate.Name).Set(float64(certificate.Issued.Unix()))
	}
	rotating, waiting := 0.0, 0
	if report.Rotation != nil {
		rotating, waiting = 1, len(report.Rotation.Waiting)
	}
	g.set("ca_rotation_in_progress", "1 while old and new CAs overlap.", rotating)
	g.set("ca_rotation_waiting_clusters", "Clusters that still depend on the old CAs.", float64(waiting))

	if usage := report.Database; usage != nil {
		g.set("database_used_bytes", "What counts against the quota.", float64(usage.Used))
		g.set("database_size_bytes", "The database file, with its free pages.", float64(usage.Size))
		g.set("database_quota_bytes", "The database's quota.", float64(usage.Quota))
		g.set("disk_free_bytes", "Free space on the database's disk.", float64(usage.DiskFree))
		g.set("database_refusing_writes", "1 while the database or its disk is full.", oneIf(usage.Refusing()))
	}

	snapshots := report.Snapshots
	g.set("snapshot_interval_seconds", "Time between snapshots; 0 if they are off.", snapshots.IntervalSeconds)
	g.set("snapshot_failing", "1 if the last attempt at a snapshot failed.", oneIf(snapshots.Failure != ""))
	if snapshots.Newest.Path != "" {
		g.set("snapshot_age_seconds", "Age of the newest snapshot; absent if there is none.", report.Time.Sub(snapshots.Newest.Taken).Seconds())
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

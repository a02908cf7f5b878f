package registration

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

// approvalWatch is how long one watch for an approval lasts, before the agent
// checks again that its cluster and its token still exist.
const approvalWatch = 20 * time.Second

// Check tells whether the hub answers, is the one that the CA stands for, and
// takes the token for a cluster of that name. It changes nothing there, and
// reports whether the cluster exists already.
func (b Bootstrap) Check(ctx context.Context, clusterName string) (exists bool, err error) {
	inv := b.read(hubEntry{})
	if inv.unusable != nil {
		return false, inv.unusable
	}
	if err := inv.trust(ctx); err != nil {
		return false, err
	}
	conn, err := inv.connect()
	if err != nil {
		return false, err
	}
	defer conn.close()
	if _, err = conn.getCluster(ctx, clusterName, contactTimeout); !apierrors.IsNotFound(err) {
		return err == nil, inv.explain(err)
	}
	cluster := &clusterv1.ManagedCluster{Name: clusterName}
	_, err = conn.clusters.ManagedClusters().Create(ctx, cluster, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return false, inv.explain(err)
}

// join asks for a certificate with the bootstrap credential, and returns nil
// once it is stored.
func (r *Registrar) join(ctx context.Context, inv invitation) error {
	conn, err := inv.connect()
	if err != nil {
		return err
	}
	defer conn.close()
	cluster, err := r.findOrCreateCluster(ctx, conn, inv)
	if err != nil {
		return inv.explain(err)
	}
	err = r.keeper.update(ctx, func(c *credential) {
		c.ClusterUID, c.JoiningWith = cluster.UID, inv.fingerprint
		c.markUsed(inv)
	})
	if err != nil {
		return err
	}
	app := application{conn: conn, hub: inv.hub, applicant: inv.fingerprint, wait: patience}
	if r.Status().Reason == AwaitingApproval && r.retries.age() > 2*patience {
		app.wait = approvalWatch
	}
	return inv.explain(r.requester.obtain(ctx, app))
}

// findOrCreateCluster holds the rule that keeps a removed cluster away: a
// token that the agent has used reaches only the cluster that it was used for.
func (r *Registrar) findOrCreateCluster(ctx context.Context, conn *connection, inv invitation) (*clusterv1.ManagedCluster, error) {
	held := r.keeper.get()
	cluster, err := conn.getCluster(ctx, held.clusterName, contactTimeout)
	missing := apierrors.IsNotFound(err)
	if err != nil && !missing {
		return nil, err
	}
	if held.used(inv) && (missing || cluster.UID != held.ClusterUID || cluster.DeletionTimestamp != nil) {
		return nil, r.removed()
	}
	if cluster.DeletionTimestamp != nil {
		return nil, problem(JoinRefused, "the hub is still removing an earlier cluster called %s: 'controlplane status %[1]s' there says what blocks that", held.clusterName)
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if missing {
		return conn.clusters.ManagedClusters().Create(ctx, &clusterv1.ManagedCluster{
			Name: held.clusterName, Labels: r.config.ClusterLabels, Annotations: r.config.ClusterAnnotations,
			Spec: clusterv1.ManagedClusterSpec{ManagedClusterClientConfigs: r.config.ClientConfigs},
		}, metav1.CreateOptions{})
	}
	if !held.used(inv) && addClientConfigs(cluster, r.config.ClientConfigs) {
		if _, err := conn.clusters.ManagedClusters().Update(ctx, cluster, metav1.UpdateOptions{}); err != nil {
			r.config.Log.Warn("the cluster exists already and the hub does not let the agent add its external server URLs: edit the ManagedCluster instead", "error", err)
		}
	}
	return cluster, nil
}

func addClientConfigs(cluster *clusterv1.ManagedCluster, wanted []clusterv1.ClientConfig) (changed bool) {
	configs := &cluster.Spec.ManagedClusterClientConfigs
	for _, config := range wanted {
		if !slices.ContainsFunc(*configs, func(c clusterv1.ClientConfig) bool { return c.URL == config.URL }) {
			*configs, changed = append(*configs, config), true
		}
	}
	return changed
}

func (r *Registrar) removed() Status {
	cure := "make a new token with 'controlplane token create' and start the agent with it"
	if r.config.Bootstrap.Client != nil {
		cure = "delete " + r.keeper.bundle.String()
	}
	return problem(Removed, "the hub no longer knows this agent: cluster %s was removed or replaced, or the hub lost its data. The agent has stopped, and deletes nothing. To join again, %s",
		r.keeper.get().clusterName, cure)
}

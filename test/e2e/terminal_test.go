package e2e

import (
	"errors"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestTextFromClustersCannotSteerTheTerminal(t *testing.T) {
	const controls = "\x1b\a\r\u009b\u202e"
	const reported = "marker" + controls + "\nforged"
	hub := harness.StartHub(t)
	edge := hub.Enroll(t, "edge")
	cluster := edge.ManagedCluster()
	edge.UpdateStatus(t, cluster, func() {
		cluster.Status.Version.Kubernetes = reported
		cluster.Status.ClusterClaims = []clusterv1.ManagedClusterClaim{{Name: standing.AgentClaim, Value: reported}, {Name: "rack", Value: reported}}
	})
	hub.CLICommand(t, "deploy", "shop", "--all", "-f", "-").WithStdin(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"shop"}}`).Run(t).OK(t)
	var works workv1.ManifestWorkList
	harness.Eventually(t, "the work", func() error {
		harness.Must(t, hub.Client.List(t.Context(), &works))
		if len(works.Items) == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	work := &works.Items[0]
	edge.UpdateStatus(t, work, func() {
		work.Status.Conditions = []metav1.Condition{{
			Type: workv1.WorkApplied, Status: metav1.ConditionFalse, Reason: "Failed", Message: reported,
			ObservedGeneration: work.Generation, LastTransitionTime: metav1.Now(),
		}}
	})
	// The error of this expression quotes the claim.
	hub.Create(t, &clusterv1beta1.Placement{
		Namespace: "default", Name: "racks",
		Spec: clusterv1beta1.PlacementSpec{Predicates: []clusterv1beta1.ClusterPredicate{{RequiredClusterSelector: clusterv1beta1.ClusterSelector{
			CelSelector: clusterv1beta1.ClusterCelSelector{CelExpressions: []string{`managedCluster.status.clusterClaims.all(c, {"a": true}[c.value])`}},
		}}}},
	})

	for _, command := range []string{
		"rollout status shop --wait", "rollout status shop", "rollout status shop -o json",
		"status", "status edge", "status -o json", "explain racks", "explain racks -o json",
	} {
		result := hub.CLICommand(t, strings.Fields(command)...).Run(t)
		if output := result.Stdout + result.Stderr; !strings.Contains(output, "marker") || strings.ContainsAny(output, controls) || strings.Contains(output, "\nforged") {
			t.Errorf("%s printed %q", command, output)
		}
	}
}

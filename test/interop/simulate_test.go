//go:build interop

package interop

import (
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/simulator"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestSimulatorOnAStockHub(t *testing.T) {
	hub, _ := stockHub(t)
	prefix := harness.Name("sim")
	fleet := hub.CLICommand(t, "simulate", "--clusters", "3", "--prefix", prefix, "--beside-real-clusters").Start(t, "simulator")
	fleet.WaitLog(t, "All clusters have joined")

	name := simulator.ClusterName(prefix, 0)
	cluster := hub.WaitAvailable(t, name)
	work := hub.Deliver(t, name, harness.Deployment("default", "web:1"))
	hub.WaitCondition(t, work, workv1.WorkAvailable, metav1.ConditionTrue)

	// A stock hub itself would leave the namespace and the request behind.
	fleet.Stop(t)
	for _, object := range []client.Object{cluster, work, &corev1.Namespace{Name: name}} {
		hub.WaitGone(t, object)
	}
	var requests certificatesv1.CertificateSigningRequestList
	harness.Must(t, hub.Client.List(t.Context(), &requests, client.MatchingLabels{clusterv1.ClusterNameLabelKey: name}))
	if len(requests.Items) > 0 {
		t.Errorf("%d certificate requests are left", len(requests.Items))
	}
}

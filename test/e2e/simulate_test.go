package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/simulator"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func simulateStart(t *testing.T, hub *harness.Hub, flags ...string) *harness.Process {
	t.Helper()
	fleet := hub.CLICommand(t, append([]string{"simulate"}, flags...)...).Start(t, "simulator")
	fleet.WaitLog(t, "All clusters have joined")
	return fleet
}

func simulateCluster(name string) *clusterv1.ManagedCluster {
	return &clusterv1.ManagedCluster{Name: name}
}

func simulateManifest(fail bool) []workv1.Manifest {
	text := fmt.Sprintf(`{"apiVersion":"apps/v1","kind":"Deployment","metadata":{"name":"web","namespace":"shop","annotations":{%q:"%t"}}}`, simulator.FailAnnotation, fail)
	return []workv1.Manifest{{Raw: []byte(text)}}
}

func simulateWork(t *testing.T, hub *harness.Hub, cluster string) *workv1.ManifestWork {
	t.Helper()
	work := &workv1.ManifestWork{Namespace: cluster, Name: harness.Name("work")}
	work.Spec.Workload.Manifests = simulateManifest(false)
	hub.Create(t, work)
	return work
}

func simulateCount(t *testing.T, hub *harness.Hub, list client.ObjectList, opts ...client.ListOption) int {
	t.Helper()
	harness.Must(t, hub.Client.List(t.Context(), list, opts...))
	return meta.LenList(list)
}

func simulateNoTokens(t *testing.T, hub *harness.Hub) {
	t.Helper()
	harness.Eventually(t, "the simulator's token to go", func() error {
		if n := simulateCount(t, hub, &corev1.SecretList{}, client.MatchingFields{"type": string(corev1.SecretTypeBootstrapToken)}); n > 0 {
			return fmt.Errorf("%d tokens are left", n)
		}
		return nil
	})
}

func TestSimulatedFleetJoinsWorksAndLeavesNothing(t *testing.T) {
	hub := harness.StartHub(t)
	fleet := simulateStart(t, hub, "--clusters", "12", "--failing", "0.25")
	simulateNoTokens(t, hub)

	var clusters clusterv1.ManagedClusterList
	if n := simulateCount(t, hub, &clusters, client.MatchingLabels{simulator.Label: "true"}); n != 12 {
		t.Fatalf("%d clusters are marked as simulated, want 12", n)
	}
	places, degraded := sets.New[string](), 0
	var healthy *workv1.ManifestWork
	for _, cluster := range clusters.Items {
		if !meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable) || len(cluster.Spec.Taints) > 0 || len(cluster.Status.ClusterClaims) == 0 {
			t.Fatalf("the cluster is not fit for use: %+v", cluster)
		}
		places.Insert(cluster.Labels["cloud"] + "/" + cluster.Labels["region"])
		work := simulateWork(t, hub, cluster.Name)
		hub.WaitCondition(t, work, workv1.WorkAvailable, metav1.ConditionTrue)
		if meta.IsStatusConditionTrue(work.Status.Conditions, workv1.WorkDegraded) {
			degraded++
		} else {
			healthy = work
		}
	}
	if places.Len() != 12 || degraded != 3 {
		t.Fatalf("%d pairs of cloud and region and %d failing clusters, want 12 and 3", places.Len(), degraded)
	}
	var requests certificatesv1.CertificateSigningRequestList
	simulateCount(t, hub, &requests)
	certificates := sets.New[string]()
	for _, csr := range requests.Items {
		certificates.Insert(string(csr.Status.Certificate))
	}
	if certificates.Len() != 12 {
		t.Errorf("%d certificates were issued, want one for each cluster", certificates.Len())
	}

	hub.WaitCondition(t, healthy, workv1.WorkProgressing, metav1.ConditionFalse)
	if got := healthy.Status.ResourceStatus.Manifests[0].ResourceMeta; got.Group != "apps" || got.Resource != "deployments" || got.Namespace != "shop" || got.Name != "web" {
		t.Errorf("the status describes the manifest as %+v", got)
	}
	hub.Update(t, healthy, func() { healthy.Spec.Workload.Manifests = simulateManifest(true) })
	if condition := hub.WaitCondition(t, healthy, workv1.WorkDegraded, metav1.ConditionTrue); condition.ObservedGeneration != 2 {
		t.Errorf("the failure is of generation %d, want 2", condition.ObservedGeneration)
	}
	harness.Must(t, hub.Client.Delete(t.Context(), healthy))
	hub.WaitGone(t, healthy)

	fleet.Stop(t)
	for _, list := range []client.ObjectList{&clusterv1.ManagedClusterList{}, &workv1.ManifestWorkList{}, &certificatesv1.CertificateSigningRequestList{}} {
		if n := simulateCount(t, hub, list); n > 0 {
			t.Errorf("%d items are left in the %T", n, list)
		}
	}
	// The same names are free again at once.
	simulateStart(t, hub, "--clusters", "2").Stop(t)
	hub.WaitGone(t, &corev1.Namespace{Name: "sim-00001"})
}

func TestSimulatedFleetOutlivesAHubRestart(t *testing.T) {
	hub := harness.StartHub(t)
	fleet := simulateStart(t, hub, "--clusters", "3", "--hub-approves")
	hub.Restart(t)
	for i := range 3 {
		hub.WaitCondition(t, simulateWork(t, hub, simulator.ClusterName("sim", i)), workv1.WorkAvailable, metav1.ConditionTrue)
	}

	cluster := simulateCluster("sim-00001")
	hub.Update(t, cluster, func() { cluster.Spec.LeaseDurationSeconds = 1 })
	lease := &coordinationv1.Lease{Namespace: cluster.Name, Name: standing.LeaseName}
	renewals := sets.New[string]()
	hub.WaitFor(t, lease, func() error {
		if renewals.Insert(lease.Spec.RenewTime.String()); renewals.Len() < 4 {
			return errors.New("the lease is not renewed at its new pace")
		}
		return nil
	})
	fleet.Stop(t)
}

func TestSimulatedLatencyAndFlapping(t *testing.T) {
	hub := harness.StartHub(t)
	fleet := simulateStart(t, hub, "--clusters", "1", "--latency", "1h", "--flapping", "1", "--flap-interval", "1s")
	work := simulateWork(t, hub, "sim-00001")
	hub.WaitCondition(t, work, workv1.WorkApplied, metav1.ConditionTrue)
	for _, status := range []metav1.ConditionStatus{metav1.ConditionFalse, metav1.ConditionTrue, metav1.ConditionFalse} {
		hub.WaitCondition(t, simulateCluster("sim-00001"), clusterv1.ManagedClusterConditionAvailable, status)
	}
	harness.Must(t, hub.Get(t, work))
	if !meta.IsStatusConditionTrue(work.Status.Conditions, workv1.WorkProgressing) || meta.IsStatusConditionTrue(work.Status.Conditions, workv1.WorkAvailable) {
		t.Errorf("the work did not wait for its latency: %+v", work.Status.Conditions)
	}
	fleet.Stop(t)
}

func TestSimulatorKeepsClearOfWhatIsReal(t *testing.T) {
	hub := harness.StartHub(t)
	refused := func(flags string, phrases ...string) {
		t.Helper()
		hub.CLICommand(t, strings.Fields("simulate "+flags)...).Run(t).Fails(t, phrases...)
	}
	refused("--clusters 0 --failing 5 --prefix A_", "--clusters", "--failing", "--prefix")
	taken := &corev1.Namespace{Name: "team-00002"}
	hub.Create(t, taken)
	refused("--clusters 2 --prefix team", "namespace team-00002", "--prefix")

	hub.Enroll(t, "sim-00009")
	refused("--clusters 2", "real clusters", "--beside-real-clusters")
	refused("--clusters 9 --beside-real-clusters", "real cluster named sim-00009")
	other := simulateStart(t, hub, "--clusters", "1", "--beside-real-clusters", "--prefix", "sim-other")

	killed := simulateStart(t, hub, "--clusters", "2", "--beside-real-clusters")
	hub.WaitCondition(t, simulateWork(t, hub, "sim-00001"), workv1.WorkAvailable, metav1.ConditionTrue)
	killed.Kill(t)
	refused("--clusters 2 --beside-real-clusters", "--clean")
	harness.Must(t, harness.Contains(hub.CLI(t, "simulate", "--clean"), "removed: 2"))
	if n := simulateCount(t, hub, &clusterv1.ManagedClusterList{}); n != 2 {
		t.Errorf("%d clusters are left, want the real one and that of the other prefix", n)
	}
	other.Stop(t)
	for _, object := range []client.Object{taken, simulateCluster("sim-00009")} {
		if err := hub.Get(t, object); err != nil || object.GetDeletionTimestamp() != nil {
			t.Errorf("%s did not survive: %v", object.GetName(), err)
		}
	}
}

func TestSimulatorSaysWhyItCannotJoin(t *testing.T) {
	hub := harness.StartHub(t)
	bootstrap := hub.AsToken(t, "--cluster-name", "only-this-one")
	result := hub.CLICommand(t, "simulate", "--clusters", "1", "--timeout", "10s", "--bootstrap-kubeconfig", bootstrap.Kubeconfig).Run(t)
	result.Fails(t, "only 0 of 1 clusters joined", "bootstrap credential", "forbidden")
}

func TestDemo(t *testing.T) {
	scratch := t.TempDir()
	demo := harness.Command{
		Path: filepath.Join(harness.Root(t), "hack", "demo.sh"),
		Env:  []string{"CLUSTERS=5", "PORT=" + strconv.Itoa(harness.FreePort(t)), "CONTROLPLANE_BIN=" + harness.Binary(t), "TMPDIR=" + scratch},
	}.Start(t, "demo")
	demo.WaitLog(t, "Press Ctrl-C to stop the demo")

	// Whatever the demo suggests must work.
	_, suggestions, _ := strings.Cut(demo.Logs(), "try:\n\n")
	suggestions, _, _ = strings.Cut(suggestions, "\n\n")
	output := harness.Command{Path: "sh", Args: []string{"-ec", suggestions}, Dir: harness.Root(t)}.Run(t).OK(t)
	harness.Must(t, harness.Contains(output, "3 of 5", "sim-00002"))

	demo.Stop(t)
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("the demo left %v behind: %v", left, err)
	}
}

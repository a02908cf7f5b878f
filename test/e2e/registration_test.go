package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/fleet"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestRegistrationWaitsForAccept(t *testing.T) {
	hub, name := harness.SharedHub(t), harness.Name("manual")
	joiner := hub.AsToken(t).Ask(t, name)
	harness.Must(t, harness.Contains(joiner.WaitHeld(t, "ApprovalPending"), "controlplane accept "+name))
	harness.Must(t, harness.Contains(hub.CLI(t, "status", name), "Pending", "controlplane accept "+name))
	registrationWantTaints(t, hub, joiner, clusterv1.ManagedClusterTaintUnreachable)
	registrationWantError(t, hub.Get(t, registrationNamespace(name)), apierrors.IsNotFound)

	harness.Must(t, harness.Contains(hub.CLI(t, "accept", name), name+" accepted"))
	joiner.WaitCertificate(t)
	// No retry here: all access must be in place before the certificate is.
	cluster := joiner.ManagedCluster()
	harness.Must(t, joiner.Get(t, cluster))
	if !meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ManagedClusterConditionHubAccepted) {
		t.Errorf("signed before acceptance: %+v", cluster.Status.Conditions)
	}
	joiner.Heartbeat(t, time.Now())
	harness.Must(t, joiner.Client.List(t.Context(), &workv1.ManifestWorkList{}, client.InNamespace(name)))
	if conditions := joiner.Request.Status.Conditions; len(conditions) != 1 || conditions[0].Type != certificatesv1.CertificateApproved {
		t.Errorf("the signed request has the conditions %+v", conditions)
	}
	issued, err := cert.ParseCertsPEM(joiner.Request.Status.Certificate)
	harness.Must(t, err)
	if want := joiner.Subject(); len(issued) != 1 || issued[0].Subject.CommonName != want.CommonName ||
		!slices.Equal(slices.Sorted(slices.Values(issued[0].Subject.Organization)), slices.Sorted(slices.Values(want.Organization))) {
		t.Errorf("asked for %v, got %d certificates for %v", want, len(issued), issued[0].Subject)
	}

	joiner.Report(t, metav1.ConditionTrue)
	registrationWantTaints(t, hub, joiner)
	if status := registrationStatus(t, hub, name); status.State != fleet.Available || len(status.Problems) > 0 {
		t.Errorf("status is %+v", status)
	}
	hub.CLI(t, "accept", name) // Accepting twice does no harm.
	var bindings rbacv1.RoleBindingList
	harness.Must(t, hub.Client.List(t.Context(), &bindings, client.InNamespace(name)))
	if len(bindings.Items) > 0 || strings.Contains(hub.Kubectl(t, "get", "clusterroles,clusterrolebindings", "-o", "name"), name) {
		t.Error("the cluster has RBAC objects of its own")
	}
}

func TestRegistrationWithKubectlInEitherOrder(t *testing.T) {
	hub := harness.SharedHub(t)
	token := hub.AsToken(t)
	accept := func(name string) {
		hub.Kubectl(t, "patch", "managedcluster", name, "--type=merge", "-p", `{"spec":{"hubAcceptsClient":true}}`)
	}

	approvedFirst := token.Ask(t, harness.Name("approved"))
	hub.Kubectl(t, "certificate", "approve", approvedFirst.Request.Name)
	approvedFirst.WaitHeld(t, "AcceptancePending")
	accept(approvedFirst.Cluster)
	approvedFirst.WaitCertificate(t)

	acceptedFirst := token.Ask(t, harness.Name("accepted"))
	accept(acceptedFirst.Cluster)
	hub.WaitCondition(t, acceptedFirst.ManagedCluster(), clusterv1.ManagedClusterConditionHubAccepted, metav1.ConditionTrue)
	acceptedFirst.WaitHeld(t, "ApprovalPending")
	hub.Kubectl(t, "certificate", "approve", acceptedFirst.Request.Name)
	acceptedFirst.WaitCertificate(t)
}

func TestRegistrationAcceptGoesOnPastFailures(t *testing.T) {
	hub := harness.SharedHub(t)
	token := hub.AsToken(t)
	first, second := token.Ask(t, harness.Name("one")), token.Ask(t, harness.Name("two"))
	hub.CLICommand(t, "accept", first.Cluster, "no-such", second.Cluster).Run(t).Fails(t, `no cluster "no-such"`, "controlplane status")
	first.WaitCertificate(t)
	second.WaitCertificate(t)
	for _, verb := range []string{"deny", "remove", "status"} {
		hub.CLICommand(t, verb, "no-such").Run(t).Fails(t, `no cluster "no-such"`)
	}
	hub.CLICommand(t, "accept").Run(t).Fails(t, "give the name of a cluster")
	hub.CLICommand(t, "accept", "--replace", first.Cluster).Run(t).Fails(t, "start the new agent first")
}

// Writes to the cluster are the main cost of a join.
func TestRegistrationWritesTheClusterFiveTimes(t *testing.T) {
	hub, name := harness.SharedHub(t), harness.Name("frugal")
	watch, err := hub.Client.Watch(t.Context(), &clusterv1.ManagedClusterList{}, client.MatchingFields{"metadata.name": name})
	harness.Must(t, err)
	defer watch.Stop()
	agent := hub.Enroll(t, name)
	agent.Heartbeat(t, time.Now())
	registrationWantTaints(t, hub, agent)
	agent.Renew(t)
	cluster := agent.ManagedCluster()
	harness.Must(t, hub.Get(t, cluster))

	writes := 0
	for event := range watch.ResultChan() {
		if writes++; event.Object.(client.Object).GetResourceVersion() == cluster.ResourceVersion {
			break
		}
	}
	// Creation, enrollment, acceptance, the agent's report and the taint.
	if writes != 5 {
		t.Errorf("%d writes", writes)
	}
}

func TestRegistrationRenewalsLeaveFewRequests(t *testing.T) {
	hub := harness.SharedHub(t)
	first := hub.Enroll(t, harness.Name("renew"))
	agent := first
	for range 12 {
		agent = agent.Renew(t)
	}
	agent.Heartbeat(t, time.Now())
	first.Heartbeat(t, time.Now())
	harness.Eventually(t, "old requests to go", func() error {
		if requests := registrationRequests(t, hub.API, agent.Cluster); len(requests) > 3 {
			return fmt.Errorf("%d requests", len(requests))
		}
		return nil
	})
}

func TestRegistrationMissedCertificateIsIssuedAgain(t *testing.T) {
	hub := harness.SharedHub(t)
	joiner := hub.AsToken(t).Ask(t, harness.Name("missed"))
	hub.CLI(t, "accept", joiner.Cluster)
	harness.Must(t, hub.Client.Delete(t.Context(), joiner.Request))
	joiner.File(t)
	joiner.WaitCertificate(t)

	// Once the cluster has joined, its first key is no longer a way in.
	joiner.Report(t, metav1.ConditionTrue)
	registrationWantTaints(t, hub, joiner)
	joiner.File(t)
	joiner.WaitHeld(t, "AlreadyJoined")
}

func TestRegistrationRequestWithoutClusterSaysSo(t *testing.T) {
	hub := harness.SharedHub(t)
	joiner := harness.NewJoiner(t, hub.AsToken(t, "--auto-approve"), harness.Name("early"))
	joiner.File(t)
	joiner.WaitHeld(t, "ClusterMissing")
	harness.Must(t, harness.Contains(hub.CLI(t, "status", joiner.Cluster), "ClusterMissing"))
	joiner.Requester.Create(t, joiner.ManagedCluster())
	joiner.WaitCertificate(t)
}

func TestRegistrationStatusShowsTroubleFirst(t *testing.T) {
	hub := harness.SharedHub(t)
	agent := hub.Enroll(t, harness.Name("status"))
	cluster := agent.ManagedCluster()
	agent.UpdateStatus(t, cluster, func() { cluster.Status.Version.Kubernetes = "v1.37.0\x1b[2J" })
	for name, condition := range map[string]metav1.Condition{
		"fine":   {Type: workv1.WorkApplied, Status: metav1.ConditionTrue},
		"broken": {Type: workv1.WorkApplied, Status: metav1.ConditionFalse, Message: "no such kind"},
		"paused": {Type: "Held", Status: metav1.ConditionTrue, Message: "it is older than what runs"},
	} {
		work := registrationWork(agent.Cluster, name)
		hub.Create(t, work)
		condition.Reason = "Reported"
		agent.UpdateStatus(t, work, func() { meta.SetStatusCondition(&work.Status.Conditions, condition) })
	}

	page := hub.CLI(t, "status", agent.Cluster)
	harness.Must(t, harness.Contains(page, "work broken: Failing: no such kind", "work paused: Held: it is older", "1/3", "At risk: "+agent.Cluster))
	overview := hub.CLI(t, "status")
	harness.Must(t, harness.Contains(overview, agent.Cluster, "At risk:"))
	for _, text := range []string{page, overview} {
		if !strings.HasPrefix(text, "Needs attention:") || strings.Contains(text, "\x1b") {
			t.Errorf("want trouble first and no terminal controls:\n%q", text)
		}
	}
}

func registrationStatus(t *testing.T, hub *harness.Hub, name string) fleet.Cluster {
	t.Helper()
	var status fleet.Cluster
	harness.Must(t, json.Unmarshal([]byte(hub.CLI(t, "status", name, "-o", "json")), &status))
	return status
}

func registrationRequests(t *testing.T, api *harness.API, cluster string) []certificatesv1.CertificateSigningRequest {
	t.Helper()
	var list certificatesv1.CertificateSigningRequestList
	harness.Must(t, api.Client.List(t.Context(), &list, client.MatchingLabels{clusterv1.ClusterNameLabelKey: cluster}))
	return list.Items
}

func registrationNamespace(name string) *corev1.Namespace {
	return &corev1.Namespace{Name: name}
}

func registrationCluster(name string) *clusterv1.ManagedCluster {
	return &clusterv1.ManagedCluster{Name: name}
}

// registrationWork returns a work with a ConfigMap named after cluster and work.
func registrationWork(cluster, name string) *workv1.ManifestWork {
	work := &workv1.ManifestWork{Namespace: cluster, Name: name}
	manifest := fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"default","name":"%s-%s"}}`, cluster, name)
	work.Spec.Workload.Manifests = []workv1.Manifest{{Raw: []byte(manifest)}}
	return work
}

func registrationWantTaints(t *testing.T, hub *harness.Hub, joiner *harness.Joiner, want ...string) {
	t.Helper()
	cluster := joiner.ManagedCluster()
	hub.WaitFor(t, cluster, func() error {
		if !slices.EqualFunc(cluster.Spec.Taints, want, func(taint clusterv1.Taint, key string) bool { return taint.Key == key && !taint.TimeAdded.IsZero() }) {
			return fmt.Errorf("want the taints %v, have %v", want, cluster.Spec.Taints)
		}
		return nil
	})
}

func registrationWantError(t *testing.T, err error, kind func(error) bool, phrases ...string) {
	t.Helper()
	if !kind(err) {
		t.Fatalf("unexpected outcome: %v", err)
	}
	harness.Must(t, harness.Contains(err.Error(), phrases...))
}

// registrationWaitRefused waits until the hub refuses the agent in that way.
func registrationWaitRefused(t *testing.T, agent *harness.Joiner, kind func(error) bool) {
	t.Helper()
	harness.Eventually(t, "the agent to be refused", func() error {
		if _, err := agent.Clientset.CoordinationV1().Leases(agent.Cluster).Get(t.Context(), agent.Lease().Name, metav1.GetOptions{}); !kind(err) {
			return fmt.Errorf("unexpected outcome: %w", err)
		}
		return nil
	})
}

// registrationWatch opens the agent's watch on its works. The function that it
// returns waits until the hub has ended it.
func registrationWatch(t *testing.T, agent *harness.Joiner) (waitEnded func()) {
	t.Helper()
	watch, err := agent.Client.Watch(t.Context(), &workv1.ManifestWorkList{}, client.InNamespace(agent.Cluster))
	harness.Must(t, err)
	t.Cleanup(watch.Stop)
	return func() {
		t.Helper()
		for limit := time.After(harness.Timeout); ; {
			select {
			case _, open := <-watch.ResultChan():
				if !open {
					return
				}
			case <-limit:
				t.Fatal("the agent's watch is still open")
			}
		}
	}
}

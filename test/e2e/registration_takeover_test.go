package e2e

import (
	"crypto/x509/pkix"
	"fmt"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestRegistrationSecondJoinerIsHeld(t *testing.T) {
	for _, kind := range []string{"manual", "automatic", "bound"} {
		t.Run(kind, func(t *testing.T) {
			hub, name := harness.SharedHub(t), harness.Name("taken")
			flags := map[string][]string{"automatic": {"--auto-approve"}, "bound": {"--auto-approve", "--cluster-name", name}}[kind]
			token := hub.AsToken(t, flags...)
			first := token.Ask(t, name)
			if kind == "manual" {
				hub.CLI(t, "accept", name)
			}
			first.WaitCertificate(t)
			first.Report(t, metav1.ConditionTrue)
			renewed := first.Renew(t)
			waitEnded := registrationWatch(t, renewed)

			// The same token and agent name: only the key differs.
			second := harness.NewJoiner(t, token, name)
			second.Agent = first.Agent
			second.File(t)
			harness.Must(t, harness.Contains(second.WaitHeld(t, "AlreadyJoined"), "accept --replace "+name))
			harness.Must(t, harness.Contains(hub.CLI(t, "status", name), second.Request.Name, "AlreadyJoined"))
			hub.CLICommand(t, "accept", name).Run(t).Fails(t, "already has an agent", "--replace")
			hub.Kubectl(t, "certificate", "approve", second.Request.Name)
			renewed = renewed.Renew(t) // The hub has looked at every request since.
			second.WaitHeld(t, "AlreadyJoined")
			harness.Eventually(t, "an event", func() error {
				return harness.Contains(hub.Kubectl(t, "get", "events", "-n", name), "SecondJoinerHeld")
			})
			exported := hub.Kubectl(t, "get", "managedcluster", name, "-o", "jsonpath={.metadata.annotations}")

			harness.Must(t, harness.Contains(hub.CLI(t, "accept", "--replace", name), "locked out"))
			second.WaitCertificate(t)
			second.Heartbeat(t, time.Now())
			waitEnded()
			// Neither old annotations nor none at all change who is enrolled.
			hub.Kubectl(t, "patch", "managedcluster", name, "--type=merge", "-p", `{"metadata":{"annotations":`+exported+`}}`)
			hub.Kubectl(t, "patch", "managedcluster", name, "--type=merge", "-p", `{"metadata":{"annotations":null}}`)
			second.Renew(t).Heartbeat(t, time.Now())
			registrationWaitRefused(t, first, apierrors.IsUnauthorized)
			registrationWaitRefused(t, renewed, apierrors.IsUnauthorized)
		})
	}
}

func TestRegistrationNoEditChangesWhoIsEnrolled(t *testing.T) {
	hub := harness.SharedHub(t)
	for name, edit := range map[string]func(cluster *unstructured.Unstructured){
		"a padded resource version": func(cluster *unstructured.Unstructured) {
			cluster.SetResourceVersion("0" + cluster.GetResourceVersion())
		},
		"a status that overflows its type": func(cluster *unstructured.Unstructured) {
			cluster.Object["status"] = map[string]any{"conditions": []any{map[string]any{"observedGeneration": 1e19}}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			agent := hub.Enroll(t, harness.Name("edited"))
			registrationWantTaints(t, hub, agent)
			cluster := &unstructured.Unstructured{}
			cluster.SetGroupVersionKind(schema.GroupVersion(clusterv1.GroupVersion).WithKind("ManagedCluster"))
			harness.Must(t, hub.Client.Get(t.Context(), client.ObjectKey{Name: agent.Cluster}, cluster))
			cluster.SetAnnotations(map[string]string{standing.EnrollmentAnnotation: "another"})
			edit(cluster)
			outcome := hub.Client.Update(t.Context(), cluster)

			stored := agent.ManagedCluster()
			harness.Must(t, hub.Get(t, stored))
			if enrolled := stored.Annotations[standing.EnrollmentAnnotation]; enrolled != string(agent.Request.UID) {
				t.Errorf("the edit (%v) enrolled %q", outcome, enrolled)
			}
		})
	}
}

func TestRegistrationSimultaneousJoinersGetOneCertificate(t *testing.T) {
	hub, name := harness.SharedHub(t), harness.Name("race")
	token := hub.AsToken(t, "--auto-approve")
	for range 4 {
		harness.NewJoiner(t, token, name).File(t)
	}
	token.Create(t, registrationCluster(name))
	harness.Eventually(t, "one winner", func() error {
		signed, held := 0, 0
		for _, request := range registrationRequests(t, hub.API, name) {
			if len(request.Status.Certificate) > 0 {
				signed++
			} else if conditions := request.Status.Conditions; len(conditions) == 1 && conditions[0].Reason == "AlreadyJoined" {
				held++
			}
		}
		if signed != 1 || held != 3 {
			return fmt.Errorf("%d signed and %d held", signed, held)
		}
		return nil
	})
}

func TestRegistrationAcceptDoesNotGuessBetweenJoiners(t *testing.T) {
	hub, name := harness.SharedHub(t), harness.Name("twins")
	token := hub.AsToken(t)
	other, wanted := token.Ask(t, name), token.Ask(t, name)
	hub.CLICommand(t, "accept", name).Run(t).Fails(t, "2 agents", other.Request.Name, wanted.Request.Name, "--request")
	hub.Kubectl(t, "certificate", "approve", other.Request.Name)
	hub.CLI(t, "accept", name, "--request", wanted.Request.Name)
	wanted.WaitCertificate(t)
	other.WaitHeld(t, "AlreadyJoined")
}

func TestRegistrationStrangersCannotStopRenewals(t *testing.T) {
	hub := harness.SharedHub(t)
	agent, token := hub.Enroll(t, harness.Name("flooded")), hub.AsToken(t)
	for range 5 {
		token.Ask(t, agent.Cluster).WaitHeld(t, "AlreadyJoined")
	}
	extra := harness.NewJoiner(t, token, agent.Cluster)
	registrationWantError(t, token.Client.Create(t.Context(), extra.NewRequest(t, extra.Subject())), apierrors.IsForbidden, "waiting already")
	renewed := agent.Renew(t)
	if seen := registrationRequests(t, agent.API, agent.Cluster); len(seen) != 1 || seen[0].Name != renewed.Request.Name {
		t.Errorf("the agent sees %d requests instead of its one renewal", len(seen))
	}
}

func TestRegistrationTokenGetsNoOtherSubject(t *testing.T) {
	hub := harness.SharedHub(t)
	joiner := harness.NewJoiner(t, hub.AsToken(t, "--auto-approve"), harness.Name("subject"))
	own, other := joiner.Subject(), harness.NewJoiner(t, nil, joiner.Cluster+"x").Subject()
	changed := func(change func(*certificatesv1.CertificateSigningRequest)) *certificatesv1.CertificateSigningRequest {
		request := joiner.NewRequest(t, own)
		change(request)
		return request
	}
	for name, request := range map[string]*certificatesv1.CertificateSigningRequest{
		"another user":          joiner.NewRequest(t, pkix.Name{CommonName: "system:admin", Organization: own.Organization}),
		"another cluster":       joiner.NewRequest(t, other),
		"another cluster's O":   joiner.NewRequest(t, pkix.Name{CommonName: own.CommonName, Organization: other.Organization}),
		"another cluster's CN":  joiner.NewRequest(t, pkix.Name{CommonName: other.CommonName, Organization: own.Organization}),
		"an extra group":        joiner.NewRequest(t, pkix.Name{CommonName: own.CommonName, Organization: append([]string{"admins"}, own.Organization...)}),
		"an alternative name":   joiner.NewRequest(t, own, "hub.example"),
		"no label":              changed(func(r *certificatesv1.CertificateSigningRequest) { r.Labels = nil }),
		"an add-on label":       changed(func(r *certificatesv1.CertificateSigningRequest) { r.Labels[addonv1alpha1.AddonLabelKey] = "x" }),
		"another signer":        changed(func(r *certificatesv1.CertificateSigningRequest) { r.Spec.SignerName = "example.com/signer" }),
		"a finalizer":           changed(func(r *certificatesv1.CertificateSigningRequest) { r.Finalizers = []string{"example.com/stay"} }),
		"the usage of a server": changed(func(r *certificatesv1.CertificateSigningRequest) { r.Spec.Usages[0] = certificatesv1.UsageServerAuth }),
	} {
		if err := joiner.Requester.Client.Create(t.Context(), request); !apierrors.IsForbidden(err) {
			t.Errorf("a request with %s: %v", name, err)
		}
	}
}

func TestRegistrationTokenAddsOnlyAPlainCluster(t *testing.T) {
	hub := harness.SharedHub(t)
	token, victim := hub.AsToken(t, "--auto-approve"), hub.Enroll(t, harness.Name("victim"))
	for name, change := range map[string]func(*clusterv1.ManagedCluster){
		"acceptance": func(c *clusterv1.ManagedCluster) { c.Spec.HubAcceptsClient = true },
		"a label":    func(c *clusterv1.ManagedCluster) { c.Labels = map[string]string{"env": "prod"} },
		"a set": func(c *clusterv1.ManagedCluster) {
			c.Labels = map[string]string{clusterv1beta2.ClusterSetLabel: "prod"}
		},
		"an annotation": func(c *clusterv1.ManagedCluster) { c.Annotations = map[string]string{"note": "x"} },
		"a taint":       func(c *clusterv1.ManagedCluster) { c.Spec.Taints = []clusterv1.Taint{{Key: "x", Effect: "NoSelect"}} },
		"a long lease":  func(c *clusterv1.ManagedCluster) { c.Spec.LeaseDurationSeconds = 1 << 30 },
		"a finalizer":   func(c *clusterv1.ManagedCluster) { c.Finalizers = []string{"example.com/stay"} },
	} {
		cluster := registrationCluster(harness.Name("plain"))
		change(cluster)
		if err := token.Client.Create(t.Context(), cluster); !apierrors.IsForbidden(err) {
			t.Errorf("a cluster with %s: %v", name, err)
		}
	}
	plain := registrationCluster(harness.Name("plain"))
	plain.Annotations = map[string]string{"agent.open-cluster-management.io/site": "a"}
	plain.Spec.ManagedClusterClientConfigs = []clusterv1.ClientConfig{{URL: "https://spoke.example"}}
	token.Create(t, plain)

	registrationWantError(t, token.Client.Update(t.Context(), plain), apierrors.IsForbidden)
	registrationWantError(t, token.Client.List(t.Context(), &clusterv1.ManagedClusterList{}), apierrors.IsForbidden)
	hub.Kubectl(t, "label", "managedcluster", victim.Cluster, "site=confidential")
	hub.WaitAvailable(t, victim.Cluster)
	const clusters = "/apis/cluster.open-cluster-management.io/v1/managedclusters"
	byName := clusters + "?fieldSelector=metadata.name=" + victim.Cluster
	for _, path := range []string{clusters + "/" + victim.Cluster, byName, byName + "&watch=true&timeoutSeconds=1"} {
		if seen := token.Kubectl(t, "get", "--raw", path); strings.Contains(seen, "confidential") || strings.Contains(seen, "Available") {
			t.Errorf("a token reads another cluster at %s: %s", path, seen)
		}
		harness.Must(t, harness.Contains(hub.Kubectl(t, "get", "--raw", path), "confidential"))
	}
	registrationWantError(t, token.Get(t, victim.Request.DeepCopy()), apierrors.IsNotFound)
	if seen := token.Kubectl(t, "get", "csr", "-o", "name"); seen != "" {
		t.Errorf("a token sees the requests of others: %s", seen)
	}
	token.Kubectl(t, "get", "configmap", "-n", "kube-public", "cluster-info")
	token.KubectlCommand(t, "get", "configmap", "-n", "default", "kube-root-ca.crt").Run(t).Fails(t, "Forbidden")
}

func TestRegistrationRefusesReservedAndTakenNames(t *testing.T) {
	hub := harness.SharedHub(t)
	token := hub.AsToken(t, "--auto-approve")
	for _, name := range []string{"default", "kube-system", "kube-public", "open-cluster-management", "open-cluster-management-hub", "managed-clusters", "work", "registration", "a.b", strings.Repeat("a", 64)} {
		for _, api := range []*harness.API{token, hub.API} {
			registrationWantError(t, api.Client.Create(t.Context(), registrationCluster(name)), apierrors.IsBadRequest, "cluster name")
		}
		hub.CLICommand(t, "token", "create", "--cluster-name", name).Run(t).Fails(t, "cluster name")
	}

	taken := hub.Namespace(t)
	hub.WaitDefaultAccount(t, taken)
	bound := hub.AsToken(t, "--auto-approve", "--cluster-name", taken)
	for _, api := range []*harness.API{token, bound} {
		registrationWantError(t, api.Client.Create(t.Context(), registrationCluster(taken)), apierrors.IsForbidden, "already has a namespace")
	}

	// A namespace that appears between the cluster and its request counts too.
	late := harness.Name("late")
	token.Create(t, registrationCluster(late))
	hub.Create(t, registrationNamespace(late))
	hub.WaitDefaultAccount(t, late)
	token.Ask(t, late).WaitHeld(t, "ApprovalPending")
}

func TestRegistrationPreparedClusterNeedsABoundToken(t *testing.T) {
	hub, cluster := harness.SharedHub(t), registrationCluster(harness.Name("prepared"))
	cluster.Labels = map[string]string{"env": "prod"}
	hub.Create(t, cluster)
	unbound := hub.AsToken(t, "--auto-approve").Ask(t, cluster.Name)
	unbound.WaitHeld(t, "ApprovalPending")

	token := hub.AsToken(t, "--auto-approve", "--cluster-name", cluster.Name)
	token.Ask(t, cluster.Name).WaitCertificate(t)
	unbound.WaitHeld(t, "AlreadyJoined")

	elsewhere := harness.NewJoiner(t, token, harness.Name("elsewhere"))
	for _, object := range []client.Object{elsewhere.ManagedCluster(), elsewhere.NewRequest(t, elsewhere.Subject())} {
		registrationWantError(t, token.Client.Create(t.Context(), object), apierrors.IsForbidden, "can only join", cluster.Name)
	}
}

package e2e

import (
	"crypto/x509/pkix"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	addonv1beta1 "open-cluster-management.io/api/addon/v1beta1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/fleet"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestRegistrationAgentReachesNothingOfAnotherCluster(t *testing.T) {
	hub, ctx := harness.SharedHub(t), t.Context()
	agent := hub.Enroll(t, harness.Name("near"))
	other := hub.Enroll(t, agent.Cluster+"-b").Renew(t)
	work := registrationWork(other.Cluster, "secret")
	hub.Create(t, work)
	touch := client.RawPatch(types.MergePatchType, []byte(`{}`))
	renewal := harness.NewJoiner(t, agent.API, other.Cluster)
	sibling := harness.NewJoiner(t, agent.API, agent.Cluster)

	for action, err := range map[string]error{
		"get its cluster":         agent.Get(t, other.ManagedCluster()),
		"list clusters":           agent.Client.List(ctx, &clusterv1.ManagedClusterList{}),
		"patch its status":        agent.Client.Status().Patch(ctx, other.ManagedCluster(), touch),
		"get its lease":           agent.Get(t, other.Lease()),
		"patch its lease":         agent.Client.Patch(ctx, other.Lease(), touch),
		"list its works":          agent.Client.List(ctx, &workv1.ManifestWorkList{}, client.InNamespace(other.Cluster)),
		"list all works":          agent.Client.List(ctx, &workv1.ManifestWorkList{}),
		"patch its work":          agent.Client.Patch(ctx, work, touch),
		"patch its work's status": agent.Client.Status().Patch(ctx, work, touch),
		"list its add-ons":        agent.Client.List(ctx, &addonv1alpha1.ManagedClusterAddOnList{}, client.InNamespace(other.Cluster)),
		"write an event there":    agent.Client.Create(ctx, &corev1.Event{Namespace: other.Cluster, Name: "x"}),
		"ask for its certificate": agent.Client.Create(ctx, renewal.NewRequest(t, renewal.Subject())),
		"certify a second agent":  agent.Client.Create(ctx, sibling.NewRequest(t, sibling.Subject())),
		"list its own secrets":    agent.Client.List(ctx, &corev1.SecretList{}, client.InNamespace(agent.Cluster)),
		"list its own leases":     agent.Client.List(ctx, &coordinationv1.LeaseList{}, client.InNamespace(agent.Cluster)),
		"create a work":           agent.Client.Create(ctx, registrationWork(agent.Cluster, "own")),
		"delete its own cluster":  agent.Client.Delete(ctx, agent.ManagedCluster()),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("%s: %v", action, err)
		}
	}
	registrationWantError(t, agent.Get(t, other.Request.DeepCopy()), apierrors.IsNotFound)
	own := agent.Renew(t).Request.Name
	if seen := agent.Kubectl(t, "get", "csr", "-o", "jsonpath={.items[*].metadata.name}"); seen != own || len(registrationRequests(t, agent.API, other.Cluster)) > 0 {
		t.Errorf("the agent sees the requests %q, but filed only %q", seen, own)
	}
}

func TestRegistrationAgentChangesOnlyItsOwnFields(t *testing.T) {
	hub, ctx := harness.SharedHub(t), t.Context()
	agent := hub.Enroll(t, harness.Name("fields"))
	registrationWantTaints(t, hub, agent)
	refused := func(what string, object client.Object, status bool, change func()) {
		t.Helper()
		harness.Must(t, agent.Get(t, object))
		change()
		var err error
		if status {
			err = agent.Client.Status().Update(ctx, object)
		} else {
			err = agent.Client.Update(ctx, object)
		}
		if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "an agent may not") {
			t.Errorf("changing %s: %v", what, err)
		}
	}

	cluster := agent.ManagedCluster()
	refused("a label", cluster, false, func() { cluster.Labels["env"] = "prod" })
	refused("annotations", cluster, false, func() { cluster.Annotations = nil })
	refused("finalizers", cluster, false, func() { cluster.Finalizers = nil })
	refused("taints", cluster, false, func() { cluster.Spec.Taints = []clusterv1.Taint{{Key: "x", Effect: "NoSelect"}} })
	refused("acceptance", cluster, false, func() { cluster.Spec.HubAcceptsClient = false })
	refused("the lease duration", cluster, false, func() { cluster.Spec.LeaseDurationSeconds = 9999 })
	refused("a condition of the hub", cluster, true, func() {
		meta.RemoveStatusCondition(&cluster.Status.Conditions, clusterv1.ManagedClusterConditionHubAccepted)
	})
	refused("managed namespaces", cluster, true, func() {
		cluster.Status.ManagedNamespaces = []clusterv1.ClusterSetManagedNamespaceConfig{{ClusterSet: "x", Name: "x"}}
	})
	agent.Update(t, cluster, func() {})
	agent.UpdateStatus(t, cluster, func() {
		cluster.Status.ClusterClaims = []clusterv1.ManagedClusterClaim{{Name: "region", Value: "north"}}
	})

	lease := agent.Lease()
	refused("the lease's finalizers", lease, false, func() { lease.Finalizers = []string{"example.com/stay"} })
	event := &corev1.Event{Namespace: agent.Cluster, Name: "note", InvolvedObject: corev1.ObjectReference{Namespace: agent.Cluster}}
	agent.Create(t, event)
	event.Finalizers = []string{"example.com/stay"}
	registrationWantError(t, agent.Client.Update(ctx, event), apierrors.IsForbidden, "an agent may not")

	work := registrationWork(agent.Cluster, "app")
	work.Finalizers = []string{"example.com/theirs"}
	hub.Create(t, work)
	refused("a work's spec", work, false, func() { work.Spec = registrationWork(agent.Cluster, "other").Spec })
	refused("a work's labels", work, false, func() { work.Labels = map[string]string{"a": "b"} })
	refused("another's finalizer", work, false, func() { work.Finalizers = nil })
	agent.Update(t, work, func() { work.Finalizers = append(work.Finalizers, workv1.ManifestWorkFinalizer) })

	// The status subresource is no way around those rules.
	for _, object := range []client.Object{cluster, work} {
		harness.Must(t, hub.Get(t, object))
		before := object.GetResourceVersion()
		patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"env":"prod"}},"spec":{"hubAcceptsClient":false,"workload":null}}`))
		if err := agent.Client.Status().Patch(ctx, object, patch); !apierrors.IsForbidden(err) && (err != nil || object.GetResourceVersion() != before) {
			t.Errorf("a status patch changed %+v: %v", object, err)
		}
	}
}

func TestRegistrationAddOnRequestsKeepTheirSubject(t *testing.T) {
	hub, ctx := harness.SharedHub(t), t.Context()
	agent := hub.Enroll(t, harness.Name("addon"))
	subject := pkix.Name{CommonName: "metrics-agent", Organization: []string{"metrics-agents"}}
	request := func(subject pkix.Name, dnsNames ...string) *certificatesv1.CertificateSigningRequest {
		csr := agent.NewRequest(t, subject, dnsNames...)
		csr.Labels[addonv1alpha1.AddonLabelKey] = "metrics"
		return csr
	}
	registrationWantError(t, agent.Client.Create(ctx, request(subject)), apierrors.IsForbidden, "has no add-on")

	addOn := &addonv1alpha1.ManagedClusterAddOn{Namespace: agent.Cluster, Name: "metrics"}
	hub.Create(t, addOn)
	hub.UpdateStatus(t, addOn, func() {
		addOn.Status.Registrations = []addonv1alpha1.RegistrationConfig{{
			SignerName: certificatesv1.KubeAPIServerClientSignerName,
			Subject:    addonv1alpha1.Subject{User: subject.CommonName, Groups: subject.Organization},
		}}
	})
	harness.Eventually(t, "the registered subject to pass", func() error {
		return agent.Client.Create(ctx, request(subject, "metrics.addon.open-cluster-management.io"))
	})
	for _, csr := range []*certificatesv1.CertificateSigningRequest{
		request(pkix.Name{CommonName: "system:admin", Organization: subject.Organization}),
		request(pkix.Name{CommonName: subject.CommonName, Organization: []string{"admins"}}),
		request(subject, "hub.example"),
		request(agent.Subject()),
	} {
		registrationWantError(t, agent.Client.Create(ctx, csr), apierrors.IsForbidden)
	}

	addOn.Status.Registrations[0].Subject.User = "system:admin"
	registrationWantError(t, agent.Client.Status().Update(ctx, addOn), apierrors.IsForbidden, "subjects")
	beta := &addonv1beta1.ManagedClusterAddOn{Namespace: agent.Cluster, Name: "metrics"}
	agent.UpdateStatus(t, beta, func() { beta.Status.Registrations[0].KubeClient.Driver = "csr" })
	beta.Status.Registrations[0].KubeClient.Subject.Groups = []string{"admins"}
	registrationWantError(t, agent.Client.Status().Update(ctx, beta), apierrors.IsForbidden, "subjects")
}

// The stock operator reports a degraded hub connection unless all of these pass.
func TestRegistrationAnswersTheStockAccessReviews(t *testing.T) {
	hub := harness.SharedHub(t)
	agent := hub.Enroll(t, harness.Name("review"))
	const clusters, works, certificates = clusterv1.GroupName, workv1.GroupName, certificatesv1.GroupName
	name := agent.Cluster
	for _, review := range []struct {
		as                                                   *harness.API
		verbs, group, resource, subresource, namespace, name string
	}{
		{agent.Requester, "create get", clusters, "managedclusters", "", "", ""},
		{agent.Requester, "create get list watch", certificates, "certificatesigningrequests", "", "", ""},
		{agent.API, "get list watch", certificates, "certificatesigningrequests", "", "", ""},
		{agent.API, "get list update watch", clusters, "managedclusters", "", "", name},
		{agent.API, "patch update", clusters, "managedclusters", "status", "", name},
		{agent.API, "renew", "register.open-cluster-management.io", "managedclusters", "clientcertificates", "", ""},
		{agent.API, "get update", "coordination.k8s.io", "leases", "", name, "managed-cluster-lease"},
		{agent.API, "create patch update", "", "events", "", name, ""},
		{agent.API, "create patch update", "events.k8s.io", "events", "", name, ""},
		{agent.API, "get list watch update", works, "manifestworks", "", name, ""},
		{agent.API, "patch update", works, "manifestworks", "status", name, ""},
	} {
		for verb := range strings.FieldsSeq(review.verbs) {
			question := &authorizationv1.SelfSubjectAccessReview{}
			question.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
				Verb: verb, Group: review.group, Resource: review.resource, Subresource: review.subresource, Namespace: review.namespace, Name: review.name,
			}
			if review.as.Create(t, question); !question.Status.Allowed {
				t.Errorf("refused: %v", question.Spec.ResourceAttributes)
			}
		}
	}
}

func TestRegistrationDenialEndsAllAccess(t *testing.T) {
	hub := harness.SharedHub(t)
	agent := hub.Enroll(t, harness.Name("denied"))
	work := registrationHeldWork(t, hub, agent, "app")
	hub.Kubectl(t, "create", "role", "extra", "-n", agent.Cluster, "--verb=list", "--resource=secrets")
	hub.Kubectl(t, "create", "rolebinding", "extra", "-n", agent.Cluster, "--role=extra", "--group="+agent.Subject().Organization[0])
	listSecrets := func() error {
		return agent.Client.List(t.Context(), &corev1.SecretList{}, client.InNamespace(agent.Cluster))
	}
	harness.Eventually(t, "the role to count", listSecrets)
	waitEnded := registrationWatch(t, agent)

	hub.CLI(t, "deny", agent.Cluster)
	waitEnded()
	for _, err := range []error{listSecrets(), agent.Get(t, work), agent.Get(t, agent.ManagedCluster()), agent.Client.Create(t.Context(), agent.NewRequest(t, agent.Subject()))} {
		registrationWantError(t, err, apierrors.IsForbidden, "does not accept this cluster")
	}
	if condition := hub.WaitCondition(t, agent.ManagedCluster(), clusterv1.ManagedClusterConditionHubAccepted, metav1.ConditionFalse); condition.Reason != "HubClusterAdminDenied" {
		t.Errorf("denied with %+v", condition)
	}
	if status := registrationStatus(t, hub, agent.Cluster); status.State != fleet.Denied || len(status.Works) != 1 {
		t.Errorf("status is %+v", status)
	}

	hub.CLI(t, "accept", agent.Cluster)
	agent.Heartbeat(t, time.Now())
	harness.Must(t, agent.Get(t, work))
}

func TestRegistrationDenialOutlastsAutomaticApproval(t *testing.T) {
	hub, name := harness.SharedHub(t), harness.Name("unwanted")
	token := hub.AsToken(t, "--auto-approve")
	token.Create(t, registrationCluster(name))
	hub.CLI(t, "deny", name)
	joiner := token.Ask(t, name)
	joiner.WaitHeld(t, "ClusterDenied")
	hub.CLI(t, "accept", name)
	joiner.WaitCertificate(t)
}

// registrationHeldWork returns a work that the agent has taken up.
func registrationHeldWork(t *testing.T, hub *harness.Hub, agent *harness.Joiner, name string) *workv1.ManifestWork {
	t.Helper()
	work := registrationWork(agent.Cluster, name)
	hub.Create(t, work)
	agent.Update(t, work, func() { work.Finalizers = []string{workv1.ManifestWorkFinalizer} })
	return work
}

package e2e

import (
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"regexp"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	addonv1beta1 "open-cluster-management.io/api/addon/v1beta1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// addOnAtOnce installs the example on clusters that have no spoke, with no waiting for turns.
func addOnAtOnce(t *testing.T, hub *harness.Hub, clusters ...string) *harness.AddOn {
	t.Helper()
	addOn := hub.ExampleAddOn(t)
	addOn.Edit(t, "maxConcurrency: 1", "maxConcurrency: 100%")
	addOn.Install(t, clusters...)
	for _, cluster := range clusters {
		addOn.WaitReason(t, cluster, "RegistrationApplied", "SetPermissionApplied")
	}
	return addOn
}

func TestAddOnAgentCannotChooseAnIdentity(t *testing.T) {
	t.Parallel()
	hub := harness.StartHub(t)
	agent := hub.Enroll(t, "own")
	hub.Enroll(t, "own2")
	addOn, other := addOnAtOnce(t, hub, "own", "own2"), addOnAtOnce(t, hub, "own2")
	subject := func(cluster, name string, extra ...string) pkix.Name {
		group := fmt.Sprintf("system:open-cluster-management:cluster:%s:addon:%s", cluster, name)
		return pkix.Name{CommonName: group + ":agent:" + name + "-agent", Organization: append([]string{group, "system:open-cluster-management:addon:" + name}, extra...)}
	}
	request := func(cluster, name string, subject pkix.Name, dnsNames ...string) *certificatesv1.CertificateSigningRequest {
		csr := agent.NewRequest(t, subject, dnsNames...)
		csr.Labels = map[string]string{"open-cluster-management.io/cluster-name": cluster, "open-cluster-management.io/addon-name": name}
		return csr
	}
	own := subject("own", addOn.Name)
	otherSigner := request("own", addOn.Name, own)
	otherSigner.Spec.SignerName = "example.com/undeclared"
	for name, csr := range map[string]*certificatesv1.CertificateSigningRequest{
		"another cluster":                 request("own2", addOn.Name, subject("own2", addOn.Name)),
		"another cluster under own label": request("own", addOn.Name, subject("own2", addOn.Name)),
		"another add-on":                  request("own", other.Name, subject("own", other.Name)),
		"another add-on under this label": request("own", addOn.Name, subject("own", other.Name)),
		"an extra group":                  request("own", addOn.Name, subject("own", addOn.Name, "admins")),
		"another cluster's group":         request("own", addOn.Name, subject("own", addOn.Name, subject("own2", addOn.Name).Organization[0])),
		"the agent's group":               request("own", addOn.Name, subject("own", addOn.Name, "system:open-cluster-management:own")),
		"another DNS name":                request("own", addOn.Name, own, "hub.example.com"),
		"another signer":                  otherSigner,
	} {
		if err := agent.Client.Create(t.Context(), csr); !apierrors.IsForbidden(err) {
			t.Errorf("a request for %s: %v", name, err)
		}
	}
	granted := request("own", addOn.Name, own)
	harness.Eventually(t, "the registered subject to pass", func() error { return agent.Client.Create(t.Context(), granted) })
	hub.WaitFor(t, granted, func() error { return harness.Contains(string(granted.Status.Certificate), "CERTIFICATE") })

	patch := func(object client.Object, status string) error {
		return agent.Client.Status().Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(`{"status":`+status+`}`)))
	}
	const hubSigner = `{"registrations":[{"signerName":"kubernetes.io/kube-apiserver-client","subject":%s}]}`
	for _, status := range []string{
		fmt.Sprintf(hubSigner, `{"user":"admin"}`),
		fmt.Sprintf(hubSigner, `{}`),
		fmt.Sprintf(hubSigner, `{"user":"system:serviceaccount:own2:`+addOn.Name+`-agent"}`),
		fmt.Sprintf(hubSigner, `{"user":"system:serviceaccount:own:`+addOn.Name+`-agent","groups":["admins"]}`),
		`{"configReferences":[{"group":"addon.open-cluster-management.io","resource":"addontemplates","name":"x","desiredConfig":{"name":"` + other.Name + `"}}]}`,
		`{"namespace":"kube-system"}`, `{"kubeClientDriver":"other"}`, `{"conditions":null}`,
	} {
		if err := patch(addOn.On("own"), status); !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) {
			t.Errorf("the status %s: %v", status, err)
		}
	}
	beta := &addonv1beta1.ManagedClusterAddOn{ObjectMeta: addOn.On("own").ObjectMeta}
	const betaSigner = `{"registrations":[{"type":"kubeClient","kubeClient":{"driver":"token","subject":{"user":%q}}}]}`
	harness.Must(t, harness.Refused(patch(beta, fmt.Sprintf(betaSigner, "admin")), apierrors.IsForbidden))
	account := "system:serviceaccount:own:" + addOn.Name + "-agent"
	harness.Must(t, patch(beta, fmt.Sprintf(betaSigner, account)))
	addOn.WaitReason(t, "own", "TokenInfrastructureReady", "TokenInfrastructureReady")
	harness.Must(t, harness.Refused(agent.Client.Create(t.Context(), request("own", addOn.Name, pkix.Name{CommonName: account})), apierrors.IsForbidden))
	harness.Eventually(t, "the right to the account's tokens", func() error {
		return agent.KubectlCommand(t, "create", "token", "-n", "own", addOn.Name+"-agent").Run(t).Err()
	})
	hub.Create(t, &corev1.ServiceAccount{Namespace: "own", Name: "deploy-agent"})
	agent.KubectlCommand(t, "create", "token", "-n", "own", "deploy-agent").Run(t).Fails(t, "forbidden")
}

func TestAddOnIsNotUninstalledByMistake(t *testing.T) {
	t.Parallel()
	hub := harness.StartHub(t)
	agents := map[string]*harness.Joiner{}
	for _, name := range []string{"a", "b", "c", "d", "by-hand"} {
		agents[name] = hub.Enroll(t, name)
	}
	addOn := addOnAtOnce(t, hub, "a", "b", "c")
	hub.Create(t, addOn.On("by-hand"))
	addOn.WaitReason(t, "by-hand", "RegistrationApplied", "SetPermissionApplied")
	stays := func(why string, clusters ...string) {
		t.Helper()
		harness.Consistently(t, 2500*time.Millisecond, why, func() (err error) {
			for _, cluster := range append(clusters, "by-hand") {
				work := &workv1.ManifestWork{Namespace: cluster, Name: "addon-" + addOn.Name + "-deploy-0"}
				err = errors.Join(err, hub.Get(t, addOn.On(cluster)), hub.Get(t, work))
			}
			return err
		})
	}

	hub.Kubectl(t, "delete", "placement", "-n", "default", addOn.Name)
	addOnProgression(t, hub, addOn, "Stalled", "PlacementMissing")
	stays("a missing Placement", "a", "b", "c")
	addOn.Install(t)
	hub.Kubectl(t, "delete", "addontemplate", addOn.Name)
	harness.Must(t, harness.Contains(addOnProgression(t, hub, addOn, "Stalled", "ClustersBlocked"), "AddOnTemplate "+addOn.Name+" does not exist"))
	addOn.Edit(t, "{{GREETING}}", "{{GREETING")
	addOn.Install(t)
	harness.Must(t, harness.Contains(addOn.WaitReason(t, "a", "Progressing", "Failed").Message, "no closing }}"))
	agents["a"].Report(t, metav1.ConditionUnknown)
	stays("a broken template and a partition", "a", "b", "c")
	addOn.WaitReason(t, "a", "Available", meta.FindStatusCondition(addOnCluster(t, hub, agents["a"]), "ManagedClusterConditionAvailable").Reason)
	agents["a"].Report(t, metav1.ConditionTrue)
	addOn.Edit(t, "{{GREETING", "{{GREETING}}")
	addOn.Install(t)

	hub.Kubectl(t, "label", "managedcluster", "c", addOn.Name+"-")
	hub.WaitGone(t, addOn.On("c"))

	// A cluster that the same change adds does not make the removal a small one.
	hub.Kubectl(t, "label", "managedcluster", "d", "typo=yes")
	addOn.Edit(t, "matchLabels: {"+addOn.Name+": enabled}", `matchLabels: {typo: "yes"}`)
	addOn.Install(t)
	addOnProgression(t, hub, addOn, "Stalled", "RemovalHeld")
	hub.WaitFor(t, addOn.On("d"))
	hub.Restart(t)
	stays("a held removal", "a", "b")
	confirmation := regexp.MustCompile(`\S+/confirm-removal=\w+`).FindString(hub.CLI(t, "status"))
	hub.Kubectl(t, "annotate", "clustermanagementaddon", addOn.Name, confirmation)
	hub.WaitGone(t, addOn.On("a"))
	hub.WaitGone(t, addOn.On("b"))
	harness.Must(t, hub.Get(t, addOn.On("by-hand")))

	addOn.Edit(t, "progressDeadline: 10m", "minSuccessTime: 1d")
	hub.KubectlCommand(t, "apply", "-f", "-").WithStdin(addOn.Manifests).Run(t).Fails(t, "1d")
}

func addOnCluster(t *testing.T, hub *harness.Hub, agent *harness.Joiner) []metav1.Condition {
	cluster := agent.ManagedCluster()
	harness.Must(t, hub.Get(t, cluster))
	return cluster.Status.Conditions
}

// The test plays the add-on's manager, as one built on OCM's framework acts.
func TestAddOnWithAManagerOfItsOwn(t *testing.T) {
	t.Parallel()
	hub, spoke := harness.StartHub(t), harness.SharedSpoke(t, 0)
	agent := hub.Join(t, spoke, "edge")
	addOn := hub.ExampleAddOn(t)
	settings := addonv1alpha1.ConfigGroupResource{Resource: "configmaps"}
	definition, installed := addOn.Definition(), addOn.On("edge")
	definition.Spec.SupportedConfigs = []addonv1alpha1.ConfigMeta{{ConfigGroupResource: settings, DefaultConfig: &addonv1alpha1.ConfigReferent{Namespace: "default", Name: "settings"}}}
	definition.Spec.InstallStrategy.Type = addonv1alpha1.AddonInstallStrategyManual
	hub.Create(t, definition, installed)
	spoke.Create(t, &corev1.Namespace{Name: addOn.Name})
	addOn.WaitReason(t, "edge", "Progressing", "WaitingForManifestApplied")
	hub.WaitFor(t, definition, func() error {
		return harness.Contains(fmt.Sprint(definition.Status.DefaultConfigReferences), "configmaps")
	})
	hub.UpdateStatus(t, definition, func() { definition.Status.DefaultConfigReferences[0].DesiredConfig.SpecHash = "abc" })
	hub.UpdateStatus(t, installed, func() {
		installed.Status.Namespace = addOn.Name
		installed.Status.Registrations = []addonv1alpha1.RegistrationConfig{{SignerName: certificatesv1.KubeAPIServerClientSignerName}}
		meta.SetStatusCondition(&installed.Status.Conditions, metav1.Condition{Type: "ManifestApplied", Status: metav1.ConditionTrue, Reason: "AddonManifestApplied"})
	})
	if !metav1.IsControlledBy(installed, definition) {
		t.Errorf("the owners are %v", installed.OwnerReferences)
	}
	hub.Apply(t, fmt.Sprintf(`
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  namespace: edge
  name: addon-%[1]s-deploy-0
  labels: {open-cluster-management.io/addon-name: %[1]s}
  annotations: {open-cluster-management.io/config-spec-hash: '{"configmaps/default/settings":"abc"}'}
spec: {workload: {manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %[1]s, name: part}}]}}
`, addOn.Name))
	addOn.WaitReason(t, "edge", "Progressing", "Completed")

	// The hub signs what the manager approves, and approves nothing itself.
	var request string
	harness.Eventually(t, "the agent asks", func() error {
		request = hub.Kubectl(t, "get", "csr", "-l", "open-cluster-management.io/addon-name", "-o", "name")
		return harness.Contains(request, "addon-edge-")
	})
	harness.Consistently(t, time.Second, "the request waits", func() error { return harness.Refused(spoke.Get(t, addOn.Secret()), apierrors.IsNotFound) })
	hub.Kubectl(t, "certificate", "approve", request)
	spoke.WaitFor(t, addOn.Secret())

	lease := &coordinationv1.Lease{Namespace: addOn.Name, Name: addOn.Name}
	addOn.WaitReason(t, "edge", "Available", "ManagedClusterAddOnLeaseNotFound")
	lease.Spec.RenewTime = new(metav1.NowMicro())
	spoke.Create(t, lease)
	addOn.WaitReason(t, "edge", "Available", "ManagedClusterAddOnLeaseUpdated")
	spoke.Update(t, lease, func() { lease.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Add(-298 * time.Second))) })
	addOn.WaitReason(t, "edge", "Available", "ManagedClusterAddOnLeaseUpdateStopped")

	agent.Stop(t)
	harness.Must(t, hub.Client.Delete(t.Context(), installed))
	agent.Start(t)
	spoke.WaitGone(t, addOn.Secret())
}

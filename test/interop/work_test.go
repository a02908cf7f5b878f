//go:build interop

package interop

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// workSample uses every update strategy, orphaning, feedback and rules.
const workSample = `
deleteOption:
  propagationPolicy: SelectivelyOrphan
  selectivelyOrphans: {orphaningRules: [{group: "", resource: configmaps, namespace: $NS, name: orphan}]}
manifestConfigs:
- resourceIdentifier: {resource: configmaps, namespace: $NS, name: server-side}
  updateStrategy:
    type: ServerSideApply
    serverSideApply: {ignoreFields: [{condition: OnSpokeChange, jsonPaths: [.data.local]}]}
- resourceIdentifier: {resource: configmaps, namespace: $NS, name: once}
  updateStrategy: {type: CreateOnly}
- resourceIdentifier: {resource: namespaces, name: $NS}
  updateStrategy: {type: ReadOnly}
  feedbackRules: [{type: JSONPaths, jsonPaths: [{name: phase, path: .status.phase}]}]
  conditionRules: [{condition: Active, type: CEL, celExpressions: ['object.status.phase == "Active"']}]
- resourceIdentifier: {group: apps, resource: deployments, namespace: "*", name: "w*"}
  feedbackRules: [{type: WellKnownStatus}]
workload:
  manifests:
  - {apiVersion: v1, kind: Namespace, metadata: {name: $NS}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {namespace: $NS, name: plain}, data: {version: $VERSION}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {namespace: $NS, name: server-side}, data: {local: hub}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {namespace: $NS, name: once}, data: {version: $VERSION}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {namespace: $NS, name: orphan}}
  - {apiVersion: v1, kind: Secret, metadata: {namespace: $NS, name: secret}, stringData: {version: $VERSION}}
  - {apiVersion: v1, kind: Service, metadata: {namespace: $NS, name: web}, spec: {ports: [{port: 80}]}}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {namespace: $NS, name: web}
    spec:
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}
`

// sampleWork is workSample on one hub and one spoke.
type sampleWork struct {
	*workv1.ManifestWork
	hub       *harness.API
	spoke     *harness.Spoke
	namespace string
}

func newSampleWork(t *testing.T, hub *harness.API, spoke *harness.Spoke, cluster string) *sampleWork {
	w := &sampleWork{hub: hub, spoke: spoke, namespace: spoke.Namespace(t)}
	w.ManifestWork = &workv1.ManifestWork{Namespace: cluster, Name: harness.Name("sample")}
	spoke.RunPods(t, w.namespace, harness.AllPods(harness.PodReady))
	w.setSpec(t, "v1")
	hub.Create(t, w.ManifestWork)
	w.expectVersion(t, "v1")
	return w
}

func (w *sampleWork) setSpec(t *testing.T, version string) {
	w.Spec = workv1.ManifestWorkSpec{}
	harness.Must(t, yaml.UnmarshalStrict([]byte(strings.NewReplacer("$NS", w.namespace, "$VERSION", version).Replace(workSample)), &w.Spec))
}

func (w *sampleWork) update(t *testing.T, version string) {
	t.Helper()
	w.hub.Update(t, w.ManifestWork, func() { w.setSpec(t, version) })
	w.expectVersion(t, version)
}

func (w *sampleWork) configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Namespace: w.namespace, Name: name}
}

func (w *sampleWork) expectData(t *testing.T, name, data string) {
	t.Helper()
	configMap := w.configMap(name)
	w.spoke.WaitFor(t, configMap, func() error { return harness.Contains(fmt.Sprint(configMap.Data), data) })
}

func (w *sampleWork) expectVersion(t *testing.T, version string) {
	t.Helper()
	for _, conditionType := range []string{"Applied", "Available", "Active"} {
		w.hub.WaitCondition(t, w.ManifestWork, conditionType, metav1.ConditionTrue)
	}
	w.hub.WaitFor(t, w.ManifestWork, func() error { return harness.Contains(w.report(), "ReadyReplicas", "AvailableReplicas") })
	w.expectData(t, "plain", version)
	w.expectData(t, "once", "v1")
}

// report renders the part of the status that OCM defines.
func (w *sampleWork) report() string {
	describe := func(conditions []metav1.Condition) (text string) {
		for _, conditionType := range []string{"Applied", "Available", "StatusFeedbackSynced", "Active"} {
			if c := meta.FindStatusCondition(conditions, conditionType); c != nil {
				text += fmt.Sprintf(" %s=%s/%s/%t", c.Type, c.Status, c.Reason, c.ObservedGeneration == w.Generation)
			}
		}
		return text
	}
	text := describe(w.Status.Conditions)
	for _, manifest := range w.Status.ResourceStatus.Manifests {
		values, _ := yaml.Marshal(manifest.StatusFeedbacks) // API types encode
		text += fmt.Sprintf("\n%v%s %s", manifest.ResourceMeta, describe(manifest.Conditions), values)
	}
	return text
}

func (w *sampleWork) objects() []client.Object {
	named := func(name string) metav1.ObjectMeta { return w.configMap(name).ObjectMeta }
	return []client.Object{
		w.configMap("orphan"), w.configMap("plain"), w.configMap("server-side"), w.configMap("once"),
		&corev1.Secret{ObjectMeta: named("secret")}, &corev1.Service{ObjectMeta: named("web")}, &appsv1.Deployment{ObjectMeta: named("web")},
		&rbacv1.ClusterRole{Name: w.namespace},
	}
}

// identities returns the UIDs of the objects, each with those of its owners.
func (w *sampleWork) identities(t *testing.T) map[types.UID]string {
	t.Helper()
	identities := map[types.UID]string{}
	for _, object := range w.objects() {
		harness.Must(t, w.spoke.Get(t, object))
		identities[object.GetUID()] = fmt.Sprint(object.GetName(), object.GetOwnerReferences())
	}
	return identities
}

// remove deletes the work, and requires that only the orphan stays.
func (w *sampleWork) remove(t *testing.T) {
	t.Helper()
	harness.Must(t, w.hub.Client.Delete(t.Context(), w.ManifestWork))
	w.hub.WaitGone(t, w.ManifestWork)
	for _, object := range w.objects()[1:] {
		w.spoke.WaitGone(t, object)
	}
	harness.Must(t, w.spoke.Get(t, w.configMap("orphan")))
}

func TestAgentsTakeOverEachOthersWorks(t *testing.T) {
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("swap")
	bootstrap := hub.As(t, clientcmdapi.AuthInfo{Token: hub.Token(t, "--auto-approve")}).Kubeconfig
	stock := startStockAgent(t, spoke, name, bootstrap, "--status-sync-interval", "1s")
	hub.WaitAvailable(t, name)
	first := newSampleWork(t, hub.API, spoke, name)
	identities, stockReport := first.identities(t), first.report()
	local := first.configMap("server-side")
	spoke.Update(t, local, func() { local.Data["local"] = "spoke" })
	same := func(w *sampleWork, want map[types.UID]string) {
		t.Helper()
		if got := w.identities(t); !maps.Equal(got, want) {
			t.Fatalf("the objects are %v, and were %v", got, want)
		}
		first.expectData(t, "server-side", "spoke")
	}

	stock.Kill(t)
	ours := harness.CLI(t, "agent", "--spoke-kubeconfig", spoke.Kubeconfig, "--hub-kubeconfig-secret", stock.Secret).Start(t, "our agent")
	hub.WaitCondition(t, first.ManifestWork, "Ready", metav1.ConditionTrue)
	if report := first.report(); report != stockReport {
		t.Errorf("our agent reports:\n%s\nand OCM's:\n%s", report, stockReport)
	}
	first.update(t, "v2")
	same(first, identities)
	second, gone := newSampleWork(t, hub.API, spoke, name), newSampleWork(t, hub.API, spoke, name)
	secondIdentities := second.identities(t)

	ours.Stop(t)
	stock.Start(t)
	first.update(t, "v3")
	second.update(t, "v3")
	same(first, identities)
	same(second, secondIdentities)
	gone.remove(t)

	// Our agent's stored state is now out of date, and must bring nothing back.
	stock.Kill(t)
	ours.Start(t)
	first.update(t, "v4")
	same(first, identities)
	first.remove(t)
	second.remove(t)
	if err := spoke.Get(t, gone.configMap("plain")); err == nil {
		t.Error("a deleted work came back")
	}
	if cluster := hub.WaitAvailable(t, name); meta.IsStatusConditionTrue(cluster.Status.Conditions, "WorksRetained") {
		t.Errorf("works are retained: %v", cluster.Status.Conditions)
	}
}

func TestOurAgentDeliversForTheStockHub(t *testing.T) {
	hub, bootstrap := stockHub(t)
	spoke, name := harness.SharedSpoke(t, 0), harness.Name("ours")
	agent := harness.StartAgent(t, spoke, name, "--bootstrap-kubeconfig", bootstrap)
	clusteradmAccept(t, hub, name)
	cluster := hub.WaitAvailable(t, name)
	w := newSampleWork(t, hub, spoke, name)
	w.update(t, "v2")
	hub.WaitCondition(t, w.ManifestWork, "Ready", metav1.ConditionTrue)

	harness.Must(t, spoke.Client.Delete(t.Context(), w.configMap("plain")))
	w.expectData(t, "plain", "v2")
	harness.Must(t, harness.Contains(hub.WaitCondition(t, w.ManifestWork, "Drifted", metav1.ConditionFalse).Message, "was deleted"))
	w.remove(t)

	// Retention and prune need nothing of the hub but its API.
	lost := newSampleWork(t, hub, spoke, name)
	agent.Stop(t)
	hub.Update(t, lost.ManifestWork, func() { lost.Finalizers = nil })
	harness.Must(t, hub.Client.Delete(t.Context(), lost.ManifestWork))
	agent.Start(t)
	harness.Must(t, harness.Contains(hub.WaitCondition(t, cluster, "WorksRetained", metav1.ConditionTrue).Message, lost.Name))
	lost.expectData(t, "plain", "v1")
	hub.CLI(t, "prune", name, "--yes")
	if slices.ContainsFunc(lost.objects()[1:], func(object client.Object) bool { return spoke.Get(t, object) == nil }) {
		t.Error("an object of the pruned work is left")
	}
	harness.Must(t, hub.Client.Delete(t.Context(), cluster))
}

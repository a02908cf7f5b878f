package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

const (
	workTrue  = metav1.ConditionTrue
	workFalse = metav1.ConditionFalse
)

// workSite is a joined cluster, and a namespace on it for one test.
type workSite struct {
	hub       *harness.Hub
	spoke     *harness.Spoke
	agent     *harness.Agent
	namespace string
}

func newWorkSite(t *testing.T, hub *harness.Hub, agentFlags ...string) *workSite {
	t.Helper()
	spoke := harness.SharedSpoke(t, 0)
	return &workSite{hub: hub, spoke: spoke, agent: hub.Join(t, spoke, harness.Name("c"), agentFlags...), namespace: spoke.Namespace(t)}
}

// run gives a subtest the same cluster and a namespace of its own.
func (s *workSite) run(t *testing.T, name string, test func(*testing.T, *workSite)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, &workSite{hub: s.hub, spoke: s.spoke, agent: s.agent, namespace: s.spoke.Namespace(t)})
	})
}

// decode reads YAML in which $NS stands for the site's namespace.
func (s *workSite) decode(t *testing.T, text string, into any) {
	t.Helper()
	harness.Must(t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "$NS", s.namespace)), into))
}

// spec builds a work's spec from YAML: its options, and each manifest.
func (s *workSite) spec(t *testing.T, options string, manifests ...string) workv1.ManifestWorkSpec {
	t.Helper()
	var spec workv1.ManifestWorkSpec
	s.decode(t, options, &spec)
	for _, manifest := range manifests {
		var raw runtime.RawExtension
		s.decode(t, manifest, &raw)
		spec.Workload.Manifests = append(spec.Workload.Manifests, workv1.Manifest{RawExtension: raw})
	}
	return spec
}

func (s *workSite) work(t *testing.T, options string, manifests ...string) *workv1.ManifestWork {
	t.Helper()
	return &workv1.ManifestWork{Namespace: s.agent.Cluster, Name: harness.Name("w"), Spec: s.spec(t, options, manifests...)}
}

// send creates a work and does not wait.
func (s *workSite) send(t *testing.T, options string, manifests ...string) *workv1.ManifestWork {
	t.Helper()
	work := s.work(t, options, manifests...)
	s.hub.Create(t, work)
	return work
}

// deliver creates a work and waits until it is applied.
func (s *workSite) deliver(t *testing.T, options string, manifests ...string) *workv1.ManifestWork {
	t.Helper()
	work := s.send(t, options, manifests...)
	s.expect(t, work, workv1.WorkApplied, workTrue)
	return work
}

// edit replaces a work's spec and does not wait.
func (s *workSite) edit(t *testing.T, work *workv1.ManifestWork, options string, manifests ...string) {
	t.Helper()
	s.hub.Update(t, work, func() { work.Spec = s.spec(t, options, manifests...) })
}

// change replaces a work's spec and waits until that is applied.
func (s *workSite) change(t *testing.T, work *workv1.ManifestWork, options string, manifests ...string) {
	t.Helper()
	s.edit(t, work, options, manifests...)
	s.expect(t, work, workv1.WorkApplied, workTrue)
}

// remove deletes a work and waits until it is gone.
func (s *workSite) remove(t *testing.T, work *workv1.ManifestWork) {
	t.Helper()
	harness.Must(t, s.hub.Client.Delete(t.Context(), work))
	s.hub.WaitGone(t, work)
}

func workCheck(conditions []metav1.Condition, generation int64, conditionType string, status metav1.ConditionStatus, phrases []string) error {
	c := meta.FindStatusCondition(conditions, conditionType)
	if c == nil || c.Status != status || c.ObservedGeneration != 0 && c.ObservedGeneration != generation {
		return fmt.Errorf("want %s=%s at generation %d, have %v", conditionType, status, generation, conditions)
	}
	return harness.Contains(c.Reason+": "+c.Message, phrases...)
}

// expect waits for a condition whose reason and message hold the phrases.
func (s *workSite) expect(t *testing.T, work *workv1.ManifestWork, conditionType string, status metav1.ConditionStatus, phrases ...string) {
	t.Helper()
	s.hub.WaitFor(t, work, func() error {
		return workCheck(work.Status.Conditions, work.Generation, conditionType, status, phrases)
	})
}

// expectManifest is expect for the manifest at an index of the spec.
func (s *workSite) expectManifest(t *testing.T, work *workv1.ManifestWork, ordinal int, conditionType string, status metav1.ConditionStatus, phrases ...string) {
	t.Helper()
	s.hub.WaitFor(t, work, func() error {
		manifests := work.Status.ResourceStatus.Manifests
		if len(manifests) <= ordinal || int(manifests[ordinal].ResourceMeta.Ordinal) != ordinal {
			return fmt.Errorf("no status for manifest %d in %v", ordinal, manifests)
		}
		return workCheck(manifests[ordinal].Conditions, work.Generation, conditionType, status, phrases)
	})
}

// expectNo waits until the work lacks a condition.
func (s *workSite) expectNo(t *testing.T, work *workv1.ManifestWork, conditionType string) {
	t.Helper()
	s.hub.WaitFor(t, work, func() error {
		if c := meta.FindStatusCondition(work.Status.Conditions, conditionType); c != nil {
			return fmt.Errorf("the work still has %v", c)
		}
		return nil
	})
}

func (s *workSite) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.namespace, Name: name}
}

func (s *workSite) configMap(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: s.named(name)}
}

// expectData waits until a ConfigMap has exactly the data, given as YAML.
func (s *workSite) expectData(t *testing.T, name, data string) *corev1.ConfigMap {
	t.Helper()
	var want map[string]string
	s.decode(t, data, &want)
	configMap := s.configMap(name)
	s.spoke.WaitFor(t, configMap, func() error {
		if !maps.Equal(configMap.Data, want) {
			return fmt.Errorf("data is %v, want %v", configMap.Data, want)
		}
		return nil
	})
	return configMap
}

func (s *workSite) setData(t *testing.T, name, key, value string) {
	t.Helper()
	configMap := s.configMap(name)
	s.spoke.Update(t, configMap, func() { configMap.Data[key] = value })
}

// absent requires that an object does not exist now.
func (s *workSite) absent(t *testing.T, object client.Object) {
	t.Helper()
	if err := s.spoke.Get(t, object); err == nil || client.IgnoreNotFound(err) != nil {
		t.Fatalf("%T %s should not exist, but reading it gave: %v", object, object.GetName(), err)
	}
}

// same requires that an object still exists with its UID, and reads it afresh.
func (s *workSite) same(t *testing.T, object client.Object) {
	t.Helper()
	uid := object.GetUID()
	harness.Must(t, s.spoke.Get(t, object))
	if uid == "" || object.GetUID() != uid || object.GetDeletionTimestamp() != nil {
		t.Fatalf("%T %s was %q and is %q, deleted at %v", object, object.GetName(), uid, object.GetUID(), object.GetDeletionTimestamp())
	}
}

// left requires that an object has outlived its works, with no trace of them.
func (s *workSite) left(t *testing.T, object client.Object) {
	t.Helper()
	s.same(t, object)
	if len(object.GetOwnerReferences())+len(object.GetAnnotations()) > 0 {
		t.Fatalf("%s keeps the owners %v and the annotations %v", object.GetName(), object.GetOwnerReferences(), object.GetAnnotations())
	}
}

// appliedWork returns nil if the work has none on the spoke.
func (s *workSite) appliedWork(t *testing.T, work *workv1.ManifestWork) *workv1.AppliedManifestWork {
	t.Helper()
	var list workv1.AppliedManifestWorkList
	harness.Must(t, s.spoke.Client.List(t.Context(), &list))
	for _, applied := range list.Items {
		if applied.Spec.ManifestWorkName == work.Name {
			return &applied
		}
	}
	return nil
}

func workConfigMap(name, data string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $NS, name: %s}, data: %s}`, name, data)
}

// workDeployment takes more fields of the spec, each followed by a comma.
func workDeployment(image, more string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: $NS, name: web}, spec: {%s selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: %q, resources: {limits: {cpu: "0.5"}}}]}}}}`, more, image)
}

func workJob(name, more string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {namespace: $NS, name: %s}, spec: {%s backoffLimit: 0,
  template: {spec: {restartPolicy: Never, containers: [{name: task, image: task}]}}}}`, name, more)
}

// workOptions returns one manifestConfigs entry for all objects of a resource,
// such as "deployments.apps".
func workOptions(resource, settings string) string {
	resource, group, _ := strings.Cut(resource, ".")
	return fmt.Sprintf("manifestConfigs: [{resourceIdentifier: {group: %q, resource: %s, namespace: '*', name: '*'}, %s}]\n", group, resource, settings)
}

func workEqual[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s is %v, want %v", what, got, want)
	}
	return nil
}

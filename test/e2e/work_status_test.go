package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// workQuiet is how long a test watches for a write that must not come.
const workQuiet = 2 * time.Second

// expectValues waits for a manifest's feedback, written as name=Type:value.
func (s *workSite) expectValues(t *testing.T, work *workv1.ManifestWork, ordinal int, want string) {
	t.Helper()
	s.hub.WaitFor(t, work, func() error {
		if len(work.Status.ResourceStatus.Manifests) <= ordinal {
			return errors.New("no status yet")
		}
		var values []string
		for _, value := range work.Status.ResourceStatus.Manifests[ordinal].StatusFeedbacks.Values {
			var fields map[string]any
			encoded, err := json.Marshal(value.Value)
			harness.Must(t, errors.Join(err, json.Unmarshal(encoded, &fields)))
			kind := string(value.Value.Type)
			values = append(values, fmt.Sprintf("%s=%s:%v", value.Name, kind, fields[strings.ToLower(kind[:1])+kind[1:]]))
		}
		return workEqual("feedback", strings.Join(values, " "), want)
	})
}

// countWrites returns a function that counts the changes to a work up to the
// version that work then holds. The work need not exist yet.
func (s *workSite) countWrites(t *testing.T, work *workv1.ManifestWork) func() int {
	t.Helper()
	watcher, err := s.hub.Client.Watch(t.Context(), &workv1.ManifestWorkList{}, client.InNamespace(work.Namespace), client.MatchingFields{"metadata.name": work.Name})
	harness.Must(t, err)
	t.Cleanup(watcher.Stop)
	return func() (writes int) {
		for event := range watcher.ResultChan() {
			if event.Type == watch.Modified {
				writes++
			}
			if event.Object.(client.Object).GetResourceVersion() == work.ResourceVersion {
				break
			}
		}
		return writes
	}
}

func (s *workSite) unchanged(t *testing.T, api *harness.API, object client.Object) {
	t.Helper()
	version := object.GetResourceVersion()
	harness.Consistently(t, workQuiet, "no write", func() error {
		return errors.Join(api.Get(t, object), workEqual("version", object.GetResourceVersion(), version))
	})
}

// setContainer stands in for the kubelet of the first pod that runs an image.
func (s *workSite) setContainer(t *testing.T, image string, status corev1.ContainerStatus) {
	t.Helper()
	harness.Eventually(t, "a pod of "+image, func() error {
		var pods corev1.PodList
		harness.Must(t, s.spoke.Client.List(t.Context(), &pods, client.InNamespace(s.namespace)))
		for _, pod := range pods.Items {
			if status.Name = pod.Spec.Containers[0].Name; pod.Spec.Containers[0].Image == image {
				pod.Status.ContainerStatuses = []corev1.ContainerStatus{status}
				return s.spoke.Client.Status().Update(t.Context(), &pod)
			}
		}
		return errors.New("there is none")
	})
}

func TestWorkStatus(t *testing.T) {
	site := newWorkSite(t, harness.SharedHub(t))

	site.run(t, "a healthy work costs two writes", func(t *testing.T, s *workSite) {
		work := s.work(t, "", workConfigMap("c", "{a: b}"))
		writes := s.countWrites(t, work)
		s.hub.Create(t, work)
		s.expect(t, work, "Ready", workTrue)
		s.setData(t, "c", "unrelated", "x")
		s.unchanged(t, s.hub.API, work)
		harness.Must(t, workEqual("writes", writes(), 2))
	})

	site.run(t, "readiness down to the pod", func(t *testing.T, s *workSite) {
		options := workOptions("deployments.apps", "feedbackRules: [{type: WellKnownStatus}]")
		work := s.deliver(t, options, workDeployment("web:typo", "replicas: 2,"))
		s.expect(t, work, "Available", workTrue)
		s.expect(t, work, "Progressing", workTrue, "Available: 0/2")
		s.expect(t, work, "Degraded", workFalse)

		s.setContainer(t, "web:typo", corev1.ContainerStatus{State: corev1.ContainerState{
			Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff", Message: "no such tag"}}})
		s.expect(t, work, "Degraded", workTrue, "Deployment "+s.namespace+"/web", "pod web-", "ImagePullBackOff: no such tag")
		s.setContainer(t, "web:typo", corev1.ContainerStatus{
			State:                corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
			LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 3, Message: "cannot open config"}}})
		s.expect(t, work, "Ready", workFalse, "exit code 3", "cannot open config")
		harness.Must(t, harness.Contains(s.hub.CLICommand(t, "status", s.agent.Cluster).Run(t).Stdout, "cannot open config"))

		// The broken pod stays until the new ones are ready, and is not their fault.
		s.change(t, work, options, workDeployment("web:1", "replicas: 2,"))
		s.expect(t, work, "Progressing", workTrue, "Updated: 1/2")
		s.expect(t, work, "Degraded", workFalse)
		s.spoke.RunPods(t, s.namespace, harness.AllPods(harness.PodReady))
		s.expect(t, work, "Progressing", workFalse)
		s.expect(t, work, "Ready", workTrue)
		s.expectValues(t, work, 0, "ReadyReplicas=Integer:2 Replicas=Integer:2 AvailableReplicas=Integer:2")
	})

	site.run(t, "other workloads", func(t *testing.T, s *workSite) {
		as := func(kind string) string {
			return strings.NewReplacer("Deployment", kind, "app: web", "app: "+kind).Replace(workDeployment("web:"+kind, ""))
		}
		work := s.deliver(t, workOptions("daemonsets.apps", "feedbackRules: [{type: WellKnownStatus}]"), as("StatefulSet"), as("DaemonSet"), workJob("task", ""))
		broken := corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CreateContainerConfigError"}}}
		s.setContainer(t, "web:StatefulSet", broken)
		s.setContainer(t, "task", broken)
		s.expectManifest(t, work, 0, "Degraded", workTrue, "pod web-0", "CreateContainerConfigError")
		s.expectManifest(t, work, 2, "Degraded", workTrue, "CreateContainerConfigError")
		s.expectValues(t, work, 1, "NumberReady=Integer:0 DesiredNumberScheduled=Integer:0")
	})

	site.run(t, "JSONPath feedback", func(t *testing.T, s *workSite) {
		work := s.deliver(t, workOptions("services", `feedbackRules: [{type: JSONPaths, jsonPaths: [
  {name: port, path: '.spec.ports[?(@.name=="a")].port'}, {name: type, path: .spec.type}, {name: early, path: .spec.publishNotReadyAddresses},
  {name: all, path: '.spec.ports[*].port'}, {name: selector, path: .spec.selector}, {name: typo, path: .spec.tpye}]}]`),
			`{apiVersion: v1, kind: Service, metadata: {namespace: $NS, name: s}, spec: {publishNotReadyAddresses: true, selector: {a: b}, ports: [{name: a, port: 1}, {name: b, port: 2}]}}`)
		s.expectValues(t, work, 0, `port=Integer:1 type=String:ClusterIP early=Boolean:true all=JsonRaw:[1,2] selector=JsonRaw:{"a":"b"}`)
		s.expectManifest(t, work, 0, "StatusFeedbackSynced", workTrue, "typo (.spec.tpye) matches nothing")

		s.change(t, work, workOptions("configmaps", `feedbackRules: [{type: WellKnownStatus},
  {type: JSONPaths, jsonPaths: [{name: a, path: .data.a}, {name: old, path: .data.a, version: v0}]}, {type: JSONPaths, jsonPaths: [{name: a, path: .data.a}]}]`),
			workConfigMap("c", "{a: b}"))
		s.expectManifest(t, work, 0, "StatusFeedbackSynced", workFalse, "StatusFeedbackSyncFailed", "no well-known status", "version v0", "used twice")
		s.expectValues(t, work, 0, "a=String:b")

		s.change(t, work, workOptions("ConfigMap", "feedbackRules: [{type: WellKnownStatus}]"), workConfigMap("c", "{a: b}"))
		s.expect(t, work, "UnusedConfig", workTrue, "manifestConfigs[0]", `"ConfigMap"`, "matches no manifest")
	})

	site.run(t, "a racing status is coalesced", func(t *testing.T, s *workSite) {
		work := s.deliver(t, workOptions("configmaps", "feedbackRules: [{type: JSONPaths, jsonPaths: [{name: count, path: .data.count}]}]"), workConfigMap("c", "{a: b}"))
		writes, start := s.countWrites(t, work), time.Now()
		for i := range 200 {
			s.setData(t, "c", "count", fmt.Sprint(i))
		}
		s.expectValues(t, work, 0, "count=String:199")
		if got, limit := writes(), 5+int(2*time.Since(start).Seconds()); got > limit {
			t.Errorf("200 changes cost %d writes, more than %d", got, limit)
		}
	})

	site.run(t, "condition rules", func(t *testing.T, s *workSite) {
		work := s.deliver(t, workOptions("configmaps", `conditionRules: [
  {condition: Warm, type: CEL, celExpressions: ['!hasConditions(object.data)', 'object.data.state == "warm"'], messageExpression: '"state " + object.data.state + " " + string(result)'},
  {condition: Progressing, type: CEL, celExpressions: ['!has(object.data.state)']},
  {condition: Available, type: CEL, celExpressions: ['has(object.data.state)'], message: own words},
  {condition: Broken, type: CEL, celExpressions: ['object.data.a']},
  {condition: not a type, type: CEL, celExpressions: ['true']},
  {condition: Complete, type: WellKnownConditions}]`), workConfigMap("one", "{a: b}"), workConfigMap("two", "{a: b}"))
		s.expect(t, work, "Available", workFalse)
		s.expectManifest(t, work, 0, "Available", workFalse, "ConditionRuleEvaluated", "own words")
		s.expectManifest(t, work, 0, "Warm", workFalse, "ConditionRuleExpressionError", "no such key")
		s.expectManifest(t, work, 0, "Broken", workFalse, "ConditionRuleExpressionError", "must give a bool")
		s.expectManifest(t, work, 0, "ConditionRules", metav1.ConditionUnknown, "ConditionRuleInvalid", "not a type")
		s.expectNo(t, work, "Complete")

		s.setData(t, "one", "state", "warm")
		s.expectManifest(t, work, 0, "Warm", workTrue, "state warm true")
		s.expectManifest(t, work, 0, "Progressing", workFalse, "Manifest is not Progressing")
		s.expect(t, work, "Warm", workFalse, "ConditionRulesAggregated", "two")
		s.expect(t, work, "Progressing", workTrue, "ConditionRulesAggregated")
		s.setData(t, "two", "state", "warm")
		s.expect(t, work, "Warm", workTrue)
		s.expect(t, work, "Available", workTrue)
		s.expect(t, work, "Ready", workTrue)

		s.change(t, work, "", workConfigMap("one", "{a: b}"))
		s.expectNo(t, work, "Warm")
	})

	site.run(t, "a finished Job is not run again", func(t *testing.T, s *workSite) {
		job := workJob("once", "ttlSecondsAfterFinished: 0,")
		options := "deleteOption: {propagationPolicy: Foreground, ttlSecondsAfterFinished: 0}"
		work := s.deliver(t, options, job, workConfigMap("c", "{a: one}"))
		s.expect(t, work, "Progressing", workTrue, "has not finished")
		stop := s.spoke.RunPods(t, s.namespace, harness.AllPods(harness.PodSucceeded))
		s.expectManifest(t, work, 0, "Complete", workTrue)
		stop()
		finished := &batchv1.Job{ObjectMeta: s.named("once")}
		harness.Must(t, client.IgnoreNotFound(s.spoke.Client.Delete(t.Context(), finished, client.PropagationPolicy(metav1.DeletePropagationBackground))))
		s.expectManifest(t, work, 0, "Available", workFalse)

		s.change(t, work, options, job, workConfigMap("c", "{a: two}"))
		s.expect(t, work, "Ready", workTrue)
		s.expectNo(t, work, "Complete")
		s.expectData(t, "c", "{a: two}")
		s.absent(t, finished)

		s.change(t, work, options, strings.Replace(job, "image: task", "image: other", 1))
		harness.Must(t, s.spoke.Get(t, finished))
	})

	site.run(t, "a failed Job and a failed Pod", func(t *testing.T, s *workSite) {
		s.spoke.RunPods(t, s.namespace, harness.AllPods(harness.PodFailed))
		work := s.send(t, workOptions("pods", "feedbackRules: [{type: WellKnownStatus}]"), workJob("bad", ""),
			`{apiVersion: v1, kind: Pod, metadata: {namespace: $NS, name: p}, spec: {restartPolicy: Never, containers: [{name: task, image: task}]}}`)
		s.expectManifest(t, work, 0, "Complete", workTrue)
		s.expectManifest(t, work, 0, "Degraded", workTrue, "backoff limit", "exit code 1")
		s.expectManifest(t, work, 1, "Degraded", workTrue, "exit code 1")
		s.expectValues(t, work, 1, "PodReady=String:False PodPhase=String:Failed")
		s.expect(t, work, "Progressing", workTrue)
		s.expect(t, work, "Degraded", workTrue)
	})

	site.run(t, "a rule completes the work and starts its TTL", func(t *testing.T, s *workSite) {
		s.spoke.RunPods(t, s.namespace, harness.AllPods(harness.PodSucceeded))
		options := workOptions("jobs.batch", "conditionRules: [{condition: Complete, type: WellKnownConditions}], feedbackRules: [{type: WellKnownStatus}]")
		ttl := "deleteOption: {propagationPolicy: Foreground, ttlSecondsAfterFinished: %d}"
		work := s.send(t, options+fmt.Sprintf(ttl, 1<<62), workJob("task", ""), workConfigMap("c", "{a: one}"))
		s.expect(t, work, "Complete", workTrue, "ConditionRulesAggregated")
		s.expectValues(t, work, 0, "JobComplete=String:True JobSucceeded=Integer:1")

		s.edit(t, work, options, workJob("task", ""), workConfigMap("c", "{a: two}"))
		s.setData(t, "c", "a", "local")
		s.unchanged(t, s.spoke.API, s.expectData(t, "c", "{a: local}"))

		s.edit(t, work, options+fmt.Sprintf(ttl, 1), workJob("task", ""))
		s.hub.WaitGone(t, work)
		s.absent(t, s.configMap("c"))
	})
}

func TestWorkDrift(t *testing.T) {
	site := newWorkSite(t, harness.SharedHub(t))

	site.run(t, "edits and deletions are repaired and reported", func(t *testing.T, s *workSite) {
		work := s.deliver(t, "", workConfigMap("c", "{a: secret-one}"))
		s.spoke.Kubectl(t, "patch", "configmap", "c", "-n", s.namespace, "-p", `{"data":{"a":"secret-two","local":"x"}}`)
		configMap := s.expectData(t, "c", "{a: secret-one, local: x}")
		s.expect(t, work, "Drifted", workFalse, "DriftRepaired", "ConfigMap "+s.namespace+"/c", ".data.a", "kubectl-patch")
		harness.Must(t, s.spoke.Client.Delete(t.Context(), configMap))
		s.expectData(t, "c", "{a: secret-one}")
		s.expect(t, work, "Drifted", workFalse, "was deleted")
		harness.Eventually(t, "events", func() error {
			events := s.hub.Kubectl(t, "get", "events", "-n", work.Namespace, "--field-selector", "involvedObject.name="+work.Name)
			if strings.Contains(events+fmt.Sprint(work.Status), "secret-") {
				t.Fatalf("a value reached the hub: %s", events)
			}
			return harness.Contains(events, "DriftRepaired", ".data.a", "was deleted")
		})

		// A replacement that drops the agent's marks does not make the object foreign.
		s.spoke.Update(t, configMap, func() { configMap.Annotations, configMap.OwnerReferences = nil, nil })
		s.spoke.WaitFor(t, configMap, func() error { return workEqual("owners", len(configMap.OwnerReferences), 1) })
	})

	site.run(t, "defaults and omitted fields are not drift", func(t *testing.T, s *workSite) {
		work := s.deliver(t, "", workDeployment("web:1", "paused: false,"))
		deployment := &appsv1.Deployment{ObjectMeta: s.named("web")}
		pod := &deployment.Spec.Template.Spec
		s.spoke.Update(t, deployment, func() {
			deployment.Spec.Replicas = new(int32(0))
			pod.Containers = append([]corev1.Container{{Name: "sidecar", Image: "sidecar"}}, pod.Containers...)
		})
		generation := deployment.Generation
		s.expect(t, work, "Ready", workTrue)
		s.expectNo(t, work, "Drifted")

		s.spoke.Update(t, deployment, func() { pod.Containers[1].Image = "web:local" })
		s.expect(t, work, "Drifted", workFalse, "had .spec.template.spec.containers[name=web].image changed")
		s.same(t, deployment)
		harness.Must(t, workEqual("state", fmt.Sprintf("%d %d %s %s", deployment.Generation-generation, *deployment.Spec.Replicas, pod.Containers[0].Image, pod.Containers[1].Image), "2 0 sidecar web:1"))
	})

	site.run(t, "in many namespaces", func(t *testing.T, s *workSite) {
		var sites []*workSite
		var manifests []string
		for range 12 {
			other := *s
			other.namespace = s.spoke.Namespace(t)
			sites, manifests = append(sites, &other), append(manifests, strings.ReplaceAll(workConfigMap("c", "{a: hub}"), "$NS", other.namespace))
		}
		s.deliver(t, "", manifests...)
		for _, other := range sites {
			other.setData(t, "c", "a", "local")
			other.expectData(t, "c", "{a: hub}")
		}
	})

	site.run(t, "a fight backs off", func(t *testing.T, s *workSite) {
		work := s.deliver(t, "", workConfigMap("c", "{a: hub}"))
		harness.Eventually(t, "the report of a fight", func() error {
			s.setData(t, "c", "a", "local")
			harness.Must(t, s.hub.Get(t, work))
			return workCheck(work.Status.Conditions, 1, "Drifted", workTrue, []string{"FieldContested", ".data.a", "backing off"})
		})
		s.expect(t, work, "Degraded", workTrue, "FieldContested")
		s.expectData(t, "c", "{a: hub}")

		s.change(t, work, "", workConfigMap("c", "{b: hub}"))
		s.expect(t, work, "Degraded", workFalse)
	})
}

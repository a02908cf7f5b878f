package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/workset"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// rolloutAgents is a fleet of real agents that share one spoke. Each has a
// namespace there, and a proxy to the hub, whose address also keeps its
// AppliedManifestWorks apart from the others'.
type rolloutAgents struct {
	*rolloutFleet
	spoke   *harness.Spoke
	proxies map[string]*harness.Proxy

	mu sync.Mutex
	// firstPod is when a cluster first had a pod of an image, by "cluster image".
	firstPod map[string]time.Time
}

// rolloutOwnNamespace sends a deployment to each cluster's own namespace.
var rolloutOwnNamespace = []string{"--templated", "--target-namespace", "${cluster.name}", "--create-namespace"}

func newRolloutAgents(t *testing.T, hub *harness.Hub, clusters string) *rolloutAgents {
	f := &rolloutAgents{
		rolloutFleet: newRolloutFleet(t, hub, ""), spoke: harness.SharedSpoke(t, 0),
		proxies: map[string]*harness.Proxy{}, firstPod: map[string]time.Time{},
	}
	for name := range strings.FieldsSeq(clusters) {
		f.proxies[name] = harness.StartProxy(t, hub.Port)
		hub.Join(t, f.spoke, f.cluster(name).Name, "--hub", f.proxies[name].URL)
		f.label(name, clusterv1beta2.ClusterSetLabel, f.namespace)
		f.waitTaints(name, 0)
		f.spoke.RunPods(t, f.cluster(name).Name, f.runPod)
	}
	return f
}

// runPod goes by the image: "crash" crashes, and "job-X" fails on cluster X.
func (f *rolloutAgents) runPod(pod *corev1.Pod) harness.PodState {
	cluster, image := f.short(pod.Namespace), pod.Spec.Containers[0].Image
	f.mu.Lock()
	defer f.mu.Unlock()
	if key := cluster + " " + image; f.firstPod[key].IsZero() {
		f.firstPod[key] = time.Now()
	}
	switch {
	case image == "crash":
		return harness.PodCrashing
	case image == "job-"+cluster:
		return harness.PodFailed
	case strings.HasPrefix(image, "job-"):
		return harness.PodSucceeded
	default:
		return harness.PodReady
	}
}

func (f *rolloutAgents) reached(cluster, image string) time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.firstPod[cluster+" "+image]
}

func rolloutDeployment(image string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: %s}]}}}}`, image)
}

// running returns the image of the Deployment on each cluster, as in "a=v1 b=v2", and their UIDs.
func (f *rolloutAgents) running() (images, uids string) {
	var deployments appsv1.DeploymentList
	harness.Must(f.tb, f.spoke.Client.List(f.tb.Context(), &deployments, client.MatchingFields{"metadata.name": "web"}))
	for _, d := range deployments.Items {
		if strings.HasPrefix(d.Namespace, f.namespace) {
			images, uids = images+" "+f.short(d.Namespace)+"="+d.Spec.Template.Spec.Containers[0].Image, uids+" "+string(d.UID)
		}
	}
	return strings.TrimSpace(images), uids
}

func (f *rolloutAgents) runs(want string) func() error {
	return func() error {
		if got, _ := f.running(); got != want {
			return fmt.Errorf("the clusters run %q", got)
		}
		return nil
	}
}

func (f *rolloutAgents) sameObjects() func() error {
	_, before := f.running()
	return func() error {
		if _, after := f.running(); after != before {
			return fmt.Errorf("the UIDs went from%s to%s", before, after)
		}
		return nil
	}
}

// cut partitions a cluster from the hub, and waits for its taint.
func (f *rolloutAgents) cut(name string) {
	f.proxies[name].Cut()
	c := f.cluster(name)
	f.Update(f.tb, c, func() { c.Spec.LeaseDurationSeconds = 1 })
	f.waitTaints(name, 1)
	f.Update(f.tb, c, func() { c.Spec.LeaseDurationSeconds = 60 })
}

func TestRolloutOnFiveAgentsIsSerialStopsAndUndoes(t *testing.T) {
	t.Parallel()
	const all, soak = "a b c d e", 2 * time.Second
	hub := harness.StartHub(t)
	f := newRolloutAgents(t, hub, all)
	f.deployText(rolloutDeployment("v1"), append(rolloutOwnNamespace, "--batch-size", "100%", "--wait")...).OK(t)
	harness.Must(t, f.runs(rolloutEverywhere(all, "v1"))())
	sameObjects := f.sameObjects()

	t.Log("a good update reaches one cluster at a time, across a crash of the hub")
	update := f.command("deploy", "app", "-f", "-", "--all", "--batch-size", "1", "--soak", soak.String(), "--max-failures", "0", "--wait").
		WithStdin(rolloutDeployment("v2")).Start(t, "deploy")
	update.Await(t, "the second cluster", func() error {
		if f.reached("b", "v2").IsZero() {
			return f.runs("a=v2 b=v2")()
		}
		return nil
	})
	hub.Kill(t)
	hub.Start(t)
	if code := update.Wait(t); code != 0 {
		t.Fatalf("deploy --wait ended with %d", code)
	}
	harness.Must(t, harness.Contains(update.Logs(), "waiting", "5 of 5 clusters ready"))
	order := strings.Fields(all)
	for i := 1; i < len(order); i++ {
		if gap := f.reached(order[i], "v2").Sub(f.reached(order[i-1], "v2")); gap < soak {
			t.Errorf("%s followed %s after %s", order[i], order[i-1], gap)
		}
	}

	t.Log("a bad one stops at the first, and stays stopped after a restart")
	f.deployText(rolloutDeployment("crash"), "--wait").Fails(t, "1 cluster failed and the limit is 0", f.cluster("a").Name, "CrashLoopBackOff")
	hub.Restart(t)
	harness.Consistently(t, soak+rolloutQuiet, "the rollout to stay stopped", f.runs("a=crash b=v2 c=v2 d=v2 e=v2"))
	f.waitStates("Failed: a=Failed b=Pending c=Pending d=Pending e=Pending")

	t.Log("undo restores it")
	harness.Must(t, harness.Contains(f.run("rollout", "undo", "app", "--wait").OK(t), "revision 2", "5 of 5 clusters ready"))
	harness.Must(t, f.runs(rolloutEverywhere(all, "v2"))())
	harness.Must(t, sameObjects())
}

func TestRolloutWorkloadsSurviveOutagesAndFailOver(t *testing.T) {
	t.Parallel()
	hub := harness.StartHub(t)
	f := newRolloutAgents(t, hub, "a b")
	f.deployText(rolloutDeployment("v1"), append(rolloutOwnNamespace, "--wait")...).OK(t)
	sameObjects, sameWorks := f.sameObjects(), f.unchanged()

	t.Log("the whole fleet is out of reach, and the hub restarts meanwhile")
	f.cut("a")
	f.cut("b")
	f.waitSet(workset.ConditionRetained, "ClustersAway", "a, b")
	hub.Restart(t)
	f.proxies["a"].Restore()
	f.proxies["b"].Restore()
	f.waitStates("Complete: a=Succeeded b=Succeeded")
	harness.Consistently(t, rolloutQuiet, "the same Deployments", sameObjects)
	harness.Must(t, sameWorks())

	t.Log("with numberOfClusters the work moves, and the old copy goes on reconnect")
	p := f.placement("app")
	f.Update(t, p, func() { p.Spec.NumberOfClusters = new(int32(1)) })
	harness.Eventually(t, "one copy", f.runs("a=v1"))
	f.cut("a")
	harness.Eventually(t, "a second copy", f.runs("a=v1 b=v1"))
	f.proxies["a"].Restore()
	f.waitTaints("a", 0)
	harness.Eventually(t, "the old copy to go", f.runs("b=v1"))
	harness.Consistently(t, rolloutQuiet, "nothing to move back", f.runs("b=v1"))
}

func TestRolloutOfRealInputs(t *testing.T) {
	t.Parallel()
	f := newRolloutAgents(t, harness.SharedHub(t), "a b")
	on := func(cluster, name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: f.cluster(cluster).Name, Name: name}
	}
	example := filepath.Join(harness.Root(t), "examples", "app")
	f.run(append([]string{"deploy", "app", "-f", example, "--all", "--wait"}, rolloutOwnNamespace...)...).OK(t)
	harness.Must(t, f.spoke.Get(t, &corev1.Service{ObjectMeta: on("b", "hello")}))

	t.Log("the same files as Windows saves them change nothing")
	unchanged, folder := f.unchanged(), t.TempDir()
	files, err := filepath.Glob(filepath.Join(example, "*.yaml"))
	harness.Must(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		harness.Must(t, err)
		saved := "\ufeff" + strings.ReplaceAll("# note\n---\n---\n"+string(text)+"---\n", "\n", "\r\n")
		harness.Must(t, os.WriteFile(filepath.Join(folder, filepath.Base(file)), []byte(saved), 0o600))
	}
	harness.Must(t, harness.Contains(f.run("deploy", "app", "-f", folder, "--all", "--wait").OK(t), "no manifest changes", "Revision 1"))
	harness.Must(t, unchanged())

	t.Log("a kustomization that drops the Service prunes it")
	harness.Must(t, os.WriteFile(filepath.Join(folder, "kustomization.yaml"), []byte("resources: [deployment.yaml, page.yaml]\n"), 0o600))
	harness.Must(t, harness.Contains(f.run("deploy", "app", "-k", folder, "--all", "--wait").OK(t), "prune Service"))
	f.spoke.WaitGone(t, &corev1.Service{ObjectMeta: on("b", "hello")})

	t.Log("the output of helm template, without its tests")
	result := f.deployText("---\n# Source: shop/templates/off.yaml\n---\n# Source: shop/templates/web.yaml\n"+rolloutDeployment("v1")+
		"\n---\n# Source: shop/templates/tests/ping.yaml\n{apiVersion: v1, kind: Pod, metadata: {name: ping, annotations: {helm.sh/hook: test}}}\n", "--wait")
	result.OK(t)
	harness.Must(t, harness.Contains(result.Stderr, "skipped Pod ping", "test hook"))
	harness.Must(t, f.runs("a=v1 b=v1")())

	t.Log("a Job ends on each cluster in its own way")
	const job = `{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {backoffLimit: 0,
  template: {spec: {restartPolicy: Never, containers: [{name: job, image: job-a}]}}}}`
	f.deployText(job, "--max-failures", "100%", "--wait").Fails(t, "failed on 1 cluster", f.cluster("a").Name)
	// The pod fails first, and the Job once its controller has seen that.
	harness.Eventually(t, "the Job's own verdict", func() error {
		return harness.Contains(f.waitStates("Failed: a=Failed b=Succeeded").Clusters[0].Message, "migrate", "backoff limit")
	})

	t.Log("undeploy leaves the namespace that it created")
	f.run("undeploy", "app", "--wait").OK(t)
	namespace := &corev1.Namespace{Name: f.cluster("a").Name}
	if harness.Must(t, f.spoke.Get(t, namespace)); namespace.DeletionTimestamp != nil {
		t.Error("the namespace is being deleted")
	}
}

func TestRolloutBindsANamespaceThatHasNoClusters(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a")
	harness.Must(t, f.Client.Delete(t.Context(), f.binding()))
	selector := clusterv1beta2.ClusterSetLabel + "=" + f.namespace
	harness.Must(t, harness.Contains(f.deployText(rolloutManifest("v1"), "-l", selector, "--dry-run").OK(t), "Clusters (1)", "add ConfigMap default/app"))
	if f.Get(t, f.app()) == nil || f.Get(t, f.placement("app")) == nil {
		t.Error("the dry run stored something")
	}
	f.deploy("v1", "-l", selector)
	f.waitHas("a=v1")
}

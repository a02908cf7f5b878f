package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// manualBlocks returns a page's code blocks in one language.
func manualBlocks(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(t), page))
	harness.Must(t, err)
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)\n```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no %s block", page, language)
	}
	return blocks
}

// manualEnvironment makes dir a reader's checkout, with the programs on PATH.
func manualEnvironment(t *testing.T, hub *harness.Hub, dir string) []string {
	t.Helper()
	for _, path := range []string{harness.Binary(t), harness.Kubectl.Path(t), filepath.Join(harness.Root(t), "examples")} {
		harness.Must(t, os.Symlink(path, filepath.Join(dir, filepath.Base(path))))
	}
	return []string{"KUBECONFIG=" + hub.Kubeconfig, "PATH=" + dir + string(os.PathListSeparator) + os.Getenv("PATH")}
}

// TestManualWorks runs the pages' commands as they are written, in a reader's order.
func TestManualWorks(t *testing.T) {
	hub, spoke, dir := harness.StartHub(t), harness.StartSpoke(t), t.TempDir()
	env := manualEnvironment(t, hub, dir)
	shell := func(script string) harness.Result {
		return harness.Command{Path: "sh", Args: []string{"-ec", script}, Env: env, Dir: dir}.Run(t)
	}
	block := func(page, language, phrase string) string {
		for _, text := range manualBlocks(t, page, language) {
			if strings.Contains(text, phrase) {
				return text
			}
		}
		t.Fatalf("%s has no block with %q", page, phrase)
		return ""
	}
	run := func(page, phrase string) string { return shell(block(page, "sh", phrase)).OK(t) }
	spoke.RunPods(t, metav1.NamespaceDefault, func(pod *corev1.Pod) harness.PodState {
		if strings.HasSuffix(pod.Spec.Containers[0].Image, "no-such-tag") {
			return harness.PodCrashing
		}
		return harness.PodReady
	})

	_, join, _ := strings.Cut(run("docs/clusters.md", "kind: ManagedCluster\n"), "controlplane join ")
	harness.StartAgent(t, spoke, "edge-1", strings.Fields(join)[:6]...)
	hub.WaitAvailable(t, "edge-1")

	harness.Must(t, harness.Contains(run("README.md", "--all --dry-run"), "edge-1", "Available"))
	// The bad update and its status fail, as the page says.
	update, mend, _ := strings.Cut(block("README.md", "sh", "no-such-tag"), "controlplane rollout undo")
	harness.Must(t, harness.Contains(shell("set +e\n"+update).Stdout, "Failed", "CrashLoopBackOff"))
	shell("controlplane rollout undo" + mend + "\nkubectl wait --for=delete manifestworkreplicaset/hello").OK(t)

	harness.Must(t, harness.Contains(run("docs/rollouts.md", "-l env=prod --wait"), "1 of 1"))
	shell(`kubectl wait --for=delete manifestworkreplicaset/hello
		for colour in red green blue; do
			kubectl create configmap colour --from-literal colour=$colour --dry-run=client -o yaml | controlplane deploy hello -f - --all --wait
		done`).OK(t)
	harness.Must(t, harness.Contains(run("docs/rollouts.md", "--to-revision"), "blue"))

	hub.Create(t, &corev1.Namespace{Name: "shop"})
	spoke.Create(t, &corev1.Namespace{Name: "shop"})
	for _, phrase := range []string{"kubeconfig --cluster", "reach-edge-1", "dev-view"} {
		run("docs/access.md", phrase)
	}
	harness.Eventually(t, "the group's view of the cluster", func() error {
		return shell("kubectl --kubeconfig edge-1.kubeconfig --as alice --as-group dev -n shop get pods").Err()
	})

	for _, page := range []string{"docs/clusters.md", "docs/placement.md", "docs/rollouts.md", "docs/addons.md"} {
		hub.Apply(t, block(page, "yaml", "apiVersion:"))
	}
	harness.Must(t, harness.Contains(hub.CLI(t, "explain", "web"), "matches predicate 1"))
}

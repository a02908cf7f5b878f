package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestWorkExamples(t *testing.T) {
	s := newWorkSite(t, harness.SharedHub(t))
	s.namespace = metav1.NamespaceDefault
	example := func(t *testing.T, name string) *workv1.ManifestWork {
		s.hub.Kubectl(t, "apply", "-n", s.agent.Cluster, "-f", filepath.Join(harness.Root(t), "examples", "works", name+".yaml"))
		return &workv1.ManifestWork{Namespace: s.agent.Cluster, Name: name}
	}

	t.Run("the page's commands", func(t *testing.T) {
		t.Parallel()
		s.spoke.RunPods(t, "example-web", harness.AllPods(harness.PodReady))
		page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "workloads.md"))
		harness.Must(t, err)
		var output string
		for _, line := range regexp.MustCompile(`(?m)^kubectl (.*)$`).FindAllStringSubmatch(string(page), -1) {
			command := s.hub.KubectlCommand(t, strings.Fields(strings.ReplaceAll(line[1], "edge-1", s.agent.Cluster))...)
			command.Dir = harness.Root(t)
			output += command.Run(t).OK(t) + "\n"
		}
		if !regexp.MustCompile(`(?m)^web +True +True +True`).MatchString(output) {
			t.Errorf("the work was not shown as applied, available and ready:\n%s", output)
		}
		s.absent(t, &corev1.Namespace{Name: "example-web"})
	})

	t.Run("settings", func(t *testing.T) {
		t.Parallel()
		work := example(t, "settings")
		s.expect(t, work, "Debugging", workFalse)
		s.setData(t, "example-settings", "logLevel", "debug")
		s.setData(t, "example-settings", "region", "east")
		s.expect(t, work, "Debugging", workTrue)
		s.expectValues(t, work, 0, "logLevel=String:debug")
		configMap := s.expectData(t, "example-settings", "{region: west, logLevel: debug}")
		s.remove(t, work)
		s.same(t, configMap)
		harness.Must(t, s.spoke.Client.Delete(t.Context(), configMap))
	})

	t.Run("job", func(t *testing.T) {
		t.Parallel()
		work := example(t, "job")
		s.expect(t, work, "Complete", workFalse)
		s.spoke.RunPods(t, s.namespace, func(pod *corev1.Pod) harness.PodState {
			if pod.Labels[batchv1.JobNameLabel] == "example-job" {
				return harness.PodSucceeded
			}
			return harness.PodPending
		})
		s.hub.WaitGone(t, work)
		s.absent(t, &batchv1.Job{ObjectMeta: s.named("example-job")})
	})
}

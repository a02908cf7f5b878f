//go:build packaging

// Package packaging runs what a release and `go install` give a user, built from
// a fresh clone of the last commit and run after that clone is gone.
package packaging

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/version"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestReleasedBinariesRunTheMainJob(t *testing.T) {
	clone, out := filepath.Join(t.TempDir(), "clone"), t.TempDir()
	run := func(dir, program string, args ...string) string {
		t.Helper()
		env := append(os.Environ(), "CGO_ENABLED=0", "GOBIN="+out)
		return harness.Command{Path: program, Args: args, Dir: dir, Env: env, Timeout: harness.BuildTimeout}.Run(t).OK(t)
	}
	run(out, "git", "clone", "--quiet", harness.Root(t), clone)
	run(clone, "go", "install", "./cmd/controlplane")
	run(clone, "make", "dist", "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	dist := filepath.Join(out, "dist")
	harness.Must(t, os.Rename(filepath.Join(clone, "dist"), dist))
	harness.Must(t, os.RemoveAll(clone))

	archive := fmt.Sprintf("controlplane_%s_%s_%s", version.Release, runtime.GOOS, runtime.GOARCH)
	verified := run(dist, "sha256sum", "--check", "checksums.txt")
	harness.Must(t, harness.Contains(verified, archive+".tar.gz: OK"))
	for _, chart := range []string{"multicluster-controlplane", "multicluster-controlplane-agent"} {
		file := chart + "-" + version.Release + ".tgz"
		harness.Must(t, harness.Contains(verified, file+": OK"))
		// The sources are installed as often as the packages, so both must agree with the binary.
		for _, source := range []string{file, filepath.Join(harness.Root(t), "charts", chart)} {
			harness.Must(t, harness.Contains(run(dist, "helm", "show", "chart", source), "appVersion: "+version.Release))
		}
	}
	run(dist, "tar", "-xzf", archive+".tar.gz")

	t.Run("make dist", func(t *testing.T) { runMainJob(t, filepath.Join(dist, archive, "controlplane")) })
	t.Run("go install", func(t *testing.T) { runMainJob(t, filepath.Join(out, "controlplane")) })
}

func runMainJob(t *testing.T, binary string) {
	dir, spoke, cluster := t.TempDir(), harness.SharedSpoke(t, 0), harness.Name("edge")
	kubeconfig := filepath.Join(dir, ".controlplane", "admin.kubeconfig")
	controlplane := func(args ...string) harness.Command {
		return harness.Command{Path: binary, Args: args, Dir: dir, Env: []string{"KUBECONFIG=" + kubeconfig}}
	}

	server := controlplane("server", "--bind-address=127.0.0.1", fmt.Sprint("--port=", harness.FreePort(t))).Start(t, "hub")
	server.Await(t, "a ready hub", func() error { return controlplane("health").Run(t).Err() })
	hub := harness.Connect(t, kubeconfig)
	hub.Kubectl(t, "version")

	token := controlplane("token", "create", "--auto-approve", "-o", "token").Run(t).OK(t)
	agent := controlplane("agent", "--cluster-name", cluster, "--spoke-kubeconfig", spoke.Kubeconfig, "--state-dir", "agent",
		"--hub", hub.Config.Host, "--token", token, "--ca-hash", hub.CAHash(t)).Start(t, "agent")
	hub.WaitAvailable(t, cluster)

	web := harness.Deployment(spoke.Namespace(t), "web")
	settings := &corev1.ConfigMap{Namespace: web.Namespace, Name: "settings"}
	spoke.RunPods(t, web.Namespace, harness.AllPods(harness.PodReady))
	work := hub.Deliver(t, cluster, settings, web)
	harness.Must(t, spoke.Get(t, settings))
	spoke.WaitCondition(t, web, string(appsv1.DeploymentAvailable), metav1.ConditionTrue)

	harness.Must(t, hub.Client.Delete(t.Context(), work))
	spoke.WaitGone(t, settings)
	spoke.WaitGone(t, web)
	agent.Stop(t)
	server.Stop(t)
}

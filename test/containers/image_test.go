//go:build containers

package containers

import (
	"os"
	"slices"
	"testing"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func testImage(t *testing.T, engine *podman) {
	t.Run("the fleet outlives the container", func(t *testing.T) { testReplacedContainer(t, engine) })

	t.Run("an unwritable volume names the cure", func(t *testing.T) {
		dir := t.TempDir()
		harness.Must(t, os.Chmod(dir, 0o755))
		engine.command("run", "--rm", "-v", dir+":/data", productImage).Run(t).Fails(t, "/data", "chown -R 10001")
	})

	t.Run("the binary may be named or not", func(t *testing.T) {
		for _, args := range [][]string{
			{productImage, "version"},
			{productImage, "controlplane", "version"},
			{productImage, "/multicluster-controlplane", "version"},
			{"--entrypoint=/multicluster-controlplane", productImage, "version"},
		} {
			output := engine.run(t, slices.Concat([]string{"run", "--rm", "--network=none"}, args)...)
			harness.Must(t, harness.Contains(output, "OCM API"))
		}
	})
}

func testReplacedContainer(t *testing.T, engine *podman) {
	startHub := func() *harness.Process {
		container := engine.command("run", "--rm", "--name=hub", "--read-only", "--read-only-tmpfs=false", "--cap-drop=ALL",
			"-p", "9443:9443", "-v", "hub:/data", productImage).Start(t, "container")
		container.Await(t, "the health check", func() error { return engine.command("healthcheck", "run", "hub").Run(t).Err() })
		return container
	}
	t.Cleanup(func() { engine.run(t, "rm", "--force", "--ignore", "hub") })
	container := startHub()
	if user := engine.run(t, "top", "hub", "user"); harness.Contains(user, "10001") != nil {
		t.Fatalf("the hub runs as %s", user)
	}

	hub := harness.Connect(t, writeFile(t, t.TempDir(), "kubeconfig", engine.run(t, "exec", "hub", "controlplane", "kubeconfig")))
	token := engine.command("exec", "hub", "controlplane", "token", "create").Run(t)
	harness.Must(t, harness.Contains(token.OK(t), "--ca-hash "+hub.CAHash(t)))
	harness.Must(t, harness.Contains(token.Stderr, "--external-hostname"))

	spoke := harness.StartSpoke(t)
	hub.Join(t, spoke, "edge")
	before := hub.WaitAvailable(t, "edge")
	first := harness.DeliverConfigMap(t, hub, "edge", spoke.API)

	engine.run(t, "stop", "hub")
	if code := container.Wait(t); code != 0 {
		t.Fatalf("the stopped container has exit code %d", code)
	}
	startHub()

	if after := hub.WaitAvailable(t, "edge"); after.UID != before.UID {
		t.Fatal("the cluster was registered anew")
	}
	harness.DeliverConfigMap(t, hub, "edge", spoke.API)
	harness.Must(t, spoke.Get(t, first))
	harness.Must(t, harness.Contains(engine.run(t, "exec", "hub", "controlplane", "status"), "edge"))
}

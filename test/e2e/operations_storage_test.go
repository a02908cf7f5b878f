package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
	"github.com/multicluster-controlplane/controlplane/pkg/operations"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func storageObject(filler int) *corev1.ConfigMap {
	object := opsConfigMap()
	object.Data = map[string]string{"filler": fmt.Sprint(filler) + strings.Repeat("x", 500_000)}
	return object
}

func storageUsage(t *testing.T, hub *harness.Hub) etcd.Usage {
	t.Helper()
	client, err := operations.NewClient(hub.Config)
	harness.Must(t, err)
	report, err := client.Report(t.Context())
	harness.Must(t, err)
	return *report.Database
}

func storageRefused(err error, phrases ...string) error {
	if status, ok := errors.AsType[*apierrors.StatusError](err); !ok || status.Status().Code != http.StatusInsufficientStorage {
		return fmt.Errorf("want status 507, got: %v", fmt.Sprint(err))
	}
	return harness.Contains(err.Error(), phrases...)
}

// storageBehavesWhenFull checks, before and after a restart, that a hub with no
// room serves reads and heartbeats, says what to do, and lets objects be deleted.
func storageBehavesWhenFull(t *testing.T, hub *harness.Hub, agent *harness.Joiner, guarded []*corev1.ConfigMap, phrases ...string) {
	t.Helper()
	for _, object := range guarded {
		harness.Must(t, storageRefused(hub.Client.Create(t.Context(), storageObject(0)), phrases...))
		hub.WaitLog(t, phrases...)
		doctor := hub.CLICommand(t, "doctor").Run(t)
		doctor.Fails(t, "storage")
		harness.Must(t, harness.Contains(doctor.Stdout, phrases...))
		harness.Must(t, harness.Contains(hub.Kubectl(t, "get", "--raw", "/metrics"), "controlplane_database_refusing_writes 1"))
		agent.Heartbeat(t, time.Now())
		agent.Renew(t)
		opsBackup(t, hub)

		harness.Must(t, hub.Client.Delete(t.Context(), object))
		hub.Update(t, object, func() { object.Finalizers = nil })
		hub.WaitGone(t, object)
		hub.Restart(t)
	}
}

func storageGuarded(t *testing.T, hub *harness.Hub) (objects []*corev1.ConfigMap) {
	t.Helper()
	for range 2 {
		object := opsConfigMap()
		object.Finalizers = []string{"example.com/guard"}
		hub.Create(t, object)
		objects = append(objects, object)
	}
	return objects
}

func TestOperationsQuota(t *testing.T) {
	const quota = 64_000_000
	hub := harness.StartHub(t, "--database-quota=64MB")
	agent, guarded := hub.Enroll(t, "edge"), storageGuarded(t, hub)

	rewritten := storageObject(0)
	hub.Create(t, rewritten)
	for i := range 3 * quota / 500_000 {
		rewritten.Data = storageObject(i + 1).Data
		harness.Must(t, hub.Client.Update(t.Context(), rewritten))
	}
	if usage := storageUsage(t, hub); usage.Refusing() || usage.Size > quota*5/4 {
		t.Fatalf("after rewrites of three times the quota: %+v", usage)
	}

	var live []*corev1.ConfigMap
	warned := false
	for {
		object := storageObject(0)
		if err := hub.Client.Create(t.Context(), object); err != nil {
			harness.Must(t, storageRefused(err))
			break
		}
		if live = append(live, object); len(live)*500_000 > quota*11/10 {
			t.Fatal("the quota does not hold")
		}
		warned = warned || storageUsage(t, hub).Pressure == etcd.NearlyFull
	}
	if len(live)*500_000 < quota*85/100 || !warned {
		t.Fatalf("full after %d objects; warned before: %t", len(live), warned)
	}
	hub.WaitLog(t, "nearly full")
	storageBehavesWhenFull(t, hub, agent, guarded, "database is full", "--database-quota")

	for _, object := range live {
		harness.Must(t, hub.Client.Delete(t.Context(), object))
	}
	harness.Eventually(t, "room, and a smaller file", func() error {
		if usage := storageUsage(t, hub); usage.Pressure != etcd.Roomy || usage.Size > quota/2 {
			return fmt.Errorf("%+v", usage)
		}
		return hub.Client.Create(t.Context(), storageObject(0))
	})
}

// storageSmallDisk mounts a file system that only a process of this test holds, and returns the way into it.
func storageSmallDisk(t *testing.T, size string) string {
	t.Helper()
	dir := t.TempDir()
	mount := []string{"--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size="$1" none "$2" && echo mounted && exec sleep "$3"`, "sh", size, dir}
	if output, err := exec.Command("unshare", append(mount, "0")...).CombinedOutput(); err != nil {
		t.Skipf("cannot mount a small disk in a namespace: %v: %s", err, output)
	}
	holder := harness.Command{Path: "unshare", Args: append(mount, "3600")}.Start(t, "disk")
	holder.WaitLog(t, "mounted")
	return fmt.Sprintf("/proc/%d/root%s", holder.PID(), dir)
}

func storageFillDisk(t *testing.T, path string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	harness.Must(t, err)
	for block := make([]byte, 1<<20); err == nil; {
		_, err = file.Write(block)
	}
	if harness.Must(t, file.Close()); !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
}

func TestOperationsFullDisk(t *testing.T) {
	disk := storageSmallDisk(t, "300m")
	hub := harness.NewHub(t)
	hub.DataDir = filepath.Join(disk, "hub")
	hub.Args = append(hub.Args, "--data-dir", hub.DataDir)
	hub.Start(t)
	agent, guarded := hub.Enroll(t, "edge"), storageGuarded(t, hub)
	if usage := storageUsage(t, hub); usage.Quota != 75<<20 {
		t.Fatalf("the default quota does not fit the disk: %+v", usage)
	}

	filler := filepath.Join(disk, "filler")
	storageFillDisk(t, filler)
	storageBehavesWhenFull(t, hub, agent, guarded, "disk is full", "free space")
	harness.Must(t, os.Remove(filler))
	harness.Eventually(t, "room", func() error { return hub.Client.Create(t.Context(), storageObject(0)) })

	// The disk fills up while the hub is off.
	hub.Restart(t)
	guarded = storageGuarded(t, hub)
	hub.Stop(t)
	storageFillDisk(t, filler)
	hub.Start(t)
	storageBehavesWhenFull(t, hub, agent, guarded[:1], "disk is full")
	harness.Must(t, os.Remove(filler))
	harness.Eventually(t, "room", func() error { return hub.Client.Create(t.Context(), storageObject(0)) })
}

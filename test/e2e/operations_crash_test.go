package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/backup"
	"github.com/multicluster-controlplane/controlplane/pkg/operations"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// crashLedger holds, for each ConfigMap, the last count that the hub acknowledged.
type crashLedger struct {
	mu     sync.Mutex
	counts map[string]int
	writes int
}

// write creates objects and counts each up a few times, until a write fails.
func (l *crashLedger) write(ctx context.Context, hub *harness.API, padding int) {
	for {
		object := opsConfigMap()
		for count := range 4 {
			object.Data = map[string]string{"count": strconv.Itoa(count), "padding": strings.Repeat("x", padding)}
			var err error
			if count == 0 {
				err = hub.Client.Create(ctx, object)
			} else {
				err = hub.Client.Update(ctx, object)
			}
			if err != nil {
				return
			}
			l.mu.Lock()
			l.counts[object.Name] = count
			l.writes++
			l.mu.Unlock()
		}
	}
}

func (l *crashLedger) reached(writes int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writes < writes {
		return fmt.Errorf("%d writes of %d", l.writes, writes)
	}
	return nil
}

func (l *crashLedger) verify(t *testing.T, hub *harness.API) {
	t.Helper()
	list, err := hub.Clientset.CoreV1().ConfigMaps(corev1.NamespaceDefault).List(t.Context(), metav1.ListOptions{})
	harness.Must(t, err)
	stored := map[string]int{}
	for _, object := range list.Items {
		stored[object.Name], _ = strconv.Atoi(object.Data["count"])
	}
	for name, acknowledged := range l.counts {
		if count, ok := stored[name]; !ok || count < acknowledged {
			t.Fatalf("%s was acknowledged at count %d, and is now at %d (exists: %t)", name, acknowledged, count, ok)
		}
	}
}

// crashAfter sleeps: the moment is the test's input.
func crashAfter(t *testing.T, hub *harness.Hub, delay time.Duration) {
	t.Helper()
	time.Sleep(delay)
	if !hub.Running() {
		t.Fatal("the hub ended by itself")
	}
	hub.Kill(t)
}

// TestOperationsCrashesLoseNoAcknowledgedWrite kills a hub in its first start,
// in later starts, and under writes, snapshots and backups. CRASH_ROUNDS and
// CRASH_SEED make it longer or different.
func TestOperationsCrashesLoseNoAcknowledgedWrite(t *testing.T) {
	setting := func(name string, fallback int) int {
		if value, err := strconv.Atoi(os.Getenv(name)); err == nil {
			return value
		}
		return fallback
	}
	random := rand.New(rand.NewPCG(uint64(setting("CRASH_SEED", 1)), 0))
	within := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
	hub := harness.NewHub(t, "--snapshot-interval=1s", "--snapshot-retention=2")
	file := filepath.Join(t.TempDir(), "hub.backup")
	var ledger crashLedger
	for round := range setting("CRASH_ROUNDS", 6) {
		first := round%3 == 0
		if first {
			harness.Must(t, os.RemoveAll(hub.DataDir))
			ledger.counts = map[string]int{}
		}
		hub.Process.Start(t)
		if first {
			// The delicate part of a first start is short, and begins with this directory.
			for hub.Running() && !opsExists(filepath.Join(hub.DataDir, "etcd")) {
				time.Sleep(100 * time.Microsecond)
			}
			crashAfter(t, hub, within(time.Millisecond<<random.IntN(9)))
		} else {
			crashAfter(t, hub, within(500*time.Millisecond))
		}

		hub.Start(t)
		client, err := operations.NewClient(hub.Config)
		harness.Must(t, err)
		ctx, stop := context.WithCancel(t.Context())
		before := ledger.writes
		var load sync.WaitGroup
		for _, padding := range []int{0, 100, 20_000} {
			load.Go(func() { ledger.write(ctx, hub.API, padding) })
		}
		load.Go(func() {
			for backup.WriteFile(file, func(out io.Writer) error { _, err := client.Backup(ctx, out); return err }) == nil {
			}
		})
		hub.Await(t, "writes to be under way", func() error { return ledger.reached(before + 10) })
		crashAfter(t, hub, within(1300*time.Millisecond))
		stop()
		load.Wait()

		hub.Start(t)
		ledger.verify(t, hub.API)
		hub.Kill(t)
		archives, _ := filepath.Glob(filepath.Join(hub.DataDir, "snapshots", "hub-*"))
		for _, path := range append(archives, file) {
			if content, err := os.ReadFile(path); err == nil {
				if _, err := backup.Open(bytes.NewReader(content), int64(len(content))); err != nil {
					t.Fatalf("round %d left %s incomplete: %v", round, path, err)
				}
			}
		}
	}
	t.Logf("%d writes were acknowledged", ledger.writes)
}

func opsExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

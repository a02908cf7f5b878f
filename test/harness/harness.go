// Package harness runs the real programs that end-to-end tests need: the
// controlplane binary as hub, agent and command line, kube-apiserver as a
// spoke, and kubectl. It needs only Go, and everything listens on loopback.
//
// A test package calls [Main] from TestMain. Whatever a test starts is stopped
// when that test ends, and its log is printed if the test failed.
package harness

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// run is what the tests of one process share. Main sets it.
var run *testRun

type testRun struct {
	dir string
	// group is the process group that every child joins.
	group int

	mu     sync.Mutex
	shared map[string]*sharedValue
	ports  []io.Closer
}

type sharedValue struct {
	once  sync.Once
	value any
}

// Main runs the tests and exits. No child outlives it, even if the test
// process panics, times out or is killed.
func Main(m *testing.M) {
	code, err := runTests(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		code = 1
	}
	os.Exit(code)
}

func runTests(m *testing.M) (int, error) {
	log.SetLogger(logr.Discard())
	dir, err := os.MkdirTemp("", "controlplane-test-")
	if err != nil {
		return 0, err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	// The reaper leads the children's process group, and kills that group once
	// our end of its input closes, which the kernel does however we exit.
	reaper := exec.Command("sh", "-c", `read -r _; rm -rf "$0"; kill -s KILL -- -$$`, dir)
	reaper.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := reaper.StdinPipe()
	if err != nil {
		return 0, err
	}
	if err := reaper.Start(); err != nil {
		return 0, err
	}
	defer func() {
		_ = lifeline.Close()
		_ = reaper.Wait()
	}()

	run = &testRun{dir: dir, group: reaper.Process.Pid, shared: map[string]*sharedValue{}}
	return m.Run(), nil
}

// share returns the value stored under key, which the first caller creates.
func share[T any](t testing.TB, key string, create func() T) T {
	t.Helper()
	run.mu.Lock()
	entry := run.shared[key]
	if entry == nil {
		entry = &sharedValue{}
		run.shared[key] = entry
	}
	run.mu.Unlock()

	entry.once.Do(func() { entry.value = create() })
	value, ok := entry.value.(T)
	if !ok {
		t.Fatalf("the shared %s failed in an earlier test", key)
	}
	return value
}

// runDir returns a new directory that lasts until the test process ends.
func runDir(t testing.TB, name string) string {
	t.Helper()
	dir, err := os.MkdirTemp(run.dir, name+"-")
	Must(t, err)
	return dir
}

// Name returns prefix with a random suffix, so that tests which share a hub or
// a spoke do not collide.
func Name(prefix string) string {
	return strings.ToLower(prefix) + "-" + rand.String(6)
}

// Must fails the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

package harness

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/gofrs/flock"
)

// Tool is a program that go.mod pins.
type Tool struct{ name, module, pkg string }

// The tools that tests run beside the controlplane binary.
var (
	Etcd                  = Tool{"etcd", "go.etcd.io/etcd/server/v3", ""}
	KubeAPIServer         = Tool{"kube-apiserver", "k8s.io/kubernetes", "/cmd/kube-apiserver"}
	KubeControllerManager = Tool{"kube-controller-manager", "k8s.io/kubernetes", "/cmd/kube-controller-manager"}
	Kubectl               = Tool{"kubectl", "k8s.io/kubernetes", "/cmd/kubectl"}
)

// Path returns the tool's executable. It is built once per pinned version and
// kept in the user's cache directory.
func (tool Tool) Path(t testing.TB) string {
	t.Helper()
	return share(t, "build of "+tool.name, func() string {
		cache, err := os.UserCacheDir()
		Must(t, err)
		version := goCommand(t, "list", "-m", "-f", "{{.Version}}", tool.module)
		path := filepath.Join(cache, "controlplane-tests", runtime.GOARCH, version, tool.name)
		defer lock(t, path)()
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			// Kubernetes learns its version from the linker alone.
			ldflags := "-ldflags=-s -w -X k8s.io/component-base/version.gitVersion=" + version
			goCommand(t, "build", ldflags, "-o", path+".partial", tool.module+tool.pkg)
			Must(t, os.Rename(path+".partial", path))
		}
		return path
	})
}

// Binary returns the controlplane binary: the one that CONTROLPLANE_BIN names,
// else bin/controlplane, brought up to date.
func Binary(t testing.TB) string {
	t.Helper()
	return share(t, "build of controlplane", func() string {
		trackSources(t)
		if prebuilt := os.Getenv("CONTROLPLANE_BIN"); prebuilt != "" {
			return trackPrebuilt(t, prebuilt)
		}
		path := filepath.Join(Root(t), "bin", "controlplane")
		defer lock(t, path)()
		goCommand(t, "build", "-ldflags=-s -w", "-o", path, "./cmd/controlplane")
		return path
	})
}

// Root returns the top directory of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	return share(t, "module root", func() string {
		result := Command{Path: "go", Args: []string{"env", "GOMOD"}, Env: os.Environ()}.Run(t)
		return filepath.Dir(result.OK(t))
	})
}

// trackSources looks at every input of the binary. Go's test cache cannot see
// what a child process reads, but it reruns a test when a file of the module
// that the test itself looked at has changed.
func trackSources(t testing.TB) {
	t.Helper()
	for _, name := range []string{"go.mod", "go.sum", "cmd", "pkg", "manifests", "charts"} {
		err := filepath.WalkDir(filepath.Join(Root(t), name), func(path string, _ fs.DirEntry, err error) error {
			if err == nil {
				_, err = os.Stat(path)
			}
			return err
		})
		if !errors.Is(err, fs.ErrNotExist) {
			Must(t, err)
		}
	}
}

// trackPrebuilt does the same for a binary outside the module, through a link.
func trackPrebuilt(t testing.TB, path string) string {
	t.Helper()
	if !filepath.IsAbs(path) {
		t.Fatalf("CONTROLPLANE_BIN must be an absolute path, not %q", path)
	}
	link := filepath.Join(Root(t), "bin", ".prebuilt")
	defer lock(t, link)()
	if target, _ := os.Readlink(link); target != path {
		_ = os.Remove(link)
		Must(t, os.Symlink(path, link))
	}
	_, err := os.Stat(link)
	Must(t, err)
	return path
}

// lock keeps other test processes from writing path until unlock is called.
func lock(t testing.TB, path string) (unlock func()) {
	t.Helper()
	dir, name := filepath.Split(path)
	Must(t, os.MkdirAll(dir, 0o755))
	file := flock.New(filepath.Join(dir, "."+name+".lock"))
	Must(t, file.Lock())
	return func() { _ = file.Close() }
}

func goCommand(t testing.TB, args ...string) string {
	t.Helper()
	command := Command{Path: "go", Args: args, Dir: Root(t), Env: append(os.Environ(), "CGO_ENABLED=0"), Timeout: BuildTimeout}
	return strings.TrimSpace(command.Run(t).OK(t))
}

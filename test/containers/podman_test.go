//go:build containers

package containers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/multicluster-controlplane/controlplane/pkg/version"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

const (
	// podman names an image without a registry localhost/NAME.
	productImage = "localhost/controlplane:" + version.Release
	// sleepImage is the pod sandbox, the workload, and the builder's base.
	sleepImage = "localhost/sleep:1"
)

type podman struct{ env []string }

func newPodman(t *testing.T) *podman {
	// podman's default limits can be above what this process may grant.
	var files, processes unix.Rlimit
	harness.Must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	harness.Must(t, unix.Getrlimit(unix.RLIMIT_NPROC, &processes))
	config := writeFile(t, t.TempDir(), "containers.conf", fmt.Sprintf(`
[containers]
default_ulimits = ["nofile=%[1]d:%[1]d", "nproc=%[2]d:%[2]d"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
[network]
network_backend = "cni"
`, min(files.Max, 16384), min(processes.Max, 16384)))
	return &podman{env: []string{"CONTAINERS_CONF=" + config}}
}

func (p *podman) command(args ...string) harness.Command {
	return harness.Command{Path: "podman", Args: args, Env: p.env}
}

func (p *podman) run(t *testing.T, args ...string) string {
	t.Helper()
	return p.command(args...).Run(t).OK(t)
}

// buildImages runs `make image`. Its builder is busybox with the host's Go and
// caches. Sources keep their paths, so that only our own packages compile.
func (p *podman) buildImages(t *testing.T) {
	root := t.TempDir()
	busybox, err := exec.LookPath("busybox")
	harness.Must(t, err)
	script := `mkdir -p bin tmp etc/ssl/certs && cp "$0" bin/ && cp /etc/ssl/certs/ca-certificates.crt etc/ssl/certs/ &&
		for name in sh sleep ln mkdir cp chown; do ln -s busybox bin/$name; done && tar -cf root.tar bin tmp etc`
	harness.Command{Path: "sh", Args: []string{"-c", script, busybox}, Dir: root}.Run(t).OK(t)

	goEnv := func(name string) string {
		return harness.Command{Path: "go", Args: []string{"env", name}, Env: os.Environ()}.Run(t).OK(t)
	}
	goRoot, modules := goEnv("GOROOT"), goEnv("GOMODCACHE")
	imported := []string{
		"import", "--change", `CMD ["/bin/sleep", "86400"]`, "--change", "ENV PATH=/bin:" + goRoot + "/bin",
		"--change", "ENV GOMODCACHE=" + modules, "--change", "ENV GOCACHE=/host-cache",
	}
	flags := fmt.Sprintf("--pull=never --network=none --layers=false --build-arg=BUILD_IMAGE=%s -v %s:%[2]s:ro -v %[3]s:%[3]s -v %s:/host-cache",
		sleepImage, goRoot, modules, goEnv("GOCACHE"))
	p.run(t, append(imported, filepath.Join(root, "root.tar"), sleepImage)...)
	harness.Command{
		Path: "make", Args: []string{"image", "ENGINE=podman", "IMAGE_FLAGS=" + flags},
		Dir: harness.Root(t), Env: p.env, Timeout: harness.BuildTimeout,
	}.Run(t).OK(t)
}

func writeFile(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	harness.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	harness.Must(t, os.WriteFile(path, []byte(strings.TrimPrefix(content, "\n")), 0o600))
	return path
}

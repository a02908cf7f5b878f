package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

// Format is the version of the layout of stored data that this release writes.
const Format = 1

// DataDirVariable is the environment variable that names the default data directory.
const DataDirVariable = "CONTROLPLANE_DATA_DIR"

const formatFile = "format"

// DataDir is the path of a hub's data directory.
type DataDir string

// DefaultDataDir is where a hub keeps its data when nothing else is asked for.
func DefaultDataDir() DataDir {
	if dir := os.Getenv(DataDirVariable); dir != "" {
		return DataDir(dir)
	}
	return ".controlplane"
}

func (d DataDir) path(parts ...string) string {
	return filepath.Join(append([]string{string(d)}, parts...)...)
}

// Etcd is the embedded database's directory.
func (d DataDir) Etcd() string { return d.path("etcd") }

// RestoringEtcd is where a restore builds the database before it moves it to Etcd.
func (d DataDir) RestoringEtcd() string { return d.path("etcd.restoring") }

// Snapshots is the directory for scheduled backups.
func (d DataDir) Snapshots() string { return d.path("snapshots") }

// LocalSpokes is the directory for the state of agents that run inside the hub.
func (d DataDir) LocalSpokes() string { return d.path("local-spokes") }

// AdminKubeconfig reaches the hub at its external address.
func (d DataDir) AdminKubeconfig() string { return d.path("admin.kubeconfig") }

// LocalKubeconfig reaches the hub from its own machine or container.
func (d DataDir) LocalKubeconfig() string { return d.path("local.kubeconfig") }

// UpstreamKubeconfig is where users of the upstream tool look for the admin kubeconfig.
func (d DataDir) UpstreamKubeconfig() string { return d.path("cert", "kube-aggregator.kubeconfig") }

// CA is the certificate that clients verify the hub against.
func (d DataDir) CA() string { return d.path("cert", "ca.crt") }

// ClientCA is the authority, with its key, that signs client certificates.
func (d DataDir) ClientCA() string { return d.path("cert", "client-ca.pem") }

// ServingCert is the hub's TLS certificate with its key.
func (d DataDir) ServingCert() string { return d.path("cert", "serving.pem") }

// AdminCert is the administrator's client certificate with its key.
func (d DataDir) AdminCert() string { return d.path("cert", "admin.pem") }

// Open creates the directory if need be, checks that it is ours, and locks it
// until release is called or the process ends.
func (d DataDir) Open() (release func(), err error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, d.explain(err)
	}
	// Locking the directory itself leaves no file in one that proves not to be ours.
	lock := flock.New(string(d), flock.SetFlag(os.O_RDONLY))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, d.explain(err)
	}
	if !locked {
		return nil, fmt.Errorf("another hub is running on the data directory %s: stop it, or pass another --data-dir", d)
	}
	release = func() { _ = lock.Close() }
	if err := d.claim(); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func (d DataDir) claim() error {
	text, err := os.ReadFile(d.path(formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return d.initialize()
	}
	if err != nil {
		return d.explain(err)
	}
	format, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || format < 1 {
		return fmt.Errorf("%s does not hold a format number: pass a --data-dir that is empty or was made by this program", d.path(formatFile))
	}
	if err := CheckFormat(format); err != nil {
		return fmt.Errorf("data directory %s: %w", d, err)
	}
	// A volume can turn read-only, or change owner, between two starts.
	const writable = 0o2
	if err := syscall.Access(string(d), writable); err != nil {
		return d.explain(err)
	}
	return nil
}

// CheckFormat refuses data that a later release wrote.
func CheckFormat(format int) error {
	if format > Format {
		return fmt.Errorf("it has format %d and this release reads up to %d: run the release that wrote it, or a later one", format, Format)
	}
	return nil
}

func (d DataDir) initialize() error {
	entries, err := os.ReadDir(string(d))
	if err != nil {
		return d.explain(err)
	}
	for _, entry := range entries {
		// A new volume has lost+found, and a first start that was killed may leave a temporary file.
		if name := entry.Name(); name != "lost+found" && !strings.HasPrefix(name, "."+formatFile) {
			return fmt.Errorf("%s is not a data directory of this program and is not empty (it holds %q), so it was left untouched: pass an empty or new --data-dir", d, name)
		}
	}
	if err := WritePrivate(d.path(formatFile), fmt.Appendln(nil, Format)); err != nil {
		return d.explain(err)
	}
	return nil
}

func (d DataDir) explain(err error) error {
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return fmt.Errorf("the data directory %s is not writable by user %d (%w): give it to that user with 'chown -R %[2]d' on the directory or volume, mount it read-write, or pass another --data-dir",
			d, os.Getuid(), err)
	}
	return fmt.Errorf("data directory %s: %w", d, err)
}

// WritePrivate replaces a file atomically, readable by its owner alone, unless
// it already holds data.
func WritePrivate(path string, data []byte) error {
	if current, err := os.ReadFile(path); err == nil && bytes.Equal(current, data) {
		return nil
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(dir), renameio.IgnoreUmask(), renameio.WithStaticPermissions(0o600))
}

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func opsConfigMap() *corev1.ConfigMap {
	return &corev1.ConfigMap{
		APIVersion: "v1", Kind: "ConfigMap",
		Namespace: metav1.NamespaceDefault, Name: harness.Name("ops"),
	}
}

func opsBackup(t *testing.T, hub *harness.Hub) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "hub.backup")
	hub.CLI(t, "backup", path)
	return path
}

// opsSuccessor prepares a hub with a new directory at the address of an earlier one.
func opsSuccessor(t *testing.T, earlier *harness.Hub, flags ...string) *harness.Hub {
	t.Helper()
	hub := harness.NewHub(t, append([]string{"--port", fmt.Sprint(earlier.Port)}, flags...)...)
	hub.Port, hub.URL = earlier.Port, earlier.URL
	return hub
}

// opsAccount returns the hub as seen by a service account with the rules. Its token outlives certificates.
func opsAccount(t *testing.T, hub *harness.API, rules ...rbacv1.PolicyRule) clientcmdapi.AuthInfo {
	t.Helper()
	meta := metav1.ObjectMeta{Name: harness.Name("account")}
	hub.Create(t, &corev1.ServiceAccount{Namespace: "default", Name: meta.Name},
		&rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: meta, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name},
			Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "default", Name: meta.Name}},
		})
	return clientcmdapi.AuthInfo{Token: hub.Kubectl(t, "create", "token", meta.Name)}
}

// opsUnchanged returns a check that the spoke still has these very objects.
func opsUnchanged(t *testing.T, spoke *harness.API, objects ...*corev1.ConfigMap) func() {
	t.Helper()
	for _, object := range objects {
		spoke.WaitFor(t, object)
	}
	return func() {
		t.Helper()
		for _, before := range objects {
			now := before.DeepCopy()
			if harness.Must(t, spoke.Get(t, now)); now.UID != before.UID || now.DeletionTimestamp != nil {
				t.Fatalf("ConfigMap %s was deleted or replaced", before.Name)
			}
		}
	}
}

func opsAddManifest(t *testing.T, hub *harness.API, work *workv1.ManifestWork, object *corev1.ConfigMap) {
	t.Helper()
	hub.Update(t, work, func() {
		work.Spec.Workload.Manifests = append(work.Spec.Workload.Manifests, workv1.Manifest{Object: object.DeepCopy()})
	})
}

// opsMustRelist requires that a watch from a version of the earlier hub is told to list again.
func opsMustRelist(t *testing.T, hub *harness.Hub, version string) {
	t.Helper()
	changes, err := hub.Clientset.CoreV1().ConfigMaps("default").Watch(t.Context(), metav1.ListOptions{ResourceVersion: version, TimeoutSeconds: new(int64(20))})
	if err == nil {
		defer changes.Stop()
		if event := <-changes.ResultChan(); event.Type == watch.Error {
			err = apierrors.FromObject(event.Object)
		}
	}
	if !apierrors.IsResourceExpired(err) {
		t.Fatalf("a watch from version %s got %v", version, err)
	}
}

func TestOperationsRestoreKeepsEveryWorkload(t *testing.T) {
	first, spoke := harness.StartHub(t), harness.SharedSpoke(t, 0)
	name := harness.Name("restored")
	agent := first.Join(t, spoke, name)
	old, added, newer, steady := opsConfigMap(), opsConfigMap(), opsConfigMap(), opsConfigMap()
	olderWork, steadyWork := first.Deliver(t, name, old.DeepCopy()), first.Deliver(t, name, steady.DeepCopy())
	file := opsBackup(t, first)

	newerWork := first.Deliver(t, name, newer.DeepCopy())
	opsAddManifest(t, first.API, olderWork, added)
	check := opsUnchanged(t, spoke.API, old, added, newer, steady)
	last := opsConfigMap()
	first.Create(t, last)
	first.Kill(t)
	harness.Must(t, os.RemoveAll(first.DataDir))

	hub := opsSuccessor(t, first)
	harness.CLI(t, "restore", file, "--data-dir", hub.DataDir).Run(t).OK(t)
	hub.Start(t)
	opsMustRelist(t, hub, last.ResourceVersion)
	if err := first.Get(t, last); !apierrors.IsNotFound(err) {
		t.Fatalf("the earlier admin kubeconfig, asking for an object newer than the backup, got %v", err)
	}
	flagged := func() {
		t.Helper()
		retained := hub.WaitCondition(t, hub.WaitAvailable(t, name), wire.ClusterWorksRetained, metav1.ConditionTrue)
		harness.Must(t, harness.Contains(retained.Message, newerWork.Name))
		hub.WaitCondition(t, olderWork, wire.WorkHeld, metav1.ConditionTrue)
		later := opsConfigMap()
		opsAddManifest(t, hub.API, steadyWork, later)
		spoke.WaitFor(t, later)
		check()
	}
	flagged()
	if requests := hub.Kubectl(t, "get", "csr", "-o", "name"); strings.Contains(requests, "\n") {
		t.Fatalf("the agent joined again: %s", requests)
	}

	// The same agent, told of another address for the hub.
	agent.Stop(t)
	agent.Args = append(agent.Args, "--hub", harness.StartProxy(t, hub.Port).URL)
	agent.Start(t)
	agent.WaitLog(t, "has joined")
	flagged()
	hub.Deliver(t, name, opsConfigMap())
	check()
}

func TestOperationsRestoreRefusesBeforeItWrites(t *testing.T) {
	hub := harness.StartHub(t)
	file := opsBackup(t, hub)
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the backup is not private: %v, %v", info, err)
	}
	whole, err := os.ReadFile(file)
	harness.Must(t, err)
	altered := bytes.Clone(whole)
	altered[len(altered)/2] ^= 1
	for phrase, content := range map[string][]byte{
		"truncated": whole[:len(whole)-1], "altered": altered, "not a backup": nil,
		"format 2": bytes.Replace(whole, []byte("format 1"), []byte("format 2"), 1),
	} {
		dir := filepath.Join(t.TempDir(), "new")
		harness.CLI(t, "restore", serverFile(t, "bad", "%s", content), "--data-dir", dir).Run(t).Fails(t, phrase, "nothing was written")
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%s: the directory was made: %v", phrase, err)
		}
	}

	notes := serverFile(t, "notes.txt", "mine")
	hub.CLICommand(t, "backup", notes).Run(t).Fails(t, "is not a backup")
	harness.CLI(t, "restore", file, "--data-dir", filepath.Dir(notes), "--force").Run(t).Fails(t, "left untouched")
	harness.CLI(t, "restore", file, "--data-dir", hub.DataDir, "--force").Run(t).Fails(t, "another hub is running")
	piped := hub.CLICommand(t, "backup", "-").Run(t)
	later := opsConfigMap()
	hub.Create(t, later)
	hub.Stop(t)
	harness.CLI(t, "restore", file, "--data-dir", hub.DataDir).Run(t).Fails(t, "already holds", "--force")
	harness.CLI(t, "restore", "-", "--data-dir", hub.DataDir, "--force").WithStdin(piped.Stdout).Run(t).OK(t)
	if kept, _ := filepath.Glob(filepath.Join(hub.DataDir, "etcd.replaced-*")); len(kept) != 1 {
		t.Fatalf("the replaced database was not kept: %v", kept)
	}
	hub.Start(t)
	if err := hub.Get(t, later); !apierrors.IsNotFound(err) {
		t.Fatalf("the hub does not run on the backup: %v", err)
	}
}

func TestOperationsAreForAdministratorsAlone(t *testing.T) {
	hub := harness.SharedHub(t)
	everyPath := rbacv1.PolicyRule{Verbs: []string{"*"}, NonResourceURLs: []string{"*"}}
	monitor := hub.As(t, opsAccount(t, hub.API, everyPath, rbacv1.PolicyRule{Verbs: []string{"get", "list"}, APIGroups: []string{"*"}, Resources: []string{"*"}}))
	for _, caller := range []*harness.API{monitor, hub.AsToken(t), hub.Enroll(t, harness.Name("curious")).API} {
		path := filepath.Join(t.TempDir(), "hub.backup")
		for _, args := range [][]string{{"backup", path}, {"certs", "list"}, {"certs", "rotate-ca"}} {
			caller.CLICommand(t, args...).Run(t).Fails(t, "only an administrator")
		}
		if left, _ := os.ReadDir(filepath.Dir(path)); len(left) > 0 {
			t.Fatalf("a refused backup left %v", left)
		}
	}
	admin := hub.As(t, opsAccount(t, hub.API, everyPath, rbacv1.PolicyRule{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}}))
	harness.Eventually(t, "a backup by a cluster-admin", func() error {
		return admin.CLICommand(t, "backup", filepath.Join(t.TempDir(), "hub.backup")).Run(t).Err()
	})
}

func TestOperationsRestoreIntoExternalEtcd(t *testing.T) {
	ca := serverAuthority(t)
	first := harness.StartHub(t, serverConfigFlag(t, "apiserver: {caFile: %s, caKeyFile: %[1]s}", ca.file))
	spoke, name := harness.SharedSpoke(t, 0), harness.Name("moved")
	first.Join(t, spoke, name)
	check := opsUnchanged(t, spoke.API, harness.DeliverConfigMap(t, first.API, name, spoke.API))
	last := opsConfigMap()
	first.Create(t, last)
	for i := range 300 {
		first.Update(t, last, func() { last.Data = map[string]string{"n": fmt.Sprint(i)} })
	}
	file := opsBackup(t, first)
	first.Stop(t)

	// Neither this configuration nor the new directory has the user's CA.
	external := serverStartEtcd(t, 1).flag(t, "/fleet")
	harness.CLI(t, "restore", file, external).Run(t).OK(t)
	harness.CLI(t, "restore", file, external).Run(t).Fails(t, "already holds", "/fleet")
	hub := opsSuccessor(t, first, external)
	hub.Start(t)
	opsMustRelist(t, hub, last.ResourceVersion)
	harness.DeliverConfigMap(t, hub.API, name, spoke.API)
	check()

	// The user's CA stays, and a rotation of the other one reaches every replica.
	replica := harness.StartHub(t, external)
	hub.CLICommand(t, "certs", "rotate-ca").Run(t).Fails(t, "supplied by you", "--client-only")
	hub.CLI(t, "certs", "rotate-ca", "--client-only")
	renewed := harness.Connect(t, hub.Kubeconfig).Config
	if !bytes.Equal(renewed.CAData, ca.CertPEM()) {
		t.Fatal("the user's CA was replaced")
	}
	onReplica := replica.As(t, clientcmdapi.AuthInfo{ClientCertificateData: renewed.CertData, ClientKeyData: renewed.KeyData})
	harness.Eventually(t, "the replica to take the new CA", func() error { return onReplica.Get(t, last) })
	harness.CLI(t, "restore", opsBackup(t, replica), "--data-dir", filepath.Join(t.TempDir(), "back")).Run(t).OK(t)
}

func TestOperationsRestoreBringsALocalSpokeBack(t *testing.T) {
	spoke, name := harness.SharedSpoke(t, 0), harness.Name("local")
	flag := "--local-spoke=" + name + "=" + spoke.Kubeconfig
	first := harness.StartHub(t, flag)
	first.WaitAvailable(t, name)
	check := opsUnchanged(t, spoke.API, harness.DeliverConfigMap(t, first.API, name, spoke.API))
	file := opsBackup(t, first)
	first.Stop(t)

	hub := harness.NewHub(t, flag)
	harness.CLI(t, "restore", file, "--data-dir", hub.DataDir).Run(t).OK(t)
	hub.Start(t)
	harness.DeliverConfigMap(t, hub.API, name, spoke.API)
	check()
}

func TestOperationsDamagedDatabaseIsRefusedAndASnapshotCuresIt(t *testing.T) {
	hub := harness.StartHub(t, "--snapshot-interval=1s", "--snapshot-retention=2")
	kept := opsConfigMap()
	hub.Create(t, kept)
	snapshots := func() []string {
		names, _ := filepath.Glob(filepath.Join(hub.DataDir, "snapshots", "hub-*"))
		return names
	}
	var seen []string
	hub.Await(t, "four snapshots, of which two stay", func() error {
		now := snapshots()
		if seen = slices.Compact(slices.Sorted(slices.Values(append(seen, now...)))); len(seen) < 4 || len(now) != 2 {
			return fmt.Errorf("have %v", now)
		}
		return nil
	})
	hub.Stop(t)
	hub.Args = append(hub.Args, "--snapshot-interval=0")
	newest := slices.Max(snapshots())

	member := filepath.Join(hub.DataDir, "etcd", "member")
	database := filepath.Join(member, "snap", "db")
	overwrite := func(path string, from, to int) error {
		content, err := os.ReadFile(path)
		copy(content[from:], bytes.Repeat([]byte{0x5a}, min(to, len(content))-from))
		return errors.Join(err, os.WriteFile(path, content, 0o600))
	}
	for kind, damage := range map[string]func() error{
		"missing file":      func() error { return os.Remove(database) },
		"empty file":        func() error { return os.Truncate(database, 0) },
		"short file":        func() error { return os.Truncate(database, 64<<10) },
		"bad header":        func() error { return overwrite(database, 0, 2*os.Getpagesize()) },
		"bad pages":         func() error { return overwrite(database, 2*os.Getpagesize(), 1<<30) },
		"missing log":       func() error { return os.RemoveAll(filepath.Join(member, "wal")) },
		"missing member":    func() error { return os.RemoveAll(member) },
		"missing directory": func() error { return os.RemoveAll(filepath.Dir(member)) },
		"bad log": func() error {
			logs, _ := filepath.Glob(filepath.Join(member, "wal", "*.wal"))
			return overwrite(logs[0], 4<<10, 64<<10)
		},
	} {
		t.Log(kind)
		harness.Must(t, damage())
		for range 2 { // the first refusal must not pave the way
			hub.Command.Run(t).Fails(t, "controlplane restore "+newest)
		}
		harness.CLI(t, "restore", newest, "--data-dir", hub.DataDir, "--force").Run(t).OK(t)
		hub.Start(t)
		harness.Must(t, hub.Get(t, kept))
		hub.Kill(t)
	}
}

package e2e

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func serverRequireCalmLog(t *testing.T, hub *harness.Hub) {
	t.Helper()
	log := strings.TrimSpace(hub.Logs())
	if lines := strings.Count(log, "\n") + 1; lines > 5 || strings.Count(log, "level=INFO") != lines {
		t.Fatalf("the log is not a few lines of information:\n%s", log)
	}
}

// serverCertificate returns what the hub shows to a client that asks for name and trusts ca.
func serverCertificate(hub *harness.Hub, ca []byte, name string) (*x509.Certificate, error) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	conn, err := tls.Dial("tcp", "127.0.0.1:"+strconv.Itoa(hub.Port), &tls.Config{RootCAs: roots, ServerName: name})
	if err != nil {
		return nil, err
	}
	return conn.ConnectionState().PeerCertificates[0], conn.Close()
}

func TestServerColdStartsAreReadyAtOnce(t *testing.T) {
	for range 20 {
		hub := harness.NewHub(t)
		hub.Start(t)
		cluster := &clusterv1.ManagedCluster{Name: "first", Spec: clusterv1.ManagedClusterSpec{HubAcceptsClient: true}}
		hub.Create(t, cluster)
		hub.WaitCondition(t, cluster, clusterv1.ManagedClusterConditionHubAccepted, metav1.ConditionTrue)
		hub.Stop(t)
		serverRequireCalmLog(t, hub)
		harness.Must(t, harness.Contains(hub.Logs(), hub.URL, hub.Kubeconfig, "controlplane token create"))
	}
}

func TestServerStopsWithWatchesOpenAndWhileStarting(t *testing.T) {
	hub := harness.StartHub(t)
	watch, err := hub.Client.Watch(t.Context(), &clusterv1.ManagedClusterList{})
	harness.Must(t, err)
	defer watch.Stop()
	hub.Stop(t)
	serverRequireCalmLog(t, hub)

	// The signal lands at whatever stage has just written the file.
	for _, stage := range []string{"format", "etcd", "cert/ca.crt", "admin.kubeconfig"} {
		hub := harness.NewHub(t)
		hub.Process.Start(t)
		hub.Await(t, stage, func() error { _, err := os.Stat(filepath.Join(hub.DataDir, stage)); return err })
		hub.Stop(t)
		serverRequireCalmLog(t, hub)
		hub.Start(t)
		hub.Stop(t)
	}
}

func TestServerKeepsDataAndKeysAcrossACrash(t *testing.T) {
	hub := harness.StartHub(t)
	ca := hub.Config.CAData
	before, err := serverCertificate(hub, ca, "127.0.0.1")
	harness.Must(t, err)
	if _, ok := before.PublicKey.(*ecdsa.PublicKey); !ok {
		t.Errorf("the serving key is a %T", before.PublicKey)
	}
	admin := hub.API
	hub.WaitDefaultAccount(t, "default")
	token := hub.Kubectl(t, "create", "token", "default")
	written := &corev1.ConfigMap{Namespace: "default", Name: "last-write"}
	hub.Create(t, written)

	hub.Kill(t)
	hub.Start(t)
	harness.Must(t, admin.Get(t, written))
	harness.Must(t, harness.Contains(hub.As(t, clientcmdapi.AuthInfo{Token: token}).Kubectl(t, "auth", "whoami"), "system:serviceaccount:default:default"))
	after, err := serverCertificate(hub, ca, "127.0.0.1")
	if harness.Must(t, err); !after.Equal(before) {
		t.Error("the serving certificate changed")
	}
	if _, err := serverCertificate(hub, ca, "hub.example.com"); err == nil {
		t.Fatal("the certificate has a name that nobody gave it")
	}

	hub.Args = append(hub.Args, "--external-hostname", "https://hub.example.com:8443")
	hub.Restart(t)
	_, err = serverCertificate(hub, ca, "hub.example.com")
	harness.Must(t, err)

	harness.Must(t, filepath.WalkDir(hub.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
		return err
	}))
	harness.Connect(t, filepath.Join(hub.DataDir, "cert", "kube-aggregator.kubeconfig")).Kubectl(t, "get", "managedclusters")
}

func TestServerRenewsItsOwnCertificates(t *testing.T) {
	hub := harness.StartHub(t, "--certificate-lifetime", "6s")
	// A slow start may outlast the very first one.
	var first *x509.Certificate
	hub.Await(t, "a valid certificate", func() (err error) {
		first, err = serverCertificate(hub, hub.Config.CAData, "127.0.0.1")
		return err
	})
	hub.Await(t, "a certificate that was issued after the first expired", func() error {
		current, err := serverCertificate(hub, hub.Config.CAData, "127.0.0.1")
		if err != nil {
			return err
		}
		if current.NotAfter.Sub(first.NotAfter).Seconds() < 7 {
			return fmt.Errorf("it ends at %s", current.NotAfter)
		}
		return harness.Connect(t, hub.Kubeconfig).Get(t, &corev1.Namespace{Name: "default"})
	})
}

func TestServerRefusesWhatIsNotItsOwn(t *testing.T) {
	hub, other := harness.SharedHub(t), harness.StartHub(t)
	namespace := &corev1.Namespace{Name: other.Namespace(t)}
	if hub.Get(t, namespace) == nil {
		t.Error("two hubs share a namespace")
	}
	run := func(dir string, port int) harness.Result {
		return harness.CLI(t, "server", "--bind-address", "127.0.0.1", "--data-dir", dir, "--port", strconv.Itoa(port)).Run(t)
	}
	free := harness.FreePort(t)
	run(hub.DataDir, free).Fails(t, "another hub", hub.DataDir)
	run(t.TempDir(), hub.Port).Fails(t, "is in use", "--port")

	for content, phrases := range map[string][]string{"member": {"left untouched", "member"}, "format": {"format 99", "release"}} {
		dir := t.TempDir()
		harness.Must(t, os.WriteFile(filepath.Join(dir, content), []byte("99\n"), 0o600))
		run(dir, free).Fails(t, phrases...)
		if entries, _ := os.ReadDir(dir); len(entries) != 1 {
			t.Errorf("the directory now holds %v", entries)
		}
	}

	other.Stop(t)
	harness.Must(t, os.RemoveAll(filepath.Join(other.DataDir, "etcd")))
	run(other.DataDir, free).Fails(t, "database", "is missing")
}

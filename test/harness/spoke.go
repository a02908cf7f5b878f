package harness

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Spoke is a real Kubernetes control plane with no scheduler and no kubelet:
// see RunPods. Its garbage collector learns of a new CRD within 30 seconds.
type Spoke struct {
	*API
	Port int
	// APIServer may be killed and started again by the test that owns the spoke.
	APIServer   *Process
	controllers *Process
}

var spokeControllers = []string{
	"garbage-collector", "namespace", "serviceaccount", "serviceaccount-token", "root-ca-certificate-publisher",
	"clusterrole-aggregation", "deployment", "replicaset", "statefulset", "daemonset", "job", "ttl-after-finished",
	"persistentvolumeclaim-protection", "persistentvolume-protection",
}

// Kubernetes' programs start in about half the CPU time if they collect less.
const rareGC = "GOGC=400"

// SharedSpoke returns the spoke with that number, which other tests use too.
// Count from 0: each spoke costs about ten CPU seconds to start.
func SharedSpoke(t testing.TB, number int) *Spoke {
	t.Helper()
	return share(t, fmt.Sprint("spoke ", number), func() *Spoke {
		spoke := newSpoke(t, nil)
		spoke.start(t)
		return spoke
	})
}

// StartSpoke returns a spoke that belongs to this test, with extra flags for
// kube-apiserver.
func StartSpoke(t testing.TB, flags ...string) *Spoke {
	t.Helper()
	spoke := newSpoke(t, flags)
	t.Cleanup(spoke.APIServer.kill)
	t.Cleanup(spoke.controllers.kill)
	spoke.start(t)
	return spoke
}

func newSpoke(t testing.TB, flags []string) *Spoke {
	t.Helper()
	dir, port, token := runDir(t, "spoke"), FreePort(t), rand.Text()
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		Must(t, os.WriteFile(path, content, 0o600))
		return path
	}
	serving, servingKey, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, []string{"localhost"})
	Must(t, err)
	accountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	Must(t, err)
	servingFile, accountKeyFile := write("tls.crt", serving), write("accounts.key", accountKey)

	spoke := &Spoke{Port: port}
	spoke.API = ConnectTo(t, "https://"+loopback(port), serving, clientcmdapi.AuthInfo{Token: token})
	spoke.APIServer = newProcess(t, "kube-apiserver", Command{Path: KubeAPIServer.Path(t), Env: []string{rareGC}, Args: append([]string{
		"--etcd-servers=" + sharedEtcd(t), "--etcd-prefix=/" + filepath.Base(dir),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + strconv.Itoa(port),
		"--tls-cert-file=" + servingFile, "--tls-private-key-file=" + write("tls.key", servingKey),
		"--token-auth-file=" + write("tokens.csv", []byte(token+",admin,admin,system:masters\n")),
		// Programs that delegate authentication expect both CAs to be published.
		"--client-ca-file=" + servingFile, "--requestheader-client-ca-file=" + servingFile,
		"--requestheader-allowed-names=front-proxy", "--requestheader-username-headers=X-Remote-User",
		"--authorization-mode=RBAC", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + accountKeyFile, "--service-account-signing-key-file=" + accountKeyFile,
		"--enable-priority-and-fairness=false", "--shutdown-watch-termination-grace-period=1s",
	}, flags...)})
	spoke.controllers = newProcess(t, "kube-controller-manager", Command{Path: KubeControllerManager.Path(t), Env: []string{rareGC}, Args: []string{
		"--kubeconfig=" + spoke.Kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--controllers=" + strings.Join(spokeControllers, "-controller,") + "-controller",
		"--root-ca-file=" + servingFile, "--service-account-private-key-file=" + accountKeyFile,
		"--kube-api-qps=1000", "--kube-api-burst=1000",
	}})
	return spoke
}

func (s *Spoke) start(t testing.TB) {
	t.Helper()
	s.APIServer.Start(t)
	s.APIServer.Await(t, "a ready spoke", s.Ready)
	s.controllers.Start(t)
	s.controllers.Await(t, "the spoke's controllers", func() error {
		admin := &rbacv1.ClusterRole{Name: "admin"}
		if err := s.Get(t, admin); err != nil || len(admin.Rules) == 0 {
			return errors.Join(errors.New("roles are not aggregated"), err)
		}
		return s.Get(t, &corev1.ServiceAccount{Namespace: "default", Name: "default"})
	})
}

// sharedEtcd returns the URL of the etcd in which every spoke has a prefix.
func sharedEtcd(t testing.TB) string {
	t.Helper()
	return share(t, "etcd", func() string {
		address, peer := loopback(FreePort(t)), "http://"+loopback(FreePort(t))
		url := "http://" + address
		etcd := newProcess(t, "etcd", Command{Path: Etcd.Path(t), Args: []string{
			"--data-dir=" + runDir(t, "etcd"), "--unsafe-no-fsync", "--log-level=error",
			"--listen-client-urls=" + url, "--advertise-client-urls=" + url,
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer,
		}})
		etcd.Start(t)
		etcd.Await(t, "etcd", func() error {
			conn, err := net.Dial("tcp", address)
			if err != nil {
				return err
			}
			return conn.Close()
		})
		return url
	})
}

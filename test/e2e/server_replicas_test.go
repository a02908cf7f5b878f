package e2e

import (
	"context"
	"crypto/x509/pkix"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// serverEtcd is an etcd cluster that demands client certificates.
type serverEtcd struct {
	members []*harness.Process
	urls    []string
	caFile  string
	client  serverPair
	api     *clientv3.Client
}

func serverStartEtcd(t *testing.T, size int) *serverEtcd {
	t.Helper()
	ca := serverAuthority(t)
	e := &serverEtcd{caFile: serverFile(t, "ca.crt", "%s", ca.CertPEM())}
	e.client = ca.issue(t, pkix.Name{CommonName: "hub"})
	serving := ca.issue(t, pkix.Name{CommonName: "etcd"}, "127.0.0.1")
	var peers []string
	for i := range size {
		peers = append(peers, fmt.Sprintf("m%d=http://127.0.0.1:%d", i, harness.FreePort(t)))
		e.urls = append(e.urls, fmt.Sprintf("https://127.0.0.1:%d", harness.FreePort(t)))
	}
	for i, peer := range peers {
		name, peerURL, _ := strings.Cut(peer, "=")
		e.members = append(e.members, harness.Command{Path: harness.Etcd.Path(t), Args: []string{
			"--name", name, "--data-dir", filepath.Join(t.TempDir(), name), "--log-level", "error", "--enable-grpc-gateway=false",
			"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", strings.Join(peers, ","),
			"--listen-client-urls", e.urls[i], "--advertise-client-urls", e.urls[i],
			"--cert-file", serving.file, "--key-file", serving.file, "--trusted-ca-file", e.caFile, "--client-cert-auth",
		}}.Start(t, "etcd "+name))
	}
	tls, err := transport.TLSInfo{CertFile: e.client.file, KeyFile: e.client.file, TrustedCAFile: e.caFile}.ClientConfig()
	harness.Must(t, err)
	e.api, err = clientv3.New(clientv3.Config{Endpoints: e.urls, TLS: tls, Logger: zap.NewNop()})
	harness.Must(t, err)
	t.Cleanup(func() { _ = e.api.Close() })
	e.leader(t)
	return e
}

// flag returns the server flag for a hub on this cluster.
func (e *serverEtcd) flag(t *testing.T, prefix string) string {
	t.Helper()
	return serverConfigFlag(t, "etcd: {mode: external, servers: [%s], prefix: %s, caFile: %s, certFile: %s, keyFile: %[4]s}",
		strings.Join(e.urls, ", "), prefix, e.caFile, e.client.file)
}

func (e *serverEtcd) leader(t *testing.T) (leader *harness.Process) {
	t.Helper()
	harness.Eventually(t, "an etcd leader", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		for i, url := range e.urls {
			if status, err := e.api.Status(ctx, url); err == nil && status.Leader == status.Header.MemberId {
				leader = e.members[i]
				return nil
			}
		}
		return fmt.Errorf("none of %v leads", e.urls)
	})
	return leader
}

// serverWriteSteadily creates ConfigMaps through each hub until stop is called,
// which returns the names of those that were acknowledged.
func serverWriteSteadily(t *testing.T, hubs ...*harness.Hub) (count func() int, stop func() []string) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
	var mu sync.Mutex
	var acknowledged []string
	var writers sync.WaitGroup
	for _, hub := range hubs {
		writers.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				object := &corev1.ConfigMap{Namespace: "default", GenerateName: "write-"}
				if hub.Client.Create(ctx, object) == nil {
					mu.Lock()
					defer mu.Unlock()
					acknowledged = append(acknowledged, object.Name)
				}
			}, 20*time.Millisecond)
		})
	}
	stop = func() []string {
		cancel()
		writers.Wait()
		return acknowledged
	}
	t.Cleanup(func() { stop() })
	return func() int {
		mu.Lock()
		defer mu.Unlock()
		return len(acknowledged)
	}, stop
}

func TestServerReplicasOutliveTheirLeaderAndAnEtcdMember(t *testing.T) {
	database := serverStartEtcd(t, 3)
	first := harness.StartHub(t, database.flag(t, "fleet"))
	lease := &coordinationv1.Lease{Namespace: "kube-system", Name: "controlplane-leader"}
	first.WaitFor(t, lease)
	leader := *lease.Spec.HolderIdentity
	second := harness.StartHub(t, database.flag(t, "fleet"))
	first.WaitDefaultAccount(t, "default")
	second.As(t, clientcmdapi.AuthInfo{Token: first.Kubectl(t, "create", "token", "default")}).Kubectl(t, "auth", "whoami")

	balancer := harness.StartProxy(t, first.Port)
	first.Join(t, harness.SharedSpoke(t, 0), "member", "--hub", balancer.URL)
	member := &clusterv1.ManagedCluster{Name: "member"}
	second.Update(t, member, func() { member.Spec.LeaseDurationSeconds = 3 })
	history, err := second.Client.Watch(t.Context(), &clusterv1.ManagedClusterList{}, client.MatchingFields{"metadata.name": member.Name})
	harness.Must(t, err)
	defer history.Stop()

	written, stopWriting := serverWriteSteadily(t, first, second)
	// Each failure is followed by more writes and by work for the controllers.
	recovers := func(name string) {
		t.Helper()
		began, before := time.Now(), written()
		second.Await(t, "more writes", func() error { return harness.Contains(fmt.Sprint(written() > before+20), "true") })
		probe := &clusterv1.ManagedCluster{Name: name, Spec: clusterv1.ManagedClusterSpec{HubAcceptsClient: true}}
		second.Await(t, "a new cluster", func() error { return client.IgnoreAlreadyExists(second.Client.Create(t.Context(), probe.DeepCopy())) })
		second.WaitCondition(t, probe, clusterv1.ManagedClusterConditionHubAccepted, metav1.ConditionTrue)
		t.Logf("%s: the controllers worked after %s", name, time.Since(began).Round(100*time.Millisecond))
	}
	recovers("healthy")
	if harness.Must(t, second.Get(t, lease)); *lease.Spec.HolderIdentity != leader {
		t.Fatal("the second replica took the lead from a living one")
	}
	first.Kill(t)
	balancer.Redirect(second.Port)
	recovers("leader-killed")
	database.leader(t).Kill(t)
	recovers("etcd-killed")

	acknowledged := sets.New(stopWriting()...)
	var stored corev1.ConfigMapList
	harness.Must(t, second.Client.List(t.Context(), &stored))
	for _, object := range stored.Items {
		acknowledged.Delete(object.Name)
	}
	if len(acknowledged) > 0 {
		t.Errorf("acknowledged writes were lost: %v", sets.List(acknowledged))
	}

	second.Update(t, member, func() { member.Labels["end"] = "of-history" })
	for event := range history.ResultChan() {
		cluster, ok := event.Object.(*clusterv1.ManagedCluster)
		if !ok || !meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable) {
			t.Fatalf("the cluster did not stay available: %+v", event.Object)
		}
		if cluster.Labels["end"] != "" {
			return
		}
	}
	t.Fatal("the watch ended early")
}

func TestServerKeepsToItsEtcdPrefix(t *testing.T) {
	database := serverStartEtcd(t, 1)
	one, other := harness.StartHub(t, database.flag(t, "one")), harness.StartHub(t, database.flag(t, "/other/"))
	if other.Get(t, &corev1.Namespace{Name: one.Namespace(t)}) == nil || slices.Equal(one.Config.CAData, other.Config.CAData) {
		t.Error("two hubs with different prefixes share data or keys")
	}
	keys, err := database.api.Get(t.Context(), "/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	harness.Must(t, err)
	for _, pair := range keys.Kvs {
		if key := string(pair.Key); !strings.HasPrefix(key, "/one/") && !strings.HasPrefix(key, "/other/") {
			t.Errorf("%s is outside both prefixes", key)
		}
	}
}

package e2e

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/operations"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func opsAdministrator(t *testing.T, hub *harness.Hub) clientcmdapi.AuthInfo {
	t.Helper()
	return opsAccount(t, hub.API, rbacv1.PolicyRule{Verbs: []string{"*"}, NonResourceURLs: []string{"*"}},
		rbacv1.PolicyRule{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}})
}

func opsWaitDependents(t *testing.T, hub *harness.Hub, want ...string) {
	t.Helper()
	harness.Eventually(t, "the clusters that depend on the old CA", func() error {
		var report operations.Report
		harness.Must(t, json.Unmarshal([]byte(hub.CLI(t, "certs", "list", "-o", "json")), &report))
		if !slices.EqualFunc(report.Rotation.Waiting, want, func(d operations.Dependent, name string) bool { return d.Cluster == name }) {
			return fmt.Errorf("they are %v, want %v", report.Rotation.Waiting, want)
		}
		return nil
	})
}

func opsBeatEvery(t *testing.T, hub *harness.API, name string, seconds int32) {
	t.Helper()
	cluster := &clusterv1.ManagedCluster{Name: name}
	hub.Update(t, cluster, func() { cluster.Spec.LeaseDurationSeconds = seconds })
}

func TestOperationsFleetRunsThroughRenewalsAndARotation(t *testing.T) {
	spoke := harness.SharedSpoke(t, 0)
	hub := harness.StartHub(t, "--certificate-lifetime=24s")
	admin, oldCA := opsAdministrator(t, hub), hub.Config.CAData
	api := hub.As(t, admin)
	byHash, byFile, away := harness.Name("hash"), harness.Name("file"), harness.Name("away")
	pinned := api.Join(t, spoke, byHash)
	filed := harness.StartAgent(t, spoke, byFile, "--bootstrap-kubeconfig", api.AsToken(t, "--auto-approve").Kubeconfig)
	api.WaitAvailable(t, byFile)
	check := opsUnchanged(t, spoke.API, harness.DeliverConfigMap(t, api, byHash, spoke.API), harness.DeliverConfigMap(t, api, byFile, spoke.API))
	opsBeatEvery(t, api, byHash, 3)
	opsBeatEvery(t, api, byFile, 3)
	history, err := api.Client.Watch(t.Context(), &clusterv1.ManagedClusterList{})
	harness.Must(t, err)
	defer history.Stop()

	serials := map[string]sets.Set[string]{"admin": {}, "serving": {}, byHash: {}, byFile: {}}
	waitCertificates := func(count int) {
		harness.Eventually(t, fmt.Sprintf("%d certificates each", count), func() error {
			note := func(owner string, pem []byte) {
				if chain, err := cert.ParseCertsPEM(pem); err == nil && serials[owner] != nil {
					serials[owner].Insert(chain[0].SerialNumber.String())
				}
			}
			note("admin", harness.Connect(t, hub.Kubeconfig).Config.CertData)
			conn, err := tls.Dial("tcp", strings.TrimPrefix(hub.URL, "https://"), &tls.Config{InsecureSkipVerify: true})
			harness.Must(t, err)
			serials["serving"].Insert(conn.ConnectionState().PeerCertificates[0].SerialNumber.String())
			_ = conn.Close()
			var requests certificatesv1.CertificateSigningRequestList
			harness.Must(t, api.Client.List(t.Context(), &requests))
			for _, request := range requests.Items {
				note(request.Labels[clusterv1.ClusterNameLabelKey], request.Status.Certificate)
			}
			for owner, seen := range serials {
				if len(seen) < count {
					return fmt.Errorf("%s has had %d", owner, len(seen))
				}
			}
			return nil
		})
	}
	waitCertificates(3)

	route := harness.StartProxy(t, hub.Port)
	absent := api.Join(t, spoke, away, "--hub", route.URL)
	route.Cut()
	hub.CLI(t, "certs", "rotate-ca")
	opsWaitDependents(t, hub, away)
	hub.CLICommand(t, "certs", "rotate-ca", "--finish").Run(t).Fails(t, away, "--force")
	harness.Must(t, harness.ConnectTo(t, hub.URL, oldCA, admin).Ready())
	route.Restore()
	opsWaitDependents(t, hub)
	hub.CLI(t, "certs", "rotate-ca", "--finish")

	harness.Eventually(t, "the old CA to stop working", func() error {
		return harness.Contains(fmt.Sprint(harness.ConnectTo(t, hub.URL, oldCA, admin).Clientset.Discovery().ServerVersion()), "unknown authority")
	})
	api = harness.Connect(t, hub.Kubeconfig).As(t, admin)
	waitCertificates(5) // the first, three renewals, and the rotation's
	for _, name := range []string{byHash, byFile, away} {
		harness.DeliverConfigMap(t, api, name, spoke.API)
	}

	last := &clusterv1.ManagedCluster{Name: "the-end"}
	api.Create(t, last)
	for event := range history.ResultChan() {
		cluster, ok := event.Object.(*clusterv1.ManagedCluster)
		if !ok || event.Type == watch.Error {
			t.Fatalf("the watch failed: %v", event.Object)
		}
		if cluster.Name == last.Name {
			last = nil
			break
		}
		if cluster.Name != away && !meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable) {
			t.Fatalf("%s was not available: %+v", cluster.Name, cluster.Status.Conditions)
		}
	}
	if last != nil {
		t.Fatal("the watch ended early")
	}

	// Their flags and files still name the retired CA.
	for _, agent := range []*harness.Agent{pinned, filed, absent} {
		agent.Restart(t)
		harness.DeliverConfigMap(t, api, agent.Cluster, spoke.API)
	}
	check()
}

func TestOperationsRotationWaitsForStockAgentsAndAdministrators(t *testing.T) {
	hub := harness.StartHub(t)
	stock := hub.Enroll(t, "stock")
	cluster := stock.ManagedCluster()
	stock.UpdateStatus(t, cluster, func() { cluster.Status.Version.Kubernetes = "v1.33.0" })
	copied := hub.As(t, clientcmdapi.AuthInfo{ClientCertificateData: hub.Config.CertData, ClientKeyData: hub.Config.KeyData})

	hub.CLICommand(t, "certs", "rotate-ca", "--finish").Run(t).Fails(t, "no rotation")
	hub.CLI(t, "certs", "rotate-ca")
	hub.CLICommand(t, "certs", "rotate-ca").Run(t).Fails(t, "under way")
	hub.Restart(t)
	if logs := hub.Logs(); strings.Contains(logs, "WARN") {
		t.Fatalf("a restart in the overlap warns: %s", logs)
	}
	// With the old CA pinned it goes on working, and renewing, but stays listed.
	stock.Renew(t).Heartbeat(t, time.Now())
	harness.Must(t, harness.Contains(hub.CLI(t, "certs", "list"), "a stock agent pins the old CA", "old-server-ca"))
	hub.CLICommand(t, "certs", "rotate-ca", "--finish").Run(t).Fails(t, "stock")
	hub.CLI(t, "certs", "rotate-ca", "--moved", "stock")
	opsWaitDependents(t, hub)
	copied.CLICommand(t, "certs", "rotate-ca", "--finish").Run(t).Fails(t, "the kubeconfig that you use")
	harness.Must(t, copied.Get(t, cluster))
	hub.CLI(t, "certs", "rotate-ca", "--finish")
	if err := copied.Get(t, cluster); !apierrors.IsUnauthorized(err) {
		t.Fatalf("an open connection with a retired certificate got %v", err)
	}

	hub.CLI(t, "certs", "rotate-ca")
	opsWaitDependents(t, hub, "stock")
	hub.CLI(t, "certs", "rotate-ca", "--finish", "--force")
	harness.Connect(t, hub.Kubeconfig).Enroll(t, "newcomer")
}

func TestOperationsHubAndAgentReturnAfterTheirCertificatesExpired(t *testing.T) {
	spoke, name := harness.SharedSpoke(t, 0), harness.Name("expired")
	hub := harness.StartHub(t, "--certificate-lifetime=12s")
	api := hub.As(t, opsAdministrator(t, hub))
	flags := api.JoinFlags(t, "--auto-approve")
	agent := harness.StartAgent(t, spoke, name, flags...)
	api.WaitAvailable(t, name)
	check := opsUnchanged(t, spoke.API, harness.DeliverConfigMap(t, api, name, spoke.API))
	api.CLI(t, "token", "revoke", flags[3][:6])
	agent.Stop(t)
	hub.Stop(t)
	before, err := os.ReadFile(filepath.Join(hub.DataDir, "admin.kubeconfig"))
	harness.Must(t, err)
	expiry := time.Now().Add(13 * time.Second)
	harness.Eventually(t, "every certificate to expire", func() error {
		if time.Now().Before(expiry) {
			return errors.New("too early")
		}
		return nil
	})

	hub.Args = append(hub.Args, "--certificate-lifetime=1h")
	hub.Start(t)
	if after, _ := os.ReadFile(hub.Kubeconfig); bytes.Equal(before, after) {
		t.Fatal("the admin kubeconfig was not renewed")
	}
	agent.Start(t)
	agent.WaitLog(t, "certificate expired", "controlplane token create")
	doctor := hub.CLICommand(t, "doctor", "--spoke-kubeconfig", spoke.Kubeconfig, "--state-dir", agent.StateDir).Run(t)
	doctor.Fails(t, "agent certificate")

	agent.Stop(t)
	agent.Args = append(agent.Args, "--token", hub.Token(t, "--auto-approve"))
	agent.Start(t)
	agent.WaitLog(t, "certificate expired", "accept --replace "+name)
	hub.CLI(t, "accept", "--replace", name)
	harness.DeliverConfigMap(t, hub.API, name, spoke.API)
	check()
}

//go:build containers

package containers

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func testChartDefaults(t *testing.T, node *cluster) {
	r := node.newRelease(t)
	harness.Must(t, harness.Contains(r.apply(t, "--wait"), "inside this cluster only"))
	serviceName := hubName + "." + r.namespace + ".svc"
	hub := r.connectAs(t, "-svc-kubeconfig", serviceName)
	kept := &corev1.Namespace{Name: hub.Namespace(t)}

	// The commands of the notes.
	port := harness.FreePort(t)
	forwarded := r.exec(t, "kubeconfig", "--server", fmt.Sprint("https://127.0.0.1:", port))
	node.KubectlCommand(t, "-n", r.namespace, "port-forward", "service/"+hubName, fmt.Sprint(port, ":443")).
		Start(t, "port-forward").WaitLog(t, "Forwarding")
	harness.Must(t, harness.Connect(t, writeFile(t, t.TempDir(), "kubeconfig", forwarded)).Get(t, kept))
	harness.Must(t, harness.Contains(r.exec(t, "token", "create"), "--hub "+r.serviceURL()))

	if !r.may(t, "update", "secret/"+hubName+"-kubeconfig", "-n", r.namespace) {
		t.Error("the hub cannot write its kubeconfig")
	}
	for _, right := range [][]string{
		{"get", "secrets", "-n", r.namespace}, {"create", "secrets", "-n", r.namespace},
		{"get", "configmaps", "-n", "kube-system"}, {"list", "namespaces"}, {"create", "tokenreviews"},
	} {
		if r.may(t, right...) {
			t.Errorf("with no feature chosen, the hub may %v", right)
		}
	}

	t.Run("a second release shares nothing", func(t *testing.T) {
		other := node.newRelease(t)
		other.apply(t)
		otherHub := other.connectAs(t, "-svc-kubeconfig", hubName+"."+other.namespace+".svc")
		if otherHub.CAHash(t) == hub.CAHash(t) {
			t.Error("both have the same CA")
		}
		if err := otherHub.Get(t, kept); !apierrors.IsNotFound(err) {
			t.Errorf("reading the first hub's namespace: %v", err)
		}
	})

	r.uninstall(t)
	node.WaitGone(t, &corev1.Secret{ObjectMeta: r.meta(hubName + "-kubeconfig")})
	r.apply(t)
	again := r.connectAs(t, "-svc-kubeconfig", serviceName)
	harness.Must(t, again.Get(t, kept))
	if again.CAHash(t) != hub.CAHash(t) {
		t.Error("installing again changed the CA")
	}
}

func testRefusedValues(t *testing.T, node *cluster) {
	for values, cure := range map[string]string{
		"replicas=2":                              "etcd.mode=external",
		"etcd.mode=external":                      "etcd.servers",
		"etcd.mode=embedded":                      "/etcd/mode",
		"etcd.servers={https://etcd:2379}":        "etcd.mode=external",
		"apiserver.ca=pem":                        "apiserver.cakey",
		"apiserver.externalHostName=hub":          "externalHostName",
		"apiserver.externalPort=8443":             "apiserver.externalHostname",
		"nodeport.enabled=true":                   "apiserver.externalHostname",
		"ingress.enabled=true":                    "apiserver.externalHostname",
		"route.enabled=true,ingress.enabled=true": "at most one",
		"selfManagementClusterName=local":         "enableSelfManagement",
	} {
		node.helm("install", "refused", chart(t, hubName), "--set", values).Run(t).Fails(t, cure)
	}
}

// testNodePortHub also brings its own CA, and admits the host's users.
func testNodePortHub(t *testing.T, node *cluster) {
	caFile, keyFile, ca := newCA(t)
	r := node.newRelease(t)
	r.apply(t, "--set", "nodeport.enabled=true,enableDelegatingAuthentication=true,apiserver.externalHostname="+nodeAddress,
		"--set", "features=DefaultClusterSet=true,autoApprovalBootstrapUsers=installer",
		"--set-file", "apiserver.ca="+caFile+",apiserver.cakey="+keyFile)
	hub := r.connect(t, "https://"+nodeAddress+":30443")
	if !bytes.Equal(hub.Config.CAData, ca) {
		t.Fatalf("the kubeconfig trusts another CA:\n%s", hub.Config.CAData)
	}

	// The host's administrator is in system:masters there, and nobody here.
	visitor := hub.As(t, clientcmdapi.AuthInfo{Token: node.Config.BearerToken})
	name := visitor.Kubectl(t, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}")
	if name != "host:admin" {
		t.Fatalf("the host's admin is %q on the hub", name)
	}
	visitor.KubectlCommand(t, "get", "managedclusters").Run(t).Fails(t, "Forbidden")
	hub.Kubectl(t, "create", "clusterrolebinding", "visitor", "--clusterrole=cluster-admin", "--user="+name)
	harness.Eventually(t, "the visitor's rights", func() error { return visitor.KubectlCommand(t, "get", "managedclusters").Run(t).Err() })
}

// newCA returns an authority that can also serve, and sign in, at the node's address.
func newCA(t *testing.T) (certFile, keyFile string, certPEM []byte) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	harness.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "own"}, IPAddresses: []net.IP{net.ParseIP(nodeAddress)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(10, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	harness.Must(t, err)
	certPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	harness.Must(t, err)
	dir := t.TempDir()
	return writeFile(t, dir, "ca.crt", string(certPEM)), writeFile(t, dir, "ca.key", string(keyPEM)), certPEM
}

// testRoute plays the router's part: the cluster is not OpenShift.
func testRoute(t *testing.T, node *cluster) {
	node.Apply(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: routes.route.openshift.io}
spec:
  group: route.openshift.io
  names: {kind: Route, plural: routes}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
`)
	// Helm finds the kind through discovery, which follows the CRD's establishment.
	harness.Eventually(t, "Routes in discovery", func() error { return node.KubectlCommand(t, "get", "routes").Run(t).Err() })
	r := node.newRelease(t)
	r.apply(t, "--set", "route.enabled=true")
	if termination := r.kubectl(t, "get", "route", hubName, "-o", "jsonpath={.spec.tls.termination}"); termination != "passthrough" {
		t.Fatalf("the Route's TLS termination is %q", termination)
	}
	r.kubectl(t, "patch", "route", hubName, "--type=merge", "-p", `{"status": {"ingress": [{"host": "hub.apps.example.com"}]}}`)
	r.connectAs(t, "-kubeconfig", "hub.apps.example.com")
}

// testIngress checks both ends of an Ingress: the cluster has no controller.
func testIngress(t *testing.T, node *cluster) {
	r := node.newRelease(t)
	r.apply(t, "--set", "ingress.enabled=true,apiserver.externalHostname=https://hub.example.com/")
	rule := r.kubectl(t, "get", "ingress", hubName, "-o", "jsonpath={.spec.rules[0].host} {..backend.service.name}")
	if rule != "hub.example.com "+hubName {
		t.Fatalf("the Ingress has host and backend %q", rule)
	}
	r.connectAs(t, "-kubeconfig", "hub.example.com")
}

func testReplicatedHub(t *testing.T, node *cluster) {
	certFile, keyFile, _ := newCA(t)
	etcdURL := "https://" + nodeAddress + ":2479"
	start(t, harness.Etcd.Path(t), "--data-dir="+filepath.Join(t.TempDir(), "etcd"), "--log-level=error",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL, "--listen-peer-urls=http://127.0.0.1:2480",
		"--cert-file="+certFile, "--key-file="+keyFile, "--client-cert-auth", "--trusted-ca-file="+certFile)

	r := node.newRelease(t)
	values := []string{"--set", "replicas=2,enableSelfManagement=true,selfManagementClusterName=host,nodeport.enabled=true,nodeport.port=30444",
		"--set", "apiserver.externalHostname=" + nodeAddress + ",etcd.mode=external,etcd.servers={" + etcdURL + "}",
		"--set-file", "etcd.ca=" + certFile + ",etcd.cert=" + certFile + ",etcd.certkey=" + keyFile}
	r.apply(t, values...)
	hub := r.connect(t, "https://"+nodeAddress+":30444")
	hub.WaitAvailable(t, "host")
	first := harness.DeliverConfigMap(t, hub, "host", node.API)
	before := r.pods(t)

	// This changes the settings file alone. No replica has a volume, so the keys
	// survive through etcd.
	r.apply(t, append(values, "--set", "etcd.servers={"+etcdURL+","+etcdURL+"}")...)
	harness.Eventually(t, "two new pods and no old one", func() error {
		if after := r.pods(t); after.Len() != 2 || after.HasAny(before.UnsortedList()...) {
			return fmt.Errorf("pods went from %v to %v", before, after)
		}
		return nil
	})
	harness.Eventually(t, "the new replicas", hub.Ready)
	harness.DeliverConfigMap(t, hub, "host", node.API)
	harness.Must(t, node.Get(t, first))
}

package e2e

import (
	"bytes"
	"crypto/x509/pkix"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/multicluster-controlplane/controlplane/pkg/pki"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// serverFile writes a file into a new directory, and returns its path.
func serverFile(t *testing.T, name, format string, args ...any) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	harness.Must(t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600))
	return path
}

// serverConfigFlag returns the flag for an ocmconfig.yaml with the given text.
func serverConfigFlag(t *testing.T, format string, args ...any) string {
	t.Helper()
	return "--controlplane-config-dir=" + filepath.Dir(serverFile(t, "ocmconfig.yaml", format, args...))
}

// serverPair is a certificate and its key, also as one PEM file.
type serverPair struct {
	pki.Pair
	file string
	text []byte
}

func serverSaved(t *testing.T, pair pki.Pair, err error) serverPair {
	t.Helper()
	harness.Must(t, err)
	text, err := pair.MarshalText()
	harness.Must(t, err)
	return serverPair{Pair: pair, text: text, file: serverFile(t, "pair.pem", "%s", text)}
}

func serverAuthority(t *testing.T) serverPair {
	t.Helper()
	pair, err := pki.NewAuthority(harness.Name("ca"))
	return serverSaved(t, pair, err)
}

// issue returns a serving certificate for the hosts, or with none a client certificate.
func (p serverPair) issue(t *testing.T, subject pkix.Name, hosts ...string) serverPair {
	t.Helper()
	pair, err := p.Issue(pki.Leaf{Subject: subject, Hosts: hosts, Lifetime: 24 * time.Hour}, time.Now())
	return serverSaved(t, pair, err)
}

func (p serverPair) user() clientcmdapi.AuthInfo {
	return clientcmdapi.AuthInfo{ClientCertificateData: p.CertPEM(), ClientKeyData: p.text}
}

func TestServerReadsItsConfigFile(t *testing.T) {
	ca, dir, port := serverAuthority(t), filepath.Join(t.TempDir(), "data"), harness.FreePort(t)
	config := serverConfigFlag(t, "\ufeff# saved on Windows\r\ndataDirectory: %s\r\napiserver:\r\n  externalHostname: https://localhost:%d/\r\n  port: %[2]d\r\n  caFile: %s\r\n  caKeyFile: %[3]s\r\netcd:\r\n  mode: embed\r\n  prefix:\r\n",
		dir, port, ca.file)
	process := harness.CLI(t, "server", "--bind-address", "127.0.0.1", config).Start(t, "hub")
	process.WaitLog(t, "The hub is ready", fmt.Sprintf("https://localhost:%d", port))
	admin := harness.Connect(t, filepath.Join(dir, "admin.kubeconfig"))
	admin.Kubectl(t, "get", "managedclusters")
	if !bytes.Equal(admin.Config.CAData, ca.CertPEM()) {
		t.Error("the kubeconfig does not trust the user's own CA")
	}
	// Whoever else that CA signs for is nobody here.
	outsider := ca.issue(t, pkix.Name{CommonName: "outsider", Organization: []string{"system:masters"}})
	admin.As(t, outsider.user()).KubectlCommand(t, "get", "--raw", "/api/v1/secrets").Run(t).Fails(t, "logged in")

	// The flags of the harness name another directory, port and host, and win.
	if hub := harness.StartHub(t, config); hub.Config.Host != hub.URL {
		t.Errorf("the kubeconfig names %s, want %s", hub.Config.Host, hub.URL)
	}
}

func TestServerExplainsBadSettings(t *testing.T) {
	leaf := serverAuthority(t).issue(t, pkix.Name{CommonName: "leaf"})
	for flag, phrases := range map[string][]string{
		serverConfigFlag(t, "apiserver: {prot: 1}"):                                 {"ocmconfig.yaml", "apiserver.prot"},
		serverConfigFlag(t, "apiserver: {port: high}"):                              {"apiserver.port", "number"},
		serverConfigFlag(t, "apiserver: {caFile: ca.crt}"):                          {"apiserver.caKeyFile"},
		serverConfigFlag(t, "apiserver: {caFile: %s, caKeyFile: %[1]s}", leaf.file): {"apiserver.caFile", "not a CA"},
		"--controlplane-config-dir=" + t.TempDir():                                  {"ocmconfig.yaml"},
		"--external-hostname=http://hub":                                            {"--external-hostname", "https"},
		"--feature-gates=ClusterImporter=true":                                      {"ClusterImporter"},
		"--feature-gates=Typo=true":                                                 {"Typo"},
		"--enabled-registration-drivers=csr,awsirsa":                                {"awsirsa"},
		"--hub-cluster-arn=arn":                                                     {"--hub-cluster-arn", "AWS"},
		"--self-management":                                                         {"pod", "--host-kubeconfig"},
		"--audit-log-path=-":                                                        {"--audit-policy-file"},
		"--tls-min-version=1.3":                                                     {"1.3"},
	} {
		harness.NewHub(t, flag).Run(t).Fails(t, phrases...)
	}
}

func TestServerTakesTheUpstreamCommandLine(t *testing.T) {
	hub := harness.StartHub(t, "--feature-gates=DefaultClusterSet=true,ManagedClusterAutoApproval=true,ResourceCleanup=false,ClusterImporter=false",
		"--enable-embedded-etcd", "--embedded-etcd-client-port=2379", "--enabled-registration-drivers=csr", "--tls-min-version=VersionTLS13", "--v=0")
	hub.WaitLog(t, "--embedded-etcd-client-port has no effect", "ResourceCleanup=false has no effect", "ManagedClusterAutoApproval=true has no effect by itself")
}

func TestServerAuditsAndEncrypts(t *testing.T) {
	log := filepath.Join(t.TempDir(), "audit.log")
	hub := harness.StartHub(t, "--audit-log-path", log,
		"--audit-policy-file", serverFile(t, "policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [create]}]"),
		"--encryption-provider-config", serverFile(t, "encryption.yaml", `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets, namespaces, manifestworks.work.open-cluster-management.io]
  providers: [{secretbox: {keys: [{name: test, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}]`))
	secret := &corev1.Secret{Namespace: "default", Name: "audited", StringData: map[string]string{"key": "hidden-in-secret"}}
	hub.Create(t, secret, &corev1.ConfigMap{ObjectMeta: secret.ObjectMeta, Data: map[string]string{"key": "plain-in-configmap"}})
	hub.Apply(t, `{apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {name: w, namespace: default},
  spec: {workload: {manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {name: hidden-in-work, namespace: default}}]}}}`)
	hub.Restart(t)
	harness.Must(t, hub.Get(t, secret))
	harness.Must(t, harness.Contains(string(secret.Data["key"])+hub.Kubectl(t, "get", "manifestwork", "w", "-o", "yaml"), "hidden-in-secret", "hidden-in-work"))
	hub.Stop(t)

	audit, err := os.ReadFile(log)
	harness.Must(t, err)
	harness.Must(t, harness.Contains(string(audit), `"name":"audited"`, `"username":"system:admin"`))
	var stored []byte
	harness.Must(t, filepath.WalkDir(hub.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		stored = append(stored, content...)
		return err
	}))
	for text, want := range map[string]bool{"plain-in-configmap": true, "hidden-in-secret": false, "hidden-in-work": false} {
		if bytes.Contains(stored, []byte(text)) != want {
			t.Errorf("%s on disk: %t", text, !want)
		}
	}
}

package e2e

import (
	"archive/zip"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/state"
	"github.com/multicluster-controlplane/controlplane/pkg/backup"
	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

const formatCluster = "fixture"

func formatFixture(t *testing.T, format int) string {
	t.Helper()
	return filepath.Join(harness.Root(t), "test", "e2e", "testdata", fmt.Sprintf("format-%d.zip", format))
}

func formatObject() *corev1.ConfigMap {
	return &corev1.ConfigMap{Namespace: metav1.NamespaceDefault, Name: "from-the-fixture"}
}

// TestOperationsEveryFormatOpens runs on what earlier releases stored: a data
// directory, an agent's state and a backup, all with throwaway keys. A fixture
// is never rewritten; WRITE_FIXTURE=1 adds the one for a new format.
func TestOperationsEveryFormatOpens(t *testing.T) {
	spoke := harness.SharedSpoke(t, 0)
	if path := formatFixture(t, config.Format); os.Getenv("WRITE_FIXTURE") != "" && !opsExists(path) {
		formatWriteFixture(t, path)
	}
	for format := 1; format <= config.Format; format++ {
		for _, source := range []string{"directory", "backup"} {
			t.Run(fmt.Sprint(source, " of format ", format), func(t *testing.T) {
				fixture, err := zip.OpenReader(formatFixture(t, format))
				harness.Must(t, err)
				defer func() { _ = fixture.Close() }()
				dir := t.TempDir()
				harness.Must(t, os.CopyFS(dir, fixture))

				hub := harness.NewHub(t)
				if source == "backup" {
					harness.CLI(t, "restore", filepath.Join(dir, "hub.backup"), "--data-dir", hub.DataDir).Run(t).OK(t)
				} else {
					harness.Must(t, os.Rename(filepath.Join(dir, "hub"), hub.DataDir))
				}
				hub.Start(t)
				// With no token, the agent has only its stored credential to get in with.
				harness.StartAgent(t, spoke, formatCluster, "--state-dir", filepath.Join(dir, "agent"), "--hub", hub.URL, "--ca-hash", hub.CAHash(t))
				spoke.WaitFor(t, formatObject())
				harness.DeliverConfigMap(t, hub.API, formatCluster, spoke.API)
			})
		}
	}
}

// formatTimeless signs a certificate anew, valid for a century, so that a fixture does not age.
func formatTimeless(t *testing.T, cert *x509.Certificate, issuer pki.Pair) pki.Certificates {
	t.Helper()
	template := *cert
	template.NotBefore = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	template.NotAfter = template.NotBefore.AddDate(100, 0, 0)
	der, err := x509.CreateCertificate(rand.Reader, &template, issuer.Cert(), cert.PublicKey, issuer.Key)
	harness.Must(t, err)
	signed, err := x509.ParseCertificates(der)
	harness.Must(t, err)
	return signed
}

func formatTimelessHub(t *testing.T) (*harness.Hub, pki.Keyring) {
	t.Helper()
	ring, err := pki.NewKeyring()
	harness.Must(t, err)
	ring.ServerCA.Chain = formatTimeless(t, ring.ServerCA.Cert(), ring.ServerCA)
	ring.ClientCA.Chain = formatTimeless(t, ring.ClientCA.Cert(), ring.ClientCA)
	keys, err := json.Marshal(struct {
		Format int `json:"format"`
		pki.Keyring
	}{config.Format, ring})
	harness.Must(t, err)
	var archive strings.Builder
	harness.Must(t, backup.Write(&archive, backup.Header{}, func(visit func(string, []byte) error) error { return visit("/controlplane/keys", keys) }))
	hub := harness.NewHub(t)
	harness.CLI(t, "restore", "-", "--data-dir", hub.DataDir).WithStdin(archive.String()).Run(t).OK(t)
	hub.Start(t)
	return hub, ring
}

func formatTimelessAgent(t *testing.T, stateDir string, issuer pki.Pair) {
	t.Helper()
	dir, err := state.OpenDir(stateDir)
	harness.Must(t, err)
	credential := dir.Bundle("registration/credential")
	files, err := credential.Load(t.Context())
	harness.Must(t, err)
	var chain pki.Certificates
	harness.Must(t, chain.UnmarshalText(files["tls.crt"]))
	files["tls.crt"] = formatTimeless(t, chain[0], issuer).PEM()
	harness.Must(t, errors.Join(credential.Save(t.Context(), files), dir.Close()))
}

func formatWriteFixture(t *testing.T, path string) {
	t.Helper()
	hub, ring := formatTimelessHub(t)
	agent := hub.Join(t, harness.StartSpoke(t), formatCluster)
	hub.Deliver(t, formatCluster, formatObject())
	dir := filepath.Dir(hub.DataDir)
	hub.CLI(t, "backup", filepath.Join(dir, "hub.backup"))
	agent.Stop(t)
	hub.Stop(t)
	formatTimelessAgent(t, agent.StateDir, ring.ClientCA)
	harness.Must(t, os.Rename(agent.StateDir, filepath.Join(dir, "agent")))
	harness.Must(t, os.Remove(filepath.Join(hub.DataDir, "etcd", "reserve")))
	harness.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	harness.Must(t, backup.WriteFile(path, func(out io.Writer) error {
		archive := zip.NewWriter(out)
		if err := archive.AddFS(os.DirFS(dir)); err != nil {
			return err
		}
		return archive.Close()
	}))
}

func TestOperationsLaterFormatIsLeftUntouched(t *testing.T) {
	hub := harness.NewHub(t)
	harness.Must(t, os.Mkdir(hub.DataDir, 0o700))
	harness.Must(t, os.WriteFile(filepath.Join(hub.DataDir, "format"), fmt.Appendln(nil, config.Format+1), 0o600))
	hub.Command.Run(t).Fails(t, "run the release that wrote it")
	harness.CLI(t, "restore", opsBackup(t, harness.SharedHub(t)), "--data-dir", hub.DataDir, "--force").Run(t).Fails(t, "run the release that wrote it")
	if entries, _ := os.ReadDir(hub.DataDir); len(entries) != 1 {
		t.Fatalf("the directory now holds %v", entries)
	}
}

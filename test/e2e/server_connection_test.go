package e2e

import (
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// The hub remembers a verified certificate for as long as its connection lasts.
func TestServerRemembersNoCertificateThatItDidNotVerify(t *testing.T) {
	hub := harness.SharedHub(t)
	namespace := hub.Namespace(t)
	hub.Kubectl(t, "create", "serviceaccount", "reader", "-n", namespace)
	token := hub.Kubectl(t, "create", "token", "reader", "-n", namespace)
	foreign := serverAuthority(t).issue(t, pkix.Name{CommonName: "system:serviceaccount:" + namespace + ":reader"})
	connection, err := rest.HTTPClientFor(&rest.Config{
		CAData: hub.Config.CAData, CertData: foreign.Chain[:1].PEM(), KeyData: foreign.text, NextProtos: []string{"http/1.1"}})
	harness.Must(t, err)
	defer connection.CloseIdleConnections()
	// Browsers send a token as a WebSocket protocol, with no Authorization header.
	answers := func(status int, protocols string) error {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, hub.URL+"/api", nil)
		harness.Must(t, err)
		request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Protocol": {protocols}}
		response, err := connection.Do(request)
		harness.Must(t, err)
		defer func() { _ = response.Body.Close() }()
		if body, _ := io.ReadAll(response.Body); response.StatusCode != status {
			return fmt.Errorf("got %s, want %d: %s", response.Status, status, body)
		}
		return nil
	}

	harness.Eventually(t, "the token to work", func() error {
		return answers(http.StatusOK, "base64url.bearer.authorization.k8s.io."+base64.RawURLEncoding.EncodeToString([]byte(token))+", binary.k8s.io")
	})
	harness.Must(t, answers(http.StatusUnauthorized, "binary.k8s.io"))
}

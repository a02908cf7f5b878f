package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/multicluster-controlplane/controlplane/pkg/enroll"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestRegistrationTokens(t *testing.T) {
	hub := harness.StartHub(t, "--auto-approved-csr-users=system:serviceaccount:open-cluster-management:agent-registration-bootstrap")
	if listed := hub.CLI(t, "token", "list", "-o", "json"); listed != "[]" {
		t.Fatalf("a new hub has tokens: %s", listed)
	}
	harness.Must(t, harness.Contains(hub.CLI(t, "status"), "No clusters", "token create"))

	t.Run("the join command", func(t *testing.T) {
		result := hub.CLICommand(t, "token", "create", "--cluster-name=edge", "--auto-approve").Run(t)
		words := strings.Fields(result.OK(t))
		if want := fmt.Sprintf("controlplane join --hub %s --token %s --ca-hash %s --cluster-name edge", hub.URL, words[5], hub.CAHash(t)); result.OK(t) != want {
			t.Errorf("printed %q, want %q", result.Stdout, want)
		}
		harness.Must(t, harness.Contains(result.Stderr, "Warning", "--external-hostname"))
	})

	t.Run("clusteradm finds only plain tokens", func(t *testing.T) {
		hub.Token(t, "--auto-approve")
		hub.Token(t, "--cluster-name=edge")
		id, secret, _ := strings.Cut(hub.Token(t, "--ttl=0"), ".")
		if found := hub.Kubectl(t, "get", "secrets", "-n", "kube-system", "-l", "app=cluster-manager", "-o", "name"); found != "secret/bootstrap-token-"+id {
			t.Errorf("found %q", found)
		}
		table, listed := hub.CLI(t, "token", "list"), hub.CLI(t, "token", "list", "-o", "json")
		harness.Must(t, harness.Contains(table, id, "never", "automatic", "edge"))
		var tokens []enroll.Token
		if harness.Must(t, json.Unmarshal([]byte(listed), &tokens)); len(tokens) != 4 || strings.Contains(table+listed, secret) {
			t.Errorf("want four tokens and no secret: %s", listed)
		}
	})

	t.Run("a bootstrap kubeconfig", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "bootstrap")
		harness.Must(t, os.WriteFile(path, []byte(hub.CLI(t, "token", "create", "--auto-approve", "-o", "kubeconfig")), 0o600))
		holder := harness.Connect(t, path)
		holder.WaitSignedIn(t)
		holder.Ask(t, "by-file").WaitCertificate(t)
	})

	t.Run("a listed user", func(t *testing.T) {
		token := hub.Kubectl(t, "create", "token", "-n", "open-cluster-management", "agent-registration-bootstrap")
		account := hub.As(t, clientcmdapi.AuthInfo{Token: token})
		account.Ask(t, "by-account").WaitCertificate(t)
		account.Ask(t, "by-account").WaitHeld(t, "AlreadyJoined")
		hub.AsToken(t).Ask(t, "unlisted").WaitHeld(t, "ApprovalPending")
	})

	t.Run("revoked and expired", func(t *testing.T) {
		value, expiring := hub.Token(t, "--auto-approve"), hub.Token(t, "--ttl=1s")
		token := hub.As(t, clientcmdapi.AuthInfo{Token: value})
		joined := token.Ask(t, "joined")
		joined.WaitCertificate(t)
		// A request that was filed in time is no longer approved by itself.
		early := harness.NewJoiner(t, token, "early")
		early.File(t)
		if said := hub.CLI(t, "token", "revoke", value); said != "Token "+value[:6]+" revoked." {
			t.Errorf("said %q", said)
		}
		for _, value := range []string{value, expiring} {
			api := hub.As(t, clientcmdapi.AuthInfo{Token: value})
			harness.Eventually(t, "the token to be refused", func() error {
				if _, err := api.Clientset.CoreV1().ConfigMaps("kube-public").Get(t.Context(), "cluster-info", metav1.GetOptions{}); !apierrors.IsUnauthorized(err) {
					return fmt.Errorf("unexpected outcome: %w", err)
				}
				return nil
			})
		}
		registrationAs(t, hub, "system:bootstrap:"+value[:6], "system:bootstrappers:managedcluster").Create(t, early.ManagedCluster())
		early.Requester = hub.API
		early.WaitHeld(t, "ApprovalPending")
		joined.Renew(t).Heartbeat(t, time.Now())
	})

	t.Run("bad input", func(t *testing.T) {
		before := hub.CLI(t, "token", "list", "-o", "json")
		hub.CLICommand(t, "token", "create", "--ttl=-1h").Run(t).Fails(t, "at least 1s")
		hub.CLICommand(t, "token", "create", "-o", "yaml").Run(t).Fails(t, "token, kubeconfig or json")
		hub.CLICommand(t, "token", "create", "--cluster-name=").Run(t).Fails(t, "--cluster-name is empty")
		hub.CLICommand(t, "token", "revoke", "zzzzzz").Run(t).Fails(t, "no token", "token list")
		hub.CLICommand(t, "token", "revoke", "../x").Run(t).Fails(t, "six characters")
		hub.CLICommand(t, "token", "delete").Run(t).Fails(t, "unknown command")
		if after := hub.CLI(t, "token", "list", "-o", "json"); strings.Count(after, `"id"`) > strings.Count(before, `"id"`) {
			t.Errorf("a refused command made a token: %s", after)
		}
	})
}

// registrationAs returns the hub as seen by an impersonated user.
func registrationAs(t *testing.T, hub *harness.Hub, user string, groups ...string) *harness.API {
	t.Helper()
	return hub.As(t, clientcmdapi.AuthInfo{
		ClientCertificateData: hub.Config.CertData, ClientKeyData: hub.Config.KeyData, Impersonate: user, ImpersonateGroups: groups,
	})
}

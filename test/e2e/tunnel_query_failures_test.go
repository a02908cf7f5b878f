package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestGetNamesEachCauseOnce(t *testing.T) {
	hub := harness.StartHub(t)
	simulateStart(t, hub, "--clusters=12")
	tunnelMock(t, hub.API, "east", http.NotFound)
	tunnelMock(t, hub.API, "west", http.NotFound)
	user, _ := tunnelUser(t, hub.API, "another", "get")

	harness.Eventually(t, "one line for the simulated clusters, and one for the forbidden ones", func() error {
		lines := strings.Split(strings.TrimSpace(user.CLICommand(t, "get", "pods").Run(t).Stderr), "\n")
		if len(lines) != 3 ||
			!strings.Contains(lines[1], "sim-00010 and 2 more (-o json names all): it is simulated") ||
			!strings.HasPrefix(lines[2], "  east, west: on the hub, User ") {
			return fmt.Errorf("got:\n%s", strings.Join(lines, "\n"))
		}
		return nil
	})
}

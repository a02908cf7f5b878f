package harness

import (
	"regexp"
	"testing"
)

// Dashboard is a running `controlplane ui`.
type Dashboard struct {
	*Process
	// Link is what the command printed: URL, with Key in its fragment.
	Link, URL, Key string
}

// StartDashboard serves the dashboard with this kubeconfig until the test ends.
func (a *API) StartDashboard(t testing.TB, flags ...string) *Dashboard {
	t.Helper()
	process := a.CLICommand(t, append([]string{"ui", "--no-browser"}, flags...)...).Start(t, "dashboard")
	process.WaitLog(t, "Press Ctrl-C")
	link := regexp.MustCompile(`(http://127\.0\.0\.1:\d+)/#key=(\w+)`).FindStringSubmatch(process.Logs())
	if link == nil {
		t.Fatalf("the command printed no link:\n%s", process.Logs())
	}
	return &Dashboard{Process: process, Link: link[0], URL: link[1], Key: link[2]}
}

//go:build browser

package browser

import (
	"testing"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestJoinsAreAcceptedDeniedAndReplaced(t *testing.T) {
	hub := harness.StartHub(t)
	b := open(t, hub.StartDashboard(t).Link)
	b.click("nav [data-section=joins]")
	token := hub.AsToken(t)
	hub.Enroll(t, "taken")
	stranger, rival, ours, successor := token.Ask(t, "stranger"), token.Ask(t, "edge"), token.Ask(t, "edge"), token.Ask(t, "taken")
	row := func(joiner *harness.Joiner) string { return keyed(joiner.Request.Name) }
	b.sees("#joins", "4")
	b.sees(row(ours), ours.Agent, "system:bootstrap:", "2 agents ask for this name")
	b.capture("joins")

	b.click(row(stranger) + button("Deny stranger"))
	stranger.WaitHeld(t, standing.ReasonClusterDenied)
	b.sees(row(stranger), "Denied")
	b.sees("#joins", "3")

	t.Log("Accept lets in the agent of its row, and no other")
	b.click(row(ours) + button("Accept edge"))
	ours.WaitCertificate(t)
	b.sees("#toasts", "Accepted edge.")
	b.counts(row(ours), 0)
	rival.WaitHeld(t, standing.ReasonAlreadyJoined)

	t.Log("A name that is taken can only be replaced, after a question")
	b.sees(row(successor), "Name taken")
	b.counts(row(successor)+"button", 1)
	b.click(row(successor) + button("Replace taken"))
	b.sees("dialog[open]", successor.Agent, "locked out for good")
	b.click("dialog .primary")
	successor.WaitCertificate(t)
	b.sees("#toasts", "The old one is locked out")

	b.click(row(stranger) + button("Accept stranger"))
	stranger.WaitCertificate(t)
}

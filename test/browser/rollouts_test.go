//go:build browser

package browser

import (
	"strconv"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestRolloutIsFollowedPausedUndoneAndExplained(t *testing.T) {
	hub := harness.StartHub(t)
	simulate(t, hub, 20)
	selected := countClusters(t, hub, client.MatchingLabels{"env": "prod"})
	deploy(t, hub, "shop", false, "-l", "env=prod", "--batch-size", "2", "--wait")
	b := open(t, hub.StartDashboard(t).Link)
	b.click("nav [data-section=rollouts]")
	b.sees(keyed("default/shop"), "Complete")
	b.click(keyed("default/shop") + "a")
	b.sees(keyed("Succeeded"), strconv.Itoa(selected))
	b.click(button("Undo shop"))
	b.sees("#toasts", "no earlier revision")

	t.Log("A paused rollout holds a new revision back")
	b.click(button("Pause shop"))
	b.sees(".title", "Paused")
	deploy(t, hub, "shop", true, "-l", "env=prod")
	b.sees(keyed("Pending"), strconv.Itoa(selected))
	b.click(button("Resume shop"))
	b.sees(".title", "Failed", "Revision 2")
	b.sees(keyed("Failed"), "2")
	b.sees("tbody tr", "Failed", "The simulated workload has failed")
	b.capture("rollout")
	b.click(keyed("Failed"))
	b.counts("tbody tr", 2)
	b.click(keyed("Failed"))

	b.click(button("Undo shop"))
	b.sees("dialog[open] label:has(:checked)", "Revision 1")
	b.capture("undo")
	b.click("dialog .primary")
	b.sees(".title", "Complete", "Revision 3")
	b.sees(keyed("Succeeded"), strconv.Itoa(selected))
	harness.Must(t, harness.Contains(hub.CLI(t, "rollout", "history", "shop"), "back to revision 1"))

	t.Log("The Placement's page says what explain says")
	b.click(".title .tools a")
	b.sees(keyed("MatchesPredicate"), strconv.Itoa(selected))
	b.capture("placement")
	b.click(keyed("NoPredicateMatches"))
	b.counts("tbody tr", 20-selected)
	b.sees("tbody tr", "Left out")
	why, err := evaluate[[]string](b, "[...document.querySelector('tbody tr').cells].map((cell) => cell.textContent)")
	harness.Must(t, err)
	harness.Must(t, harness.Contains(hub.CLI(t, "explain", "shop", "--cluster", why[0]), why[2]))
	b.search(why[0])
	b.counts("tbody tr", 1)
	b.click(".crumb")
	b.sees(keyed("default/shop"), "Satisfied", strconv.Itoa(selected))
}

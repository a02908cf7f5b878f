package e2e

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestAnAgentsStatusLeavesFieldOwnersAsTheyAre(t *testing.T) {
	hub := harness.SharedHub(t)
	agent := hub.Enroll(t, harness.Name("fields"))
	apply := func(manager, colour string) harness.Command {
		return hub.KubectlCommand(t, "apply", "--server-side", "--field-manager", manager, "-f", "-").WithStdin(fmt.Sprintf(`
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata: {name: w, namespace: %s}
spec: {workload: {manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: default}, data: {colour: %s}}]}}`, agent.Cluster, colour))
	}
	apply("first", "red").Run(t).OK(t)
	report := func(api *harness.API, reason string) string {
		work := &workv1.ManifestWork{Namespace: agent.Cluster, Name: "w"}
		patch := `{"status": {"conditions": [{"type": "Applied", "status": "True", "reason": "` + reason + `", "message": "", "lastTransitionTime": "2027-01-01T00:00:00Z"}]}}`
		harness.Must(t, api.Client.Status().Patch(t.Context(), work, client.RawPatch(types.MergePatchType, []byte(patch)), client.FieldOwner("reporter")))
		return hub.Kubectl(t, "get", "manifestwork", "w", "-n", agent.Cluster, "-o", "jsonpath={.status.conditions[0].reason} {.metadata.managedFields[*].manager}")
	}
	if got := report(agent.API, "ByAgent"); got != "ByAgent first" {
		t.Errorf("after the agent's report: %s", got)
	}
	if got := report(hub.API, "ByHand"); got != "ByHand first reporter" {
		t.Errorf("after an administrator's: %s", got)
	}
	apply("second", "blue").Run(t).Fails(t, `conflict with "first"`)
}

//go:build interop

package interop

import (
	"fmt"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// A stock agent reports no Progressing, and a rollout must still follow it.
func TestRolloutFollowsAStockAgent(t *testing.T) {
	hub, spoke := harness.StartHub(t), harness.SharedSpoke(t, 0)
	first, second, namespace := harness.Name("a"), harness.Name("b"), spoke.Namespace(t)
	bootstrap := hub.As(t, clientcmdapi.AuthInfo{Token: hub.Token(t, "--auto-approve")}).Kubeconfig
	startStockAgent(t, spoke, first, bootstrap, "--status-sync-interval", "1s")
	hub.WaitAvailable(t, first)

	deploy := func(data string, flags ...string) harness.Result {
		args := append([]string{"deploy", "app", "-f", "-", "--all", "--batch-size", "1", "--target-namespace", namespace}, flags...)
		return hub.CLICommand(t, args...).WithStdin("{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {" + data + "}}").Run(t)
	}
	deploy("version: v1", "--wait").OK(t)

	hub.Enroll(t, second)
	work := &workv1.ManifestWork{Namespace: second, Name: "default.app"}
	hasVersion := func(version string) func() error {
		return func() error {
			return harness.Contains(string(work.Spec.Workload.Manifests[0].Raw), fmt.Sprintf("%q", version))
		}
	}
	hub.WaitFor(t, work, hasVersion("v1"))
	deploy("not a key: bad", "--wait").Fails(t, first, "ConfigMap app", "not a key")
	hub.WaitFor(t, work, hasVersion("v1"))
	deploy("version: v2").OK(t)
	hub.WaitFor(t, work, hasVersion("v2"))
}

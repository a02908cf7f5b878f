//go:build containers

// Package containers runs the image under podman, and the charts on a one-node
// Kubernetes with a real kubelet. It pulls nothing from a registry.
package containers

import (
	"fmt"
	"os"
	"testing"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// nodeAddress exists only in the network namespace that isolate.sh makes.
var nodeAddress = os.Getenv("ISOLATED_NODE_ADDRESS")

func TestMain(m *testing.M) {
	if nodeAddress == "" {
		fmt.Fprintln(os.Stderr, "these tests change the network and start a kubelet: run them with make test-containers, which isolates them")
		os.Exit(1)
	}
	harness.Main(m)
}

// TestContainers builds the image once for both ways of running it.
func TestContainers(t *testing.T) {
	engine := newPodman(t)
	engine.buildImages(t)
	t.Run("image", func(t *testing.T) { testImage(t, engine) })
	t.Run("cluster", func(t *testing.T) {
		node := startNode(t, engine)
		for _, story := range []struct {
			name string
			run  func(*testing.T, *cluster)
		}{
			{"defaults", testChartDefaults},
			{"refused values", testRefusedValues},
			{"load balancer", testLoadBalancedHub},
			{"node port", testNodePortHub},
			{"route", testRoute},
			{"ingress", testIngress},
			{"external etcd", testReplicatedHub},
			{"tunnel", testTunnel},
		} {
			t.Run(story.name, func(t *testing.T) { story.run(t, node) })
		}
	})
}

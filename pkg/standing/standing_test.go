package standing

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

func TestBuiltinTaintFollowsAvailabilityAndLeavesTheRest(t *testing.T) {
	const unreachable, unavailable = clusterv1.ManagedClusterTaintUnreachable, clusterv1.ManagedClusterTaintUnavailable
	own := []clusterv1.Taint{{Key: "gpu", Effect: "NoSelect"}, {Key: unreachable, Value: "x", Effect: "NoSelect"}, {Key: unavailable, Effect: "PreferNoSelect"}}
	pool := append([]clusterv1.Taint{{Key: unreachable, Effect: "NoSelect"}, {Key: unavailable, Effect: "NoSelect"}}, own...)
	random := rand.New(rand.NewPCG(2, 2))
	for range 200 {
		var taints []clusterv1.Taint
		for _, i := range random.Perm(len(pool))[:random.IntN(len(pool)+1)] {
			taints = append(taints, pool[i])
		}
		for availability, want := range map[metav1.ConditionStatus][]clusterv1.Taint{"True": nil, "Unknown": pool[:1], "False": pool[1:2]} {
			got := WithBuiltinTaint(taints, availability)
			only := func(of []clusterv1.Taint, owned bool) []clusterv1.Taint {
				return slices.DeleteFunc(slices.Clone(of), func(taint clusterv1.Taint) bool { return slices.Contains(own, taint) != owned })
			}
			if !slices.Equal(only(got, false), want) || !slices.Equal(only(got, true), only(taints, true)) || !slices.Equal(WithBuiltinTaint(got, availability), got) {
				t.Fatalf("%v with Available=%s became %v", taints, availability, got)
			}
		}
	}
}

func TestGrace(t *testing.T) {
	for seconds, want := range map[int32]time.Duration{0: 5 * time.Minute, 1: 5 * time.Second, math.MaxInt32: 5 * 365 * 24 * time.Hour} {
		if got := Grace(&clusterv1.ManagedCluster{Spec: clusterv1.ManagedClusterSpec{LeaseDurationSeconds: seconds}}); got != want {
			t.Errorf("a lease of %d seconds has a grace of %s", seconds, got)
		}
	}
}

func TestCheckName(t *testing.T) {
	for name, valid := range map[string]bool{
		"edge-1": true, "kube-prod": true, "1": true, "works": true,
		"": false, "NAME": false, "a.b": false, "a:b": false, "kube-node-lease": false, "open-cluster-management-agent": false, "work": false,
	} {
		if err := CheckName(name); (err == nil) != valid {
			t.Errorf("%q: %v", name, err)
		}
	}
}

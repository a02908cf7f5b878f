package e2e

import (
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// BenchmarkPlacement times a real hub with 1,000 clusters: from creating the
// Placements until all are decided, and from relabelling one cluster until all
// have followed. Every Placement matches the given share of the fleet.
func BenchmarkPlacement(b *testing.B) {
	const clusters = 1000
	hub := harness.StartHub(b)
	f := newPlacementFleet(b, hub)
	f.add(map[string]string{"whole": "in", "tenth": "in"}, placementNames(1, clusters/10)...)
	f.add(map[string]string{"whole": "in"}, placementNames(clusters/10+1, clusters)...)

	for _, test := range []struct {
		placements int
		share      string
		selected   int32
	}{{20, "tenth", clusters / 10}, {20, "whole", clusters}, {500, "tenth", clusters / 10}} {
		b.Run(fmt.Sprintf("%d-%s", test.placements, test.share), func(b *testing.B) {
			var decide, relabel time.Duration
			for b.Loop() {
				f := &placementFleet{API: f.API, tb: b, namespace: f.namespace}
				decide += f.timeUntilAllSelect(test.placements, test.selected, func() {
					for i := range test.placements {
						p := f.placement(fmt.Sprint("p", i))
						p.Spec.Predicates = []clusterv1beta1.ClusterPredicate{{RequiredClusterSelector: clusterv1beta1.ClusterSelector{
							LabelSelector: metav1.LabelSelector{MatchLabels: map[string]string{test.share: "in"}}}}}
						f.Create(b, p)
					}
				})
				relabel += f.timeUntilAllSelect(test.placements, test.selected-1, func() { f.label("c00001", test.share, "out") })
				for _, kind := range []client.Object{&clusterv1beta1.Placement{}, &clusterv1beta1.PlacementDecision{}} {
					harness.Must(b, f.Client.DeleteAllOf(b.Context(), kind, client.InNamespace(f.namespace)))
				}
				f.label("c00001", test.share, "in")
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(decide.Seconds()/float64(b.N), "decide-s")
			b.ReportMetric(relabel.Seconds()/float64(b.N), "relabel-s")
		})
	}
}

func (f *placementFleet) timeUntilAllSelect(placements int, selected int32, act func()) time.Duration {
	changes, err := f.Client.Watch(f.tb.Context(), &clusterv1beta1.PlacementList{}, client.InNamespace(f.namespace))
	harness.Must(f.tb, err)
	defer changes.Stop()
	end := make(chan time.Time, 1)
	go func() {
		defer close(end)
		done := map[string]bool{}
		for event := range changes.ResultChan() {
			if p, ok := event.Object.(*clusterv1beta1.Placement); ok && p.Status.NumberOfSelectedClusters == selected {
				if done[p.Name] = true; len(done) == placements {
					end <- time.Now()
					return
				}
			}
		}
	}()
	start := time.Now()
	act()
	finished, ok := <-end
	if !ok {
		f.tb.Fatal("the watch ended early")
	}
	return finished.Sub(start)
}

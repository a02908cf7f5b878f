package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/workset"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// BenchmarkRollout times a real hub from the creation of 5 sets of 2 KB until
// each reports a work on all of 1,000 clusters, and then a change to all five.
// No agent reports back.
func BenchmarkRollout(b *testing.B) {
	const clusters, sets = 1000, 5
	f := newRolloutFleet(b, harness.StartHub(b), strings.Join(placementNames(1, clusters), " "))
	f.place("p", "{}")
	each := func(act func(*workset.Set) error) time.Duration {
		start := time.Now()
		var group errgroup.Group
		for i := range sets {
			set := f.app()
			set.Name = fmt.Sprint("app", i)
			group.Go(func() error { return act(set) })
		}
		harness.Must(b, group.Wait())
		return time.Since(start)
	}
	rollOut := func(version string) func(*workset.Set) error {
		return func(set *workset.Set) error {
			manifest := workv1.Manifest{Raw: []byte(rolloutManifest(strings.Repeat(version, 1000)))}
			if f.Get(b, set) == nil {
				f.Update(b, set, func() { set.Spec.ManifestWorkTemplate.Workload.Manifests[0] = manifest })
			} else {
				set.Spec.PlacementRefs = []workv1alpha1.LocalPlacementReference{{Name: "p"}}
				set.Spec.ManifestWorkTemplate.Workload.Manifests = []workv1.Manifest{manifest}
				f.Create(b, set)
			}
			f.WaitFor(b, set, func() error {
				if !workset.StatusIsCurrent(set) || set.Status.Summary.Total != clusters {
					return fmt.Errorf("it has %+v", set.Status.Summary)
				}
				return nil
			})
			return nil
		}
	}
	var create, update, remove time.Duration
	var writes int
	for b.Loop() {
		writes -= f.storedWrites()
		create += each(rollOut("v1"))
		update += each(rollOut("v2"))
		writes += f.storedWrites()
		remove += each(func(set *workset.Set) error {
			defer f.WaitGone(b, set)
			return client.IgnoreNotFound(f.Client.Delete(b.Context(), set))
		})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(writes)/float64(b.N*2*sets*clusters), "writes/work")
	b.ReportMetric(create.Seconds()/float64(b.N), "create-s")
	b.ReportMetric(update.Seconds()/float64(b.N), "update-s")
	b.ReportMetric(remove.Seconds()/float64(b.N), "delete-s")
}

// storedWrites counts every write that the hub has stored, by making one more.
func (f *rolloutFleet) storedWrites() int {
	probe := &corev1.Namespace{Name: harness.Name("probe")}
	f.Create(f.tb, probe)
	revision, err := strconv.Atoi(probe.ResourceVersion)
	harness.Must(f.tb, err)
	return revision
}

package main

import (
	"context"
	"fmt"
	"math/rand/v2"

	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/simulator"
)

const (
	smallWork  = 2000
	largeWork  = 200_000
	rolledSets = 5
	// heavyClusters bounds the clusters that get many works, or large ones.
	heavyClusters = 100
)

// configMap returns a manifest of a size, with text that does not compress away.
func configMap(name string, size int) []byte {
	manifest := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q,"namespace":"default"},"data":{"text":"`, name)
	random := rand.New(rand.NewPCG(1, 1))
	for len(manifest) < size-len(`"}}`) {
		manifest = append(manifest, byte('a'+random.IntN(26)))
	}
	return append(manifest, `"}}`...)
}

func workSpec(name string, size int) workv1.ManifestWorkSpec {
	manifest := workv1.Manifest{Raw: configMap(name, size)}
	return workv1.ManifestWorkSpec{Workload: workv1.ManifestsTemplate{Manifests: []workv1.Manifest{manifest}}}
}

// awaitWorks waits until the fleet has reported count more works as ready.
func (r *run) awaitWorks(ctx context.Context, m *measurement, earlier simulator.Stats, count int) error {
	r.works += count
	defer r.noteRetries(m, earlier)
	return r.awaitFleet(ctx, "works are ready", count, func(s simulator.Stats) int { return s.WorksReady - earlier.WorksReady })
}

// rollOut ends when each replica set shows all of its works as available.
func (r *run) rollOut(ctx context.Context) error {
	if err := r.prepare(ctx); err != nil {
		return err
	}
	target := placement("rollout", 0)
	if err := r.client.Create(ctx, target); err != nil {
		return err
	}
	if err := r.await(ctx, func(ctx context.Context) error { return r.checkDecisions(ctx, target.Name, r.clusters) }); err != nil {
		return err
	}
	return r.measure(ctx, rowRollout, func(m *measurement) error {
		before := r.fleet.Stats()
		err := r.write(ctx, rolledSets, func(ctx context.Context, i int) error {
			name := fmt.Sprintf("set-%d", i)
			return r.client.Create(ctx, &workv1alpha1.ManifestWorkReplicaSet{
				Namespace: prefix, Name: name,
				Spec: workv1alpha1.ManifestWorkReplicaSetSpec{
					ManifestWorkTemplate: workSpec(name, smallWork),
					PlacementRefs: []workv1alpha1.LocalPlacementReference{{
						Name: target.Name, RolloutStrategy: clusterv1alpha1.RolloutStrategy{Type: clusterv1alpha1.All},
					}},
				},
			})
		})
		if err != nil {
			return err
		}
		if err := r.awaitWorks(ctx, m, before, rolledSets*r.clusters); err != nil {
			return err
		}
		return r.await(ctx, r.checkRolledOut)
	})
}

func (r *run) checkRolledOut(ctx context.Context) error {
	var sets workv1alpha1.ManifestWorkReplicaSetList
	if err := r.client.List(ctx, &sets, client.InNamespace(prefix)); err != nil {
		return err
	}
	for _, set := range sets.Items {
		if summary := set.Status.Summary; summary.Available < r.clusters || summary.Progressing > 0 {
			return fmt.Errorf("%s shows %d of %d works available, and %d progressing", set.Name, summary.Available, r.clusters, summary.Progressing)
		}
	}
	return nil
}

func (r *run) manyWorks(ctx context.Context) error {
	clusters := min(r.clusters, heavyClusters)
	return r.deliver(ctx, fmt.Sprintf("100 works each on %d clusters", clusters), "many", clusters, 100, smallWork)
}

func (r *run) largeWorks(ctx context.Context) error {
	clusters := min(r.clusters, heavyClusters)
	return r.deliver(ctx, fmt.Sprintf("5 works of 200 KB each on %d clusters", clusters), "large", clusters, 5, largeWork)
}

// deliver creates works for the first clusters, and waits until all are ready.
func (r *run) deliver(ctx context.Context, row, name string, clusters, each, size int) error {
	specs := make([]workv1.ManifestWorkSpec, each)
	for i := range specs {
		specs[i] = workSpec(fmt.Sprintf("%s-%d", name, i), size)
	}
	return r.measure(ctx, row, func(m *measurement) error {
		before := r.fleet.Stats()
		err := r.write(ctx, clusters*each, func(ctx context.Context, i int) error {
			return r.client.Create(ctx, &workv1.ManifestWork{
				Namespace: clusterAt(i % clusters).Name, Name: fmt.Sprintf("%s-%d", name, i/clusters),
				Spec: *specs[i/clusters].DeepCopy(),
			})
		})
		if err != nil {
			return err
		}
		return r.awaitWorks(ctx, m, before, clusters*each)
	})
}

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/simulator"
)

// restBeforeMemory lets a hub finish what it does in the background after a start.
const restBeforeMemory = 5 * time.Second

// start times a hub from an empty directory until it has reconciled a cluster.
func (r *run) start(ctx context.Context) error {
	if r.hub.start == "" {
		log.Printf("%s: the hub is already running, so its start is not measured", r.hub.name)
		return nil
	}
	took, err := r.launch(ctx)
	if err != nil {
		return err
	}
	m := newMeasurement(rowStart)
	m.values[wall] = took.Seconds()
	if m.values[cpu], err = r.hub.settle(ctx); err != nil {
		return err
	}
	if err := errors.Join(r.record(m), pause(ctx, restBeforeMemory), r.record(newMeasurement(rowEmpty))); err != nil {
		return err
	}
	return r.saveHeap(ctx, rowEmpty)
}

// launch starts the hub and returns the time until it has accepted a cluster.
func (r *run) launch(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	if err := r.hub.launch(); err != nil {
		return 0, err
	}
	name := metav1.ObjectMeta{Name: fmt.Sprintf("%s-probe-%d", prefix, began.UnixMilli())}
	probe := &clusterv1.ManagedCluster{ObjectMeta: name, Spec: clusterv1.ManagedClusterSpec{HubAcceptsClient: true}}
	err := r.await(ctx, func(ctx context.Context) error {
		if probe.UID == "" {
			if err := r.connect(); err != nil {
				return err
			}
			if err := client.IgnoreAlreadyExists(r.client.Create(ctx, probe)); err != nil {
				return err
			}
		}
		if err := r.client.Get(ctx, client.ObjectKeyFromObject(probe), probe); err != nil {
			return err
		}
		if !meta.IsStatusConditionTrue(probe.Status.Conditions, clusterv1.ManagedClusterConditionHubAccepted) {
			return errors.New("the hub has not accepted a cluster")
		}
		return nil
	})
	took := time.Since(began)
	if err != nil {
		return 0, err
	}

	err = r.await(ctx, func(ctx context.Context) error {
		if starting, err := r.hub.starting(); starting || err != nil {
			return errors.New("the start command has not succeeded")
		}
		return client.IgnoreNotFound(r.client.Delete(ctx, probe))
	})
	if err == nil {
		err = r.awaitGone(ctx, probe)
	}
	if err != nil {
		return 0, err
	}
	return took, client.IgnoreNotFound(r.client.Delete(ctx, &corev1.Namespace{ObjectMeta: name}))
}

func (r *run) memory(context.Context) error { return r.record(newMeasurement(rowMemory)) }

// restart times a start with full data, under the storm of a returning fleet.
func (r *run) restart(ctx context.Context) error {
	if r.hub.start == "" {
		return fmt.Errorf("it needs -%s-start", r.hub.name)
	}
	before, began := r.fleet.Stats(), time.Now()
	if err := r.hub.halt(); err != nil {
		return err
	}
	stopped := time.Now()
	r.connects.take()

	// A start command may go on for long after the fleet is back.
	var took time.Duration
	var launchErr error
	launched := make(chan struct{})
	go func() {
		defer close(launched)
		took, launchErr = r.launch(ctx)
	}()
	var back time.Duration
	for deadline := stopped.Add(r.timeout); back == 0 && time.Now().Before(deadline) && pause(ctx, 50*time.Millisecond) == nil; {
		if stats := r.fleet.Stats(); stats.Connects >= before.Connects+r.clusters && stats.Connected == r.clusters {
			back = time.Since(stopped)
		}
	}
	if <-launched; launchErr != nil {
		return launchErr
	}
	if stats := r.fleet.Stats(); back == 0 {
		return errors.Join(fmt.Errorf("only %d of %d clusters came back", stats.Connected, r.clusters), stats.LastError)
	}

	start, all := newMeasurement("Restart with full data, until a cluster is reconciled"), newMeasurement("Restart, until all have reconnected")
	start.values[wall], all.values[wall] = took.Seconds(), back.Seconds()
	start.note("the stop before it took %v", stopped.Sub(began).Round(time.Millisecond))
	all.setLatencies(r.connects.take())
	var err error
	if all.values[cpu], err = r.hub.settle(ctx); err != nil {
		return err
	}
	return errors.Join(r.noteAvailability(ctx, &all, before), r.record(start), r.record(all))
}

// noteAvailability says how many clusters are Available, and how many have been
// Unknown since the earlier stats.
func (r *run) noteAvailability(ctx context.Context, m *measurement, earlier simulator.Stats) error {
	var clusters clusterv1.ManagedClusterList
	if err := r.client.List(ctx, &clusters, client.HasLabels{simulator.Label}); err != nil {
		return err
	}
	available := 0
	for _, cluster := range clusters.Items {
		if meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ManagedClusterConditionAvailable) {
			available++
		}
	}
	m.note("%d of %d Available, %d marked Unknown meanwhile", available, r.clusters, r.fleet.Stats().MarkedUnknown-earlier.MarkedUnknown)
	return nil
}

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/simulator"
	"github.com/multicluster-controlplane/controlplane/pkg/store"
)

const (
	// prefix starts the names of the clusters, and names the hub namespace.
	prefix = "bench"
	// concurrentWrites is the number of requests that an administrator has open.
	concurrentWrites = 8
)

// run takes one hub through the phases.
type run struct {
	*settings
	hub      *hub
	clusters int
	profiles string

	scheme *runtime.Scheme
	config *rest.Config
	http   *http.Client
	client client.WithWatch
	fleet  *simulator.Fleet
	// prepared is set once the namespace for Placements exists.
	prepared bool
	// clusterScoped are the objects that do not go with that namespace.
	clusterScoped []client.Object
	// works counts the works that phases have made.
	works int

	requests, connects latencies
	results            []measurement
}

func (s *settings) runOnce(ctx context.Context, spec hubSpec, clusters int, profiles string) ([]measurement, error) {
	h, err := newHub(spec)
	if err != nil {
		return nil, err
	}
	r := &run{settings: s, hub: h, clusters: clusters, profiles: profiles, scheme: store.NewScheme()}
	if err := errors.Join(r.runPhases(ctx), r.cleanUp()); err != nil {
		return r.results, fmt.Errorf("%s hub (its files are in %s): %w", spec.name, h.scratch, err)
	}
	return r.results, os.RemoveAll(h.scratch)
}

func (r *run) runPhases(ctx context.Context) error {
	if r.hub.start == "" {
		if err := r.connect(); err != nil {
			return err
		}
	}
	for _, phase := range r.phases {
		if err := phase.run(r, ctx); err != nil {
			return fmt.Errorf("phase %s: %w", phase.name, err)
		}
	}
	return nil
}

// cleanUp stops a hub that the run started, and leaves any other as it was.
func (r *run) cleanUp() error {
	if r.hub.start != "" {
		if r.fleet != nil {
			r.fleet.Stop()
		}
		return r.hub.halt()
	}
	ctx, cancel := context.WithTimeout(context.Background(), r.timeout)
	defer cancel()
	var errs []error
	for _, object := range r.clusterScoped {
		errs = append(errs, client.IgnoreNotFound(r.client.Delete(ctx, object)))
	}
	if r.prepared {
		errs = append(errs, r.client.Delete(ctx, benchNamespace()))
	}
	if r.fleet != nil {
		errs = append(errs, r.fleet.Remove(ctx))
	}
	if r.prepared {
		errs = append(errs, r.awaitGone(ctx, benchNamespace()))
	}
	return errors.Join(errs...)
}

func (r *run) connect() (err error) {
	if r.config, err = loadConfig(r.hub.kubeconfig); err != nil {
		return err
	}
	if r.http, err = rest.HTTPClientFor(r.config); err != nil {
		return err
	}
	r.client, err = client.NewWithWatch(r.config, client.Options{Scheme: r.scheme, HTTPClient: r.http})
	return err
}

// measure records one row: the time that work takes, and the CPU that the hub
// spends until it is quiet again.
func (r *run) measure(ctx context.Context, row string, work func(*measurement) error) error {
	m := newMeasurement(row)
	stopProfile := r.profile(ctx, row)
	cpuBefore, err := r.hub.cpu()
	if err != nil {
		return errors.Join(err, stopProfile())
	}
	r.requests.take()
	began := time.Now()
	if err := work(&m); err != nil {
		return errors.Join(err, stopProfile())
	}
	m.setDefault(wall, time.Since(began).Seconds())
	m.setLatencies(r.requests.take())

	cpuAfter, err := r.hub.settle(ctx)
	m.setDefault(cpu, cpuAfter-cpuBefore)
	if err == nil {
		err = r.record(m)
	}
	return errors.Join(err, stopProfile())
}

// record adds the hub's memory to a measurement and keeps it.
func (r *run) record(m measurement) error {
	if err := r.hub.addMemory(m.values); err != nil {
		return err
	}
	log.Printf("%s, %d clusters: %s", r.hub.name, r.clusters, m)
	r.results = append(r.results, m)
	return nil
}

// await calls check until it returns nil. The pauses grow with the wait, so that
// they add a fiftieth to it at most, and never load the hub by much.
func (r *run) await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	for began := time.Now(); ; {
		checkBegan := time.Now()
		err := check(ctx)
		if err == nil || errors.Is(err, errNotLoopback) {
			return err
		}
		if _, hubErr := r.hub.starting(); hubErr != nil {
			return hubErr
		}
		if pause(ctx, max(3*time.Millisecond, time.Since(began)/50, min(time.Since(checkBegan), time.Second))) != nil {
			return fmt.Errorf("gave up after %v: %w", time.Since(began).Round(time.Second), err)
		}
	}
}

// awaitFleet waits for one of the fleet's counts to reach a number.
func (r *run) awaitFleet(ctx context.Context, what string, want int, count func(simulator.Stats) int) error {
	return r.await(ctx, func(context.Context) error {
		stats := r.fleet.Stats()
		if got := count(stats); got < want {
			return errors.Join(fmt.Errorf("%d of %d %s", got, want, what), stats.LastError)
		}
		return nil
	})
}

func (r *run) awaitGone(ctx context.Context, object client.Object) error {
	return r.await(ctx, func(ctx context.Context) error {
		if err := r.client.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("%s still exists", object.GetName())
	})
}

// write makes count single-object requests, a few at a time, and times each.
func (r *run) write(ctx context.Context, count int, request func(ctx context.Context, i int) error) error {
	tasks, taskCtx := errgroup.WithContext(ctx)
	tasks.SetLimit(concurrentWrites)
	for i := 0; i < count && taskCtx.Err() == nil; i++ {
		tasks.Go(func() error {
			ctx, cancel := context.WithTimeout(taskCtx, r.timeout)
			defer cancel()
			defer func(began time.Time) { r.requests.add(time.Since(began)) }(time.Now())
			return request(ctx, i)
		})
	}
	return errors.Join(tasks.Wait(), ctx.Err())
}

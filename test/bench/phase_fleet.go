package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/simulator"
)

const (
	clustersPath = "/apis/cluster.open-cluster-management.io/v1/managedclusters"
	worksPath    = "/apis/work.open-cluster-management.io/v1/manifestworks"

	listRepeats     = 9
	removedClusters = 1000
	heldWorks       = 2
	holdSamples     = 10
	probeInterval   = 200 * time.Millisecond
)

func clusterAt(index int) *clusterv1.ManagedCluster {
	return &clusterv1.ManagedCluster{Name: simulator.ClusterName(prefix, index)}
}

// join ends when every cluster is Available, untainted and watching.
func (r *run) join(ctx context.Context) error {
	opts := simulator.Options{Clusters: r.clusters, Prefix: prefix, HubApproves: true, ObserveRequest: r.requests.add, ObserveConnect: r.connects.add}
	// The clusters keep client-go's default, as stock agents do.
	config := rest.CopyConfig(r.config)
	config.DisableCompression = false
	var err error
	if r.hub.bootstrap != "" {
		if opts.Bootstrap, err = loadConfig(r.hub.bootstrap); err != nil {
			return err
		}
	}
	if r.fleet, err = simulator.New(config, opts); err != nil {
		return err
	}
	return r.measure(ctx, rowJoin, func(m *measurement) error {
		if err := r.fleet.Start(ctx); err != nil {
			return err
		}
		err := r.awaitFleet(ctx, "clusters have joined", r.clusters, func(s simulator.Stats) int { return min(s.Joined, s.Connected) })
		r.noteRetries(m, simulator.Stats{})
		if r.fleet.Stats().PlainLists > 0 {
			m.note("the hub refused streaming lists, so it is not at its best: is its etcd old?")
		}
		return err
	})
}

func (r *run) noteRetries(m *measurement, earlier simulator.Stats) {
	if stats := r.fleet.Stats(); stats.Retries > earlier.Retries {
		m.note("%d failed requests were repeated, the last: %.400s", stats.Retries-earlier.Retries, stats.LastError)
	}
}

// whileIdle measures a row in which only the fleet acts, and lists the writes.
func (r *run) whileIdle(ctx context.Context, row string, wait func(*measurement) error) error {
	before, err := r.scrape(ctx)
	if err != nil {
		return err
	}
	if err := r.measure(ctx, row, wait); err != nil {
		return err
	}
	after, err := r.scrape(ctx)
	r.results[len(r.results)-1].note("writes: %s", after.writesSince(before))
	return err
}

func (r *run) stayIdle(ctx context.Context) error {
	return r.whileIdle(ctx, rowIdle, func(*measurement) error { return pause(ctx, r.idle) })
}

// list times the whole answer to a list in JSON, and does not decode it.
func (r *run) list(ctx context.Context) error {
	for _, list := range []struct{ row, path string }{{rowListClusters, clustersPath}, {rowListWorks, worksPath}} {
		err := r.measure(ctx, list.row, func(m *measurement) error {
			var times []float64
			var size int64
			for range listRepeats {
				began := time.Now()
				var err error
				if size, err = r.download(ctx, list.path, io.Discard); err != nil {
					return err
				}
				times = append(times, time.Since(began).Seconds())
			}
			m.setLatencies(times)
			m.values[wall] = m.values[p50]
			m.note("%.1f MiB, %d works on the hub; wall is the median and CPU the sum of %d lists", float64(size)/mebibyte, r.works, listRepeats)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// reconnect has each cluster open a new connection and list its four kinds again.
func (r *run) reconnect(ctx context.Context) error {
	return r.measure(ctx, rowReconnect, func(m *measurement) error {
		before := r.fleet.Stats()
		r.connects.take()
		r.fleet.Reconnect()
		err := r.awaitFleet(ctx, "clusters have reconnected", r.clusters, func(s simulator.Stats) int { return min(s.Connects-before.Connects, s.Connected) })
		m.setLatencies(r.connects.take())
		r.noteRetries(m, before)
		return err
	})
}

// holdFleet gives each cluster two works, then watches the hub for a long time.
func (r *run) holdFleet(ctx context.Context) error {
	if err := r.deliver(ctx, "Create 2 works per cluster", "held", r.clusters, heldWorks, smallWork); err != nil {
		return err
	}
	before := r.fleet.Stats()
	err := r.whileIdle(ctx, rowHold, func(m *measurement) error {
		var memory, database []string
		for range holdSamples {
			if err := r.probe(ctx, r.hold/holdSamples); err != nil {
				return err
			}
			values := map[metric]float64{}
			metrics, err := r.scrape(ctx)
			if err := errors.Join(err, r.hub.addMemory(values)); err != nil {
				return err
			}
			memory = append(memory, fmt.Sprintf("%.0f", values[rss]/mebibyte))
			database = append(database, metrics.databaseSize())
		}
		m.note("RSS in MiB, every %v: %s", r.hold/holdSamples, strings.Join(memory, ", "))
		m.note("database in MiB: %s", strings.Join(database, ", "))
		r.noteRetries(m, before)
		return nil
	})
	if err != nil {
		return err
	}
	return r.noteAvailability(ctx, &r.results[len(r.results)-1], before)
}

// probe reads single clusters as an administrator, for a time.
func (r *run) probe(ctx context.Context, d time.Duration) error {
	for end := time.Now().Add(d); time.Now().Before(end); {
		err := r.write(ctx, 1, func(ctx context.Context, _ int) error {
			_, err := r.download(ctx, clustersPath+"/"+clusterAt(rand.IntN(r.clusters)).Name, io.Discard)
			return err
		})
		if err := errors.Join(err, pause(ctx, probeInterval)); err != nil {
			return err
		}
	}
	return nil
}

// remove deletes clusters whose agents are there to let their works go.
func (r *run) remove(ctx context.Context) error {
	count := min(r.clusters, removedClusters)
	return r.measure(ctx, fmt.Sprintf("Remove %d clusters", count), func(*measurement) error {
		err := r.write(ctx, count, func(ctx context.Context, i int) error {
			return client.IgnoreNotFound(r.client.Delete(ctx, clusterAt(i)))
		})
		for i := count - 1; i >= 0 && err == nil; i-- {
			err = r.awaitGone(ctx, clusterAt(i))
		}
		return err
	})
}

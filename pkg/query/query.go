// Package query asks many clusters for the same kind of object at once, through
// the hub's tunnels and with the caller's own rights.
package query

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
)

const (
	// parallelism clusters are asked at once. One that takes longer than slowAfter
	// stops counting, so that the slow ones cannot take every place.
	parallelism = 64
	slowAfter   = time.Second
)

// Query says what to list in each cluster.
type Query struct {
	// Kind is anything that kubectl takes: pods, po, Pod, deployments.apps.
	Kind string
	// Namespace is empty for all of them, and ignored for a kind that has none.
	Namespace                    string
	LabelSelector, FieldSelector string
	// Objects asks for whole objects rather than the rows of a table.
	Objects bool
	// Timeout limits each cluster.
	Timeout time.Duration
}

// Answer is what one cluster gave: an error, or else a table or objects.
type Answer struct {
	Cluster string
	Err     error
	Columns []metav1.TableColumnDefinition
	Rows    []Row
	Objects []unstructured.Unstructured
}

// Row is one object in a table, with a cell for each column.
type Row struct {
	Cells  []any `json:"cells"`
	Object struct {
		Metadata struct {
			Namespace string `json:"namespace"`
		} `json:"metadata"`
	} `json:"object"`
}

type run struct {
	Query
	hub       *rest.Config
	transport http.RoundTripper
	// builtin is what Kind stands for, once it proved to be one of Kubernetes' own.
	builtin atomic.Pointer[meta.RESTMapping]
}

// Run sends one Answer for each cluster, as they come, and closes the channel.
func (q Query) Run(ctx context.Context, hub *rest.Config, clusters []clusterv1.ManagedCluster) (<-chan Answer, error) {
	transport, err := rest.TransportFor(hub)
	if err != nil {
		return nil, err
	}
	r := &run{Query: q, hub: hub, transport: transport}
	answers, places := make(chan Answer, len(clusters)), make(chan struct{}, parallelism)
	go func() {
		defer close(answers)
		var asking sync.WaitGroup
		defer asking.Wait()
		for i := range clusters {
			name := clusters[i].Name
			if err := tunnel.Check(&clusters[i]); err != nil {
				answers <- Answer{Cluster: name, Err: err}
				continue
			}
			places <- struct{}{}
			asking.Go(func() {
				release := sync.OnceFunc(func() { <-places })
				defer release()
				defer time.AfterFunc(slowAfter, release).Stop()
				answers <- r.ask(ctx, name)
			})
		}
	}()
	return answers, nil
}

func (r *run) ask(ctx context.Context, name string) Answer {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	answer, err := r.list(ctx, name)
	switch {
	case err == nil:
		answer.Cluster = name
		return answer
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = fmt.Errorf("no answer within %s; --timeout waits longer", r.Timeout)
	default:
		// Without the name, clusters that fail alike can be named together.
		cause := strings.TrimPrefix(err.Error(), "cannot reach cluster "+name+": ")
		err = errors.New(strings.Replace(cause, fmt.Sprintf("%s %q is forbidden: ", clusterv1.Resource("managedclusters"), name), "on the hub, ", 1))
	}
	return Answer{Cluster: name, Err: err}
}

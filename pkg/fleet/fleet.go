// Package fleet sums up the hub's clusters: the state of each, and what is
// wrong with it and why.
package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	certificatesv1 "k8s.io/api/certificates/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// State is a cluster's standing and health in one word.
type State string

// The states of a cluster.
const (
	Available   State = "Available"
	Pending     State = "Pending"
	Joining     State = "Joining"
	Unavailable State = "Unavailable"
	Offline     State = "Offline"
	Denied      State = "Denied"
	Removing    State = "Removing"
)

// StockAgent is the Agent of a cluster that runs OCM's own agent.
const StockAgent = "stock"

// Summary is the fleet. Clusters with problems come first, then by name.
type Summary struct {
	Clusters []Cluster     `json:"clusters"`
	States   map[State]int `json:"states"`
	// Problems belong to no one cluster: rollouts that are stalled or held.
	Problems []Problem `json:"problems,omitempty"`
}

// Cluster is one cluster's summary.
type Cluster struct {
	Name       string    `json:"name"`
	State      State     `json:"state"`
	Created    time.Time `json:"created"`
	Set        string    `json:"set,omitempty"`
	Kubernetes string    `json:"kubernetes,omitempty"`
	// Agent is the version of our agent, StockAgent, or empty before a join.
	Agent    string    `json:"agent,omitempty"`
	Problems []Problem `json:"problems,omitempty"`
	Works    []Work    `json:"works,omitempty"`
	AddOns   []AddOn   `json:"addOns,omitempty"`
}

// Problem is something that needs attention.
type Problem struct {
	// Object is what is concerned; empty for the cluster itself.
	Object  string `json:"object,omitempty"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// ReadyWorks counts the cluster's works that are ready.
func (c Cluster) ReadyWorks() int {
	ready := 0
	for _, work := range c.Works {
		if work.State == WorkReady {
			ready++
		}
	}
	return ready
}

// Read sums up the fleet, or only the cluster with the name if one is given.
func Read(ctx context.Context, reader client.Reader, name string) (Summary, error) {
	var (
		clusters    clusterv1.ManagedClusterList
		works       workv1.ManifestWorkList
		requests    certificatesv1.CertificateSigningRequestList
		rollouts    workv1alpha1.ManifestWorkReplicaSetList
		definitions addonv1alpha1.ClusterManagementAddOnList
		addOns      addonv1alpha1.ManagedClusterAddOnList
	)
	var requestScope client.ListOption = client.HasLabels{identity.JoinerLabel}
	if name != "" {
		requestScope = client.MatchingLabels{clusterv1.ClusterNameLabelKey: name}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if name == "" {
			return reader.List(ctx, &clusters)
		}
		cluster := clusterv1.ManagedCluster{}
		err := reader.Get(ctx, client.ObjectKey{Name: name}, &cluster)
		if err == nil {
			clusters.Items = append(clusters.Items, cluster)
		}
		return client.IgnoreNotFound(err)
	})
	group.Go(func() error { return reader.List(ctx, &works, client.InNamespace(name)) })
	group.Go(func() error { return reader.List(ctx, &requests, requestScope) })
	if name == "" {
		group.Go(func() error { return reader.List(ctx, &rollouts) })
		group.Go(func() error { return reader.List(ctx, &definitions) })
	}
	group.Go(func() error { return reader.List(ctx, &addOns, client.InNamespace(name)) })
	if err := group.Wait(); err != nil {
		return Summary{}, fmt.Errorf("read the fleet: %w", err)
	}
	summary := Summarize(clusters.Items, works.Items, requests.Items, time.Now())
	summary.Problems = rolloutProblems(rollouts.Items)
	summary.AddAddOns(definitions.Items, addOns.Items, time.Now())
	if name != "" && len(summary.Clusters) == 0 {
		return Summary{}, fmt.Errorf("the hub has no cluster %q; 'controlplane status' lists those that it knows", name)
	}
	return summary, nil
}

// Summarize sums up the objects as of now. It changes none of them.
func Summarize(clusters []clusterv1.ManagedCluster, works []workv1.ManifestWork, requests []certificatesv1.CertificateSigningRequest, now time.Time) Summary {
	waiting := map[string][]certificatesv1.CertificateSigningRequest{}
	for i := range requests {
		if name := identity.RequestedCluster(requests[i].Labels); name != "" && standing.OpenJoin(&requests[i]) {
			waiting[name] = append(waiting[name], requests[i])
		}
	}
	byName := make(map[string]*Cluster, len(clusters))
	for i := range clusters {
		byName[clusters[i].Name] = summarizeCluster(&clusters[i], len(waiting[clusters[i].Name]) > 0)
	}
	for name, requests := range waiting {
		standing.SortRequests(requests)
		if byName[name] == nil {
			byName[name] = &Cluster{Name: name, State: Pending, Created: requests[0].CreationTimestamp.UTC()}
		}
		for i := range requests {
			byName[name].Problems = append(byName[name].Problems, requestProblem(&requests[i]))
		}
	}
	for i := range works {
		if cluster := byName[works[i].Namespace]; cluster != nil {
			cluster.Works = append(cluster.Works, summarizeWork(&works[i], cluster.State == Available, now))
		}
	}

	summary := Summary{Clusters: make([]Cluster, 0, len(byName)), States: map[State]int{}}
	for cluster := range maps.Values(byName) {
		slices.SortFunc(cluster.Works, func(a, b Work) int { return cmp.Compare(a.Name, b.Name) })
		for _, work := range cluster.Works {
			if work.State == WorkFailing || work.State == WorkHeld || work.State == WorkStuck {
				cluster.Problems = append(cluster.Problems, Problem{Object: "work " + work.Name, Reason: string(work.State), Message: work.Message})
			}
		}
		summary.Clusters = append(summary.Clusters, *cluster)
		summary.States[cluster.State]++
	}
	summary.sort()
	return summary
}

func (s *Summary) sort() {
	slices.SortFunc(s.Clusters, func(a, b Cluster) int {
		return cmp.Or(cmp.Compare(min(len(b.Problems), 1), min(len(a.Problems), 1)), cmp.Compare(a.Name, b.Name))
	})
}

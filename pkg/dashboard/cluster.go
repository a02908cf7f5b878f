package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/fleet"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const (
	shownEvents   = 50
	eventsTimeout = 2 * time.Second
)

type clusterPage struct {
	clusterRow
	Accepted    bool                            `json:"accepted"`
	Enrolled    bool                            `json:"enrolled"`
	Conditions  []metav1.Condition              `json:"conditions"`
	Claims      []clusterv1.ManagedClusterClaim `json:"claims"`
	Taints      []clusterv1.Taint               `json:"taints"`
	Allocatable clusterv1.ResourceList          `json:"allocatable"`
	Events      []event                         `json:"events"`
	EventsError string                          `json:"eventsError,omitempty"`
}

type event struct {
	Time    time.Time `json:"time"`
	Type    string    `json:"type"`
	Reason  string    `json:"reason"`
	Object  string    `json:"object"`
	Message string    `json:"message"`
}

func (s *server) clusterPage(r *http.Request, now snapshot) (*clusterPage, error) {
	ctx, key := r.Context(), keyOf(r)
	summary, err := fleet.Read(ctx, lenient{now.copy}, key.Name)
	if err != nil {
		return nil, err
	}
	// A cluster may be known by its request alone.
	cluster := &clusterv1.ManagedCluster{}
	if err := now.copy.Get(ctx, key, cluster); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	one := &summary.Clusters[0]
	p := &clusterPage{
		clusterRow: clusterRow{member{one, healthOf(one), cluster.Labels}, one.ReadyWorks()},
		Accepted:   cluster.Spec.HubAcceptsClient, Enrolled: standing.Enrolled(cluster), Taints: cluster.Spec.Taints,
		Conditions: cluster.Status.Conditions, Claims: cluster.Status.ClusterClaims, Allocatable: cluster.Status.Allocatable,
	}
	if now.outage != "" {
		p.EventsError = "Events are not shown while the hub does not answer."
	} else if p.Events, err = readEvents(ctx, s.mirror.live, key.Name); err != nil {
		p.EventsError = err.Error()
	}
	return p, nil
}

// readEvents returns the latest events in a cluster's namespace, and those
// about the cluster itself, which Kubernetes keeps in namespace default.
func readEvents(ctx context.Context, reader client.Reader, cluster string) ([]event, error) {
	ctx, cancel := context.WithTimeout(ctx, eventsTimeout)
	defer cancel()
	var inside, about corev1.EventList
	if err := reader.List(ctx, &inside, client.InNamespace(cluster)); err != nil {
		return nil, fmt.Errorf("list events: %w", err)
	}
	regarding := client.MatchingFields{"involvedObject.kind": "ManagedCluster", "involvedObject.name": cluster}
	if err := (lenient{reader}).List(ctx, &about, client.InNamespace(metav1.NamespaceDefault), regarding); err != nil {
		return nil, fmt.Errorf("list events: %w", err)
	}
	var events []event
	for _, e := range slices.Concat(inside.Items, about.Items) {
		last := cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
		if e.Series != nil {
			last = e.Series.LastObservedTime.Time
		}
		events = append(events, event{Time: last.UTC(), Type: e.Type, Reason: e.Reason, Object: e.InvolvedObject.Kind + " " + e.InvolvedObject.Name, Message: e.Message})
	}
	slices.SortStableFunc(events, func(a, b event) int { return b.Time.Compare(a.Time) })
	return events[:min(len(events), shownEvents)], nil
}

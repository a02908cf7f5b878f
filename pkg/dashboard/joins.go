package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/enroll"
	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// join is an agent that waits to be let in.
type join struct {
	Cluster string    `json:"cluster"`
	Request string    `json:"request"`
	Agent   string    `json:"agent"`
	User    string    `json:"user"`
	Created time.Time `json:"created"`
	Denied  bool      `json:"denied"`
	// Taken is set if another agent has the name; accepting would replace it.
	Taken bool `json:"taken"`
	// Rivals counts the other agents that ask for the name.
	Rivals int `json:"rivals"`
}

type joinList struct {
	all []join
	// Waiting leaves out those that were denied.
	Waiting int
}

func readJoins(ctx context.Context, reader client.Reader) (joinList, error) {
	var requests certificatesv1.CertificateSigningRequestList
	if err := (lenient{reader}).List(ctx, &requests, client.HasLabels{identity.JoinerLabel}); err != nil {
		return joinList{}, err
	}
	open := map[string][]certificatesv1.CertificateSigningRequest{}
	for i := range requests.Items {
		if csr := &requests.Items[i]; standing.OpenJoin(csr) {
			name := identity.RequestedCluster(csr.Labels)
			open[name] = append(open[name], *csr)
		}
	}
	delete(open, "")
	var joins joinList
	for name, requests := range open {
		cluster := &clusterv1.ManagedCluster{}
		// A request without a cluster cannot be accepted; the overview explains it.
		if err := reader.Get(ctx, client.ObjectKey{Name: name}, cluster); apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			continue
		} else if err != nil {
			return joinList{}, err
		}
		waiting := enroll.Waiting(cluster, requests)
		for _, request := range waiting {
			joins.all = append(joins.all, join{
				Cluster: name, Request: request.CSR.Name, Agent: request.Agent.Name, User: request.CSR.Spec.Username,
				Created: request.CSR.CreationTimestamp.UTC(), Denied: standing.Denied(cluster), Taken: standing.Enrolled(cluster), Rivals: len(waiting) - 1,
			})
		}
		if !standing.Denied(cluster) {
			joins.Waiting += len(waiting)
		}
	}
	return joins, nil
}

func (s *server) joinsPage(r *http.Request, now snapshot) (*rows[join], error) {
	joins, err := readJoins(r.Context(), now.copy)
	if err != nil {
		return nil, err
	}
	// A new request goes last, so that no button moves under the pointer.
	slices.SortFunc(joins.all, func(a, b join) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Request, b.Request)) })
	return new(paged(r, joins.all)), nil
}

func (s *server) accept(ctx context.Context, key client.ObjectKey, chosen choice) (string, error) {
	result, err := enroll.Accept(ctx, s.mirror.live, key.Name, enroll.AcceptOptions{Request: chosen.Request, Replace: chosen.Replace})
	if result.Replaced {
		return fmt.Sprintf("Accepted the new agent of %s. The old one is locked out.", key.Name), err
	}
	return fmt.Sprintf("Accepted %s.", key.Name), err
}

func (s *server) deny(ctx context.Context, key client.ObjectKey, _ choice) (string, error) {
	return fmt.Sprintf("Denied %s. Accepting it undoes that.", key.Name), enroll.Deny(ctx, s.mirror.live, key.Name)
}

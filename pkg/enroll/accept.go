package enroll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// requestLag is how long after creating its cluster an agent may still be about
// to file its request.
const requestLag = 3 * time.Second

// AcceptOptions says which agent to let in.
type AcceptOptions struct {
	// Replace locks out the agent that has joined, for one that waits.
	Replace bool
	// Request names the certificate request to admit if several wait.
	Request string
	// Progress, if set, is told what a slow acceptance waits for.
	Progress func(string)
}

// Acceptance is what Accept did.
type Acceptance struct {
	// Agent is the name of the agent that was let in, if one was.
	Agent string
	// Replaced is set if that agent took the place of another.
	Replaced bool
	// Vacant is set if no agent has asked to join yet.
	Vacant bool
	// Held counts the joiners that still wait behind the cluster's agent.
	Held int
}

// JoinRequest is an agent's request to join as a cluster.
type JoinRequest struct {
	identity.AgentRequest
	CSR *certificatesv1.CertificateSigningRequest
}

// Accept lets a cluster in, along with the agent that waits to join as it. It
// returns once that agent has its certificate, or when ctx ends.
func Accept(ctx context.Context, c client.Client, name string, opts AcceptOptions) (Acceptance, error) {
	var cluster *clusterv1.ManagedCluster
	var waiting []JoinRequest
	started := time.Now()
	err := await(ctx, nil, func() (waitingFor string, err error) {
		if cluster, err = getCluster(ctx, c, name); err != nil {
			return "", err
		}
		waiting, err = waitingRequests(ctx, c, cluster)
		if len(waiting) == 0 && !standing.Enrolled(cluster) && time.Since(cluster.CreationTimestamp.Time) < requestLag && time.Since(started) < requestLag {
			waitingFor = "the agent's request"
		}
		return waitingFor, err
	})
	if err != nil {
		return Acceptance{}, err
	}
	chosen, err := pick(cluster, waiting, opts)
	if err != nil {
		return Acceptance{}, err
	}
	result := Acceptance{Held: len(waiting), Vacant: chosen == nil && !standing.Enrolled(cluster)}
	if chosen != nil {
		result = Acceptance{Agent: chosen.Agent.Name, Replaced: standing.Enrolled(cluster), Held: len(waiting) - 1}
		if err := approve(ctx, c, chosen.CSR); err != nil {
			return Acceptance{}, fmt.Errorf("approve the request %s: %w", chosen.CSR.Name, err)
		}
	}
	if err := changeCluster(ctx, c, cluster, func(latest *clusterv1.ManagedCluster) error { return admit(latest, chosen, opts.Replace) }); err != nil {
		return Acceptance{}, fmt.Errorf("accept cluster %q: %w", name, err)
	}
	if err := await(ctx, opts.Progress, func() (string, error) { return pendingAccess(ctx, c, cluster, chosen) }); err != nil {
		return Acceptance{}, fmt.Errorf("accept cluster %q: %w", name, err)
	}
	return result, nil
}

func waitingRequests(ctx context.Context, reader client.Reader, cluster *clusterv1.ManagedCluster) ([]JoinRequest, error) {
	var list certificatesv1.CertificateSigningRequestList
	if err := reader.List(ctx, &list, client.MatchingLabels{clusterv1.ClusterNameLabelKey: cluster.Name}); err != nil {
		return nil, fmt.Errorf("list the requests of cluster %q: %w", cluster.Name, err)
	}
	return Waiting(cluster, list.Items), nil
}

// Waiting returns, of a cluster's requests, the latest of each key that is not
// enrolled: those among which Accept chooses. It sorts requests.
func Waiting(cluster *clusterv1.ManagedCluster, requests []certificatesv1.CertificateSigningRequest) []JoinRequest {
	standing.SortRequests(requests)
	var waiting []JoinRequest
	for i := range requests {
		csr := &requests[i]
		request, err := identity.ParseAgentRequest(csr)
		if err != nil || !standing.OpenJoin(csr) || standing.FromEnrolled(cluster, csr, request) {
			continue
		}
		waiting = slices.DeleteFunc(waiting, func(earlier JoinRequest) bool { return earlier.KeyID() == request.KeyID() })
		waiting = append(waiting, JoinRequest{AgentRequest: request, CSR: csr})
	}
	return waiting
}

// pick returns the request to admit, or nil to accept only the cluster. It
// never guesses between two joiners: one of them may be an impostor.
func pick(cluster *clusterv1.ManagedCluster, waiting []JoinRequest, opts AcceptOptions) (*JoinRequest, error) {
	name := cluster.Name
	if cluster.DeletionTimestamp != nil && (!standing.Enrolled(cluster) || opts.Replace) {
		return nil, fmt.Errorf("cluster %q is being removed; it can join again once that has finished", name)
	}
	if standing.Enrolled(cluster) && !opts.Replace {
		if len(waiting) > 0 && (cluster.Spec.HubAcceptsClient || opts.Request != "") {
			return nil, fmt.Errorf("cluster %q already has an agent, and another asks to join under its name:\n%s\nIf that is intended, 'controlplane accept --replace %s' locks the present agent out; if not, revoke the token and delete the request", name, describe(waiting), name)
		}
		return nil, nil
	}
	if opts.Request != "" {
		i := slices.IndexFunc(waiting, func(r JoinRequest) bool { return r.CSR.Name == opts.Request })
		if i < 0 {
			return nil, fmt.Errorf("no request %q waits to join as %q; 'controlplane status %s' lists those that do", opts.Request, name, name)
		}
		return &waiting[i], nil
	}
	switch {
	case len(waiting) == 1:
		return &waiting[0], nil
	case len(waiting) > 1:
		return nil, fmt.Errorf("%d agents ask to join as %q:\n%s\nAdd --request NAME to choose one", len(waiting), name, describe(waiting))
	case opts.Replace:
		return nil, fmt.Errorf("no other agent asks to join as %q: start the new agent first", name)
	default:
		return nil, nil
	}
}

func describe(requests []JoinRequest) string {
	lines := make([]string, len(requests))
	for i, r := range requests {
		lines[i] = fmt.Sprintf("  request %q from %s, agent %q, %s ago", r.CSR.Name, r.CSR.Spec.Username, r.Agent.Name, duration.HumanDuration(time.Since(r.CSR.CreationTimestamp.Time)))
	}
	return strings.Join(lines, "\n")
}

func approve(ctx context.Context, c client.Client, csr *certificatesv1.CertificateSigningRequest) error {
	return retryOnConflict(func() error {
		latest := &certificatesv1.CertificateSigningRequest{}
		if err := c.Get(ctx, client.ObjectKeyFromObject(csr), latest); err != nil {
			return err
		}
		if latest.UID != csr.UID {
			return errors.New("it was filed anew in the meantime; run the command again")
		}
		if standing.Approved(latest) {
			return nil
		}
		latest.Status.Conditions = append(latest.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
			Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
			Reason: "AdministratorAccepted", Message: "Approved with 'controlplane accept'.",
		})
		return c.SubResource("approval").Update(ctx, latest)
	})
}

func admit(cluster *clusterv1.ManagedCluster, chosen *JoinRequest, replace bool) error {
	if chosen == nil || standing.FromEnrolled(cluster, chosen.CSR, chosen.AgentRequest) {
		cluster.Spec.HubAcceptsClient = true
		return nil
	}
	if standing.Enrolled(cluster) && !replace {
		return fmt.Errorf("another agent joined in the meantime; see 'controlplane status %s'", cluster.Name)
	}
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, standing.AdmitAnnotation, string(chosen.CSR.UID))
	// When agents change, the hub accepts in the write that locks the old one out.
	if !standing.Enrolled(cluster) {
		cluster.Spec.HubAcceptsClient = true
	}
	return nil
}

// pendingAccess names what the cluster or its new agent still lacks.
func pendingAccess(ctx context.Context, reader client.Reader, cluster *clusterv1.ManagedCluster, chosen *JoinRequest) (string, error) {
	latest, err := sameCluster(ctx, reader, cluster)
	if err != nil {
		return "", err
	}
	switch accepted := meta.FindStatusCondition(latest.Status.Conditions, clusterv1.ManagedClusterConditionHubAccepted); {
	case accepted != nil && accepted.Reason == "Error":
		return "the hub to prepare the cluster: " + accepted.Message, nil
	case accepted == nil || accepted.Status != metav1.ConditionTrue:
		return "the hub to prepare the cluster", nil
	case chosen == nil:
		return "", nil
	}
	csr := &certificatesv1.CertificateSigningRequest{}
	if err := reader.Get(ctx, client.ObjectKeyFromObject(chosen.CSR), csr); err != nil {
		return "", err
	}
	if len(csr.Status.Certificate) == 0 {
		return "the hub to sign the request " + csr.Name, nil
	}
	return "", nil
}

// Deny cuts a cluster off, or turns down one that waits. Its works stay on the
// hub and its workloads keep running; Accept undoes it.
func Deny(ctx context.Context, c client.Client, name string) error {
	cluster, err := getCluster(ctx, c, name)
	if err != nil {
		return err
	}
	if err := changeCluster(ctx, c, cluster, deny); err != nil {
		return fmt.Errorf("deny cluster %q: %w", name, err)
	}
	return nil
}

func deny(cluster *clusterv1.ManagedCluster) error {
	cluster.Spec.HubAcceptsClient = false
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, standing.DeniedAnnotation, "true")
	delete(cluster.Annotations, standing.AdmitAnnotation)
	return nil
}

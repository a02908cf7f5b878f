package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/registration"
	"github.com/multicluster-controlplane/controlplane/pkg/fleet"
	"github.com/multicluster-controlplane/controlplane/pkg/install"
)

// Spoke is a cluster that has joined, or is about to.
type Spoke struct {
	Config *rest.Config
	// ClusterName defaults to the one that the agent has stored.
	ClusterName string
	// Storage is where the agent keeps its credential. Without a namespace the usual ones are tried.
	Storage agent.Storage
	// Bootstrap, if it names a hub, is a join command to try out.
	Bootstrap registration.Bootstrap
}

func (e *examination) checkSpoke(ctx context.Context, spoke Spoke) {
	config := withTimeout(spoke.Config)
	var date time.Time
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return dateReader{next, &date} })
	kube, err := kubernetes.NewForConfig(config)
	if err == nil {
		if err = kube.RESTClient().Get().AbsPath("/api").MaxRetries(0).Do(ctx).Error(); err != nil {
			err = fmt.Errorf("check --spoke-kubeconfig, and that the cluster is up: %w", err)
		}
	}
	var stored registration.Stored
	if e.passes("spoke", err, "%s answers", config.Host) {
		if e.hubAhead != nil && !date.IsZero() {
			e.clock("spoke clock", "the cluster and the hub", time.Until(date)-*e.hubAhead)
		} else if !date.IsZero() {
			e.clock("spoke clock", "the cluster and this machine", time.Until(date))
		}
		var namespace string
		stored, namespace = e.checkAgent(ctx, kube, spoke)
		e.checkRights(ctx, kube, namespace)
	}
	name := cmp.Or(spoke.ClusterName, stored.ClusterName)
	if spoke.Bootstrap.HubURL != "" {
		e.checkInvitation(ctx, spoke.Bootstrap, name)
	}
	if e.fleet != nil && name != "" {
		e.checkApproval(name, stored.ClusterName != "")
	}
}

// dateReader notes a server's clock.
type dateReader struct {
	next http.RoundTripper
	date *time.Time
}

func (d dateReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := d.next.RoundTrip(request)
	if err == nil {
		*d.date, _ = http.ParseTime(response.Header.Get("Date"))
	}
	return response, err
}

// checkAgent reports what the agent has recorded, which is how the join looks
// from inside the cluster. It returns the namespace that held the record.
func (e *examination) checkAgent(ctx context.Context, kube kubernetes.Interface, spoke Spoke) (stored registration.Stored, namespace string) {
	namespaces := []string{install.Name, agent.DefaultNamespace}
	if spoke.Storage.Namespace != "" || spoke.Storage.Dir != "" {
		namespaces = []string{spoke.Storage.Namespace}
	}
	for _, namespace = range namespaces {
		spoke.Storage.Namespace = namespace
		bundle := spoke.Storage.Peek(kube.CoreV1())
		files, err := bundle.Load(ctx)
		if err == nil {
			stored, err = registration.Inspect(files)
		}
		if err != nil {
			e.add("agent", Failure, "cannot read its record in %s: %v", bundle, err)
			return stored, namespace
		}
		if stored.ClusterName != "" {
			e.judgeAgent(stored, spoke.ClusterName)
			return stored, namespace
		}
	}
	e.add("agent", Warning, "none has left a record: if one runs, see its log, or name its --state-dir or --namespace")
	return stored, namespaces[0]
}

func (e *examination) judgeAgent(stored registration.Stored, wanted string) {
	switch status := stored.Status; {
	case wanted != "" && wanted != stored.ClusterName:
		e.add("agent", Failure, "it runs as cluster %s, not %s: check --cluster-name and --spoke-kubeconfig", stored.ClusterName, wanted)
	case status.Reason == "":
		e.add("agent", Warning, "the agent of %s has recorded no status: a stock agent tells only its log", stored.ClusterName)
	case status.Reason == registration.Joined:
		e.add("agent", OK, "its last word: %s", status.Message)
	default:
		e.add("agent", Failure, "its last word: %s", status.Message)
	}
	if !stored.Joined {
		return
	}
	from, until := stored.Validity()
	cure := "the agent renews it only while it reaches the hub; after its end, start the agent with a new token and run 'controlplane accept --replace " + stored.ClusterName + "'"
	if e.expiry("agent certificate", "it", time.Until(until), until.Sub(from)/6, cure) {
		e.add("agent certificate", OK, "it has %s left", duration.HumanDuration(time.Until(until)))
	}
}

// checkRights asks about the agent's service account if it runs in a pod, and otherwise about the kubeconfig.
func (e *examination) checkRights(ctx context.Context, kube kubernetes.Interface, namespace string) {
	who := "the user of --spoke-kubeconfig"
	allowed := func(right authorizationv1.ResourceAttributes) (bool, error) {
		review, err := kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
			&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &right}}, metav1.CreateOptions{})
		return err == nil && review.Status.Allowed, err
	}
	if namespace != "" {
		deployment, err := kube.AppsV1().Deployments(namespace).Get(ctx, install.Name, metav1.GetOptions{})
		if err == nil {
			who = serviceaccount.MakeUsername(namespace, deployment.Spec.Template.Spec.ServiceAccountName)
			allowed = func(right authorizationv1.ResourceAttributes) (bool, error) {
				review, err := kube.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
					ResourceAttributes: &right, User: who, Groups: append(serviceaccount.MakeGroupNames(namespace), user.AllAuthenticated),
				}}, metav1.CreateOptions{})
				return err == nil && review.Status.Allowed, err
			}
		} else if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			e.add("rights", Failure, "cannot look for the agent's Deployment: %v", err)
			return
		}
	}
	everything, err := allowed(authorizationv1.ResourceAttributes{Verb: "*", Group: "*", Resource: "*"})
	records := everything
	if !everything && err == nil {
		records, err = allowed(authorizationv1.ResourceAttributes{Verb: "create", Group: workv1.GroupName, Resource: "appliedmanifestworks"})
	}
	switch {
	case err != nil:
		e.add("rights", Warning, "cannot ask what %s may do: %v", who, err)
	case everything:
		e.add("rights", OK, "%s may do anything in the cluster", who)
	case records:
		e.add("rights", Warning, "%s is not cluster-admin: works fail for what it may not manage", who)
	default:
		e.add("rights", Failure, "%s may not create AppliedManifestWorks, so no work can be applied: bind it to cluster-admin", who)
	}
}

func (e *examination) checkInvitation(ctx context.Context, bootstrap registration.Bootstrap, name string) {
	if !e.passes("hub address", bootstrap.Reach(ctx), "%s answers, with a certificate for that name from the given CA", bootstrap.HubURL) {
		return
	}
	if bootstrap.Token == "" && bootstrap.TokenFile == "" {
		return
	}
	if name == "" {
		e.add("token", Failure, "give --cluster-name to try it")
		return
	}
	_, err := bootstrap.Check(ctx, name)
	e.passes("token", err, "the hub takes it for cluster %s", name)
}

func (e *examination) checkApproval(name string, agentRan bool) {
	index := slices.IndexFunc(e.fleet.Clusters, func(c fleet.Cluster) bool { return c.Name == name })
	if index < 0 {
		result := Warning
		if agentRan {
			result = Failure
		}
		e.add("approval", result, "the hub has no cluster %s: its agent has not got through, or it was removed", name)
		return
	}
	cluster := e.fleet.Clusters[index]
	var why []string
	for _, problem := range cluster.Problems {
		why = append(why, strings.TrimPrefix(problem.Object+": ", ": ")+problem.Message)
	}
	switch {
	case cluster.State != fleet.Available:
		e.add("approval", Failure, "the hub has %s as %s. %s", name, cluster.State, some(why))
	case len(why) > 0:
		e.add("approval", Warning, "%s is accepted and available, but: %s", name, some(why))
	default:
		e.add("approval", OK, "%s is accepted and available", name)
	}
}

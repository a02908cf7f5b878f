package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/registration"
	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
)

// Join checks the cluster, the hub and the token, and only then installs the
// agent or updates it. If await is set, it returns once the agent has joined.
func (i Installation) Join(ctx context.Context, values Values, await bool) error {
	objects, err := Render(i.Namespace, values)
	if err != nil {
		return err
	}
	before, err := i.checkCluster(ctx, values)
	if err != nil {
		return err
	}
	if values.Token != "" || !before.Joined {
		if err := i.checkHub(ctx, values, before); err != nil {
			return err
		}
	}
	for line := range strings.SplitSeq(values.Access(), "\n") {
		i.say("%s", line)
	}
	if err := i.apply(ctx, objects); err != nil {
		return err
	}
	i.say("Installed the agent in namespace %s, from image %s.", i.Namespace, cmp.Or(values.Image, DefaultImage))
	if !await {
		return nil
	}
	return i.awaitJoin(ctx, before.Status)
}

// Access says what the hub may do in the cluster.
func (v Values) Access() string {
	if roles := v.RBAC.ClusterRoles; len(roles) > 0 {
		return "The hub gets the access of these cluster roles: " + strings.Join(roles, ", ") + ".\n" + v.tunnelAccess()
	}
	return "The hub gets full access to this cluster (cluster-admin); --cluster-role narrows that.\n" + v.tunnelAccess()
}

func (v Values) tunnelAccess() string {
	narrowed := len(v.RBAC.ClusterRoles) > 0
	switch {
	case v.Tunnel == tunnel.Off, v.Tunnel == tunnel.Auto && narrowed:
		return "The tunnel is off: nobody can use kubectl on this cluster through the hub; --tunnel=on allows that."
	case narrowed:
		return "The tunnel is on: the hub's administrators can use kubectl here with those roles, and its other users as far as this cluster's RBAC names them. For that the agent may impersonate any user and group."
	default:
		return "The tunnel is on: the hub's administrators can use kubectl here as cluster-admin, and its other users as far as this cluster's RBAC names them; --tunnel=off prevents that."
	}
}

func (i Installation) checkCluster(ctx context.Context, values Values) (registration.Stored, error) {
	if _, err := i.deployment(ctx); err != nil {
		return registration.Stored{}, err
	}
	for _, role := range values.RBAC.ClusterRoles {
		if err := i.Client.Get(ctx, client.ObjectKey{Name: role}, &rbacv1.ClusterRole{}); err != nil {
			return registration.Stored{}, fmt.Errorf("--cluster-role: %w", err)
		}
	}
	stored, err := i.stored(ctx)
	if err == nil && stored.Joined && stored.ClusterName != values.ClusterName {
		err = fmt.Errorf("the agent in namespace %s has joined %s as cluster %s: use that name, run 'controlplane unjoin' first, or choose another namespace with -n",
			i.Namespace, stored.HubURL, stored.ClusterName)
	}
	return stored, err
}

func (i Installation) checkHub(ctx context.Context, values Values, stored registration.Stored) error {
	bootstrap := registration.Bootstrap{HubURL: values.Hub.URL, CAHash: values.Hub.CAHash, Token: values.Token}
	if values.Hub.CA != "" {
		bootstrap.CAData = []byte(values.Hub.CA)
	}
	exists, err := bootstrap.Check(ctx, values.ClusterName)
	if err != nil {
		return fmt.Errorf("%w\nNothing was installed", err)
	}
	if !exists && stored.ClusterName == values.ClusterName && stored.HasUsed(values.Token) {
		return fmt.Errorf("cluster %s was removed after it joined with this token: make a new one with 'controlplane token create'", values.ClusterName)
	}
	i.say("The hub at %s has the expected CA and takes the token.", values.Hub.URL)
	if address, err := url.Parse(values.Hub.URL); err == nil && isLoopback(address.Hostname()) {
		i.say("Warning: in a pod, %s is the pod itself. Start the hub with an --external-hostname that pods can reach, or run 'controlplane agent' on this machine.", address.Hostname())
	}
	return nil
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && ip.IsLoopback())
}

func (i Installation) apply(ctx context.Context, objects []*unstructured.Unstructured) error {
	// Only a namespace that join made gets its label, which lets unjoin delete it.
	if err := i.Client.Create(ctx, objects[0]); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create namespace %s: %w", i.Namespace, err)
	}
	earlier, err := i.installed(ctx)
	if err != nil {
		return err
	}
	for _, object := range objects[1:] {
		name := Describe(object)
		earlier = slices.DeleteFunc(earlier, func(old client.Object) bool { return Describe(old) == name })
		if err := i.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner(manager), client.ForceOwnership); err != nil {
			return fmt.Errorf("apply %s: %w", name, err)
		}
	}
	// What is left are bindings to roles that the hub is to have no more.
	for _, stale := range earlier {
		if err := i.Client.Delete(ctx, stale); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete %s: %w", Describe(stale), err)
		}
	}
	return nil
}

// awaitJoin shows each change. The status that an earlier agent left is none.
func (i Installation) awaitJoin(ctx context.Context, earlier registration.Status) error {
	var shown string
	err := wait.PollUntilContextCancel(ctx, pollPeriod, true, func(ctx context.Context) (bool, error) {
		step, err := i.nextStep(ctx, earlier)
		if ctx.Err() != nil {
			return false, nil
		}
		if err != nil {
			step = "cannot read the cluster: " + err.Error()
		}
		if step != shown && step != "" {
			i.say("Waiting: %s", step)
		}
		shown = step
		return step == "", nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the agent has not joined yet: %s\nIt stays installed and keeps trying; see 'kubectl -n %s logs deployment/%s'", shown, i.Namespace, Name)
	}
	return err
}

// nextStep returns what the join waits for: nothing once it is complete.
func (i Installation) nextStep(ctx context.Context, earlier registration.Status) (string, error) {
	deployment := &appsv1.Deployment{}
	if err := i.Client.Get(ctx, client.ObjectKey{Namespace: i.Namespace, Name: Name}, deployment); err != nil {
		return "", err
	}
	status := deployment.Status
	current := status.ObservedGeneration == deployment.Generation && status.UpdatedReplicas == 1 && status.Replicas == 1
	if current && status.AvailableReplicas == 1 {
		return "", nil
	}
	for _, condition := range status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return "the agent's pod cannot be created: " + condition.Message, nil
		}
	}
	var pods corev1.PodList
	if err := i.Client.List(ctx, &pods, client.InNamespace(i.Namespace), client.MatchingLabels(deployment.Spec.Selector.MatchLabels)); err != nil {
		return "", err
	}
	if current {
		for _, pod := range pods.Items {
			if trouble := podTrouble(&pod); trouble != "" && pod.DeletionTimestamp == nil {
				return trouble, nil
			}
		}
	}
	stored, err := i.stored(ctx)
	running := current && slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
	switch {
	case err != nil:
		return "", err
	case stored.Status.Reason == registration.Joined && stored.Status != earlier:
		return "the agent has joined, and its pod is turning ready", nil
	case stored.Status != earlier && stored.Status.Reason != "", running && stored.Status.Reason == registration.AwaitingApproval:
		return stored.Status.Message, nil
	case running:
		return "the agent is connecting to the hub", nil
	}
	return "the agent's pod is starting", nil
}

func podTrouble(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "the agent's pod cannot be scheduled: " + condition.Message
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		switch waiting, ended := container.State.Waiting, cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated); {
		case container.State.Running != nil:
		case waiting != nil && strings.Contains(waiting.Reason, "Image"):
			return fmt.Sprintf("the cluster cannot pull image %s: load it into the cluster, or name one that it can pull with --image", container.Image)
		case ended != nil:
			return fmt.Sprintf("the agent exited with code %d: %s", ended.ExitCode, strings.TrimSpace(cmp.Or(ended.Message, ended.Reason)))
		case waiting != nil && waiting.Reason != "ContainerCreating":
			return "the agent's container cannot start: " + cmp.Or(waiting.Message, waiting.Reason)
		}
	}
	return ""
}

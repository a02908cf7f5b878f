package install

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/agent"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/registration"
)

const pollPeriod = 250 * time.Millisecond

// Installation is the place of an agent: a namespace in a cluster.
type Installation struct {
	Client    client.Client
	Namespace string
	// Progress is told each step.
	Progress func(string)
}

func (i Installation) say(format string, args ...any) { i.Progress(fmt.Sprintf(format, args...)) }

// deployment returns the agent's Deployment, or nil. It refuses one of Helm's.
func (i Installation) deployment(ctx context.Context) (*appsv1.Deployment, error) {
	deployment := &appsv1.Deployment{}
	err := i.Client.Get(ctx, client.ObjectKey{Namespace: i.Namespace, Name: Name}, deployment)
	switch {
	case meta.IsNoMatchError(err):
		return nil, errors.New("the current context is a server with no Deployments, such as the hub itself: choose the managed cluster with --kubeconfig or --context")
	case err != nil:
		return nil, client.IgnoreNotFound(err)
	case deployment.Labels[managedByLabel] == "Helm":
		return nil, fmt.Errorf("the agent in namespace %s belongs to Helm: change it with 'helm upgrade', or run 'helm uninstall -n %[1]s %s' first",
			i.Namespace, deployment.Annotations["meta.helm.sh/release-name"])
	case deployment.Labels[namespaceLabel] == "":
		return nil, fmt.Errorf("deployment %s/%s was not installed by 'controlplane join': delete it first; the credential and the workloads stay", i.Namespace, Name)
	}
	return deployment, nil
}

// stored returns what the agent has recorded: nothing if it never ran.
func (i Installation) stored(ctx context.Context) (registration.Stored, error) {
	secret := &corev1.Secret{}
	if err := i.Client.Get(ctx, client.ObjectKey{Namespace: i.Namespace, Name: agent.DefaultCredentialSecret}, secret); err != nil {
		return registration.Stored{}, client.IgnoreNotFound(err)
	}
	stored, err := registration.Inspect(secret.Data)
	if err != nil {
		return stored, fmt.Errorf("secret %s/%s: %w", i.Namespace, secret.Name, err)
	}
	return stored, nil
}

func (i Installation) list(ctx context.Context, kind schema.GroupVersionKind, options ...client.ListOption) ([]client.Object, error) {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := i.Client.List(ctx, list, append(options, client.InNamespace(i.Namespace))...); err != nil {
		return nil, err
	}
	objects := make([]client.Object, len(list.Items))
	for n := range list.Items {
		list.Items[n].SetGroupVersionKind(kind)
		objects[n] = &list.Items[n]
	}
	return objects, nil
}

// installed returns the chart's objects, apart from the Deployment.
func (i Installation) installed(ctx context.Context) ([]client.Object, error) {
	var all []client.Object
	rbac, core := rbacv1.SchemeGroupVersion.WithKind, corev1.SchemeGroupVersion.WithKind
	for _, kind := range []schema.GroupVersionKind{
		rbac("ClusterRoleBinding"), rbac("ClusterRole"), rbac("RoleBinding"), rbac("Role"), core("ServiceAccount"), core("Secret"),
	} {
		objects, err := i.list(ctx, kind, client.MatchingLabels{namespaceLabel: i.Namespace})
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

// Describe names an object for a user.
func Describe(object client.Object) string {
	return object.GetObjectKind().GroupVersionKind().Kind + " " + qualified(object.GetNamespace(), object.GetName())
}

func qualified(namespace, name string) string { return strings.TrimPrefix(namespace+"/"+name, "/") }

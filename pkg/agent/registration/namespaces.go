package registration

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

const conditionNamespaceAvailable = "NamespaceAvailable"

func managedNamespaces(cluster *clusterv1.ManagedCluster) sets.Set[string] {
	names := sets.New[string]()
	for _, entry := range cluster.Status.ManagedNamespaces {
		names.Insert(entry.Name)
	}
	return names
}

// manageNamespaces keeps the namespaces that the cluster's sets ask for.
func (s *session) manageNamespaces(ctx context.Context) {
	hubHash := fmt.Sprintf("%x", sha256.Sum256([]byte(cmp.Or(s.config.HubIdentity, s.hub.Server))))
	labeler := namespaceLabeler{client: s.inventory.core.Namespaces(), label: "clusterset.open-cluster-management.io/" + hubHash[:63]}
	var failing trouble
	for ctx.Err() == nil {
		next := cmp.Or(s.config.RefreshPeriod, DefaultRefreshPeriod)
		if cluster := s.cluster(); cluster != nil {
			conditions, complete := labeler.sync(ctx, managedNamespaces(cluster))
			s.namespaces.Store(&conditions)
			s.reportDue.raise()
			if complete {
				failing.clear()
			} else {
				next = failing.retryIn()
			}
		}
		s.namespacesDue.await(ctx, next)
	}
}

// namespaceLabeler marks a namespace true while the hub wants it, and false
// afterwards. It never deletes one.
type namespaceLabeler struct {
	client corev1client.NamespaceInterface
	label  string
}

func (l namespaceLabeler) sync(ctx context.Context, wanted sets.Set[string]) (conditions map[string]metav1.Condition, complete bool) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	marked, err := l.client.List(ctx, metav1.ListOptions{LabelSelector: l.label + "=true"})
	if err != nil {
		return nil, false
	}
	complete = true
	present := sets.New[string]()
	for _, namespace := range marked.Items {
		if !wanted.Has(namespace.Name) {
			_, err := l.mark(ctx, namespace.Name, false)
			complete = complete && err == nil
		} else if namespace.DeletionTimestamp == nil {
			present.Insert(namespace.Name)
		}
	}
	conditions = map[string]metav1.Condition{}
	for name := range wanted {
		condition := metav1.Condition{Type: conditionNamespaceAvailable, Status: metav1.ConditionTrue, Reason: "NamespaceApplied", Message: "The namespace exists"}
		if !present.Has(name) {
			if err := l.ensure(ctx, name); err != nil {
				condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, "NamespaceApplyFailed", err.Error()
				complete = false
			}
		}
		conditions[name] = condition
	}
	return conditions, complete
}

func (l namespaceLabeler) ensure(ctx context.Context, name string) error {
	namespace, err := l.mark(ctx, name, true)
	if apierrors.IsNotFound(err) {
		missing := &corev1.Namespace{Name: name, Labels: map[string]string{l.label: "true"}}
		namespace, err = l.client.Create(ctx, missing, metav1.CreateOptions{})
	}
	if err == nil && namespace.DeletionTimestamp != nil {
		return fmt.Errorf("namespace %s is being deleted, and will be created again once it is gone", name)
	}
	return err
}

func (l namespaceLabeler) mark(ctx context.Context, name string, wanted bool) (*corev1.Namespace, error) {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"%t"}}}`, l.label, wanted)
	return l.client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
}

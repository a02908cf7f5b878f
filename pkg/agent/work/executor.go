package work

import (
	"context"
	"fmt"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/apply"
)

// authorize checks that the work's executor, if it has one, could do itself what
// the agent is about to do for it. With no target, that is only to read.
func (p *pass) authorize(ctx context.Context, m *manifest, target *apply.Target) error {
	m.authorized, m.denied = false, false
	verbs := []string{"get"}
	if target != nil {
		verbs = []string{"create", "update", "patch", "get"}
		if target.Bond == apply.Owned {
			verbs = append(verbs, "delete")
		}
	}
	if err := p.review(ctx, m, verbs...); err != nil {
		return err
	}
	if p.rec.Spec.Executor != nil && m.meta.Group == rbacv1.GroupName && target != nil && target.Strategy != workv1.UpdateStrategyTypeReadOnly {
		if err := p.checkEscalation(ctx, m, target.Manifest()); err != nil {
			return err
		}
	}
	m.authorized = true
	return nil
}

func executorOf(executor *workv1.ManifestWorkExecutor) (rest.ImpersonationConfig, error) {
	account := executor.Subject.ServiceAccount
	if executor.Subject.Type != workv1.ExecutorSubjectTypeServiceAccount || account == nil {
		return rest.ImpersonationConfig{}, fmt.Errorf("the executor must have the type %s and name a serviceAccount", workv1.ExecutorSubjectTypeServiceAccount)
	}
	return rest.ImpersonationConfig{
		UserName: serviceaccount.MakeUsername(account.Namespace, account.Name),
		Groups:   slices.Concat(serviceaccount.MakeGroupNames(account.Namespace), []string{user.AllAuthenticated}),
	}, nil
}

func (p *pass) review(ctx context.Context, m *manifest, verbs ...string) error {
	if p.rec.Spec.Executor == nil {
		return nil
	}
	executor, err := executorOf(p.rec.Spec.Executor)
	if err != nil {
		return err
	}
	for _, verb := range verbs {
		review, err := p.reviews.Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: executor.UserName, Groups: executor.Groups,
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: verb, Group: m.meta.Group, Version: m.meta.Version, Resource: m.meta.Resource, Namespace: m.meta.Namespace, Name: m.meta.Name,
			},
		}}, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("check the executor's rights: %w", err)
		}
		if !review.Status.Allowed {
			m.denied = true
			return fmt.Errorf("the executor %s is not allowed to %s %s: grant it that right on the cluster", executor.UserName, verb, m.key.Resource.GroupResource())
		}
	}
	return nil
}

// checkEscalation has the executor try to create a role or binding, since RBAC
// compares what that grants with the writer's own rights only on a write.
func (p *pass) checkEscalation(ctx context.Context, m *manifest, object *unstructured.Unstructured) error {
	config := rest.CopyConfig(p.config.Spoke)
	var err error
	if config.Impersonate, err = executorOf(p.rec.Spec.Executor); err != nil {
		return err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	_, err = client.Resource(m.key.Resource).Namespace(m.key.Namespace).Create(ctx, object, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	case err == nil || apierrors.IsAlreadyExists(err):
		return nil
	case apierrors.IsForbidden(err):
		m.denied = true
		return fmt.Errorf("the executor is not allowed to grant these rights: %w", err)
	default:
		return err
	}
}

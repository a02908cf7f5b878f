package install

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/agent"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/registration"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/state"
)

// Removal is what Unjoin will do.
type Removal struct {
	registration.Identity
	// Objects are the agent's own, in the order of their deletion.
	Objects []client.Object
	// StateSecrets counts the Secrets with the agent's desired state, which go too.
	StateSecrets int
	// Workloads are the objects that only this agent's works own.
	Workloads []client.Object
}

// PlanUnjoin finds what the agent has in the cluster.
func (i Installation) PlanUnjoin(ctx context.Context) (Removal, error) {
	deployment, err := i.deployment(ctx)
	if err != nil {
		return Removal{}, err
	}
	stored, err := i.stored(ctx)
	if err != nil {
		return Removal{}, err
	}
	plan := Removal{Identity: stored.Identity}
	if plan.Objects, err = i.installed(ctx); err != nil {
		return plan, err
	}
	if deployment != nil {
		plan.Objects = slices.Insert(plan.Objects, 0, client.Object(reference(appsv1.SchemeGroupVersion.WithKind("Deployment"), i.Namespace, Name)))
	}
	// A credential with no status is that of a stock agent.
	if len(plan.Objects) == 0 && stored.Status.Reason == "" {
		return plan, fmt.Errorf("there is no agent in namespace %s of this cluster: choose it with --kubeconfig, --context and -n", i.Namespace)
	}
	if stored.AgentID != "" {
		plan.Objects = append(plan.Objects, reference(corev1.SchemeGroupVersion.WithKind("Secret"), i.Namespace, agent.DefaultCredentialSecret))
	}
	secrets, err := i.stateSecrets(ctx)
	if err != nil {
		return plan, err
	}
	plan.StateSecrets = len(secrets)

	works, err := i.appliedWorks(ctx)
	if err != nil {
		return plan, err
	}
	namespace := reference(corev1.SchemeGroupVersion.WithKind("Namespace"), "", i.Namespace)
	if err := i.Client.Get(ctx, client.ObjectKeyFromObject(namespace), namespace); client.IgnoreNotFound(err) != nil {
		return plan, err
	}
	if namespace.GetLabels()[namespaceLabel] != "" && !slices.ContainsFunc(works, i.deliversHere) {
		plan.Objects = append(plan.Objects, namespace)
	}
	works = worksOf(works, plan.AgentID)
	err = i.eachDelivered(ctx, works, func(object *metav1.PartialObjectMetadata) error {
		if owners := object.OwnerReferences; len(owners) > 0 && len(otherOwners(owners, works)) == 0 {
			plan.Workloads = append(plan.Workloads, object)
		}
		return nil
	})
	return plan, err
}

// Unjoin stops the agent, lets go of its workloads or deletes them, and deletes
// its objects. The credential goes late, so that a second run can finish the job.
func (i Installation) Unjoin(ctx context.Context, plan Removal, deleteWorkloads bool) error {
	i.say("Stopping the agent.")
	deployment := reference(appsv1.SchemeGroupVersion.WithKind("Deployment"), i.Namespace, Name)
	if err := i.deleteAndWait(ctx, metav1.DeletePropagationForeground, deployment); err != nil {
		return err
	}
	// Only now does the list of works stand still.
	works, err := i.appliedWorks(ctx)
	if err != nil {
		return err
	}
	if err := i.release(ctx, worksOf(works, plan.AgentID), deleteWorkloads); err != nil {
		return err
	}
	secrets, err := i.stateSecrets(ctx)
	if err != nil {
		return err
	}
	i.say("Deleting the agent's objects.")
	return i.deleteAndWait(ctx, metav1.DeletePropagationBackground, slices.Concat(secrets, plan.Objects)...)
}

// release deletes the AppliedManifestWorks, and first unties from them what stays.
func (i Installation) release(ctx context.Context, works []workv1.AppliedManifestWork, deleteWorkloads bool) error {
	if len(works) == 0 {
		return nil
	}
	var doomed []client.Object
	if deleteWorkloads {
		i.say("Deleting the workloads.")
	}
	// The garbage collector is not asked: it knows of a new kind only after a delay.
	err := i.eachDelivered(ctx, works, func(object *metav1.PartialObjectMetadata) error {
		others := otherOwners(object.OwnerReferences, works)
		switch {
		case len(others) == len(object.OwnerReferences):
			return nil
		case deleteWorkloads && len(others) == 0:
			doomed = append(doomed, object)
			return nil
		}
		patch := client.MergeFromWithOptions(object.DeepCopy(), client.MergeFromWithOptimisticLock{})
		object.OwnerReferences = others
		return i.Client.Patch(ctx, object, patch)
	})
	if err != nil {
		return err
	}
	if err := i.deleteAndWait(ctx, metav1.DeletePropagationBackground, doomed...); err != nil {
		return err
	}
	// An object that was applied just before the agent stopped may be on no list.
	policy := metav1.DeletePropagationOrphan
	if deleteWorkloads {
		policy = metav1.DeletePropagationBackground
	}
	for _, work := range works {
		err := i.Client.Patch(ctx, &work, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))
		if err == nil {
			err = i.Client.Delete(ctx, &work, client.PropagationPolicy(policy))
		}
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete the record of work %s: %w", work.Spec.ManifestWorkName, err)
		}
	}
	return nil
}

// eachDelivered visits each live object of the works once, and again after a conflict.
func (i Installation) eachDelivered(ctx context.Context, works []workv1.AppliedManifestWork, visit func(*metav1.PartialObjectMetadata) error) error {
	seen := map[workv1.ResourceIdentifier]bool{}
	for _, work := range works {
		for _, applied := range work.Status.AppliedResources {
			if seen[applied.ResourceIdentifier] {
				continue
			}
			seen[applied.ResourceIdentifier] = true
			kind, err := i.Client.RESTMapper().KindFor(schema.GroupVersionResource{Group: applied.Group, Resource: applied.Resource})
			if meta.IsNoMatchError(err) {
				continue
			}
			if err == nil {
				err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
					object := reference(kind, applied.Namespace, applied.Name)
					if err := i.Client.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
						return err
					}
					return visit(object)
				})
			}
			if client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("%s %s: %w", applied.Resource, qualified(applied.Namespace, applied.Name), err)
			}
		}
	}
	return nil
}

func (i Installation) deleteAndWait(ctx context.Context, policy metav1.DeletionPropagation, objects ...client.Object) error {
	for _, object := range objects {
		if err := i.Client.Delete(ctx, object, client.PropagationPolicy(policy)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("delete %s: %w", Describe(object), err)
		}
	}
	for _, object := range objects {
		err := wait.PollUntilContextCancel(ctx, pollPeriod, true, func(ctx context.Context) (bool, error) {
			err := i.Client.Get(ctx, client.ObjectKeyFromObject(object), object)
			if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
				return true, nil
			}
			return false, err
		})
		if errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("%s is still being deleted (finalizers: %v): look into that, then run 'controlplane unjoin' again", Describe(object), object.GetFinalizers())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (i Installation) stateSecrets(ctx context.Context) ([]client.Object, error) {
	return i.list(ctx, corev1.SchemeGroupVersion.WithKind("Secret"), client.MatchingLabels{state.ScopeLabel: agent.StateScope(agent.DefaultCredentialSecret)})
}

// appliedWorks returns those of every agent in the cluster.
func (i Installation) appliedWorks(ctx context.Context) ([]workv1.AppliedManifestWork, error) {
	var list workv1.AppliedManifestWorkList
	if err := i.Client.List(ctx, &list); err != nil && !meta.IsNoMatchError(err) {
		return nil, err
	}
	return list.Items, nil
}

func (i Installation) deliversHere(work workv1.AppliedManifestWork) bool {
	return slices.ContainsFunc(work.Status.AppliedResources, func(applied workv1.AppliedManifestResourceMeta) bool {
		return applied.Namespace == i.Namespace
	})
}

func worksOf(works []workv1.AppliedManifestWork, agentID string) []workv1.AppliedManifestWork {
	return slices.DeleteFunc(works, func(work workv1.AppliedManifestWork) bool { return agentID == "" || work.Spec.AgentID != agentID })
}

func otherOwners(owners []metav1.OwnerReference, works []workv1.AppliedManifestWork) []metav1.OwnerReference {
	return slices.DeleteFunc(slices.Clone(owners), func(owner metav1.OwnerReference) bool {
		return slices.ContainsFunc(works, func(work workv1.AppliedManifestWork) bool { return work.UID == owner.UID })
	})
}

func reference(kind schema.GroupVersionKind, namespace, name string) *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{Namespace: namespace, Name: name}
	object.SetGroupVersionKind(kind)
	return object
}

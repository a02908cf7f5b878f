package addon

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const (
	hookFinalizer = addonv1alpha1.AddonPreDeleteHookFinalizer
	hookCompleted = addonv1alpha1.ManagedClusterAddOnHookManifestCompleted

	// hooksAnnotation holds the spec of the pre-delete work. Users delete a
	// template together with its add-on, so it cannot be rendered when it is due.
	hooksAnnotation = wire.Prefix + "pre-delete"
)

// recordHooks comes before the works, so that nothing runs without its hooks.
func (p *pass) recordHooks(ctx context.Context, hooks *workv1.ManifestWorkSpec) error {
	if hooks == nil {
		delete(p.addOn.Annotations, hooksAnnotation)
		controllerutil.RemoveFinalizer(p.addOn, hookFinalizer)
		return p.writeMetadata(ctx)
	}
	spec, err := json.Marshal(hooks)
	if err != nil {
		return err
	}
	before := p.addOn.ObjectMeta.DeepCopy()
	metav1.SetMetaDataAnnotation(&p.addOn.ObjectMeta, hooksAnnotation, string(spec))
	controllerutil.AddFinalizer(p.addOn, hookFinalizer)
	if err := p.writeMetadata(ctx); err != nil {
		p.addOn.ObjectMeta = *before
		return fmt.Errorf("store the pre-delete hooks: %w", err)
	}
	return nil
}

// runHooks lets a deleted installation go once its hooks have succeeded.
func (p *pass) runHooks(ctx context.Context) error {
	recorded, ours := p.addOn.Annotations[hooksAnnotation]
	if !ours || !controllerutil.ContainsFinalizer(p.addOn, hookFinalizer) {
		return nil
	}
	// A cluster that keeps its workloads must not be cleaned up.
	if p.cluster == nil || standing.Marked(p.cluster, standing.KeepWorkloadsAnnotation) {
		return p.release(ctx)
	}
	hooks := p.newWork("addon-" + p.id.Name + "-pre-delete")
	work, err := cached[workv1.ManifestWork](ctx, p.client, hooks.Namespace, hooks.Name)
	if err != nil {
		return err
	}
	if work == nil {
		// A deletion in the foreground collects each new dependent at once, so the hooks follow it.
		if controllerutil.ContainsFinalizer(p.addOn, metav1.FinalizerDeleteDependents) {
			return nil
		}
		if err = json.Unmarshal([]byte(recorded), &hooks.Spec); err == nil {
			err = p.client.Create(ctx, hooks)
		}
		if err != nil {
			return p.fault(ctx, fmt.Errorf("start the pre-delete hooks: %w", err), hookCompleted, "HookManifestIsNotCompleted")
		}
		work = hooks
	}

	if waiting := p.hookWait(work); waiting != "" {
		p.set(hookCompleted, metav1.ConditionFalse, "HookManifestIsNotCompleted",
			fmt.Sprintf("The removal waits for its hooks: %s. To skip them, drop the finalizer %s.", waiting, hookFinalizer))
		return nil
	}
	if len(p.addOn.Finalizers) > 1 {
		p.set(hookCompleted, metav1.ConditionTrue, "HookManifestIsCompleted", "The pre-delete hooks have succeeded.")
	}
	return p.release(ctx)
}

func (p *pass) release(ctx context.Context) error {
	controllerutil.RemoveFinalizer(p.addOn, hookFinalizer)
	return p.writeMetadata(ctx)
}

// hookWait says what the hooks are waiting for, or nothing once they have succeeded.
func (p *pass) hookWait(work *workv1.ManifestWork) string {
	if !metav1.IsControlledBy(work, p.addOn) {
		return "ManifestWork " + work.Name + " of an earlier installation is still there"
	}
	unfinished := slices.IndexFunc(work.Spec.ManifestConfigs, func(hook workv1.ManifestConfigOption) bool {
		values := feedback([]*workv1.ManifestWork{work}, hook.ResourceIdentifier)
		return text(values["JobComplete"]) != "True" && text(values["PodPhase"]) != "Succeeded"
	})
	switch observed := workset.Observe(work, nil); {
	case unfinished < 0 && meta.IsStatusConditionTrue(work.Status.Conditions, workv1.WorkAvailable):
		return ""
	case standing.AgentAbsence(p.cluster) != "":
		return standing.AgentAbsence(p.cluster)
	case observed.Message != "" || unfinished < 0:
		return "ManifestWork " + work.Name + ": " + observed.Message
	default:
		return work.Spec.ManifestConfigs[unfinished].ResourceIdentifier.Name + " has not succeeded"
	}
}

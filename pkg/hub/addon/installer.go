package addon

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// installer brings one add-on on one cluster in line with its assignment.
type installer struct {
	client  client.Client
	library *library
	plans   *plans
	// replaced holds, by key, the resource version that the installer last wrote
	// over, until the cache has moved on. A pass over it could only conflict.
	replaced sync.Map
}

// pass is one look at one installation.
type pass struct {
	*installer
	id identity.AddOn
	// def, cluster and stored are cached, and nil if they do not exist.
	def     *definition
	cluster *clusterv1.ManagedCluster
	stored  *installation
	part    assignment

	// addOn is what stored is to become.
	addOn *installation
	works []*workv1.ManifestWork
	// again is the time until another look, or zero.
	again time.Duration
}

// Reconcile implements reconcile.Reconciler.
func (r *installer) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	p := &pass{installer: r, id: identity.AddOn{Cluster: request.Namespace, Name: request.Name}}
	var errs [3]error
	p.def, errs[0] = cached[definition](ctx, r.client, "", request.Name)
	p.cluster, errs[1] = cached[clusterv1.ManagedCluster](ctx, r.client, "", request.Namespace)
	p.stored, errs[2] = cached[installation](ctx, r.client, request.Namespace, request.Name)
	if err := errors.Join(errs[:]...); err != nil {
		return outcome(ctx, 0, err)
	}
	if version, _ := r.replaced.Load(p.id); p.stored != nil && version == p.stored.ResourceVersion {
		return reconcile.Result{}, nil
	}
	r.replaced.Delete(p.id)
	p.part = r.plans.of(p.def).clusters[request.Namespace]
	err := p.run(ctx)
	return outcome(ctx, p.again, err)
}

func (p *pass) run(ctx context.Context) error {
	switch {
	case p.stored == nil:
		if err := p.writeBindings(ctx, nil); err != nil {
			return err
		}
		return p.install(ctx)
	case p.stored.DeletionTimestamp == nil && p.part.uninstall == p.stored.UID:
		return client.IgnoreNotFound(p.client.Delete(ctx, p.stored.DeepCopy(), client.Preconditions{UID: &p.stored.UID}))
	}
	p.addOn = p.stored.DeepCopy()
	if err := p.readWorks(ctx); err != nil {
		return err
	}
	step := p.maintain
	if p.addOn.DeletionTimestamp != nil {
		step = p.runHooks
	}
	if err := step(ctx); err != nil {
		return err
	}
	if equality.Semantic.DeepEqual(p.addOn.Status, p.stored.Status) {
		return nil
	}
	return p.write(func() error { return p.client.Status().Update(ctx, p.addOn) })
}

func (p *pass) install(ctx context.Context) error {
	if !p.part.selected || p.cluster == nil || p.cluster.DeletionTimestamp != nil {
		return nil
	}
	p.addOn = &installation{Namespace: p.id.Cluster, Name: p.id.Name}
	p.setMetadata()
	p.addOn.Spec.InstallNamespace = p.cluster.Annotations[installNamespaceAnnotation]
	return p.client.Create(ctx, p.addOn)
}

func (p *pass) maintain(ctx context.Context) error {
	ours := p.def != nil && p.def.DeletionTimestamp == nil && managed(p.def)
	if ours {
		p.setMetadata()
		if err := p.configure(ctx); err != nil {
			return err
		}
	}
	deploys := ours && templated(p.def) && p.cluster != nil
	if deploys {
		if err := p.deploy(ctx); err != nil {
			return err
		}
	}
	if err := p.writeMetadata(ctx); err != nil {
		return err
	}
	if err := p.provideAccount(ctx); err != nil {
		return err
	}
	if ours && meta.FindStatusCondition(p.addOn.Status.Conditions, addonv1alpha1.ManagedClusterAddOnConditionConfigured) != nil {
		p.setProgress()
	}
	p.setAvailability(deploys)
	return nil
}

// configure gives the cluster its assigned configs once its turn has come.
func (p *pass) configure(ctx context.Context) error {
	const configured = addonv1alpha1.ManagedClusterAddOnConditionConfigured
	switch {
	case !p.part.resolved || !slices.Equal(p.part.own, p.addOn.Spec.Configs):
		return nil
	case p.part.obstacle != "":
		p.set(configured, metav1.ConditionFalse, "ConfigurationsNotConfigured", p.part.obstacle)
		return nil
	case p.part.admitted.IsZero():
		p.set(configured, metav1.ConditionFalse, "ConfigurationsNotConfigured", wire.AddOnAwaitsTurn)
		return nil
	}

	before := desiredOf(p.addOn)
	var references []addonv1alpha1.ConfigReference
	for _, c := range p.part.configs {
		reference := predecessor(p.addOn.Status.ConfigReferences, c, func(r addonv1alpha1.ConfigReference) config {
			return configAt(r.ConfigGroupResource, r.DesiredConfig)
		})
		if reference.ConfigReferent != c.ConfigReferent {
			reference.LastObservedGeneration = 0
		}
		if templated(p.def) {
			found, err := p.library.get(ctx, c.AddOnConfig)
			if err != nil {
				return err
			}
			if found.object != nil && found.hash == c.hash {
				reference.LastObservedGeneration = found.object.GetGeneration()
			}
		} else if slices.Contains(p.part.own, c.AddOnConfig) {
			c.hash = before.hashOf(c.AddOnConfig) // its manager may be ahead of the plan
		}
		reference.ConfigGroupResource, reference.ConfigReferent, reference.DesiredConfig = c.ConfigGroupResource, c.ConfigReferent, c.specHash()
		references = append(references, reference)
	}
	p.addOn.Status.ConfigReferences = references
	if !slices.Equal(before, desiredOf(p.addOn)) {
		// The rollout's clocks run from this condition's last transition.
		meta.RemoveStatusCondition(&p.addOn.Status.Conditions, progressing)
	}
	p.set(configured, metav1.ConditionTrue, "ConfigurationsConfigured", "The cluster has its configs.")
	return nil
}

func (p *pass) set(conditionType string, status metav1.ConditionStatus, reason, message string) {
	meta.SetStatusCondition(&p.addOn.Status.Conditions, metav1.Condition{Type: conditionType, Status: status, Reason: reason, Message: workset.Shorten(message)})
}

func (p *pass) condition(conditionType string) metav1.Condition {
	if found := meta.FindStatusCondition(p.addOn.Status.Conditions, conditionType); found != nil {
		return *found
	}
	return metav1.Condition{}
}

// fault puts a failed write in a condition, and has it tried again. It returns
// the error only if it is a passing one.
func (p *pass) fault(ctx context.Context, err error, conditionType, reason string) error {
	if lostRace(err) || ctx.Err() != nil {
		return err
	}
	p.set(conditionType, metav1.ConditionFalse, reason, err.Error())
	p.again = faultDelay
	return nil
}

// write runs an update of the installation.
func (p *pass) write(update func() error) error {
	version := p.addOn.ResourceVersion
	if err := update(); err != nil {
		return client.IgnoreNotFound(err)
	}
	if p.addOn.ResourceVersion != version {
		p.replaced.Store(p.id, version)
	}
	return nil
}

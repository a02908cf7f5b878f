package addon

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/hub/addon/render"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const (
	manifestApplied = addonv1alpha1.ManagedClusterAddOnManifestApplied

	renderingAnnotation = wire.Prefix + "rendering"
)

// rendering is kept on each work, so that a template is rendered once per change.
type rendering struct {
	Works     int                         `json:"works"`
	Namespace string                      `json:"namespace"`
	Probes    []workv1.ResourceIdentifier `json:"probes,omitempty"`
}

func renderingOf(works []*workv1.ManifestWork) (r rendering) {
	if len(works) > 0 {
		_ = json.Unmarshal([]byte(works[0].Annotations[renderingAnnotation]), &r) // without one, the works are written again
	}
	return r
}

// addOnOfWork also knows the works of a hosted add-on, which are in another cluster's namespace.
func addOnOfWork(work client.Object) (client.ObjectKey, bool) {
	labels := work.GetLabels()
	name := labels[addonv1alpha1.AddonLabelKey]
	return client.ObjectKey{Namespace: cmp.Or(labels[addonv1alpha1.AddonNamespaceLabelKey], work.GetNamespace()), Name: name}, name != ""
}

func (p *pass) workPrefix() string { return "addon-" + p.id.Name + "-deploy-" }

func (p *pass) key() string { return p.id.Cluster + "/" + p.id.Name }

// readWorks finds the works that deploy the add-on. They must not be changed.
func (p *pass) readWorks(ctx context.Context) error {
	var list workv1.ManifestWorkList
	if err := p.client.List(ctx, &list, client.MatchingFields{byAddOn: p.key()}, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for i := range list.Items {
		if strings.HasPrefix(list.Items[i].Name, p.workPrefix()) {
			p.works = append(p.works, &list.Items[i])
		}
	}
	slices.SortFunc(p.works, func(a, b *workv1.ManifestWork) int { return cmp.Compare(a.Name, b.Name) })
	return nil
}

// deploy does for a template add-on what another add-on's own manager would.
func (p *pass) deploy(ctx context.Context) error {
	status := &p.addOn.Status
	status.SupportedConfigs = []addonv1alpha1.ConfigGroupResource{kindOf(deploymentConfigs), kindOf(templates)}
	status.HealthCheck.Mode = addonv1alpha1.HealthCheckModeCustomized
	in, err := p.input(ctx)
	if err != nil {
		return err
	}
	if in.Template == nil {
		p.setManifestApplied()
		return nil
	}

	hashes, _ := json.Marshal(desiredOf(p.addOn).hashes()) // strings always encode
	digest := workset.Digest(string(hashes), in.Registries, string(p.addOn.UID))[:32]
	var failure error
	if !p.hasWritten(digest) {
		out, err := render.Render(in)
		if err == nil {
			err = p.recordHooks(ctx, out.PreDelete)
		}
		if err == nil {
			err = p.writeWorks(ctx, out, digest, string(hashes))
		}
		failure = err
	}
	if failure != nil {
		return p.fault(ctx, failure, manifestApplied, addonv1alpha1.AddonManifestAppliedReasonWorkApplyFailed)
	}
	p.clearFault()
	p.setManifestApplied()
	status.Namespace = cmp.Or(renderingOf(p.works).Namespace, status.Namespace)
	return p.register(ctx, in.Template.Registration)
}

// input has no template unless every config still has the content that the
// cluster was given: an edit must not get past the rollout.
func (p *pass) input(ctx context.Context) (render.Input, error) {
	in := render.Input{AddOn: p.id, Registries: p.cluster.Annotations[render.RegistriesAnnotation]}
	desired := desiredOf(p.addOn)
	for _, resource := range []string{deploymentConfigs, templates} {
		c, listed := desired.first(resource)
		if !listed {
			continue
		}
		found, err := p.library.get(ctx, c.AddOnConfig)
		if err != nil || found.object == nil || found.hash != c.hash {
			return in, err
		}
		switch object := found.object.(type) {
		case *addonv1alpha1.AddOnDeploymentConfig:
			in.Config = object.Spec
		case *addonv1alpha1.AddOnTemplate:
			in.Template = &object.Spec
		}
	}
	return in, nil
}

// hasWritten reports whether the works are those of the digest, and unedited.
func (p *pass) hasWritten(digest string) bool {
	count := 0
	for _, work := range p.works {
		if work.DeletionTimestamp != nil {
			continue
		}
		if count++; workset.Observe(work, nil).Hash != digest {
			return false
		}
	}
	return count > 0 && count == renderingOf(p.works).Works
}

func (p *pass) writeWorks(ctx context.Context, out *render.Output, digest, hashes string) error {
	existing, held := map[int]*workv1.ManifestWork{}, map[int][]workv1.Manifest{}
	for _, work := range p.works {
		if number, err := strconv.Atoi(strings.TrimPrefix(work.Name, p.workPrefix())); err == nil && work.Namespace == p.id.Cluster {
			existing[number], held[number] = work, work.Spec.Workload.Manifests
		}
	}
	packed := render.Pack(out.Deploy.Workload.Manifests, held)
	note, _ := json.Marshal(rendering{Works: len(packed), Namespace: out.Namespace, Probes: out.Probes}) // strings and numbers always encode

	var works []*workv1.ManifestWork
	for _, number := range slices.Sorted(maps.Keys(packed)) {
		work := p.newWork(p.workPrefix() + strconv.Itoa(number))
		if old := existing[number]; old != nil {
			work = old.DeepCopy()
		}
		works = append(works, work)
		// The end of a deletion is an event, after which the work is made again.
		if work.DeletionTimestamp != nil {
			continue
		}
		p.own(work)
		work.Spec = *out.Deploy.DeepCopy()
		work.Spec.Workload.Manifests = packed[number]
		metav1.SetMetaDataAnnotation(&work.ObjectMeta, workv1.ManifestConfigSpecHashAnnotationKey, hashes)
		work.Annotations[renderingAnnotation] = string(note)
		if err := p.writeWork(ctx, work, digest); err != nil {
			return fmt.Errorf("write ManifestWork %s: %w", work.Name, err)
		}
	}
	for number, work := range existing {
		if packed[number] == nil && work.DeletionTimestamp == nil {
			if err := p.client.Delete(ctx, work.DeepCopy(), client.Preconditions{UID: &work.UID}); client.IgnoreNotFound(err) != nil {
				return fmt.Errorf("delete ManifestWork %s: %w", work.Name, err)
			}
		}
	}
	p.works = works
	return nil
}

func (p *pass) newWork(name string) *workv1.ManifestWork {
	work := &workv1.ManifestWork{
		Namespace: p.id.Cluster, Name: name, Labels: map[string]string{addonv1alpha1.AddonLabelKey: p.id.Name}}
	p.own(work)
	return work
}

func (p *pass) writeWork(ctx context.Context, work *workv1.ManifestWork, digest string) error {
	stamp := workset.Stamp{Hash: digest, Generation: work.Generation + 1, Written: time.Now().UnixMilli()}
	stamp.WriteTo(work)
	if work.UID == "" {
		return p.client.Create(ctx, work)
	}
	if err := p.client.Update(ctx, work); err != nil || work.Generation == stamp.Generation {
		return err
	}
	// The new configs left the spec as it was.
	stamp.Generation = work.Generation
	stamp.WriteTo(work)
	return p.client.Update(ctx, work)
}

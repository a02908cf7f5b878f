// Package deploy turns manifests into a Placement and a ManifestWorkReplicaSet,
// and follows and steers their rollout. It is what the commands deploy,
// undeploy and rollout do.
package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// globalSet is the ManagedClusterSet that holds every cluster.
const globalSet = "global"

// Deployment is a set on a hub, which need not exist yet.
type Deployment struct {
	Client client.WithWatch
	Key    client.ObjectKey
	// Warn takes what the user should know about a command that goes on.
	Warn func(string)
}

// Request is what to deploy, and where.
type Request struct {
	Manifests []Manifest
	// Selector is a label selector for clusters; empty selects all.
	Selector string
	Settings
}

// Change is a request that the hub has checked and that is not applied yet.
type Change struct {
	deployment Deployment
	request    Request
	selector   string
	content    workset.Content

	// The old objects are nil if they do not exist, and binding if none is needed.
	oldSet, set             *workset.Set
	oldPlacement, placement *clusterv1beta1.Placement
	binding                 *clusterv1beta2.ManagedClusterSetBinding
}

// Prepare works out a change, and has the hub check it without storing anything.
func (d Deployment) Prepare(ctx context.Context, request Request) (*Change, error) {
	if problems := validation.IsDNS1123Subdomain(d.Key.Name); len(problems) > 0 {
		return nil, fmt.Errorf("%q cannot name a deployment: %s", d.Key.Name, problems[0])
	}
	predicates, selector, err := parseSelector(request.Selector)
	if err := cmp.Or(err, request.validate(), workset.CheckName(d.Key)); err != nil {
		return nil, err
	}
	c := &Change{deployment: d, request: request, selector: selector}
	if c.oldSet, err = readOwn[workset.Set](ctx, d, "ManifestWorkReplicaSet"); err != nil {
		return nil, err
	}
	if c.oldPlacement, err = readOwn[clusterv1beta1.Placement](ctx, d, "Placement"); err != nil {
		return nil, err
	}

	c.placement = cmp.Or(c.oldPlacement.DeepCopy(), &clusterv1beta1.Placement{ObjectMeta: d.objectMeta()})
	c.placement.Spec.Predicates = predicates
	metav1.SetMetaDataAnnotation(&c.placement.ObjectMeta, workset.Selector, selector)

	c.set = cmp.Or(c.oldSet.DeepCopy(), d.newSet())
	request.writeTo(c.set)
	var origins []string
	c.content, origins, err = packing{
		namespace:       cmp.Or(c.set.Annotations[targetNamespaceAnnotation], metav1.NamespaceDefault),
		createNamespace: workset.Enabled(c.set, createNamespaceAnnotation),
		templated:       workset.Enabled(c.set, workset.Templated),
		warn:            d.Warn,
	}.pack(request.Manifests)
	if err != nil {
		return nil, err
	}
	if err := c.findBinding(ctx); err != nil {
		return nil, err
	}
	if err := c.write(ctx, client.NewDryRunClient(d.Client)); err != nil {
		return nil, fmt.Errorf("the hub refuses the deployment, so nothing was changed: %w", nameOrigins(err, origins))
	}
	return c, nil
}

// Apply stores the change.
func (c *Change) Apply(ctx context.Context) error { return c.write(ctx, c.deployment.Client) }

// Hash identifies the content that the change deploys.
func (c *Change) Hash() string { return workset.ContentOf(c.set).Hash() }

func (d Deployment) objectMeta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: d.Key.Namespace, Name: d.Key.Name}
}

func (d Deployment) newSet() *workset.Set {
	set := &workset.Set{ObjectMeta: d.objectMeta()}
	set.Spec.PlacementRefs = []workv1alpha1.LocalPlacementReference{{Name: d.Key.Name, RolloutStrategy: defaultStrategy()}}
	workset.Switch(set, workset.SkipFailed, true)
	return set
}

// readOwn returns the deployment's object of a kind, or nil. It refuses to
// take over one that deploy did not make.
func readOwn[T any, P interface {
	*T
	client.Object
}](ctx context.Context, d Deployment, kind string) (P, error) {
	object := P(new(T))
	switch err := d.Client.Get(ctx, d.Key, object); {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read %s %s: %w", kind, d.Key, err)
	case object.GetDeletionTimestamp() != nil:
		return nil, fmt.Errorf("%s %s is still being deleted: try again once it is gone", kind, d.Key)
	case object.GetAnnotations()[workset.Selector] == "":
		return nil, fmt.Errorf("%s %s exists and was not made by deploy: choose another name, or change it with kubectl", kind, d.Key)
	}
	return object, nil
}

// findBinding binds the global set to a namespace that has no binding. One
// that has some was given its clusters on purpose, and is not widened.
func (c *Change) findBinding(ctx context.Context) error {
	d := c.deployment
	var bindings clusterv1beta2.ManagedClusterSetBindingList
	if err := d.Client.List(ctx, &bindings, client.InNamespace(d.Key.Namespace)); err != nil {
		return fmt.Errorf("list the ManagedClusterSetBindings of namespace %s: %w", d.Key.Namespace, err)
	}
	var bound []string
	for _, binding := range bindings.Items {
		if binding.Name == globalSet {
			return nil
		}
		bound = append(bound, binding.Name)
	}
	if len(bound) > 0 {
		if c.oldSet == nil {
			d.Warn(fmt.Sprintf("only clusters in the sets %v can be selected, as namespace %s is bound to no others", bound, d.Key.Namespace))
		}
		return nil
	}
	var placements clusterv1beta1.PlacementList
	if err := d.Client.List(ctx, &placements, client.InNamespace(d.Key.Namespace)); err != nil {
		return fmt.Errorf("list the Placements of namespace %s: %w", d.Key.Namespace, err)
	}
	for _, other := range placements.Items {
		if other.Name != d.Key.Name && len(other.Spec.ClusterSets) == 0 {
			d.Warn(fmt.Sprintf("binding the cluster set %s to namespace %s also opens it to Placement %s", globalSet, d.Key.Namespace, other.Name))
		}
	}
	c.binding = &clusterv1beta2.ManagedClusterSetBinding{
		Namespace: d.Key.Namespace, Name: globalSet,
		Spec: clusterv1beta2.ManagedClusterSetBindingSpec{ClusterSet: globalSet},
	}
	return nil
}

// write stores the three objects. The hub acts only once the Placement and the
// set name the same selector, so no cluster sees half of the change.
func (c *Change) write(ctx context.Context, hub client.Client) error {
	if c.binding != nil {
		err := hub.Create(ctx, c.binding.DeepCopy())
		if apierrors.IsNotFound(err) {
			return fmt.Errorf("%w; create it on the hub, or choose another with -n", err)
		}
		if client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("bind the cluster set %s to namespace %s: %w", globalSet, c.binding.Namespace, err)
		}
	}
	var err error
	if c.oldPlacement == nil {
		err = hub.Create(ctx, c.placement.DeepCopy())
	} else if !equality.Semantic.DeepEqual(c.oldPlacement, c.placement) {
		err = hub.Patch(ctx, c.placement.DeepCopy(), client.MergeFrom(c.oldPlacement))
	}
	if err != nil {
		return fmt.Errorf("write the Placement: %w", err)
	}

	// Strict, or a misspelt field of a manifest's metadata would be dropped.
	hub = client.WithFieldValidation(hub, metav1.FieldValidationStrict)
	if c.oldSet == nil {
		c.set = c.deployment.newSet()
		c.writeTo(c.set)
		return hub.Create(ctx, c.set)
	}
	c.set, err = c.deployment.update(ctx, hub, func(set *workset.Set) error {
		c.writeTo(set)
		return nil
	})
	return err
}

func (c *Change) writeTo(set *workset.Set) {
	c.request.writeTo(set)
	workset.Annotate(set, workset.Selector, c.selector)
	content := workset.Content{Spec: *c.content.Spec.DeepCopy(), Templated: c.content.Templated}
	keepOptions(&content.Spec, &set.Spec.ManifestWorkTemplate)
	content.WriteTo(set)
	if record := workset.ReadRecord(set); record.Rollback != "" {
		record.Rollback = ""
		record.WriteTo(set)
	}
}

var manifestPath = regexp.MustCompile(`(?:spec\.manifestWorkTemplate\.)?workload\.manifests\[(\d+)\]\.?`)

// nameOrigins replaces a manifest's index in the hub's answer by its file.
func nameOrigins(err error, origins []string) error {
	if !manifestPath.MatchString(err.Error()) {
		return err
	}
	return errors.New(manifestPath.ReplaceAllStringFunc(err.Error(), func(path string) string {
		if i, _ := strconv.Atoi(manifestPath.FindStringSubmatch(path)[1]); i < len(origins) {
			return "(" + origins[i] + ") "
		}
		return path
	}))
}

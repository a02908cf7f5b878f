package enroll

import (
	"context"
	"encoding/json"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// Removal is what removing a cluster would delete.
type Removal struct {
	Cluster *clusterv1.ManagedCluster
	Works   []Work
	AddOns  []string
	// DeletesNamespace is set if the hub made the cluster's namespace, which
	// then goes with all that it holds.
	DeletesNamespace bool
}

// Work is a ManifestWork and the objects that it puts on its cluster.
type Work struct {
	Name    string
	Objects []string
	// Orphans is set if the work leaves its objects in place when it is deleted.
	Orphans bool
}

// PlanRemoval finds what belongs to a cluster, and changes nothing.
func PlanRemoval(ctx context.Context, reader client.Reader, name string) (Removal, error) {
	cluster, err := getCluster(ctx, reader, name)
	if err != nil {
		return Removal{}, err
	}
	plan := Removal{Cluster: cluster}
	works, err := listWorks(ctx, reader, name)
	if err != nil {
		return Removal{}, err
	}
	plan.Works = summarize(works)

	var addOns addonv1alpha1.ManagedClusterAddOnList
	if err := reader.List(ctx, &addOns, client.InNamespace(name)); err != nil && !meta.IsNoMatchError(err) {
		return Removal{}, fmt.Errorf("list the add-ons of %q: %w", name, err)
	}
	for _, addOn := range addOns.Items {
		plan.AddOns = append(plan.AddOns, addOn.Name)
	}
	namespace := &corev1.Namespace{}
	if err := reader.Get(ctx, client.ObjectKey{Name: name}, namespace); client.IgnoreNotFound(err) != nil {
		return Removal{}, fmt.Errorf("read the namespace %q: %w", name, err)
	}
	plan.DeletesNamespace = standing.Marked(namespace, standing.HubCreatedAnnotation)
	return plan, nil
}

func listWorks(ctx context.Context, reader client.Reader, cluster string) ([]workv1.ManifestWork, error) {
	var works workv1.ManifestWorkList
	if err := reader.List(ctx, &works, client.InNamespace(cluster)); err != nil {
		return nil, fmt.Errorf("list the works of %q: %w", cluster, err)
	}
	return works.Items, nil
}

func summarize(works []workv1.ManifestWork) []Work {
	summaries := make([]Work, len(works))
	for i := range works {
		summaries[i] = Work{Name: works[i].Name, Orphans: orphans(&works[i])}
		for _, manifest := range works[i].Spec.Workload.Manifests {
			var object metav1.PartialObjectMetadata
			if json.Unmarshal(manifest.Raw, &object) == nil {
				summaries[i].Objects = append(summaries[i].Objects, object.Kind+" "+path.Join(object.Namespace, object.Name))
			}
		}
	}
	return summaries
}

func orphans(work *workv1.ManifestWork) bool {
	return work.Spec.DeleteOption != nil && work.Spec.DeleteOption.PropagationPolicy == workv1.DeletePropagationPolicyTypeOrphan
}

package admission

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

const agentAnnotationPrefix = "agent.open-cluster-management.io"

// acceptAnnotations lists the annotations that change a cluster's standing.
func acceptAnnotations() []string {
	return []string{
		standing.AdmitAnnotation, standing.DeniedAnnotation, standing.AutoAcceptedAnnotation,
		standing.ForceRemovalAnnotation, standing.KeepWorkloadsAnnotation,
	}
}

func validateCluster(ctx context.Context, r request, cluster, old *clusterv1.ManagedCluster) error {
	if old == nil {
		if err := standing.CheckName(cluster.Name); err != nil {
			return apierrors.NewBadRequest(err.Error())
		}
		if joiner, ok := identity.JoinerOf(r.GetUserInfo()); ok {
			if err := validateJoin(ctx, r, joiner, cluster); err != nil {
				return err
			}
		}
		old = &clusterv1.ManagedCluster{}
	}
	if err := validateClusterSpec(&cluster.Spec, &old.Spec); err != nil {
		return err
	}
	if err := validateAcceptance(ctx, r, cluster, old); err != nil {
		return err
	}
	return validateSetChange(ctx, r, old.Labels[clusterv1beta2.ClusterSetLabel], cluster.Labels[clusterv1beta2.ClusterSetLabel])
}

func validateClusterSpec(spec, old *clusterv1.ManagedClusterSpec) error {
	if spec.LeaseDurationSeconds < 0 && spec.LeaseDurationSeconds != old.LeaseDurationSeconds {
		return apierrors.NewBadRequest("spec.leaseDurationSeconds must not be negative")
	}
	if equality.Semantic.DeepEqual(spec.ManagedClusterClientConfigs, old.ManagedClusterClientConfigs) {
		return nil
	}
	for i, config := range spec.ManagedClusterClientConfigs {
		if address, err := url.Parse(config.URL); err != nil || address.Scheme != "https" || address.Host == "" {
			return apierrors.NewBadRequest(fmt.Sprintf("spec.managedClusterClientConfigs[%d].url must be an https address, not %q", i, config.URL))
		}
	}
	return nil
}

func validateAcceptance(ctx context.Context, r request, cluster, old *clusterv1.ManagedCluster) error {
	flipped := cluster.Spec.HubAcceptsClient != old.Spec.HubAcceptsClient
	if !flipped && !slices.ContainsFunc(acceptAnnotations(), func(key string) bool { return cluster.Annotations[key] != old.Annotations[key] }) {
		return nil
	}
	err := r.require(ctx, "change the standing of this cluster", authorizer.AttributesRecord{
		Verb: "update", APIGroup: standing.RegisterGroup, Resource: "managedclusters", Subresource: "accept", Name: cluster.Name,
	})
	if err != nil || !flipped || !cluster.Spec.HubAcceptsClient {
		return err
	}
	namespace := &corev1.Namespace{}
	if _, err := r.lookUp(ctx, client.ObjectKey{Name: cluster.Name}, namespace); err != nil {
		return err
	}
	if namespace.DeletionTimestamp != nil {
		return r.forbidden("the namespace %q is still being deleted: accept the cluster once it is gone", cluster.Name)
	}
	return nil
}

func validateSetChange(ctx context.Context, r request, from, to string) error {
	for _, set := range []string{from, to} {
		if from == to || set == "" {
			continue
		}
		err := r.require(ctx, fmt.Sprintf("move clusters into or out of the set %q", set), authorizer.AttributesRecord{
			Verb: "create", APIGroup: clusterv1.GroupName, Resource: "managedclustersets", Subresource: "join", Name: set,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// validateJoin lets a joiner add a plain cluster under a free name. Labels and
// taints attract workloads and their secrets, so they are not its to choose.
func validateJoin(ctx context.Context, r request, joiner identity.Joiner, cluster *clusterv1.ManagedCluster) error {
	if !joiner.MayJoin(cluster.Name) {
		return r.forbidden("this token can only join the cluster %q", joiner.Cluster)
	}
	if joiner.Local {
		return nil // Whoever started the hub chose its name and labels.
	}
	if field := reservedField(cluster); field != "" {
		return r.forbidden("a joining cluster may not set %s: leave that to an administrator of the hub", field)
	}
	for key := range cluster.Labels {
		if key == clusterv1beta2.ClusterSetLabel {
			continue
		}
		err := r.require(ctx, fmt.Sprintf("set the label %q while joining", key), authorizer.AttributesRecord{
			Verb: "create", APIGroup: standing.RegisterGroup, Resource: "managedclusters", Subresource: "labels", Name: key,
		})
		if err != nil {
			return err
		}
	}
	return validateFreeName(ctx, r, cluster.Name)
}

// reservedField names a field that a joiner has set but may not.
func reservedField(cluster *clusterv1.ManagedCluster) string {
	for key := range cluster.Annotations {
		if key != standing.CreatorAnnotation && !strings.HasPrefix(key, agentAnnotationPrefix) {
			return fmt.Sprintf("the annotation %q", key)
		}
	}
	switch lease := cluster.Spec.LeaseDurationSeconds; {
	case cluster.Spec.HubAcceptsClient:
		return "spec.hubAcceptsClient"
	case len(standing.WithBuiltinTaint(cluster.Spec.Taints, metav1.ConditionTrue)) > 0:
		return "spec.taints"
	case lease != 0 && lease != standing.DefaultLeaseSeconds:
		return "spec.leaseDurationSeconds"
	case slices.ContainsFunc(cluster.Finalizers, func(finalizer string) bool { return finalizer != standing.CleanupFinalizer }):
		return "metadata.finalizers"
	case len(cluster.OwnerReferences) > 0:
		return "metadata.ownerReferences"
	default:
		return ""
	}
}

// validateFreeName keeps a joiner from gaining access to a namespace by naming
// its cluster after it.
func validateFreeName(ctx context.Context, r request, name string) error {
	namespace := &corev1.Namespace{}
	if found, err := r.lookUp(ctx, client.ObjectKey{Name: name}, namespace); err != nil || !found {
		return err
	}
	if found, err := r.lookUp(ctx, client.ObjectKey{Name: name}, &clusterv1.ManagedCluster{}); err != nil || found {
		return err // Storage will answer that the cluster exists.
	}
	if namespace.DeletionTimestamp != nil {
		// Clients retry this answer by themselves.
		return apierrors.NewTooManyRequests(fmt.Sprintf("the namespace %q is still being deleted: the cluster can join once it is gone", name), 1)
	}
	return r.forbidden("the hub already has a namespace %q: choose another cluster name, or have an administrator create the ManagedCluster first", name)
}

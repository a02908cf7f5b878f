// Package kinds finds out how a cluster serves a kind, and orders kinds so that
// an object comes after those it needs.
package kinds

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// ErrNotServed means that the cluster answered, and does not have the kind.
var ErrNotServed = errors.New("the cluster does not serve")

// Mapping is a kind as a cluster serves it.
type Mapping struct {
	Resource   schema.GroupVersionResource
	Kind       string
	Namespaced bool
}

// Mapper reads and remembers the discovery documents of only those group
// versions that it is asked about, however many CRDs the cluster has.
type Mapper struct {
	client rest.Interface
	mu     sync.Mutex
	known  map[schema.GroupVersion][]Mapping
}

// NewMapper returns a Mapper that asks through client.
func NewMapper(client rest.Interface) *Mapper {
	return &Mapper{client: client, known: map[schema.GroupVersion][]Mapping{}}
}

// Map returns the mapping of a kind in exactly its version.
func (m *Mapper) Map(ctx context.Context, kind schema.GroupVersionKind) (Mapping, error) {
	mapping, err := m.find(ctx, kind.GroupVersion(), func(mapping Mapping) bool { return mapping.Kind == kind.Kind })
	if errors.Is(err, ErrNotServed) {
		err = fmt.Errorf("%w the kind %s in %s: check kind and apiVersion, or install its CustomResourceDefinition", err, kind.Kind, kind.GroupVersion())
	}
	return mapping, err
}

// Find returns the mapping that match accepts, in the given version if that is
// still served, else in any other of the group.
func (m *Mapper) Find(ctx context.Context, preferred schema.GroupVersion, match func(Mapping) bool) (Mapping, error) {
	mapping, err := m.find(ctx, preferred, match)
	if !errors.Is(err, ErrNotServed) || preferred.Group == "" {
		return mapping, err
	}
	var group metav1.APIGroup
	if err := m.get(ctx, &group, "apis", preferred.Group); err != nil {
		return Mapping{}, err
	}
	for _, version := range group.Versions {
		if mapping, err := m.find(ctx, schema.GroupVersion{Group: preferred.Group, Version: version.Version}, match); !errors.Is(err, ErrNotServed) {
			return mapping, err
		}
	}
	return Mapping{}, ErrNotServed
}

// Forget makes the next question about a group version go to the cluster.
func (m *Mapper) Forget(version schema.GroupVersion) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.known, version)
}

func (m *Mapper) find(ctx context.Context, version schema.GroupVersion, match func(Mapping) bool) (Mapping, error) {
	m.mu.Lock()
	mappings := m.known[version]
	m.mu.Unlock()
	for fresh := false; ; fresh = true {
		for _, mapping := range mappings {
			if match(mapping) {
				return mapping, nil
			}
		}
		if fresh {
			return Mapping{}, ErrNotServed
		}
		var err error
		if mappings, err = m.discover(ctx, version); err != nil {
			return Mapping{}, err
		}
	}
}

func (m *Mapper) discover(ctx context.Context, version schema.GroupVersion) ([]Mapping, error) {
	path := []string{"apis", version.Group, version.Version}
	if version.Group == "" {
		path = []string{"api", version.Version}
	}
	var list metav1.APIResourceList
	if err := m.get(ctx, &list, path...); err != nil {
		return nil, err
	}
	var mappings []Mapping
	for _, resource := range list.APIResources {
		if !strings.Contains(resource.Name, "/") {
			mappings = append(mappings, Mapping{Resource: version.WithResource(resource.Name), Kind: resource.Kind, Namespaced: resource.Namespaced})
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.known[version] = mappings
	return mappings, nil
}

// get leaves the document empty if the cluster has none at path.
func (m *Mapper) get(ctx context.Context, document any, path ...string) error {
	for _, segment := range path {
		if len(rest.IsValidPathSegmentName(segment)) > 0 {
			return nil
		}
	}
	body, err := m.client.Get().AbsPath(path...).SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err == nil {
		err = json.Unmarshal(body, document)
	}
	if err != nil {
		return fmt.Errorf("discover /%s: %w", strings.Join(path, "/"), err)
	}
	return nil
}

// LastRank is the rank of custom resources and of every other unlisted kind.
const LastRank = 7

// Rank orders kinds: objects are applied from low to high, and removed from high to low.
func Rank(kind string) int {
	switch kind {
	case "PriorityClass", "Namespace", "CustomResourceDefinition", "StorageClass", "PersistentVolume", "PodSecurityPolicy":
		return 0
	case "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding":
		return 1
	case "NetworkPolicy", "ResourceQuota", "LimitRange", "PodDisruptionBudget", "ServiceAccount":
		return 2
	case "Secret", "ConfigMap", "PersistentVolumeClaim":
		return 3
	case "Service":
		return 4
	case "DaemonSet", "Pod", "ReplicationController", "ReplicaSet", "Deployment", "HorizontalPodAutoscaler", "StatefulSet", "Job", "CronJob":
		return 5
	case "APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding":
		return 6
	default:
		return LastRank
	}
}

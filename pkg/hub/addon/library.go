package addon

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// library holds the templates and deployment configs in use, with their hashes.
type library struct {
	cache, live client.Reader

	mu      sync.Mutex
	entries map[addonv1alpha1.AddOnConfig]entry
}

// entry is a config at one generation. The zero entry stands for none.
type entry struct {
	object client.Object
	hash   string
}

func newLibrary(cache, live client.Reader) *library {
	return &library{cache: cache, live: live, entries: map[addonv1alpha1.AddOnConfig]entry{}}
}

// readable returns a blank object and its kind for the configs that the hub can read.
func readable(kind addonv1alpha1.ConfigGroupResource) (client.Object, string) {
	switch kind {
	case kindOf(templates):
		return &addonv1alpha1.AddOnTemplate{}, "AddOnTemplate"
	case kindOf(deploymentConfigs):
		return &addonv1alpha1.AddOnDeploymentConfig{}, "AddOnDeploymentConfig"
	default:
		return nil, ""
	}
}

// get returns a config, which must not be changed.
func (l *library) get(ctx context.Context, name addonv1alpha1.AddOnConfig) (entry, error) {
	current, kind := readable(name.ConfigGroupResource)
	if current == nil || name.Name == "" {
		return entry{}, nil
	}
	key := client.ObjectKey{Namespace: name.Namespace, Name: name.Name}
	if name.Resource == templates {
		key.Namespace = ""
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.cache.Get(ctx, key, current, client.UnsafeDisableDeepCopy); err != nil {
		delete(l.entries, name)
		return entry{}, client.IgnoreNotFound(err)
	}
	if known := l.entries[name]; known.object != nil && known.object.GetUID() == current.GetUID() && known.object.GetGeneration() >= current.GetGeneration() {
		return known, nil
	}

	// OCM hashes the stored JSON, which the cached Go type does not give back exactly.
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(schema.GroupVersion(addonv1alpha1.GroupVersion).WithKind(kind))
	if err := l.live.Get(ctx, key, stored); err != nil {
		return entry{}, client.IgnoreNotFound(err)
	}
	object, _ := readable(name.ConfigGroupResource)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, object); err != nil {
		return entry{}, fmt.Errorf("read %s %s: %w", kind, name.Name, err)
	}
	for _, field := range []string{"apiVersion", "kind", "metadata", "status"} {
		delete(stored.Object, field)
	}
	content, err := json.Marshal(stored.Object)
	if err != nil {
		return entry{}, err
	}
	l.entries[name] = entry{object: object, hash: fmt.Sprintf("%x", sha256.Sum256(content))}
	return l.entries[name], nil
}

// missing says what keeps the hub from deploying a template add-on with these configs.
func missing(wanted configs) string {
	for _, c := range wanted {
		if _, kind := readable(c.ConfigGroupResource); kind != "" && c.hash == "" {
			name := c.Name
			if c.Resource != templates {
				name = c.Namespace + "/" + name
			}
			return fmt.Sprintf("%s %s does not exist: create it, or correct the reference to it", kind, name)
		}
	}
	if _, found := wanted.first(templates); !found {
		return "no AddOnTemplate is configured: name one as the add-on's default, or in the configs of the placement or the cluster"
	}
	return ""
}

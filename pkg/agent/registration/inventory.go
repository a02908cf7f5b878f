package registration

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	kubeversion "k8s.io/apimachinery/pkg/version"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	claimclient "open-cluster-management.io/api/client/cluster/clientset/versioned/typed/cluster/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
)

const (
	probePeriod = 5 * time.Second
	// outageGrace is how long an available cluster may fail its probe before the
	// hub hears of it, and placements react.
	outageGrace    = 20 * time.Second
	spokeOnlyLabel = "open-cluster-management.io/spoke-only"
	// maxFailureLength keeps a failure within the limit for an event's note.
	maxFailureLength = 1000
)

// spokeFacts is what the agent knows of its cluster. Nil means not known yet.
type spokeFacts struct {
	probed bool
	// failure says why the API server does not answer: empty if it does.
	failure      string
	failureLasts bool
	version      string
	tunnel       bool

	capacity, allocatable clusterv1.ResourceList
	claims                []clusterv1.ManagedClusterClaim
}

// inventory watches the spoke for as long as the agent runs, hub or no hub.
type inventory struct {
	config        Config
	core          corev1client.CoreV1Interface
	nodes, claims cache.SharedIndexInformer
	changed       signal

	mu     sync.Mutex
	health spokeFacts
}

func newInventory(config Config) (*inventory, error) {
	spoke := rest.CopyConfig(config.Spoke)
	claims, err := claimclient.NewForConfig(spoke)
	if err != nil {
		return nil, err
	}
	spoke.ContentType = runtime.ContentTypeProtobuf
	core, err := corev1client.NewForConfig(spoke)
	if err != nil {
		return nil, err
	}
	i := &inventory{config: config, core: core, changed: newSignal()}
	i.nodes = i.newInformer(core.RESTClient(), "nodes", &corev1.Node{})
	i.claims = i.newInformer(claims.RESTClient(), "clusterclaims", &clusterv1alpha1.ClusterClaim{})
	return i, i.nodes.SetTransform(trimNode)
}

func (i *inventory) newInformer(client cache.Getter, resource string, kind runtime.Object) cache.SharedIndexInformer {
	informer := cache.NewSharedIndexInformer(cache.NewListWatchFromClient(client, resource, "", fields.Everything()), kind, 0, nil)
	// Neither call fails on an informer that has not started.
	_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		if apierrors.IsForbidden(err) { // the probe reports an API server that is down
			cache.DefaultWatchErrorHandler(ctx, reflector, err)
		}
	})
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { i.changed.raise() },
		DeleteFunc: func(any) { i.changed.raise() },
		UpdateFunc: func(old, current any) {
			if node, ok := current.(*corev1.Node); !ok || !sameResources(old.(*corev1.Node), node) {
				i.changed.raise()
			}
		},
	})
	return informer
}

// trimNode keeps the little that is summed: a whole Node takes tens of KiB.
func trimNode(object any) (any, error) {
	node, ok := object.(*corev1.Node)
	if !ok {
		return object, nil
	}
	return &corev1.Node{
		Name: node.Name, ResourceVersion: node.ResourceVersion,
		Spec:   corev1.NodeSpec{Unschedulable: node.Spec.Unschedulable},
		Status: corev1.NodeStatus{Capacity: node.Status.Capacity, Allocatable: node.Status.Allocatable},
	}, nil
}

func sameResources(a, b *corev1.Node) bool {
	return a.Spec.Unschedulable == b.Spec.Unschedulable && equality.Semantic.DeepEqual(a.Status, b.Status)
}

func (i *inventory) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	watch := func(informer cache.SharedIndexInformer) {
		running.Go(func() { informer.RunWithContext(ctx) })
		if cache.WaitFor(ctx, "", informer.HasSyncedChecker()) {
			i.changed.raise()
		}
	}
	running.Go(func() { watch(i.nodes) })
	if !i.config.NoClaims {
		running.Go(func() {
			select {
			case <-i.config.CRDsInstalled:
				watch(i.claims)
			case <-ctx.Done():
			}
		})
	}
	i.probe(ctx)
}

func (i *inventory) probe(ctx context.Context) {
	var failing trouble
	var versionDue time.Time
	health := spokeFacts{probed: true}
	for ctx.Err() == nil {
		if err := i.checkHealth(ctx); err != nil {
			// The first cause stands for the outage, so that the hub gets one write.
			failure := fmt.Sprintf("the cluster's API server at %s is not available: %v", i.config.Spoke.Host, err)
			health.failure = cmp.Or(health.failure, fmt.Sprintf("%.*s", maxFailureLength, failure))
			health.failureLasts, versionDue = failing.age() >= outageGrace, time.Time{}
		} else {
			health.failure, health.failureLasts = "", false
			failing.clear()
			health.tunnel = i.config.Tunnel.Offered(ctx)
			if time.Now().After(versionDue) {
				if release, err := i.readVersion(ctx); err == nil {
					health.version, versionDue = release, time.Now().Add(cmp.Or(i.config.RefreshPeriod, DefaultRefreshPeriod))
				}
			}
		}
		i.mu.Lock()
		if !reflect.DeepEqual(i.health, health) && ctx.Err() == nil {
			i.health = health
			i.changed.raise()
		}
		i.mu.Unlock()
		pause(ctx, probePeriod)
	}
}

func (i *inventory) checkHealth(ctx context.Context) error {
	_, err := i.get(ctx, "/livez")
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		_, err = i.get(ctx, "/healthz")
	}
	return err
}

func (i *inventory) readVersion(ctx context.Context) (string, error) {
	body, err := i.get(ctx, "/version")
	if err != nil {
		return "", err
	}
	var info kubeversion.Info
	err = json.Unmarshal(body, &info)
	return info.GitVersion, err
}

func (i *inventory) get(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	return i.core.RESTClient().Get().AbsPath(path).MaxRetries(0).DoRaw(ctx)
}

func (i *inventory) facts() spokeFacts {
	i.mu.Lock()
	facts := i.health
	i.mu.Unlock()
	if i.nodes.HasSynced() {
		facts.capacity, facts.allocatable = sumNodes(cached[*corev1.Node](i.nodes))
	}
	if i.claims.HasSynced() || i.config.NoClaims {
		facts.claims = selectClaims(cached[*clusterv1alpha1.ClusterClaim](i.claims), i.config.Options)
	}
	return facts
}

func cached[T any](informer cache.SharedIndexInformer) []T {
	var objects []T
	for _, item := range informer.GetStore().List() {
		objects = append(objects, item.(T))
	}
	return objects
}

func sumNodes(nodes []*corev1.Node) (capacity, allocatable clusterv1.ResourceList) {
	capacity, allocatable = clusterv1.ResourceList{}, clusterv1.ResourceList{}
	add := func(total clusterv1.ResourceList, resources corev1.ResourceList) {
		for name, quantity := range resources {
			sum := total[clusterv1.ResourceName(name)]
			sum.Add(quantity)
			total[clusterv1.ResourceName(name)] = sum
		}
	}
	for _, node := range nodes {
		add(capacity, node.Status.Capacity)
		if !node.Spec.Unschedulable {
			add(allocatable, node.Status.Allocatable)
		}
	}
	return capacity, allocatable
}

// selectClaims returns the reserved claims, then as many others as are allowed,
// each in order of name.
func selectClaims(claims []*clusterv1alpha1.ClusterClaim, options Options) []clusterv1.ManagedClusterClaim {
	slices.SortFunc(claims, func(a, b *clusterv1alpha1.ClusterClaim) int { return strings.Compare(a.Name, b.Name) })
	reserved := []clusterv1.ManagedClusterClaim{}
	var custom []clusterv1.ManagedClusterClaim
	for _, claim := range claims {
		if _, private := claim.Labels[spokeOnlyLabel]; private || claim.Spec.Value == "" || madeByAgent(claim.Name) {
			continue
		}
		entry := clusterv1.ManagedClusterClaim{Name: claim.Name, Value: claim.Spec.Value}
		hasSuffix := func(suffix string) bool { return strings.HasSuffix(claim.Name, suffix) }
		if slices.Contains(clusterv1alpha1.ReservedClusterClaimNames[:], claim.Name) || slices.ContainsFunc(options.ReservedClaimSuffixes, hasSuffix) {
			reserved = append(reserved, entry)
		} else if len(custom) < ptr.Deref(options.MaxCustomClaims, DefaultMaxCustomClaims) {
			custom = append(custom, entry)
		}
	}
	return append(reserved, custom...)
}

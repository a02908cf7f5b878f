package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/authentication/user"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/registration"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/state"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	localSpokeRetry   = 5 * time.Second
	localSpokeTimeout = 10 * time.Second
)

// LocalSpoke is a cluster whose agent runs inside the hub's process.
type LocalSpoke struct {
	// Name may be empty under SelfManagement: the default is the UID of the
	// cluster's kube-system namespace.
	Name   string
	Config *rest.Config
	// SelfManagement marks the cluster that the hub runs in.
	SelfManagement bool
	// Tunnel says whether the hub serves the cluster's API. Under SelfManagement only On does.
	Tunnel tunnel.Mode
}

// ParseLocalSpoke reads NAME=KUBECONFIG, and that file.
func ParseLocalSpoke(value string) (LocalSpoke, error) {
	name, path, _ := strings.Cut(value, "=")
	if name == "" || path == "" {
		return LocalSpoke{}, fmt.Errorf("--local-spoke %q: write it as NAME=KUBECONFIG", value)
	}
	config, err := agent.LoadKubeconfig(path, "")
	if err != nil {
		return LocalSpoke{}, fmt.Errorf("--local-spoke %s: %w", name, err)
	}
	return LocalSpoke{Name: name, Config: config}, nil
}

func validateLocalSpokes(spokes []LocalSpoke) error {
	var errs []error
	seen := sets.New[string]()
	for _, spoke := range spokes {
		if seen.Has(spoke.Name) {
			errs = append(errs, fmt.Errorf("two local spokes are called %q: give each its own name", spoke.Name))
		}
		seen.Insert(spoke.Name)
		if spoke.Name != "" || !spoke.SelfManagement {
			errs = append(errs, standing.CheckName(spoke.Name))
		}
	}
	return errors.Join(errs...)
}

type localSpokeOptions struct {
	Loopback *rest.Config
	// HubURL and Keys are how this process reaches its own listener.
	HubURL string
	Keys   func() pki.Keyring
	Spokes []LocalSpoke
	// StateDir gets a directory for each agent. Without it an agent keeps its
	// state in StateNamespace on its spoke, where every replica finds it.
	StateDir       string
	StateNamespace string
	Log            *slog.Logger
}

// runLocalSpokes runs the agents until ctx ends. Trouble with one is logged and
// retried, and touches neither the others nor the hub.
func runLocalSpokes(ctx context.Context, opts localSpokeOptions) error {
	var running sync.WaitGroup
	for _, spoke := range opts.Spokes {
		running.Go(func() {
			for first := true; ctx.Err() == nil; first = false {
				if err := opts.run(ctx, spoke); first && err != nil && ctx.Err() == nil {
					opts.Log.Error("Cannot start the agent of a local spoke; trying on", "cluster", spoke.Name, "server", spoke.Config.Host, "error", err)
				}
				select {
				case <-time.After(localSpokeRetry):
				case <-ctx.Done():
				}
			}
		})
	}
	running.Wait()
	return nil
}

func (o localSpokeOptions) run(ctx context.Context, spoke LocalSpoke) (err error) {
	config := agent.Config{Spoke: spoke.Config, Registration: registration.Options{ClusterName: spoke.Name}}
	config.Tunnel.Mode = spoke.Tunnel
	if spoke.SelfManagement {
		config.Tunnel = tunnel.Options{Mode: cmp.Or(spoke.Tunnel, tunnel.Off), HubName: o.StateNamespace}
		if err := describeHost(ctx, spoke.Config, &config.Registration); err != nil {
			return err
		}
	}
	name := config.Registration.ClusterName
	config.Log = o.Log.With("cluster", name)

	storage := agent.Storage{Namespace: o.StateNamespace}
	if o.StateDir != "" {
		storage.Dir = filepath.Join(o.StateDir, name)
	} else if storage.Scope = name; !spoke.SelfManagement {
		// On another cluster, the hub's namespace does not tell it from other hubs.
		// This key does, and no rotation or restore changes it.
		storage.Scope += fmt.Sprintf("/%x", sha256.Sum256([]byte(o.Keys().ServiceAccountKey)))
	}
	release, err := storage.Open(&config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, release()) }()

	// The credential lives in the hub, so that a restored or emptied hub has
	// the one that it knows, or none, and the cluster joins again by itself.
	hub, err := corev1client.NewForConfig(o.Loopback)
	if err != nil {
		return err
	}
	config.Credential = state.SecretBundle{Client: hub, Namespace: metav1.NamespaceSystem, Name: "local-spoke-" + name}

	// Hubs share their loopback address, so on the spoke each goes by a random name.
	if config.Registration.AgentID, err = localAgentID(ctx, config.State, config.Credential); err != nil {
		return err
	}
	config.HubIdentity = "local://" + config.Registration.AgentID

	// The pods of add-ons cannot reach the loopback address that this agent uses.
	config.PublishedHub = func(ctx context.Context) string {
		if info, err := hub.ConfigMaps(metav1.NamespacePublic).Get(ctx, "cluster-info", metav1.GetOptions{}); err == nil {
			for _, address := range publishedAddresses(info.Data["kubeconfig"]) {
				return address.URL
			}
		}
		return ""
	}
	joiner := rest.CopyConfig(o.Loopback)
	joiner.Impersonate = rest.ImpersonationConfig{UserName: wire.LocalSpokeUser(name), Groups: []string{wire.BootstrapGroup, user.AllAuthenticated}}
	config.Registration.Bootstrap = registration.Bootstrap{HubURL: o.HubURL, CAData: o.Keys().ServerTrust().PEM(), Client: joiner}

	local, err := agent.New(config)
	if err != nil {
		return err
	}
	return local.Run(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("cluster", name)))
}

// localAgentID takes the name from the credential if the state is new, as it is after a restore.
func localAgentID(ctx context.Context, store state.Store, credential state.Bundle) (string, error) {
	const key = "local/agent-id"
	ctx, cancel := context.WithTimeout(ctx, localSpokeTimeout)
	defer cancel()
	id, err := store.Get(ctx, key)
	if errors.Is(err, state.ErrNotFound) {
		var files map[string][]byte
		if files, err = credential.Load(ctx); err != nil {
			return "", err
		}
		known, _ := registration.Inspect(files) // the agent reports a damaged one
		id = []byte(cmp.Or(known.AgentID, string(uuid.NewUUID())))
		err = store.Put(ctx, key, id)
	}
	return string(id), err
}

// describeHost adds what the hub's own cluster is called, and where it is.
func describeHost(ctx context.Context, host *rest.Config, options *registration.Options) error {
	ctx, cancel := context.WithTimeout(ctx, localSpokeTimeout)
	defer cancel()
	core, err := corev1client.NewForConfig(host)
	if err != nil {
		return err
	}
	options.ClusterLabels = map[string]string{wire.SelfManagementLabel: ""}
	if options.ClusterName == "" {
		system, err := core.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("name the hosting cluster: %w", err)
		}
		options.ClusterName = string(system.UID)
	}
	// Many clusters publish no address, which is no fault.
	if info, err := core.ConfigMaps(metav1.NamespacePublic).Get(ctx, "cluster-info", metav1.GetOptions{}); err == nil {
		options.ClientConfigs = publishedAddresses(info.Data["kubeconfig"])
	}
	return nil
}

func publishedAddresses(kubeconfig string) []clusterv1.ClientConfig {
	file, err := clientcmd.Load([]byte(kubeconfig))
	if err != nil {
		return nil
	}
	var addresses []clusterv1.ClientConfig
	for _, name := range slices.Sorted(maps.Keys(file.Clusters)) {
		if cluster := file.Clusters[name]; strings.HasPrefix(cluster.Server, "https://") {
			addresses = append(addresses, clusterv1.ClientConfig{URL: cluster.Server, CABundle: cluster.CertificateAuthorityData})
		}
	}
	return addresses
}

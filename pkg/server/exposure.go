package server

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/config"
)

// exposure follows the Service, and the OpenShift Route, that expose a hub in a cluster.
type exposure struct {
	host    Host
	log     *slog.Logger
	secrets client.Client
	// overridden says that the user gave an address, so that none is waited for.
	overridden bool
	// changed fires when either object does.
	changed chan struct{}

	services, routes cache.Store
	watching         sync.WaitGroup
	waiting          string
	written          map[string][]byte
}

// followExposure reads the objects and watches them until lasting ends.
func followExposure(ctx, lasting context.Context, opts Options, mapper meta.RESTMapper) (_ *exposure, err error) {
	e := &exposure{
		host: opts.Host, log: opts.Log, overridden: len(opts.ExternalAddresses) > 0,
		changed: make(chan struct{}, 1), written: map[string][]byte{},
	}
	if e.secrets, err = client.New(e.host.Config, client.Options{Mapper: mapper}); err != nil {
		return nil, err
	}
	if e.services, err = e.watch(ctx, lasting, corev1.SchemeGroupVersion.WithResource("services"), e.host.Service); err != nil {
		return nil, err
	}
	if e.host.Route != "" {
		routes := schema.GroupVersionResource{Group: "route.openshift.io", Version: "v1", Resource: "routes"}
		e.routes, err = e.watch(ctx, lasting, routes, e.host.Route)
	}
	return e, err
}

func (e *exposure) watch(ctx, lasting context.Context, resource schema.GroupVersionResource, name string) (cache.Store, error) {
	host, err := dynamic.NewForConfig(e.host.Config)
	if err != nil {
		return nil, err
	}
	byName := fields.OneTermEqualSelector("metadata.name", name).String()
	// An informer would retry a refusal in silence.
	if _, err := host.Resource(resource).Namespace(e.host.Namespace).List(ctx, metav1.ListOptions{FieldSelector: byName}); err != nil {
		return nil, fmt.Errorf("the hub needs get, list and watch on %s %s/%s of its hosting cluster: %w", resource.Resource, e.host.Namespace, name, err)
	}
	informer := dynamicinformer.NewFilteredDynamicInformer(host, resource, e.host.Namespace, 0, nil,
		func(options *metav1.ListOptions) { options.FieldSelector = byName }).Informer()
	wake := func() { raise(e.changed) }
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { wake() }, UpdateFunc: func(any, any) { wake() }}); err != nil {
		return nil, err
	}
	e.watching.Go(func() { informer.RunWithContext(lasting) })
	cache.WaitFor(ctx, "", informer.HasSyncedChecker())
	return informer.GetStore(), ctx.Err()
}

// only decodes the one object of a store, and leaves the zero value if there is none.
func only[T any](store cache.Store) (decoded T) {
	for _, item := range store.List() {
		if object, ok := item.(*unstructured.Unstructured); ok {
			_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &decoded) // the host has validated it
		}
	}
	return decoded
}

type route struct {
	Status struct {
		Ingress []struct {
			Host string `json:"host"`
		} `json:"ingress"`
	} `json:"status"`
}

// inCluster is the Service's DNS name.
func (e *exposure) inCluster() config.Address {
	address := config.Address{Host: e.host.Service + "." + e.host.Namespace + ".svc"}
	if ports := only[corev1.Service](e.services).Spec.Ports; len(ports) > 0 {
		address.Port = int(ports[0].Port)
	}
	return address
}

func (e *exposure) reach() reach {
	service, internal := only[corev1.Service](e.services), e.inCluster()
	found := reach{join: internal, local: true, hosts: []string{
		e.host.Service, e.host.Service + "." + e.host.Namespace, internal.Host, internal.Host + ".cluster.local",
	}}
	var outside []config.Address
	add := func(name string, port int) {
		if address, err := config.ParseAddress(name); err == nil {
			outside = append(outside, address.WithDefaultPort(port))
			found.hosts = append(found.hosts, address.Host)
		}
	}
	for _, ip := range service.Spec.ClusterIPs {
		if parsed := net.ParseIP(ip); parsed != nil {
			found.hosts = append(found.hosts, parsed.String())
		}
	}
	if e.routes != nil {
		for _, ingress := range only[route](e.routes).Status.Ingress {
			add(ingress.Host, 0)
		}
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		add(ingress.Hostname, internal.Port)
		add(ingress.IP, internal.Port)
	}

	var waiting string
	switch {
	case len(outside) > 0:
		found.join, found.local = outside[0], false
	case e.overridden:
	case e.routes != nil:
		waiting = "Waiting for a router to admit the Route"
	case service.Spec.Type == corev1.ServiceTypeLoadBalancer:
		waiting = "Waiting for the load balancer to get an address"
	}
	if waiting != "" && waiting != e.waiting {
		e.log.Warn(waiting+"; meanwhile the hub serves inside its cluster. If none is coming, expose it by NodePort or Ingress and set apiserver.externalHostname, or use kubectl port-forward",
			"name", cmp.Or(e.host.Route, e.host.Service), "url", internal.URL())
	}
	e.waiting = waiting
	return found
}

// writeSecrets keeps the admin kubeconfigs in the hosting cluster. Each replica
// has an admin certificate of its own, so it writes only when its own changes.
func (e *exposure) writeSecrets(ctx context.Context, join config.Address, kubeconfigFor func(config.Address) ([]byte, error)) error {
	for name, address := range map[string]config.Address{e.host.Service + "-kubeconfig": join, e.host.Service + "-svc-kubeconfig": e.inCluster()} {
		kubeconfig, err := kubeconfigFor(address)
		if err != nil {
			return err
		}
		if bytes.Equal(e.written[name], kubeconfig) {
			continue
		}
		err = upsert(ctx, e.secrets, e.host.Namespace, name, func(secret *corev1.Secret) { secret.Data = map[string][]byte{"kubeconfig": kubeconfig} })
		if err != nil {
			return fmt.Errorf("the hub needs get and update on its kubeconfig Secrets in the hosting cluster: %w", err)
		}
		e.written[name] = kubeconfig
	}
	return nil
}

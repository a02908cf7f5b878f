package apiserver

import (
	"context"
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/transport"
	"k8s.io/klog/v2"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	registrationhelper "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	registrationclient "k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset/typed/apiregistration/v1"
	registrationinformers "k8s.io/kube-aggregator/pkg/client/informers/externalversions/apiregistration/v1"
	registrationlisters "k8s.io/kube-aggregator/pkg/client/listers/apiregistration/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/config"
)

const (
	probePeriod  = 10 * time.Second
	probeTimeout = 5 * time.Second
)

// remoteProber keeps the Available condition of aggregated APIs, without which
// the aggregator forwards nothing. Kubernetes' controller for that needs
// Services and their endpoints.
type remoteProber struct {
	services registrationlisters.APIServiceLister
	client   registrationclient.APIServiceInterface
	resolver serviceResolver
	proxy    config.Aggregator
	changed  chan struct{}
}

func newRemoteProber(informer registrationinformers.APIServiceInformer, loopback *rest.Config, resolver serviceResolver, proxy config.Aggregator) (*remoteProber, error) {
	client, err := registrationclient.NewForConfig(loopback)
	if err != nil {
		return nil, err
	}
	p := &remoteProber{services: informer.Lister(), client: client.APIServices(), resolver: resolver, proxy: proxy, changed: make(chan struct{}, 1)}
	wake := func() {
		select {
		case p.changed <- struct{}{}:
		default:
		}
	}
	_, err = informer.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { wake() },
		UpdateFunc: func(any, any) { wake() },
	})
	return p, err
}

func (p *remoteProber) run(ctx context.Context) {
	ticker := time.NewTicker(probePeriod)
	defer ticker.Stop()
	for {
		services, _ := p.services.List(labels.Everything()) // a lister cannot fail
		for _, service := range services {
			if service.Spec.Service == nil {
				continue
			}
			if err := p.update(ctx, service); err != nil {
				klog.FromContext(ctx).V(1).Info("Could not record an APIService's availability", "name", service.Name, "err", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-p.changed:
		}
	}
}

func (p *remoteProber) update(ctx context.Context, service *registrationv1.APIService) error {
	condition := registrationv1.APIServiceCondition{
		Type: registrationv1.Available, Status: registrationv1.ConditionTrue, LastTransitionTime: metav1.Now(),
		Reason: "Passed", Message: "discovery answers",
	}
	if err := p.probe(ctx, service); err != nil {
		ref := service.Spec.Service
		condition.Status, condition.Reason = registrationv1.ConditionFalse, "FailedDiscoveryCheck"
		condition.Message = fmt.Sprintf("%v; check the server, the aggregator settings, and --service-address %s/%s=HOST:PORT", err, ref.Namespace, ref.Name)
	}
	// Messages hold ports that differ each time, and each write wakes the prober.
	if current := registrationhelper.GetAPIServiceConditionByType(service, registrationv1.Available); current != nil && current.Reason == condition.Reason {
		return nil
	}
	service = service.DeepCopy()
	registrationhelper.SetAPIServiceCondition(service, condition)
	_, err := p.client.UpdateStatus(ctx, service, metav1.UpdateOptions{})
	return err
}

func (p *remoteProber) probe(ctx context.Context, service *registrationv1.APIService) error {
	ref := service.Spec.Service
	target, err := p.resolver.ResolveEndpoint(ref.Namespace, ref.Name, *ref.Port)
	if err != nil {
		return err
	}
	roundTripper, err := transport.New(&transport.Config{TLS: transport.TLSConfig{
		ServerName: ref.Name + "." + ref.Namespace + ".svc",
		CAData:     service.Spec.CABundle, Insecure: service.Spec.InsecureSkipTLSVerify,
		CertFile: p.proxy.ProxyClientCertFile, KeyFile: p.proxy.ProxyClientKeyFile,
	}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.JoinPath("apis", service.Spec.Group, service.Spec.Version).String(), nil)
	if err != nil {
		return err
	}
	transport.SetAuthProxyHeaders(request, "system:kube-aggregator", "", []string{user.SystemPrivilegedGroup}, nil)
	response, err := roundTripper.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("%s: %w", request.URL, err)
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", request.URL, response.Status)
	}
	return nil
}

package apiserver

import (
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"sync"

	"github.com/emicklei/go-restful/v3"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsapiserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	apiextensionslisters "k8s.io/apiextensions-apiserver/pkg/client/listers/apiextensions/v1"
	crdopenapi "k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	openapinamer "k8s.io/apiserver/pkg/endpoints/openapi"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	"k8s.io/klog/v2"
	aggregatorscheme "k8s.io/kube-aggregator/pkg/apiserver/scheme"
	openapicommon "k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	generatedopenapi "k8s.io/kubernetes/pkg/generated/openapi"
)

const openAPITitle = "Kubernetes"

func newDefinitionNamer() *openapinamer.DefinitionNamer {
	return openapinamer.NewDefinitionNamer(legacyscheme.Scheme, apiextensionsapiserver.Scheme, aggregatorscheme.Scheme)
}

func newOpenAPIV3Config() *openapicommon.OpenAPIV3Config {
	config := genericapiserver.DefaultOpenAPIV3Config(generatedopenapi.GetOpenAPIDefinitions, newDefinitionNamer())
	config.Info.Title = openAPITitle
	return config
}

// installOpenAPI serves the OpenAPI documents of the built-in kinds and of the
// CRDs from the first of servers. They are built when first asked for: only
// kubectl's apply and explain need them, and they cost 0.2 s and 20 MiB.
func installOpenAPI(generic *genericapiserver.Config, crds apiextensionslisters.CustomResourceDefinitionLister, servers ...*genericapiserver.GenericAPIServer) {
	info, security := generic.OpenAPIV3Config.Info, generic.OpenAPIV3Config.SecuritySchemes
	// The servers have taken what server-side apply needs from these.
	*generic.OpenAPIV3Config = openapicommon.OpenAPIV3Config{}

	services := func() *restful.Container {
		container, seen := restful.NewContainer(), sets.New[string]()
		for _, server := range servers {
			for _, service := range server.Handler.GoRestfulContainer.RegisteredWebServices() {
				if !seen.Has(service.RootPath()) {
					seen.Insert(service.RootPath())
					container.Add(service)
				}
			}
		}
		return container
	}
	v2 := &lazyDocument{crds: crds, install: func(paths *mux.PathRecorderMux) crdPublisher {
		config := genericapiserver.DefaultOpenAPIConfig(generatedopenapi.GetOpenAPIDefinitions, newDefinitionNamer())
		config.Info = info
		service, static := routes.OpenAPI{Config: config}.InstallV2(services(), paths)
		return func(all []*apiextensionsv1.CustomResourceDefinition) error { return publishV2(service, static, all) }
	}}
	v3 := &lazyDocument{crds: crds, install: func(paths *mux.PathRecorderMux) crdPublisher {
		config := newOpenAPIV3Config()
		config.Info, config.SecuritySchemes = info, security
		publisher := &v3Publisher{service: routes.OpenAPI{V3Config: config}.InstallV3(services(), paths)}
		return publisher.publish
	}}
	paths := servers[0].Handler.NonGoRestfulMux
	paths.Handle("/openapi/v2", v2)
	paths.Handle("/openapi/v3", v3)
	paths.HandlePrefix("/openapi/v3/", v3)
}

// crdPublisher makes a document describe exactly the given CRDs, beside the built-in kinds.
type crdPublisher func([]*apiextensionsv1.CustomResourceDefinition) error

// lazyDocument brings an OpenAPI document up to date when it is requested.
type lazyDocument struct {
	crds    apiextensionslisters.CustomResourceDefinitionLister
	install func(*mux.PathRecorderMux) crdPublisher

	mu        sync.Mutex
	paths     *mux.PathRecorderMux
	publish   crdPublisher
	published string
}

func (d *lazyDocument) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := d.refresh(); err != nil {
		klog.FromContext(r.Context()).Error(err, "A CRD is missing from OpenAPI")
	}
	d.paths.ServeHTTP(w, r)
}

func (d *lazyDocument) refresh() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.paths == nil {
		d.paths = mux.NewPathRecorderMux("openapi")
		d.publish = d.install(d.paths)
	}
	all, _ := d.crds.List(labels.Everything()) // a lister cannot fail
	all = slices.DeleteFunc(all, func(crd *apiextensionsv1.CustomResourceDefinition) bool {
		return !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established)
	})
	if current := fingerprint(all); current != d.published {
		d.published = current
		return d.publish(all)
	}
	return nil
}

func fingerprint(crds []*apiextensionsv1.CustomResourceDefinition) string {
	versions := make([]string, len(crds))
	for i, crd := range crds {
		versions[i] = fmt.Sprint(crd.UID, "/", crd.Generation)
	}
	slices.Sort(versions)
	return fmt.Sprint(versions)
}

func publishV2(service *handler.OpenAPIService, static *spec.Swagger, crds []*apiextensionsv1.CustomResourceDefinition) error {
	var parts []*spec.Swagger
	var errs []error
	for _, crd := range crds {
		for _, version := range servedVersions(crd) {
			part, err := crdopenapi.BuildOpenAPIV2(crd, version, crdopenapi.Options{V2: true, IncludeSelectableFields: true})
			if err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", crd.Name, err))
				continue
			}
			part.Definitions = handler.PruneDefaults(part.Definitions)
			parts = append(parts, part)
		}
	}
	merged, err := crdopenapi.MergeSpecs(static, parts...)
	if err == nil {
		err = service.UpdateSpec(merged)
	}
	return errors.Join(append(errs, err)...)
}

// v3Publisher rebuilds only the group versions whose CRDs changed.
type v3Publisher struct {
	service   *handler3.OpenAPIService
	published map[string]string
}

func (p *v3Publisher) publish(crds []*apiextensionsv1.CustomResourceDefinition) error {
	byPath := map[string][]*apiextensionsv1.CustomResourceDefinition{}
	for _, crd := range crds {
		for _, version := range servedVersions(crd) {
			key := path.Join("apis", crd.Spec.Group, version)
			byPath[key] = append(byPath[key], crd)
		}
	}
	previous := p.published
	p.published = map[string]string{}
	var errs []error
	for key, members := range byPath {
		if p.published[key] = fingerprint(members); p.published[key] != previous[key] {
			errs = append(errs, p.build(key, members))
		}
	}
	for key := range previous {
		if byPath[key] == nil {
			p.service.DeleteGroupVersion(key)
		}
	}
	return errors.Join(errs...)
}

func (p *v3Publisher) build(key string, crds []*apiextensionsv1.CustomResourceDefinition) error {
	var parts []*spec3.OpenAPI
	var errs []error
	for _, crd := range crds {
		part, err := crdopenapi.BuildOpenAPIV3(crd, path.Base(key), crdopenapi.Options{IncludeSelectableFields: true})
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", crd.Name, err))
			continue
		}
		parts = append(parts, part)
	}
	merged, err := crdopenapi.MergeSpecsV3(parts...)
	if err == nil {
		p.service.UpdateGroupVersion(key, merged)
	}
	return errors.Join(append(errs, err)...)
}

func servedVersions(crd *apiextensionsv1.CustomResourceDefinition) []string {
	var names []string
	for _, version := range crd.Spec.Versions {
		if version.Served {
			names = append(names, version.Name)
		}
	}
	return names
}

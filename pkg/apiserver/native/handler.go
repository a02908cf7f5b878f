package native

import (
	"context"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/metrics"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Server is what a resource needs from the API server.
type Server struct {
	// Storage is the CRD handler's, so that keys and encryption are the same.
	Storage             generic.RESTOptionsGetter
	Admission           admission.Interface
	Authorizer          authorizer.Authorizer
	MaxRequestBodyBytes int64
	MinRequestTimeout   time.Duration
	// Untracked picks the users whose new objects and status reports get no
	// managedFields, which would double the size of an object and the cost of each write to it.
	Untracked func(user.Info) bool
}

// Handler serves the requests for one resource.
type Handler struct {
	resource *Resource
	server   Server
	status   *registry.Store

	scope, untrackedScope, statusScope, untrackedStatusScope *handlers.RequestScope
}

// Open creates the resource's storage and returns its handler.
func (r *Resource) Open(server Server) (*Handler, error) {
	table, err := r.newTableConvertor()
	if err != nil {
		return nil, err
	}
	resource := r.GroupVersionResource().GroupResource()
	singular := resource
	singular.Resource = r.crd.Spec.Names.Singular
	r.store = &registry.Store{
		NewFunc: func() runtime.Object { return r.newObject() },
		NewListFunc: func() runtime.Object {
			list := &List{}
			list.SetGroupVersionKind(r.listKind)
			return list
		},
		DefaultQualifiedResource: resource, SingularQualifiedResource: singular,
		CreateStrategy: r.strategy, UpdateStrategy: r.strategy, DeleteStrategy: r.strategy, ResetFieldsStrategy: r.strategy,
		TableConvertor: table,
	}
	options := &generic.StoreOptions{RESTOptions: storageOptions{server.Storage, r}, AttrFunc: storage.DefaultClusterScopedAttr}
	if r.namespaced {
		options.AttrFunc = storage.DefaultNamespaceScopedAttr
	}
	if err := r.store.CompleteWithOptions(options); err != nil {
		return nil, err
	}
	status := *r.store
	status.UpdateStrategy, status.ResetFieldsStrategy = statusStrategy{r.statusStrategy}, r.statusStrategy

	h := &Handler{resource: r, server: server, status: &status}
	types := r.newTypeConverter()
	if h.scope, err = h.newScope(types, r.store, ""); err != nil {
		return nil, err
	}
	untracked := *h.scope
	untracked.Creater = scheme{resource: r, untracked: true}
	h.untrackedScope = &untracked
	if h.statusScope, err = h.newScope(types, h.status, "status"); err != nil {
		return nil, err
	}
	h.untrackedStatusScope, err = h.newScope(blindConverter{types, r}, h.status, "status")
	return h, err
}

type storageOptions struct {
	generic.RESTOptionsGetter
	resource *Resource
}

func (o storageOptions) GetRESTOptions(resource schema.GroupResource, _ runtime.Object) (generic.RESTOptions, error) {
	options, err := o.RESTOptionsGetter.GetRESTOptions(resource, nil)
	if err == nil {
		options.StorageConfig.Codec = serializer{Encoder: compactJSON{options.StorageConfig.Codec}, resource: o.resource, mode: stored}
	}
	return options, err
}

func (h *Handler) newScope(types managedfields.TypeConverter, store *registry.Store, subresource string) (*handlers.RequestScope, error) {
	r := h.resource
	scheme, negotiator := scheme{resource: r}, r.newNegotiator()
	fields, err := managedfields.NewDefaultCRDFieldManager(types, scheme, scheme, scheme, r.kind, r.kind.GroupVersion(), subresource,
		fieldpath.NewExcludeFilterSetMap(store.GetResetFields()))
	equivalents := runtime.NewEquivalentResourceRegistry()
	equivalents.RegisterKindFor(r.GroupVersionResource(), subresource, r.kind)
	return &handlers.RequestScope{
		Namer:      handlers.ContextBasedNaming{Namer: meta.NewAccessor(), ClusterScoped: !r.namespaced},
		Serializer: negotiator, StandardSerializers: negotiator[:2], ParameterCodec: metav1.ParameterCodec,
		Creater: scheme, Convertor: scheme, UnsafeConvertor: scheme, Defaulter: scheme, Typer: scheme,
		Resource: r.GroupVersionResource(), Subresource: subresource, Kind: r.kind,
		HubGroupVersion: r.kind.GroupVersion(), MetaGroupVersion: metav1.SchemeGroupVersion, EquivalentResourceMapper: equivalents,
		TableConvertor: store, FieldManager: fields,
		Authorizer: h.server.Authorizer, MaxRequestBodyBytes: h.server.MaxRequestBodyBytes,
	}, err
}

// Serve answers a request for the resource.
func (h *Handler) Serve(w http.ResponseWriter, req *http.Request, info *request.RequestInfo) {
	serve := h.route(req, info)
	metrics.InstrumentHandlerFunc(strings.ToUpper(info.Verb), info.APIGroup, info.APIVersion, info.Resource, info.Subresource,
		metrics.CleanScope(info), metrics.APIServerComponent, false, "", serve)(w, req)
}

func (h *Handler) route(req *http.Request, info *request.RequestInfo) http.HandlerFunc {
	r, store, admit := h.resource, h.resource.store, h.server.Admission
	resource := r.GroupVersionResource().GroupResource()
	patchTypes := []string{string(types.JSONPatchType), string(types.MergePatchType), string(types.ApplyYAMLPatchType)}
	reads := info.Verb == "list" || info.Verb == "watch"
	caller, known := request.UserFrom(req.Context())
	untracked := known && h.server.Untracked(caller)

	switch inNamespace := info.Namespace != ""; {
	case inNamespace && !r.namespaced, !inNamespace && r.namespaced && !reads, info.Subresource != "" && info.Subresource != "status":
		return h.refuse(apierrors.NewNotFound(resource, info.Name))
	case info.Subresource == "status":
		scope := h.statusScope
		if untracked && !strings.HasPrefix(req.Header.Get("Content-Type"), string(types.ApplyYAMLPatchType)) {
			scope = h.untrackedStatusScope
		}
		switch info.Verb {
		case "get":
			return handlers.GetResource(h.status, scope)
		case "update":
			return handlers.UpdateResource(neverCreates{h.status}, scope, admit)
		case "patch":
			return handlers.PatchResource(neverCreates{h.status}, scope, admit, patchTypes)
		}
	case reads:
		return handlers.ListResource(store, store, h.scope, info.Verb == "watch", h.server.MinRequestTimeout)
	default:
		switch info.Verb {
		case "get":
			return handlers.GetResource(store, h.scope)
		case "create":
			if untracked {
				return handlers.CreateResource(store, h.untrackedScope, admit)
			}
			return handlers.CreateResource(store, h.scope, admit)
		case "update":
			return handlers.UpdateResource(store, h.scope, admit)
		case "patch":
			return handlers.PatchResource(store, h.scope, admit, patchTypes)
		case "delete":
			return handlers.DeleteResource(store, true, h.scope, admit)
		case "deletecollection":
			return handlers.DeleteCollection(store, true, h.scope, admit)
		}
	}
	return h.refuse(apierrors.NewMethodNotSupported(resource, info.Verb))
}

func (h *Handler) refuse(err error) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		responsewriters.ErrorNegotiated(err, h.scope.Serializer, h.resource.kind.GroupVersion(), w, req)
	}
}

// neverCreates keeps an apply to the status from creating the object.
type neverCreates struct{ *registry.Store }

func (s neverCreates) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, validateCreate rest.ValidateObjectFunc,
	validateUpdate rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	return s.Store.Update(ctx, name, update, validateCreate, validateUpdate, false, options)
}

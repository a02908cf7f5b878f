package query

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
)

const (
	pageSize = "500"
	// maxAnswerBytes keeps one cluster from filling the caller's memory.
	maxAnswerBytes = 512 << 20
	acceptTable    = "application/json;as=Table;v=v1;g=meta.k8s.io"
)

var errTooLarge = fmt.Errorf("its answer is larger than %d MiB; narrow the query with -n or -l", maxAnswerBytes>>20)

func (r *run) list(ctx context.Context, cluster string) (Answer, error) {
	config := &rest.Config{Host: strings.TrimSuffix(r.hub.Host, "/") + tunnel.PathPrefix + cluster, QPS: -1, WarningHandler: rest.NoWarnings{}}
	api, err := discovery.NewDiscoveryClientForConfigAndClient(config, &http.Client{Transport: &bounded{ctx: ctx, next: r.transport}})
	if err != nil {
		return Answer{}, err
	}
	// Discovery costs more than most lists. Only another version of Kubernetes needs its own.
	if mapping := r.builtin.Load(); mapping != nil {
		if answer, err := r.read(ctx, api.RESTClient(), mapping); !apierrors.IsNotFound(err) {
			return answer, err
		}
	}
	mapping, err := r.resolve(ctx, api)
	if err != nil {
		return Answer{}, err
	}
	if scheme.Scheme.Recognizes(mapping.GroupVersionKind) {
		r.builtin.CompareAndSwap(nil, mapping)
	}
	return r.read(ctx, api.RESTClient(), mapping)
}

func (r *run) resolve(ctx context.Context, api *discovery.DiscoveryClient) (*meta.RESTMapping, error) {
	cached := memory.NewMemCacheClient(api)
	if _, err := cached.ServerGroups(); err != nil {
		// Discovery drops the message of a refusal, which a plain request keeps.
		if cause := api.RESTClient().Get().AbsPath("/api/v1").MaxRetries(0).Do(ctx).Error(); cause != nil {
			return nil, cause
		}
		return nil, err
	}
	mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(cached), cached, nil)
	versioned, plain := schema.ParseResourceArg(strings.ToLower(r.Kind))
	kind, err := mapper.KindFor(plain.WithVersion(""))
	if err != nil && versioned != nil {
		kind, err = mapper.KindFor(*versioned)
	}
	if meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("it has no kind %q", r.Kind)
	}
	if err != nil {
		return nil, err
	}
	return mapper.RESTMapping(kind.GroupKind(), kind.Version)
}

// page is a part of a table or of a list.
type page struct {
	Metadata metav1.ListMeta                `json:"metadata"`
	Columns  []metav1.TableColumnDefinition `json:"columnDefinitions"`
	Rows     []Row                          `json:"rows"`
	Items    []map[string]any               `json:"items"`
}

func (r *run) read(ctx context.Context, client rest.Interface, mapping *meta.RESTMapping) (Answer, error) {
	root := "/apis/" + mapping.Resource.GroupVersion().String()
	if mapping.Resource.Group == "" {
		root = "/api/" + mapping.Resource.Version
	}
	var answer Answer
	for next := ""; ; {
		request := client.Get().AbsPath(root).NamespaceIfScoped(r.Namespace, r.Namespace != "" && mapping.Scope.Name() == meta.RESTScopeNameNamespace).
			Resource(mapping.Resource.Resource).Param("limit", pageSize).SetHeader("Accept", "application/json")
		for name, value := range map[string]string{"labelSelector": r.LabelSelector, "fieldSelector": r.FieldSelector, "continue": next} {
			if value != "" {
				request.Param(name, value)
			}
		}
		if !r.Objects {
			request.SetHeader("Accept", acceptTable)
		}
		result := request.Do(ctx)
		if err := result.Error(); err != nil {
			return Answer{}, err
		}
		text, _ := result.Raw()
		var part page
		if err := json.Unmarshal(text, &part); err != nil {
			return Answer{}, fmt.Errorf("its answer is not a list: %w", err)
		}
		if answer.Columns == nil {
			answer.Columns = part.Columns
		}
		if !r.Objects && len(part.Items) > 0 {
			return Answer{}, errors.New("it has no table for this kind; use -o json")
		}
		answer.Rows = append(answer.Rows, part.Rows...)
		for _, item := range part.Items {
			object := unstructured.Unstructured{Object: item}
			object.SetGroupVersionKind(mapping.GroupVersionKind)
			object.SetManagedFields(nil)
			answer.Objects = append(answer.Objects, object)
		}
		if next = part.Metadata.Continue; next == "" {
			return answer, nil
		}
	}
}

// bounded limits the time and the bytes of all requests to one cluster.
type bounded struct {
	ctx  context.Context
	next http.RoundTripper
	read atomic.Int64
}

func (b *bounded) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(req.WithContext(b.ctx))
	if err == nil {
		response.Body = countedBody{response.Body, &b.read}
	}
	return response, err
}

type countedBody struct {
	io.ReadCloser
	read *atomic.Int64
}

func (c countedBody) Read(buffer []byte) (int, error) {
	n, err := c.ReadCloser.Read(buffer)
	if c.read.Add(int64(n)) > maxAnswerBytes {
		return n, errTooLarge
	}
	return n, err
}

package native

import (
	"context"
	"fmt"
	"reflect"

	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// typed returns the object as its type in OCM's API. The result shares memory
// with other objects, and must be copied before it is changed.
func (r *Resource) typed(o *Object) (client.Object, error) {
	object := reflect.New(r.goType)
	fields := object.Elem()
	fields.FieldByName("ObjectMeta").Set(reflect.ValueOf(o.ObjectMeta))
	for section, text := range r.sectionsOf(o) {
		content, err := section.typed(*text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", section.name, err)
		}
		fields.FieldByName(section.goName).Set(content)
	}
	return object.Interface().(client.Object), nil
}

// Serves reports whether object is of the resource's Go type.
func (r *Resource) Serves(object runtime.Object) bool {
	return reflect.TypeOf(object).Elem() == r.goType
}

// ListWatch feeds an informer of typed objects straight from the watch cache,
// with no JSON in between. It may run once the resource is open.
func (r *Resource) ListWatch() cache.ListerWatcher {
	internal := func(options metav1.ListOptions) (*metainternalversion.ListOptions, error) {
		converted := &metainternalversion.ListOptions{}
		return converted, metainternalversion.Convert_v1_ListOptions_To_internalversion_ListOptions(&options, converted, nil)
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			converted, err := internal(options)
			if err != nil {
				return nil, err
			}
			listed, err := r.store.List(ctx, converted)
			if err != nil {
				return nil, err
			}
			list := listed.(*List)
			typed := &metav1.List{ListMeta: list.ListMeta}
			for i := range list.Items {
				if object, ok := r.typedOrReport(ctx, &list.Items[i]); ok {
					typed.Items = append(typed.Items, runtime.RawExtension{Object: object})
				}
			}
			return typed, nil
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			converted, err := internal(options)
			if err != nil {
				return nil, err
			}
			source, err := r.store.Watch(ctx, converted)
			if err != nil {
				return nil, err
			}
			return r.typedEvents(ctx, source), nil
		},
	}
}

func (r *Resource) typedEvents(ctx context.Context, source watch.Interface) watch.Interface {
	events := make(chan watch.Event)
	proxy := watch.NewProxyWatcher(events)
	go func() {
		defer close(events)
		defer source.Stop()
		for {
			var event watch.Event
			var open bool
			select {
			case <-proxy.StopChan():
			case event, open = <-source.ResultChan():
			}
			if !open {
				return
			}
			if cached, ok := event.Object.(runtime.CacheableObject); ok {
				event.Object = cached.GetObject()
			}
			if object, ok := event.Object.(*Object); ok {
				if event.Object, ok = r.typedOrReport(ctx, object); !ok {
					continue
				}
			}
			select {
			case <-proxy.StopChan():
				return
			case events <- event:
			}
		}
	}()
	return proxy
}

// typedOrReport leaves out an object that only a write straight to etcd can
// have stored, so that it does not stop the whole informer.
func (r *Resource) typedOrReport(ctx context.Context, o *Object) (runtime.Object, bool) {
	object, err := r.typed(o)
	if err != nil {
		klog.FromContext(ctx).Error(err, "The hub's controllers cannot read an object; correct or delete it", "kind", r.kind.Kind, "object", klog.KObj(o))
	}
	return object, err == nil
}

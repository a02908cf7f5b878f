package apiserver

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/server/routine"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
)

// leanWatch streams the narrow watches that every agent holds open. Kubernetes
// authorizes, parses and answers the request as usual, but storage hands it an
// empty watch and leaves the real one here. What Kubernetes would keep for the
// watch's lifetime (buffers, traces, a deep stack) is most of a cluster's memory.
type leanWatch struct {
	// revoked and shuttingDown are the innermost request's.
	revoked, shuttingDown <-chan struct{}
	// task is how Kubernetes served the stand-in. The request's context keeps it.
	task *routine.Task

	initial []watch.Event
	changes watch.Interface
	cancel  context.CancelFunc
	// accepted says that Kubernetes has begun a successful response.
	accepted bool
}

type leanWatchKey struct{}

func leanWatchFrom(ctx context.Context) (*leanWatch, bool) {
	lean, ok := ctx.Value(leanWatchKey{}).(*leanWatch)
	return lean, ok
}

// offerLeanWatch goes outside the filter chain.
func offerLeanWatch(chain http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Tables, metadata alone and WebSockets are left to Kubernetes.
		if !strings.Contains(r.URL.RawQuery, "watch=true") || strings.Contains(r.Header.Get("Accept"), "as=") || r.Header.Get("Upgrade") != "" {
			chain.ServeHTTP(w, r)
			return
		}
		lean := &leanWatch{}
		defer lean.stop()
		chain.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), leanWatchKey{}, lean)))
		if lean.accepted {
			if lean.task != nil {
				lean.task.Func = nil
			}
			lean.stream(w)
		}
	})
}

// bindLeanWatch goes inside the filter chain, where a filter may have added its
// own reason to end the request.
func bindLeanWatch(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if lean, ok := leanWatchFrom(r.Context()); ok {
			lean.revoked, lean.shuttingDown = r.Context().Done(), request.ServerShutdownSignalFrom(r.Context()).ShuttingDown()
			lean.task = routine.TaskFrom(r.Context())
		}
		next.ServeHTTP(w, r)
	})
}

// detach returns what the watch cache needs of a request's context, and no more.
func (l *leanWatch) detach(ctx context.Context) context.Context {
	detached := request.WithNamespace(context.Background(), request.NamespaceValue(ctx))
	if deadline, ok := ctx.Deadline(); ok {
		detached, l.cancel = context.WithDeadline(detached, deadline)
	}
	return detached
}

// take keeps a watch, and returns the stand-in for Kubernetes to serve.
func (l *leanWatch) take(initial []watch.Event, changes watch.Interface) watch.Interface {
	l.initial, l.changes = initial, changes
	return standIn{l}
}

type standIn struct{ lean *leanWatch }

func (standIn) Stop() {}

func (s standIn) ResultChan() <-chan watch.Event {
	s.lean.accepted = true
	return watch.NewEmptyWatch().ResultChan()
}

func (l *leanWatch) stop() {
	if l.changes != nil {
		l.changes.Stop()
	}
	if l.cancel != nil {
		l.cancel()
	}
}

func (l *leanWatch) stream(w http.ResponseWriter) {
	mediaType, _, _ := strings.Cut(w.Header().Get("Content-Type"), ";")
	for _, event := range l.initial {
		if writeEvent(w, mediaType, event) != nil {
			return
		}
	}
	l.initial = nil
	for events := l.changes.ResultChan(); ; {
		if len(events) == 0 {
			w.(http.Flusher).Flush()
		}
		select {
		case <-l.revoked:
			return
		case <-l.shuttingDown:
			return
		case event, open := <-events: // closed at the deadline
			if !open || writeEvent(w, mediaType, event) != nil {
				return
			}
		}
	}
}

func writeEvent(w io.Writer, mediaType string, event watch.Event) error {
	info, _ := runtime.SerializerInfoForMediaType(legacyscheme.Codecs.SupportedMediaTypes(), mediaType)
	object := event.Object
	if cached, ok := object.(runtime.CacheableObject); ok {
		object = cached.GetObject()
	}
	var text []byte
	var err error
	if custom, ok := object.(json.Marshaler); ok {
		text, err = custom.MarshalJSON()
	} else { // a certificate request, or the Status of a failed watch
		text, err = runtime.Encode(legacyscheme.Codecs.EncoderForVersion(info.Serializer, certificatesv1.SchemeGroupVersion), object)
	}
	if err != nil {
		klog.Background().Error(err, "Could not encode a watch event")
		return err
	}
	if mediaType == runtime.ContentTypeJSON {
		_, err = fmt.Fprintf(w, "{\"type\":%q,\"object\":%s}\n", event.Type, bytes.TrimSpace(text))
		return err
	}
	frame := &metav1.WatchEvent{Type: string(event.Type), Object: runtime.RawExtension{Raw: text}}
	return info.StreamSerializer.Encode(frame, info.StreamSerializer.NewFrameWriter(w))
}

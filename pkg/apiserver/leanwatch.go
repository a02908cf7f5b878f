package apiserver

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
)

// leanWatch streams the narrow watches that every agent holds open. Kubernetes
// authorizes, parses and answers the request as usual, but storage hands it an
// empty watch and leaves the real one here. What Kubernetes would keep for the
// watch's lifetime (buffers, traces, a deep stack) is most of a cluster's memory.
type leanWatch struct {
	caller     user.Info
	initial    []watch.Event
	source     *fanout
	subscriber *subscriber
	deadline   time.Time
	// bookmark is nil unless the client takes bookmarks.
	bookmark func(version uint64) watch.Event
	// accepted says that Kubernetes has begun a successful response.
	accepted bool
}

type leanWatchKey struct{}

func leanWatchFrom(ctx context.Context) (*leanWatch, bool) {
	lean, ok := ctx.Value(leanWatchKey{}).(*leanWatch)
	return lean, ok
}

// offerLeanWatch goes outside the filter chain.
func offerLeanWatch(chain http.Handler, access Access, shuttingDown shutdownSignal) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Tables, metadata alone and WebSockets are left to Kubernetes.
		if !strings.Contains(r.URL.RawQuery, "watch=true") || strings.Contains(r.Header.Get("Accept"), "as=") || r.Header.Get("Upgrade") != "" {
			chain.ServeHTTP(w, r)
			return
		}
		lean := &leanWatch{}
		defer lean.stop()
		if !lean.offer(w, r, chain) {
			return
		}
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		if release, err := access.Guard(ctx, lean.caller, cancel); err == nil {
			defer release()
			lean.stream(ctx, w, shuttingDown)
		}
	})
}

// offer reports whether the watch is left to be streamed. Ending the chain's
// context frees all that the filters hung on it.
func (l *leanWatch) offer(w http.ResponseWriter, r *http.Request, chain http.Handler) bool {
	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), leanWatchKey{}, l))
	defer cancel()
	chain.ServeHTTP(w, r.WithContext(ctx))
	return l.accepted
}

// take keeps a watch, and returns the stand-in for Kubernetes to serve.
func (l *leanWatch) take(ctx context.Context, initial []watch.Event, source *fanout, subscriber *subscriber) watch.Interface {
	l.initial, l.source, l.subscriber = initial, source, subscriber
	l.caller, _ = request.UserFrom(ctx)
	l.deadline, _ = ctx.Deadline()
	return standIn{l}
}

type standIn struct{ lean *leanWatch }

func (standIn) Stop() {}

func (s standIn) ResultChan() <-chan watch.Event {
	s.lean.accepted = true
	return watch.NewEmptyWatch().ResultChan()
}

func (l *leanWatch) stop() {
	if l.subscriber != nil {
		l.source.unsubscribe(l.subscriber)
	}
}

func (l *leanWatch) stream(ctx context.Context, w http.ResponseWriter, shuttingDown shutdownSignal) {
	var expired <-chan time.Time
	if !l.deadline.IsZero() {
		expired = time.After(time.Until(l.deadline))
	}
	events, last := l.initial, false
	for l.initial = nil; writeEvents(w, events) == nil && !last; {
		select {
		case <-ctx.Done():
			return
		case <-shuttingDown:
			return
		case <-l.subscriber.ready:
			events, last = l.source.take(l.subscriber)
		case <-expired:
			events, last = l.lastEvents(), true
		}
	}
}

// lastEvents ends with a bookmark, from which any replica of the hub can go on.
func (l *leanWatch) lastEvents() []watch.Event {
	events, reached := l.source.unsubscribe(l.subscriber)
	if reached == 0 || l.bookmark == nil {
		return events
	}
	return append(events, l.bookmark(reached))
}

func writeEvents(w http.ResponseWriter, events []watch.Event) error {
	mediaType, _, _ := strings.Cut(w.Header().Get("Content-Type"), ";")
	for _, event := range events {
		if err := writeEvent(w, mediaType, event); err != nil {
			return err
		}
	}
	w.(http.Flusher).Flush()
	return nil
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
	} else { // a certificate request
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

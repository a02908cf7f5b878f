package simulator

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// Client-go asks for watches of between one and two times this many seconds.
const watchSeconds = 300

// watcher follows a source over one connection.
type watcher[T watched] struct {
	source[T]
	cluster *cluster
	conn    *connection
	// handle is given every change. Its error ends the watch.
	handle func(context.Context, watch.EventType, *T) error
	// synced, if set, is called once the first list is complete.
	synced func()

	// version is where to go on from; while it is empty, a list is due.
	version string
}

// run returns when ctx ends, the connection fails, or handle does.
func (w *watcher[T]) run(ctx context.Context) error {
	for {
		began := time.Now()
		if err := w.cluster.retry(ctx, "watch "+w.what, func() error { return w.watch(ctx) }); err != nil {
			return err
		}
		// A hub that ends each watch at once must not be asked in a tight loop.
		if time.Since(began) < time.Second && !sleep(ctx, around(firstReconnect)) {
			return context.Cause(ctx)
		}
	}
}

func (w *watcher[T]) get(query url.Values) request {
	for key, value := range map[string]string{"fieldSelector": w.fieldSelector, "labelSelector": w.labelSelector} {
		if value != "" {
			query.Set(key, value)
		}
	}
	return request{method: http.MethodGet, path: w.path + "?" + query.Encode(), contentType: w.contentType}
}

// watch reads one response to its end. Like client-go, it turns to a plain list
// if the hub cannot stream one, as with an old etcd.
func (w *watcher[T]) watch(ctx context.Context) error {
	listing := w.version == ""
	if err := w.stream(ctx); !listing || (!apierrors.IsInvalid(err) && !apierrors.IsInternalError(err)) {
		return err
	}
	w.cluster.fleet.plainLists.Add(1)
	if err := w.list(ctx); err != nil {
		return err
	}
	return w.stream(ctx)
}

func (w *watcher[T]) list(ctx context.Context) error {
	var answer bytes.Buffer
	if err := w.conn.do(ctx, w.get(url.Values{"resourceVersion": {"0"}}), &answer); err != nil {
		return err
	}
	var all list[T]
	if err := w.decodeList(answer.Bytes(), &all); err != nil {
		return err
	}
	for i := range all.Items {
		if err := w.handle(ctx, watch.Added, &all.Items[i]); err != nil {
			return err
		}
	}
	w.version = all.Metadata.ResourceVersion
	w.markSynced()
	return nil
}

func (w *watcher[T]) stream(ctx context.Context) error {
	query := url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"},
		"timeoutSeconds": {strconv.Itoa(watchSeconds + rand.IntN(watchSeconds))},
	}
	listing := w.version == ""
	if listing {
		query.Set("sendInitialEvents", "true")
		query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	} else {
		query.Set("resourceVersion", w.version)
	}
	body, err := w.conn.open(ctx, w.get(query))
	if err != nil {
		return w.failed(err)
	}
	defer func() { _ = body.Close() }()

	for readEvent := w.events(body); ; {
		var next event[T]
		if err := readEvent(&next); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		head := next.Object.head()
		switch next.Type {
		case watch.Error:
			return w.failed(&apierrors.StatusError{ErrStatus: metav1.Status{Code: head.Code, Message: head.Message}})
		case watch.Bookmark:
			listing = false
			w.markSynced()
		default:
			if err := w.handle(ctx, next.Type, &next.Object); err != nil {
				return err
			}
		}
		// The objects of a list come in no order of version.
		if !listing {
			w.version = head.Metadata.ResourceVersion
		}
	}
}

// failed makes the next watch start with a list if the version may be to blame.
func (w *watcher[T]) failed(err error) error {
	if !apierrors.IsTooManyRequests(err) {
		w.version = ""
	}
	if apierrors.IsGone(err) || apierrors.IsResourceExpired(err) {
		return nil
	}
	return err
}

func (w *watcher[T]) markSynced() {
	if w.synced != nil {
		w.synced()
		w.synced = nil
	}
}

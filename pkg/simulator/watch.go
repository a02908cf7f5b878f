package simulator

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

const (
	clustersPath = "/apis/cluster.open-cluster-management.io/v1/managedclusters"
	requestsPath = "/apis/certificates.k8s.io/v1/certificatesigningrequests"

	// Client-go asks for watches of between one and two times this many seconds.
	watchSeconds = 300
	maxFrameSize = 4 << 20
)

// metadata is the part of an object's metadata that a cluster reads.
type metadata struct {
	Name              string    `json:"name"`
	UID               types.UID `json:"uid"`
	ResourceVersion   string    `json:"resourceVersion"`
	Generation        int64     `json:"generation"`
	DeletionTimestamp string    `json:"deletionTimestamp"`
	Finalizers        []string  `json:"finalizers"`
}

// header starts each watched object. Code and Message belong to the Status that
// an error event holds instead, and let one pass decode either.
type header struct {
	Metadata metadata `json:"metadata"`
	Code     int32    `json:"code"`
	Message  string   `json:"message"`
}

func (h header) head() header { return h }

type watched interface{ head() header }

type event[T watched] struct {
	Type   watch.EventType `json:"type"`
	Object T               `json:"object"`
}

// source is a collection to watch.
type source[T watched] struct {
	what, path                   string
	fieldSelector, labelSelector string
	contentType                  string
	// events returns a function that reads the next event of a response.
	events func(io.Reader) func(*event[T]) error
}

func jsonSource[T watched](what, path string) source[T] {
	return source[T]{what: what, path: path, contentType: runtime.ContentTypeJSON, events: jsonEvents[T]}
}

func jsonEvents[T watched](body io.Reader) func(*event[T]) error {
	decoder := json.NewDecoder(body)
	return func(next *event[T]) error {
		// The field "status" of a Status is a string, which no T expects.
		if err := decoder.Decode(next); next.Type != watch.Error {
			return err
		}
		return nil
	}
}

// signingRequest is a watched CertificateSigningRequest.
type signingRequest struct {
	header
	status certificatesv1.CertificateSigningRequestStatus
}

// requestSource selects by label, which a hub cannot serve from a name index.
func requestSource(cluster string) source[signingRequest] {
	return source[signingRequest]{
		what: "certificate requests", path: requestsPath, labelSelector: clusterv1.ClusterNameLabelKey + "=" + cluster,
		contentType: runtime.ContentTypeProtobuf,
		events: func(body io.Reader) func(*event[signingRequest]) error {
			return func(next *event[signingRequest]) error { return readRequestEvent(body, next) }
		},
	}
}

func readRequestEvent(body io.Reader, next *event[signingRequest]) error {
	var size uint32
	if err := binary.Read(body, binary.BigEndian, &size); err != nil {
		return err
	}
	if size > maxFrameSize {
		return fmt.Errorf("an event of %d bytes is too large", size)
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(body, frame); err != nil {
		return err
	}
	var raw metav1.WatchEvent
	if err := raw.Unmarshal(frame); err != nil {
		return err
	}
	if next.Type = watch.EventType(raw.Type); next.Type == watch.Error {
		var status metav1.Status
		err := decodeBuiltin(raw.Object.Raw, &status)
		next.Object.header = header{Code: status.Code, Message: status.Message}
		return err
	}
	var csr certificatesv1.CertificateSigningRequest
	err := decodeBuiltin(raw.Object.Raw, &csr)
	next.Object = signingRequest{header{Metadata: metadata{Name: csr.Name, ResourceVersion: csr.ResourceVersion}}, csr.Status}
	return err
}

// watcher follows a source over one connection.
type watcher[T watched] struct {
	source[T]
	cluster *cluster
	conn    *connection
	// handle, if set, is given every change. Its error ends the watch.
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

func (w *watcher[T]) query(streamingList bool) string {
	query := url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"},
		"timeoutSeconds": {strconv.Itoa(watchSeconds + rand.IntN(watchSeconds))},
	}
	for key, value := range map[string]string{"fieldSelector": w.fieldSelector, "labelSelector": w.labelSelector, "resourceVersion": w.version} {
		if value != "" {
			query.Set(key, value)
		}
	}
	if streamingList {
		query.Set("sendInitialEvents", "true")
		query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	}
	return query.Encode()
}

// watch reads one response to its end. Like client-go, it does without a
// streaming list if the hub cannot serve one, as with an old etcd.
func (w *watcher[T]) watch(ctx context.Context) error {
	streamingList := w.version == ""
	err := w.read(ctx, streamingList)
	if streamingList && (apierrors.IsInvalid(err) || apierrors.IsInternalError(err)) {
		w.cluster.fleet.plainLists.Add(1)
		// A watch with no version also starts with all that exists.
		return w.read(ctx, false)
	}
	return err
}

func (w *watcher[T]) read(ctx context.Context, streamingList bool) error {
	listing := w.version == ""
	body, err := w.conn.open(ctx, request{method: http.MethodGet, path: w.path + "?" + w.query(streamingList), contentType: w.contentType})
	if err != nil {
		return w.failed(err)
	}
	defer func() { _ = body.Close() }()
	if !streamingList {
		w.markSynced()
	}

	for readEvent := w.events(body); ; {
		var next event[T]
		if err := readEvent(&next); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		head := next.Object.head()
		switch {
		case next.Type == watch.Error:
			return w.failed(&apierrors.StatusError{ErrStatus: metav1.Status{Code: head.Code, Message: head.Message}})
		case next.Type == watch.Bookmark:
			listing = false
			w.markSynced()
		case w.handle != nil:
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

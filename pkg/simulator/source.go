package simulator

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
)

const (
	clustersPath = "/apis/cluster.open-cluster-management.io/v1/managedclusters"
	requestsPath = "/apis/certificates.k8s.io/v1/certificatesigningrequests"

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

type list[T watched] struct {
	Metadata metadata `json:"metadata"`
	Items    []T      `json:"items"`
}

// source is a collection to watch.
type source[T watched] struct {
	what, path                   string
	fieldSelector, labelSelector string
	contentType                  string
	// events returns a function that reads the next event of a response.
	events     func(io.Reader) func(*event[T]) error
	decodeList func([]byte, *list[T]) error
}

func jsonSource[T watched](what, path string) source[T] {
	return source[T]{
		what: what, path: path, contentType: runtime.ContentTypeJSON, events: jsonEvents[T],
		decodeList: func(data []byte, into *list[T]) error { return json.Unmarshal(data, into) },
	}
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
	certificate []byte
}

func newSigningRequest(csr *certificatesv1.CertificateSigningRequest) signingRequest {
	return signingRequest{header{Metadata: metadata{Name: csr.Name, ResourceVersion: csr.ResourceVersion}}, csr.Status.Certificate}
}

// requestSource selects by label, which a hub cannot serve from a name index.
func requestSource(cluster string) source[signingRequest] {
	return source[signingRequest]{
		what: "certificate requests", path: requestsPath, labelSelector: clusterv1.ClusterNameLabelKey + "=" + cluster,
		contentType: runtime.ContentTypeProtobuf, decodeList: decodeRequestList,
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
	next.Object = newSigningRequest(&csr)
	return err
}

func decodeRequestList(data []byte, into *list[signingRequest]) error {
	var requests certificatesv1.CertificateSigningRequestList
	err := decodeBuiltin(data, &requests)
	into.Metadata.ResourceVersion = requests.ResourceVersion
	for i := range requests.Items {
		into.Items = append(into.Items, newSigningRequest(&requests.Items[i]))
	}
	return err
}

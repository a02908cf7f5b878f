package simulator

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

const (
	requestTimeout = time.Minute
	userAgent      = "controlplane-simulator"
)

// endpoint is a way to reach the hub, shared by all clusters.
type endpoint struct {
	config  *rest.Config
	url     *url.URL
	tls     *tls.Config
	observe func(time.Duration)
}

func newEndpoint(config *rest.Config, observe func(time.Duration)) (*endpoint, error) {
	address, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("read the hub's address: %w", err)
	}
	if address.Scheme != "https" {
		return nil, fmt.Errorf("the hub's address %s must be https, because clusters identify themselves by certificate", address)
	}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, fmt.Errorf("read the hub's TLS settings: %w", err)
	}
	config = rest.CopyConfig(config)
	config.UserAgent = userAgent
	return &endpoint{config: config, url: address, tls: cmp.Or(tlsConfig, &tls.Config{}), observe: observe}, nil
}

// connection is one cluster's HTTP/2 connection. It never dials again.
type connection struct {
	io.Closer
	transport http.RoundTripper
	base      string
	observe   func(time.Duration)
}

// dial connects with the certificate, or else with the endpoint's credential.
func (e *endpoint) dial(ctx context.Context, certificate *tls.Certificate) (*connection, error) {
	transport := &http.Transport{
		TLSClientConfig: e.tls.Clone(),
		Proxy:           e.config.Proxy,
		Protocols:       &http.Protocols{},
		// Client-go's health check, which a hub has to answer.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second, PingTimeout: 15 * time.Second},
	}
	transport.Protocols.SetHTTP2(true)
	if transport.Proxy == nil {
		transport.Proxy = http.ProxyFromEnvironment
	}
	if certificate != nil {
		transport.TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	conn, err := transport.NewClientConn(ctx, "https", net.JoinHostPort(e.url.Hostname(), cmp.Or(e.url.Port(), "443")))
	if err != nil {
		return nil, fmt.Errorf("connect to the hub: %w", err)
	}
	authenticated, err := rest.HTTPWrappersForConfig(e.config, conn)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &connection{Closer: conn, transport: authenticated, base: strings.TrimSuffix(e.url.String(), "/"), observe: e.observe}, nil
}

type request struct {
	method, path string
	// contentType is that of the body. The answer is asked for in protobuf if
	// this is protobuf, else in JSON.
	contentType string
	body        []byte
}

// open returns the body of a successful answer. A refusal is a StatusError.
func (c *connection) open(ctx context.Context, r request) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, c.base+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", runtime.ContentTypeJSON)
	if r.contentType == runtime.ContentTypeProtobuf {
		req.Header.Set("Accept", runtime.ContentTypeProtobuf)
	}
	if r.body != nil {
		req.Header.Set("Content-Type", r.contentType)
	}
	response, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<16))
	var status metav1.Status
	if decodeBuiltin(text, &status) == nil && status.Code != 0 {
		return nil, &apierrors.StatusError{ErrStatus: status}
	}
	return nil, apierrors.NewGenericServerResponse(response.StatusCode, r.method, schema.GroupResource{}, "", string(text), 0, true)
}

// do sends a single-object request and copies the answer to out.
func (c *connection) do(ctx context.Context, r request, out io.Writer) error {
	if c.observe != nil {
		defer func(began time.Time) { c.observe(time.Since(began)) }(time.Now())
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	_, err = io.Copy(out, body)
	return err
}

// getBuiltin reads an object of a built-in kind, in protobuf.
func (c *connection) getBuiltin(ctx context.Context, path string, into runtime.Object) error {
	var answer bytes.Buffer
	if err := c.do(ctx, request{method: http.MethodGet, path: path, contentType: runtime.ContentTypeProtobuf}, &answer); err != nil {
		return err
	}
	return decodeBuiltin(answer.Bytes(), into)
}

// sendBuiltin writes an object of a built-in kind, in protobuf.
func (c *connection) sendBuiltin(ctx context.Context, method, path string, object runtime.Object) error {
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if err != nil {
		return err
	}
	object.GetObjectKind().SetGroupVersionKind(kinds[0])
	body, err := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), object)
	if err != nil {
		return err
	}
	return c.do(ctx, request{method, path, runtime.ContentTypeProtobuf, body}, io.Discard)
}

func decodeBuiltin(data []byte, into runtime.Object) error {
	return runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), data, into)
}

// mergePatch changes one version of one object, as the stock agent's patches do.
type mergePatch[S any] struct {
	Metadata struct {
		UID             types.UID `json:"uid"`
		ResourceVersion string    `json:"resourceVersion"`
		Finalizers      []string  `json:"finalizers,omitzero"`
	} `json:"metadata"`
	Status *S `json:"status,omitempty"`
}

func newPatch[S any](of metadata, status *S) mergePatch[S] {
	patch := mergePatch[S]{Status: status}
	patch.Metadata.UID, patch.Metadata.ResourceVersion = of.UID, of.ResourceVersion
	return patch
}

// send reports whether the patch went in. It is no error if the object has
// changed or gone meanwhile, because the event for that is on its way.
func (p mergePatch[S]) send(ctx context.Context, conn *connection, path string) (bool, error) {
	body, err := json.Marshal(p)
	if err != nil {
		return false, err
	}
	err = conn.do(ctx, request{http.MethodPatch, path, string(types.MergePatchType), body}, io.Discard)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

package apiserver

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
)

// handlerTransport is a RoundTripper that calls a handler in this process,
// with no socket, TLS or HTTP framing.
type handlerTransport struct {
	handler atomic.Pointer[http.Handler]
	// closing parks new watches until their callers give up.
	closing atomic.Bool
}

func newHandlerTransport(handler http.Handler) *handlerTransport {
	transport := &handlerTransport{}
	transport.handler.Store(&handler)
	return transport
}

func (t *handlerTransport) RoundTrip(outgoing *http.Request) (*http.Response, error) {
	handler := t.handler.Load()
	if handler == nil {
		return nil, errors.New("the API server has not started")
	}
	caller := outgoing.Context()
	watch := outgoing.Method == http.MethodGet && outgoing.URL.Query().Get("watch") == "true"
	if watch && t.closing.Load() {
		<-caller.Done()
	}
	if err := caller.Err(); err != nil {
		return nil, err
	}

	// The caller may itself be serving a request, whose user and audit record
	// are in its context, so the handler gets a new one.
	ctx, cancel := context.WithCancel(context.Background())
	request := outgoing.Clone(ctx)
	request.RemoteAddr, request.RequestURI = "127.0.0.1:0", request.URL.RequestURI()
	if request.Body == nil {
		request.Body = http.NoBody
	}
	var aborted atomic.Bool
	serve := func(w http.ResponseWriter) {
		defer cancel()
		defer func() {
			_ = request.Body.Close()
			// As under net/http, a panic ends its request and not the process. The server's filters log it.
			aborted.Store(recover() != nil)
		}()
		(*handler).ServeHTTP(w, request)
	}

	var body io.ReadCloser
	var w *responseWriter
	answered := ctx.Done()
	if watch {
		reader, writer := io.Pipe()
		body, w = watchBody{reader, cancel}, newResponseWriter(writer)
		release := context.AfterFunc(caller, cancel)
		context.AfterFunc(ctx, func() {
			release()
			_ = writer.Close()
		})
		answered = w.started
	} else {
		// It runs to its end even if the caller gives up: the server logs a cancelled write as a fault.
		var buffer bytes.Buffer
		body, w = io.NopCloser(&buffer), newResponseWriter(&buffer)
	}
	go serve(w)
	select {
	case <-answered:
	case <-ctx.Done():
	case <-caller.Done():
	}
	if err := caller.Err(); err != nil {
		return nil, err
	}
	if aborted.Load() {
		return nil, errors.New("the API server aborted the request")
	}
	return w.response(outgoing, body), nil
}

type watchBody struct {
	*io.PipeReader
	cancel context.CancelFunc
}

func (b watchBody) Close() error {
	b.cancel()
	return b.PipeReader.Close()
}

type responseWriter struct {
	body    io.Writer
	header  http.Header
	start   sync.Once
	started chan struct{}
	status  int
	sent    http.Header
}

func newResponseWriter(body io.Writer) *responseWriter {
	return &responseWriter{body: body, header: http.Header{}, started: make(chan struct{})}
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(status int) {
	w.start.Do(func() {
		w.status, w.sent = status, w.header.Clone()
		close(w.started)
	})
}

func (w *responseWriter) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.body.Write(data)
}

func (w *responseWriter) Flush() { w.WriteHeader(http.StatusOK) }

// CloseNotify never fires. Kubernetes' filters keep Flush only on a writer that has both.
func (*responseWriter) CloseNotify() <-chan bool { return nil }

func (w *responseWriter) response(request *http.Request, body io.ReadCloser) *http.Response {
	w.WriteHeader(http.StatusOK)
	return &http.Response{
		StatusCode: w.status, Status: http.StatusText(w.status), Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: w.sent, Body: body, ContentLength: -1, Request: request,
	}
}

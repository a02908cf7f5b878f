package apiserver

import (
	"net/http"
	"testing"
)

func TestLoopbackOutlivesAHandlerThatPanics(t *testing.T) {
	for _, reason := range []any{"a fault", http.ErrAbortHandler} {
		for _, address := range []string{"https://hub.invalid/api", "https://hub.invalid/api?watch=true"} {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
			if err != nil {
				t.Fatal(err)
			}
			transport := newHandlerTransport(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(reason) }))
			if response, err := transport.RoundTrip(request); err == nil {
				t.Errorf("%s answered %d after a panic with %v", address, response.StatusCode, reason)
			}
		}
	}
}

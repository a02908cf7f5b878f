package simulator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

func objectEvent(change watch.EventType, version string) string {
	return fmt.Sprintf(`{"type":%q,"object":{"metadata":{"resourceVersion":%q}}}`, change, version)
}

func failure(code int, reason string) string {
	return fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d,"reason":%q}`, code, reason)
}

// A real hub cannot be made to cut a list short or to expire a version on demand.
func TestWatchGoesOnFromTheRightPlace(t *testing.T) {
	steps := []struct {
		asked  string
		code   int
		answer string
	}{
		{"list", http.StatusOK, objectEvent(watch.Added, "5")}, // cut before its end
		{"list", http.StatusOK, objectEvent(watch.Added, "5") + objectEvent(watch.Bookmark, "7") + objectEvent(watch.Modified, "8")},
		{"from 8", http.StatusTooManyRequests, failure(429, "TooManyRequests")},
		{"from 8", http.StatusOK, `{"type":"ERROR","object":` + failure(410, "Expired") + `}`},
		{"list", http.StatusUnprocessableEntity, failure(422, "Invalid")}, // a hub with no streaming lists
		{"plain list", http.StatusOK, `{"metadata":{"resourceVersion":"11"},"items":[{"metadata":{"resourceVersion":"10"}}]}`},
		{"from 11", http.StatusGone, failure(410, "Expired")},
		{"list", http.StatusOK, `{"type":"ERROR","object":` + failure(500, "InternalError") + `}`}, // one with an old etcd
		{"plain list", http.StatusOK, `{"metadata":{"resourceVersion":"12"}}`},
		{"from 12", http.StatusOK, objectEvent(watch.Deleted, "13")},
	}
	asked := make(chan string, len(steps))
	hub := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		step := steps[len(asked)]
		if query := r.URL.Query(); query.Get("sendInitialEvents") == "true" {
			asked <- "list" + query.Get("resourceVersion")
		} else if !query.Has("watch") {
			asked <- "plain list"
		} else {
			asked <- "from " + query.Get("resourceVersion")
		}
		w.WriteHeader(step.code)
		_, _ = fmt.Fprint(w, step.answer)
	}))
	hub.EnableHTTP2 = true
	hub.StartTLS()
	defer hub.Close()

	endpoint, err := newEndpoint(&rest.Config{Host: hub.URL, Insecure: true}, nil)
	if err != nil {
		t.Fatal(err)
	}
	conn, err := endpoint.dial(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()

	var seen []string
	w := watcher[work]{
		source: jsonSource[work]("works", "/works"), cluster: &cluster{fleet: &Fleet{}}, conn: conn,
		synced: func() { seen = append(seen, "synced") },
		handle: func(_ context.Context, change watch.EventType, w *work) error {
			if seen = append(seen, w.Metadata.ResourceVersion); change == watch.Deleted {
				return errRemoved
			}
			return nil
		},
	}
	if err := w.run(t.Context()); !errors.Is(err, errRemoved) {
		t.Fatalf("the watch ended with %v", err)
	}
	if diff := cmp.Diff([]string{"5", "5", "synced", "8", "10", "13"}, seen); diff != "" {
		t.Error(diff)
	}
	for i, step := range steps {
		if got := <-asked; got != step.asked {
			t.Errorf("request %d was %q, want %q", i, got, step.asked)
		}
	}
}

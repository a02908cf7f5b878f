package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// refreshInterval bounds the wait for a change: some states follow from the
	// time alone, and events are not watched.
	refreshInterval = 5 * time.Second
	actionTimeout   = time.Minute
	maxActionBytes  = 4 << 10
	pageSize        = 50
)

// view is the answer for any page.
type view[T any] struct {
	Version uint64 `json:"version"`
	Hub     string `json:"hub"`
	Outage  string `json:"outage,omitempty"`
	// Refused names the kinds that the user may not read.
	Refused []string `json:"refused,omitempty"`
	// Joins counts the requests that wait for an answer.
	Joins int    `json:"joins"`
	Data  *T     `json:"data,omitempty"`
	Error string `json:"error,omitempty"`
}

// page serves what read returns. A request that names the version which it has
// waits for the next one; that is what makes the page live.
func page[T any](s *server, read func(*http.Request, snapshot) (*T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		known, _ := strconv.ParseUint(r.FormValue("after"), 10, 64) // no version is 0
		waiting, cancel := context.WithTimeout(r.Context(), refreshInterval)
		defer cancel()
		now := s.mirror.next(waiting, known)
		if r.Context().Err() != nil {
			return
		}
		reading, cancel := context.WithTimeout(r.Context(), probeTimeout)
		defer cancel()
		v := view[T]{Version: now.version, Hub: s.mirror.config.Host, Outage: now.outage, Refused: now.copy.refused()}
		joins, err := readJoins(reading, now.copy)
		if err == nil {
			v.Joins = joins.Waiting
			v.Data, err = read(r.WithContext(reading), now)
		}
		if err != nil {
			v.Error = err.Error()
		}
		writeJSON(w, http.StatusOK, v)
	})
}

// choice is the body of an action.
type choice struct {
	Request  string `json:"request"`
	Replace  bool   `json:"replace"`
	Revision int    `json:"revision"`
}

// outcome is the answer to an action, or to a request that was turned away.
type outcome struct {
	Message string `json:"message,omitempty"`
	Error   string `json:"error,omitempty"`
}

// action serves a change. It goes to the hub itself, never through the copy.
func action(act func(context.Context, client.ObjectKey, choice) (string, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var chosen choice
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxActionBytes))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&chosen); err != nil {
			writeJSON(w, http.StatusBadRequest, outcome{Error: fmt.Sprintf("The body must be a JSON object of up to %d bytes: %v", maxActionBytes, err)})
			return
		}
		// Closing the tab must not leave an action half done.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), actionTimeout)
		defer cancel()
		message, err := act(ctx, keyOf(r), chosen)
		if err == nil {
			writeJSON(w, http.StatusOK, outcome{Message: message})
			return
		}
		code := http.StatusConflict
		if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsForbidden(status) {
			code = http.StatusForbidden
		}
		writeJSON(w, code, outcome{Error: err.Error()})
	})
}

func keyOf(r *http.Request) client.ObjectKey {
	return client.ObjectKey{Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
}

func writeJSON[T any](w http.ResponseWriter, code int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // fails only if the browser has left
}

// rows is one page of a table.
type rows[T any] struct {
	Items []T `json:"items"`
	// Page counts from 1.
	Page  int `json:"page"`
	Pages int `json:"pages"`
	Total int `json:"total"`
}

// paged returns the page that the request asks for, or the nearest one.
func paged[T any](r *http.Request, all []T) rows[T] {
	pages := max(1, (len(all)+pageSize-1)/pageSize)
	number, _ := strconv.Atoi(r.FormValue("page")) // no page is the first
	number = min(max(number, 1), pages)
	items := append([]T{}, all[(number-1)*pageSize:min(number*pageSize, len(all))]...)
	return rows[T]{Items: items, Page: number, Pages: pages, Total: len(all)}
}

// tiles is a group of clusters on a map. States is parallel to Names.
type tiles struct {
	Title  string   `json:"title"`
	Names  []string `json:"names"`
	States []string `json:"states"`
}

func (t *tiles) add(name, state string) {
	t.Names, t.States = append(t.Names, name), append(t.States, state)
}

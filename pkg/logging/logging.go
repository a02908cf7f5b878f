// Package logging sets up the process's log: the product's own messages, and
// of the libraries' only the errors, unless more is asked for.
package logging

import (
	"context"
	"flag"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// maxLibraryVerbosity stops short of the levels at which client-go prints
// request bodies, and with them Secrets.
const maxLibraryVerbosity = 6

// Setup returns the logger for the product's own messages and routes klog and
// controller-runtime to the same output. Those two are process-wide, so only a
// command calls this. Verbosity 1 adds the libraries' progress, and each level
// above it one klog level.
func Setup(out io.Writer, verbosity int) *slog.Logger {
	level := min(verbosity-1, maxLibraryVerbosity)
	handler := slog.NewTextHandler(out, &slog.HandlerOptions{Level: slog.Level(-verbosity), ReplaceAttr: shortTime})

	least := slog.Level(-level)
	if verbosity < 1 {
		least = slog.LevelError
	}
	libraries := logr.FromSlogHandler(libraryHandler{Handler: handler, least: least})

	flags := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(flags)
	_ = flags.Set("v", strconv.Itoa(max(level, 0))) // any integer is valid
	klog.SetLoggerWithOptions(libraries, klog.ContextualLogger(true))
	ctrllog.SetLogger(libraries)
	return slog.New(handler)
}

func shortTime(groups []string, attr slog.Attr) slog.Attr {
	if len(groups) == 0 && attr.Key == slog.TimeKey && attr.Value.Kind() == slog.KindTime {
		return slog.String(slog.TimeKey, attr.Value.Time().Format(time.RFC3339))
	}
	return attr
}

// libraryHandler drops what is below its level, and errors that report no fault.
type libraryHandler struct {
	slog.Handler
	least slog.Level
}

func (h libraryHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.least }

func (h libraryHandler) Handle(ctx context.Context, record slog.Record) error {
	if record.Level < h.least || harmless(record) {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

func (h libraryHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return libraryHandler{Handler: h.Handler.WithAttrs(attrs), least: h.least}
}

func (h libraryHandler) WithGroup(name string) slog.Handler {
	return libraryHandler{Handler: h.Handler.WithGroup(name), least: h.least}
}

func harmless(record slog.Record) bool {
	for _, text := range []string{
		"The manifest file is empty", // a metrics allow-list that nobody set
		"Unable to sync caches",      // a controller that was stopped while starting
		"Post-timeout activity",      // a client that went away in mid-request
	} {
		if strings.Contains(record.Message, text) {
			return true
		}
	}
	// A caller that has gone away; the libraries flatten these errors into text.
	departures := []string{
		"timed out waiting for dependency graph builder sync", // a stop just after the start; a real cause is logged by its informer
		context.Canceled.Error(), http.ErrHandlerTimeout.Error(), io.ErrClosedPipe.Error(), "client disconnected", "http2: stream closed",
	}
	departed := false
	record.Attrs(func(attr slog.Attr) bool {
		if err, ok := attr.Value.Any().(error); ok {
			departed = slices.ContainsFunc(departures, func(text string) bool { return strings.Contains(err.Error(), text) })
		}
		// Or a cluster has, in mid-reply; its caller sees that.
		if attr.Key == "URI" && record.Message == "Timeout or abort while handling" {
			departed = strings.HasPrefix(attr.Value.String(), "/clusters/")
		}
		return !departed
	})
	return departed
}

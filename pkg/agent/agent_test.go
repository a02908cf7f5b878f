package agent

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/registration"
)

func TestAnEmbeddedAgentLeavesNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	closed := httptest.NewTLSServer(nil)
	closed.Close()
	config := Config{
		Spoke: &rest.Config{Host: closed.URL}, Log: slog.New(slog.DiscardHandler),
		Registration: registration.Options{ClusterName: "edge", Bootstrap: registration.Bootstrap{
			HubURL: closed.URL, CAHash: "sha256:" + strings.Repeat("0", 64), Token: "malformed",
		}},
	}
	release, err := Storage{Dir: t.TempDir()}.Open(&config)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = release() }()
	embedded, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- embedded.Run(ctx) }()
	err = wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		return strings.Contains(embedded.Ready().Error(), "token is malformed"), nil
	})
	cancel()
	if stopped := <-result; err != nil || stopped != nil {
		t.Errorf("the agent reported %q and stopped with %v", embedded.Ready(), stopped)
	}
}

func TestThrottleIsSharedByAllClients(t *testing.T) {
	var served atomic.Int32
	spoke := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served.Add(1) }))
	defer spoke.Close()
	config := &rest.Config{Host: spoke.URL, Timeout: time.Minute}
	Throttle(config, 0.0001, 2)
	for range 5 {
		client, err := rest.HTTPClientFor(spokeConfig(config))
		if err != nil {
			t.Fatal(err)
		}
		if response, err := client.Get(spoke.URL); err == nil {
			_ = response.Body.Close()
		}
	}
	if served.Load() != 2 {
		t.Errorf("a burst of 2 let %d requests through", served.Load())
	}
}

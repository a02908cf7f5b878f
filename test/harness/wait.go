package harness

import (
	"testing"
	"time"
)

const (
	// Timeout limits every wait and command. It allows for a loaded machine:
	// tests check outcomes, and benchmarks measure time.
	Timeout = 3 * time.Minute
	// BuildTimeout allows for compiling with an empty cache.
	BuildTimeout = 45 * time.Minute

	longestPause = 400 * time.Millisecond
)

// Eventually calls check until it returns nil, and fails the test with the last
// error after Timeout.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	EventuallyWithin(t, Timeout, what, check)
}

// EventuallyWithin is Eventually with a limit of its own.
func EventuallyWithin(t testing.TB, limit time.Duration, what string, check func() error) {
	t.Helper()
	start := time.Now()
	for {
		err := check()
		if err == nil {
			return
		}
		waited := time.Since(start)
		if waited > limit {
			t.Fatalf("waited %s for %s: %v", limit, what, err)
		}
		time.Sleep(min(5*time.Millisecond+waited/10, longestPause))
	}
}

// Consistently fails the test if check returns an error during the period.
func Consistently(t testing.TB, period time.Duration, what string, check func() error) {
	t.Helper()
	for end := time.Now().Add(period); ; time.Sleep(min(period/10, longestPause)) {
		if err := check(); err != nil {
			t.Fatalf("expected %s: %v", what, err)
		}
		if time.Now().After(end) {
			return
		}
	}
}

package enroll

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestIsLocalAddress(t *testing.T) {
	for address, local := range map[string]bool{
		"https://127.0.0.1:9443": true, "https://[::1]:9443": true, "https://localhost": true, "https://hub.ns.svc:443": true,
		"https://hub.example.com:9443": false, "https://203.0.113.7:9443": false,
	} {
		if IsLocalAddress(address) != local {
			t.Errorf("%s: want %t", address, local)
		}
	}
}

func TestAwaitReportsEachLastingCauseOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var reports []string
		start := time.Now()
		err := await(ctx, func(report string) { reports = append(reports, report) }, func() (string, error) {
			switch waited := time.Since(start); {
			case ctx.Err() != nil:
				return "", ctx.Err()
			case waited < 100*time.Millisecond:
				return "a moment", nil
			case waited < 5*time.Second:
				return "add-ons", nil
			default:
				return "works", nil
			}
		})
		if !errors.Is(err, errTimedOut) || !strings.HasSuffix(err.Error(), "waiting for works") {
			t.Errorf("ended with %v", err)
		}
		if got := strings.Join(reports, "; "); got != "Waiting for add-ons; Waiting for works" {
			t.Errorf("reported %q", got)
		}
	})
}

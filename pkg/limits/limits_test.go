package limits

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func TestAgentRateIsPerClusterAndForgetsIdleOnes(t *testing.T) {
	limit, now := NewAgentRate(5), time.Now()
	admitted := func(cluster string, at time.Time) (count int) {
		for range 1000 {
			if limit.allow(cluster, at) {
				count++
			}
		}
		return count
	}
	if burst, other, later := admitted("a", now), admitted("b", now), admitted("a", now.Add(2*time.Second)); burst != 50 || other != 50 || later != 10 {
		t.Fatalf("admitted %d at once, %d of another cluster, and %d two seconds later", burst, other, later)
	}
	if limit.allow("c", now.Add(time.Hour)); len(limit.buckets) != 1 {
		t.Fatalf("%d buckets are left", len(limit.buckets))
	}
}

func FuzzTooDeepAgreesWithADecoder(f *testing.F) {
	for _, core := range []string{`1`, `[]`, `"[\"[\\"`, `{"\\":[]}`} {
		f.Add(core, uint8(MaxNesting))
	}
	f.Fuzz(func(t *testing.T, core string, around uint8) {
		document := []byte(strings.Repeat("[", int(around)) + core + strings.Repeat("]", int(around)))
		if !json.Valid(document) {
			return
		}
		depth, deepest := 0, 0
		decoder := json.NewDecoder(bytes.NewReader(document))
		decoder.UseNumber()
		for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
			switch token {
			case json.Delim('['), json.Delim('{'):
				depth++
			case json.Delim(']'), json.Delim('}'):
				depth--
			}
			deepest = max(deepest, depth)
		}
		if got := TooDeep(document); got != (deepest > MaxNesting) {
			t.Fatalf("depth %d, too deep: %t", deepest, got)
		}
	})
}

// Package limits keeps one agent, token or manifest from using up what the fleet shares.
package limits

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// DefaultAgentRate is in requests a second. An idle agent sends one a
	// minute, and about three for each new work.
	DefaultAgentRate = 200
	// burstSeconds of the rate may be used at once.
	burstSeconds = 10
	sweepPeriod  = time.Minute
)

// AgentRate limits the requests of each cluster's agent.
type AgentRate struct {
	perSecond int

	mu      sync.Mutex
	buckets map[string]*rate.Limiter
	swept   time.Time
}

// NewAgentRate returns a limit of perSecond requests for each agent.
func NewAgentRate(perSecond int) *AgentRate {
	return &AgentRate{perSecond: perSecond, buckets: map[string]*rate.Limiter{}}
}

// Admit counts a request, or refuses it with an error that clients retry.
func (a *AgentRate) Admit(cluster string) error {
	if a.allow(cluster, time.Now()) {
		return nil
	}
	return apierrors.NewTooManyRequests(fmt.Sprintf("the agent of %s sends more than %d requests a second: if that is no fault, raise --agent-request-rate on the hub", cluster, a.perSecond), 1)
}

func (a *AgentRate) allow(cluster string, now time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if now.Sub(a.swept) > sweepPeriod {
		// A full bucket says no more than a missing one.
		maps.DeleteFunc(a.buckets, func(_ string, bucket *rate.Limiter) bool { return bucket.TokensAt(now) >= float64(bucket.Burst()) })
		a.swept = now
	}
	bucket := a.buckets[cluster]
	if bucket == nil {
		bucket = rate.NewLimiter(rate.Limit(a.perSecond), a.perSecond*burstSeconds)
		a.buckets[cluster] = bucket
	}
	return bucket.AllowN(now, 1)
}

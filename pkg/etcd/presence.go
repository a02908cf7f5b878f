package etcd

import (
	"context"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	presenceSeconds = 15
	presenceRetry   = time.Second
)

// Announce keeps a key in the database until ctx ends, or for a few seconds after
// this process dies. Holding it writes nothing.
func (s *Store) Announce(ctx context.Context, key, value string) {
	for ctx.Err() == nil {
		s.hold(ctx, key, value)
		select {
		case <-time.After(presenceRetry):
		case <-ctx.Done():
		}
	}
}

// hold returns when ctx ends or the key is lost. The readiness check reports a failing etcd.
func (s *Store) hold(ctx context.Context, key, value string) {
	lease, err := s.Client.Grant(ctx, presenceSeconds)
	if err != nil {
		return
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), presenceRetry)
		defer cancel()
		_, _ = s.Client.Revoke(ctx, lease.ID) // it expires otherwise
	}()
	if _, err := s.Client.Put(ctx, key, value, clientv3.WithLease(lease.ID)); err != nil {
		return
	}
	renewals, err := s.Client.KeepAlive(ctx, lease.ID)
	for open := err == nil; open; {
		_, open = <-renewals
	}
}

// Announced returns the values announced under a prefix, by the rest of their keys.
func (s *Store) Announced(ctx context.Context, prefix string) (map[string]string, error) {
	response, err := s.Client.KV.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("read from etcd: %w", err)
	}
	values := map[string]string{}
	for _, pair := range response.Kvs {
		// A copy that a restore brought back has no lease, and nobody behind it.
		if pair.Lease != 0 {
			values[strings.TrimPrefix(string(pair.Key), prefix)] = string(pair.Value)
		}
	}
	return values, nil
}

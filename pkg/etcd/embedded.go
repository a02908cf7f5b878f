package etcd

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/wal"
)

// etcd preallocates two WAL segments, 128 MB by default, and offers only this
// process-wide setting.
var shrinkWAL = sync.OnceFunc(func() { wal.SegmentSizeBytes = 16 << 20 })

// StartEmbedded runs a single member on dir and waits until it accepts writes.
// It opens no socket: the client calls the server directly.
func StartEmbedded(ctx context.Context, dir string) (*Store, error) {
	shrinkWAL()
	config := embed.NewConfig()
	config.Dir = dir
	config.ListenPeerUrls, config.ListenClientUrls = nil, nil
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(newLogger(ctx))
	// A lone member waits one election timeout at start, and has no peer to
	// mistake a short one for a failure.
	config.TickMs, config.ElectionMs = 10, 50
	// Raft entries stay in memory until the next snapshot, for followers that do not exist.
	config.SnapshotCount, config.SnapshotCatchUpEntries = 2000, 100

	member, err := embed.StartEtcd(config)
	if err != nil {
		return nil, fmt.Errorf("start etcd in %s: %w", dir, err)
	}
	select {
	case <-member.Server.ReadyNotify():
	case <-member.Server.StopNotify():
		member.Close()
		return nil, errors.New("etcd stopped while starting; its reason is in the log above")
	case <-ctx.Done():
		member.Close()
		return nil, ctx.Err()
	}

	client := &kubernetes.Client{Client: v3client.New(member.Server)}
	client.Kubernetes = client
	return &Store{
		Client:  client,
		Stopped: member.Server.StopNotify(),
		close: func() {
			_ = client.Close() // reports only that its own context ended
			member.Close()
		},
	}, nil
}

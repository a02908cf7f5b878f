// Package etcd gives the hub its database: a member embedded in the process,
// or a connection to an external cluster.
package etcd

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"google.golang.org/grpc/metadata"
)

// txnSize stays well below etcd's default limit of 128 operations.
const txnSize = 50

// Store is an open database.
type Store struct {
	// Client is shared by every user in the process.
	Client *kubernetes.Client
	// Stopped is closed when an embedded member ends, asked to or not.
	Stopped <-chan struct{}
	// Space is nil for an external cluster, whose room is its operator's concern.
	Space *Space

	close   func()
	streams atomic.Int64
}

// Close releases the database. Nothing may use Client afterwards.
func (s *Store) Close() { s.close() }

// Record is a key whose value is computed only if it has to be written.
type Record struct {
	Key   string
	Value func() ([]byte, error)
}

// CreateMissing writes the records that do not exist yet. Of several replicas
// that race for a key, the first wins.
func (s *Store) CreateMissing(ctx context.Context, records ...Record) error {
	for batch := range slices.Chunk(records, txnSize) {
		reads := make([]clientv3.Op, len(batch))
		for i, record := range batch {
			reads[i] = clientv3.OpGet(record.Key, clientv3.WithCountOnly())
		}
		found, err := s.Client.Txn(ctx).Then(reads...).Commit()
		if err != nil {
			return fmt.Errorf("read from etcd: %w", err)
		}
		var writes []clientv3.Op
		for i, record := range batch {
			if found.Responses[i].GetResponseRange().Count > 0 {
				continue
			}
			value, err := record.Value()
			if err != nil {
				return fmt.Errorf("prepare %s: %w", record.Key, err)
			}
			absent := clientv3.Compare(clientv3.CreateRevision(record.Key), "=", 0)
			put := clientv3.OpPut(record.Key, string(value))
			writes = append(writes, clientv3.OpTxn([]clientv3.Cmp{absent}, []clientv3.Op{put}, nil))
		}
		if len(writes) == 0 {
			continue
		}
		if _, err := s.Client.Txn(ctx).Then(writes...).Commit(); err != nil {
			return fmt.Errorf("write to etcd: %w", err)
		}
	}
	return nil
}

// WithOwnStream returns a client whose watches have a stream of their own. etcd
// reports progress on a stream only when every watch on it has seen a write
// since it began, so on a shared one a quiet resource stalls the others' reads.
func (s *Store) WithOwnStream() *kubernetes.Client {
	shared := s.Client.Client
	client := &kubernetes.Client{Client: clientv3.NewCtxClient(shared.Ctx())}
	client.KV, client.Lease, client.Maintenance = shared.KV, shared.Lease, shared.Maintenance
	client.Watcher, client.Kubernetes = ownStream{shared.Watcher, strconv.FormatInt(s.streams.Add(1), 10)}, client
	return client
}

// ownStream relies on the client keeping one stream per set of gRPC metadata.
type ownStream struct {
	clientv3.Watcher
	id string
}

func (s ownStream) context(ctx context.Context) context.Context {
	return clientv3.WithRequireLeader(metadata.NewOutgoingContext(ctx, metadata.Pairs("stream", s.id)))
}

func (s ownStream) Watch(ctx context.Context, key string, opts ...clientv3.OpOption) clientv3.WatchChan {
	return s.Watcher.Watch(s.context(ctx), key, opts...)
}

func (s ownStream) RequestProgress(ctx context.Context) error {
	return s.Watcher.RequestProgress(s.context(ctx))
}

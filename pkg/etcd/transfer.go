package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
)

const (
	// pageBytes is what one read or write aims at, below etcd's limit of 1.5 MiB.
	pageBytes        = 1 << 20
	minPage, maxPage = 16, 256
)

// Dump visits, in order, the keys under prefix as they were at one revision,
// with the prefix cut off. Keys that expire, which are events, are left out.
func (s *Store) Dump(ctx context.Context, prefix string, visit func(key string, value []byte) error) error {
	if s.Space != nil {
		s.Space.dumps.Add(1)
		defer s.Space.dumps.Add(-1)
	}
	from, end := prefix+"/", clientv3.GetPrefixRangeEnd(prefix+"/")
	for revision, limit := int64(0), minPage; ; {
		page, err := s.Client.KV.Get(ctx, from, clientv3.WithRange(end), clientv3.WithRev(revision), clientv3.WithLimit(int64(limit)))
		if err != nil {
			return fmt.Errorf("read from etcd: %w", err)
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
		size := 1
		for _, record := range page.Kvs {
			from, size = string(record.Key)+"\x00", size+len(record.Value)
			if record.Lease != 0 {
				continue
			}
			if err := visit(string(record.Key[len(prefix):]), record.Value); err != nil {
				return err
			}
		}
		if !page.More {
			return nil
		}
		limit = min(max(4*pageBytes*limit/size, minPage), 2*limit, maxPage)
	}
}

// Load writes under prefix what records visits, in as few transactions as fit.
func (s *Store) Load(ctx context.Context, prefix string, records func(visit func(key string, value []byte) error) error) error {
	var batch []clientv3.Op
	size := 0
	flush := func() error {
		_, err := s.Client.Txn(ctx).Then(batch...).Commit()
		if batch, size = nil, 0; err != nil {
			return fmt.Errorf("write to etcd: %w", err)
		}
		return nil
	}
	err := records(func(key string, value []byte) error {
		if len(batch) == txnSize || size+len(value) > pageBytes {
			if err := flush(); err != nil {
				return err
			}
		}
		batch, size = append(batch, clientv3.OpPut(prefix+key, string(value))), size+len(key)+len(value)
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

// StartAhead starts a new member in dir whose revisions lie beyond those of any
// earlier one, with all before them compacted, so that every watcher lists
// again. The clock in microseconds is ahead of a hub that was restored before, too.
func StartAhead(ctx context.Context, dir string) (*Store, error) {
	store, err := StartEmbedded(ctx, Embedded{Dir: dir})
	if err != nil {
		return nil, err
	}
	store.Close()
	file := backend.NewDefaultBackend(zap.NewNop(), datadir.ToBackendFileName(dir))
	revision := time.Now().UnixMicro()
	mvcc.SetScheduledCompact(file.BatchTx(), revision)
	mvcc.SetFinishedCompact(file.BatchTx(), revision)
	if err := file.Close(); err != nil {
		return nil, err
	}
	return StartEmbedded(ctx, Embedded{Dir: dir, Used: true})
}

// Read returns the value of a key, which must exist, and the revision of its last change.
func (s *Store) Read(ctx context.Context, key string) (value []byte, revision int64, err error) {
	response, err := s.Client.KV.Get(ctx, key)
	if err != nil {
		return nil, 0, fmt.Errorf("read from etcd: %w", err)
	}
	if len(response.Kvs) == 0 {
		return nil, 0, fmt.Errorf("%s: %w", key, ErrNotFound)
	}
	return response.Kvs[0].Value, response.Kvs[0].ModRevision, nil
}

// ErrNotFound is what Read returns for a missing key.
var ErrNotFound = errors.New("no such key in etcd")

// Replace writes a key unless it has changed since revision; 0 means that it must not exist.
func (s *Store) Replace(ctx context.Context, key string, revision int64, value []byte) error {
	response, err := s.Client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(clientv3.OpPut(key, string(value))).Commit()
	if err != nil {
		return fmt.Errorf("write to etcd: %w", err)
	}
	if !response.Succeeded {
		return fmt.Errorf("somebody else changed %s meanwhile: try again", key)
	}
	return nil
}

// Revision returns the database's current revision.
func (s *Store) Revision(ctx context.Context) (int64, error) {
	response, err := s.Client.KV.Get(ctx, markKey, clientv3.WithCountOnly())
	if err != nil {
		return 0, fmt.Errorf("read from etcd: %w", err)
	}
	return response.Header.Revision, nil
}

// Count returns how many keys there are under prefix.
func (s *Store) Count(ctx context.Context, prefix string) (int64, error) {
	response, err := s.Client.KV.Get(ctx, prefix+"/", clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return 0, fmt.Errorf("read from etcd: %w", err)
	}
	return response.Count, nil
}

// Clear deletes every key under prefix but one.
func (s *Store) Clear(ctx context.Context, prefix, except string) error {
	_, err := s.Client.Txn(ctx).Then(
		clientv3.OpDelete(prefix+"/", clientv3.WithRange(except)),
		clientv3.OpDelete(except+"\x00", clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix+"/"))),
	).Commit()
	return err
}

// Follow calls changed for each change of key, and whenever it may have missed
// one, until ctx ends.
func (s *Store) Follow(ctx context.Context, key string, changed func()) {
	client := s.WithOwnStream()
	for ctx.Err() == nil {
		watching, stop := context.WithCancel(ctx)
		events := client.Watch(watching, key, clientv3.WithCreatedNotify())
		for event := range events {
			if !event.IsProgressNotify() || event.Created {
				changed()
			}
		}
		stop()
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

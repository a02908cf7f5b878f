package etcd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
)

const (
	walSegment = 16 << 20
	// unfinishedFile marks a member that has never accepted a write. etcd does not
	// survive a crash at every point of its first start, so such a one is made anew.
	unfinishedFile = "unfinished"
)

// etcd preallocates two WAL segments, 128 MB by default, and offers only this
// process-wide setting.
var shrinkWAL = sync.OnceFunc(func() { wal.SegmentSizeBytes = walSegment })

// Embedded describes a member inside this process.
type Embedded struct {
	Dir string
	// Used says that Dir has held data, so that finding none is an error.
	Used bool
	// Cure tells the user what to do about a damaged database.
	Cure func() string
}

// StartEmbedded runs a single member and waits until it accepts writes. It
// opens no socket: the client calls the server directly.
func StartEmbedded(ctx context.Context, e Embedded) (*Store, error) {
	if e.Cure == nil {
		e.Cure = func() string { return "restore a backup" }
	}
	reserve := reserve(filepath.Join(e.Dir, "reserve"))
	free := reserve.releaseIfLow()
	fresh, err := e.prepare()
	if err != nil {
		return nil, err
	}
	member, err := e.start(ctx)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case free < criticalDisk+walSegment:
		return nil, fmt.Errorf("etcd cannot start in %s (%w), and the disk is full: free %s on it", e.Dir, err, FormatSize(lowDisk))
	case fresh || errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("start etcd in %s: %w", e.Dir, err)
	default:
		return nil, e.damaged(err)
	}
	if fresh {
		member.Server.Backend().ForceCommit()
		if err := errors.Join(os.Remove(filepath.Join(e.Dir, unfinishedFile)), SyncDir(e.Dir)); err != nil {
			member.Close()
			return nil, err
		}
	}

	space := &Space{KVClient: adapter.KvServerToKvClient(v3rpc.NewKVServer(member.Server)), server: member.Server, reserve: reserve}
	client := &kubernetes.Client{Client: v3client.New(member.Server)}
	client.KV, client.Kubernetes = clientv3.NewKVFromKVClient(space, client.Client), client
	return &Store{
		Client:  client,
		Stopped: member.Server.StopNotify(),
		Space:   space,
		close: func() {
			_ = client.Close() // reports only that its own context ended
			member.Close()
		},
	}, nil
}

// prepare checks the database that is there, or makes way for a first one.
func (e Embedded) prepare() (fresh bool, err error) {
	member, marker := datadir.ToMemberDir(e.Dir), filepath.Join(e.Dir, unfinishedFile)
	if _, err := os.Stat(marker); err == nil && !e.Used {
		return true, os.RemoveAll(member)
	}
	if _, err := os.Stat(member); errors.Is(err, fs.ErrNotExist) && !e.Used {
		if err := os.MkdirAll(e.Dir, 0o700); err != nil {
			return false, err
		}
		return true, os.WriteFile(marker, nil, 0o600)
	}
	if err = inspect(e.Dir); errors.Is(err, fs.ErrPermission) {
		return false, fmt.Errorf("user %d cannot use the database (%w): give it the data directory with 'chown -R %[1]d'", os.Getuid(), err)
	} else if err != nil {
		return false, e.damaged(err)
	}
	return false, nil
}

func (e Embedded) damaged(cause error) error {
	return fmt.Errorf("the database in %s is damaged (%w), and the hub will not start on an empty one: %s", e.Dir, cause, e.Cure())
}

func (e Embedded) start(ctx context.Context) (member *embed.Etcd, err error) {
	shrinkWAL()
	config := embed.NewConfig()
	config.Dir = e.Dir
	config.ListenPeerUrls, config.ListenClientUrls = nil, nil
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(newLogger(ctx, func() string {
		if _, free := diskSpace(e.Dir); free < criticalDisk {
			return "the disk is full: free " + FormatSize(lowDisk) + " on it and start the hub again"
		}
		return "if this repeats, the database is damaged: " + e.Cure()
	}))
	// A lone member has no peer to tick for.
	config.TickMs, config.ElectionMs = 200, 1000
	// The log makes a write durable, so the database file need not follow each heartbeat.
	config.BackendBatchInterval, config.BackendBatchLimit = 5*time.Second, 200
	// Raft entries stay in memory until the next snapshot, for followers that do not exist.
	config.SnapshotCount, config.SnapshotCatchUpEntries = 2000, 100
	config.MaxWalFiles = 2
	// Space keeps the quota. etcd's own refuses even the writes that a deletion needs.
	config.QuotaBackendBytes = -1

	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("%v", reason)
		}
	}()
	return startElected(ctx, config)
}

// SyncDir makes the creation, renaming and removal of a directory's entries durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

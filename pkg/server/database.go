package server

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/multicluster-controlplane/controlplane/pkg/backup"
	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
	"github.com/multicluster-controlplane/controlplane/pkg/version"
)

// firstSnapshotDelay keeps a snapshot that is due away from the rush after a start.
const firstSnapshotDelay = 5 * time.Minute

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// hasRun relies on the CA file being written only after the database has the keys.
func hasRun(dir config.DataDir) bool { return exists(dir.CA()) }

func connectExternal(ctx context.Context, e config.Etcd) (*etcd.Store, error) {
	return etcd.Connect(ctx, etcd.External{Servers: e.Servers, CAFile: e.CAFile, CertFile: e.CertFile, KeyFile: e.KeyFile}, e.KeyPrefix()+keysPath)
}

// openDatabase starts or connects to etcd.
func openDatabase(ctx context.Context, opts Options) (*etcd.Store, error) {
	if opts.Etcd.External() {
		return connectExternal(ctx, opts.Etcd)
	}
	dir := opts.DataDir
	switch {
	case exists(dir.Etcd()):
	case exists(dir.RestoringEtcd()):
		return nil, fmt.Errorf("a restore into %s did not finish: run 'controlplane restore' again", dir)
	case hasRun(dir):
		return nil, fmt.Errorf("a hub has run on %s, but its database %s is missing: put it back, set etcd.mode to external if it was, pass a new --data-dir to start empty, or %s",
			dir, dir.Etcd(), restoreAdvice(dir))
	}
	return etcd.StartEmbedded(ctx, etcd.Embedded{Dir: dir.Etcd(), Used: hasRun(dir), Cure: func() string { return restoreAdvice(dir) }})
}

func restoreAdvice(dir config.DataDir) string {
	newest := backup.Snapshots(dir.Snapshots()).Newest()
	if newest.Path == "" {
		return fmt.Sprintf("restore a backup, as %s has no snapshot: controlplane restore FILE --data-dir %s --force", dir.Snapshots(), dir)
	}
	return fmt.Sprintf("restore the newest snapshot, of %s: controlplane restore %s --data-dir %s --force", newest.Taken.Format(time.RFC3339), newest.Path, dir)
}

// enforceLimits follows the start, whose own writes must pass even if there is no room.
func (s *server) enforceLimits() {
	if s.database.Space == nil {
		return
	}
	prefix := s.opts.Etcd.KeyPrefix()
	s.database.Space.Enforce(etcd.Limits{Quota: s.opts.DatabaseQuota, Log: s.opts.Log, Essential: func(key string) bool {
		// Certificates must go on renewing, and the API server compacting.
		return !strings.HasPrefix(key, prefix) || key == s.keys.path || strings.HasPrefix(key, prefix+"/certificatesigningrequests/")
	}})
}

// writeBackup writes an archive of the database as it is now.
func (s *server) writeBackup(ctx context.Context, out io.Writer) error {
	header := backup.Header{Created: time.Now().UTC(), Release: version.Release, Prefix: s.opts.Etcd.KeyPrefix()}
	return backup.Write(out, header, func(visit func(string, []byte) error) error {
		return s.database.Dump(ctx, header.Prefix, func(key string, value []byte) error {
			// A restore needs the file alone, so the user's own CA goes with it.
			if key == keysPath && s.keys.ownCA != nil {
				ring, err := parseKeys(value)
				if err != nil {
					return err
				}
				if value, err = encodeKeys(s.keys.effective(ring)); err != nil {
					return err
				}
			}
			return visit(key, value)
		})
	})
}

func (s *server) snapshots() backup.Snapshots { return backup.Snapshots(s.opts.DataDir.Snapshots()) }

// keepSnapshots takes one whenever the newest is too old, or snapshotDue fires.
func (s *server) keepSnapshots(ctx context.Context) {
	interval := s.opts.SnapshotInterval
	if interval < 0 {
		return
	}
	for {
		wait := min(max(interval-time.Since(s.snapshots().Newest().Taken).Abs(), firstSnapshotDelay), interval)
		select {
		case <-ctx.Done():
			return
		case <-s.snapshotDue:
		case <-time.After(wait):
		}
		var failure string
		if err := s.takeSnapshot(ctx); err != nil && ctx.Err() == nil {
			failure = err.Error()
		}
		if last := s.snapshotFailure.Swap(&failure); failure != "" && (last == nil || *last == "") {
			s.opts.Log.Error("Could not take a snapshot; trying on", "err", failure)
		}
	}
}

func (s *server) takeSnapshot(ctx context.Context) error {
	if space := s.database.Space; space != nil {
		if usage := space.Usage(ctx); !usage.RoomForCopy() {
			return fmt.Errorf("the disk has only %s free, which the database needs: free space, or lower --snapshot-retention and delete old snapshots", etcd.FormatSize(usage.DiskFree))
		}
	}
	return s.snapshots().Take(time.Now(), s.opts.SnapshotRetention, func(out io.Writer) error { return s.writeBackup(ctx, out) })
}

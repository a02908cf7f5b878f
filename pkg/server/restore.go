package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/multicluster-controlplane/controlplane/pkg/backup"
	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
)

// restoreUnfinished stands in for the keys until all else is restored, which keeps hubs off the data.
const restoreUnfinished = "restoring"

// RestoreOptions say where a backup goes: into Etcd if that is external, else into DataDir.
type RestoreOptions struct {
	DataDir config.DataDir
	Etcd    config.Etcd
	// Force lets the backup replace the database of DataDir, which is moved aside.
	Force bool
}

// Restore makes the database of a hub from a backup. It returns where it has
// moved the database that was there, if there was one.
func Restore(ctx context.Context, archive *backup.Archive, opts RestoreOptions) (movedTo string, err error) {
	prefix := opts.Etcd.KeyPrefix()
	keys, err := vet(archive, prefix)
	if err != nil {
		return "", err
	}
	if opts.Etcd.External() {
		database, err := connectExternal(ctx, opts.Etcd)
		if err != nil {
			return "", err
		}
		defer database.Close()
		return "", fill(ctx, database, prefix, archive, keys)
	}

	dir := opts.DataDir
	release, err := dir.Open()
	if err != nil {
		return "", err
	}
	defer release()
	if exists(dir.Etcd()) {
		if !opts.Force {
			return "", fmt.Errorf("%s already holds a hub's database: pass a new --data-dir, or --force to move that database aside", dir)
		}
		movedTo = dir.Etcd() + ".replaced-" + time.Now().UTC().Format("20060102-150405.000")
	}
	if err := stage(ctx, dir.RestoringEtcd(), prefix, archive, keys); err != nil {
		return "", err
	}
	if movedTo != "" {
		if err := os.Rename(dir.Etcd(), movedTo); err != nil {
			return "", err
		}
	}
	if err := os.Rename(dir.RestoringEtcd(), dir.Etcd()); err != nil {
		return movedTo, err
	}
	return movedTo, etcd.SyncDir(string(dir))
}

// vet returns the keys in an archive, if a hub can run on it under the prefix.
func vet(archive *backup.Archive, prefix string) (keys []byte, err error) {
	err = archive.Records(func(key string, value []byte) error {
		if key == keysPath {
			keys = value
		}
		// Some providers seal a value together with its whole key.
		if prefix != archive.Prefix && bytes.HasPrefix(value, []byte("k8s:enc:")) {
			return fmt.Errorf("the backup holds encrypted objects, which can be read only under the prefix that they had: restore into external etcd with etcd.prefix %s", archive.Prefix)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if _, err := parseKeys(keys); err != nil {
		return nil, fmt.Errorf("the backup has no usable keys: %w", err)
	}
	return keys, nil
}

func stage(ctx context.Context, dir, prefix string, archive *backup.Archive, keys []byte) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	database, err := etcd.StartAhead(ctx, dir)
	if err != nil {
		return err
	}
	defer database.Close()
	return fill(ctx, database, prefix, archive, keys)
}

// fill writes an archive under a prefix that is empty, or left over from a restore that failed.
func fill(ctx context.Context, database *etcd.Store, prefix string, archive *backup.Archive, keys []byte) error {
	path := prefix + keysPath
	marker, revision, err := database.Read(ctx, path)
	if err != nil && !errors.Is(err, etcd.ErrNotFound) {
		return err
	}
	count, err := database.Count(ctx, prefix)
	if err != nil {
		return err
	}
	if count > 0 && string(marker) != restoreUnfinished {
		return fmt.Errorf("etcd already holds %d keys under %s, and a restore never overwrites them: choose another etcd.prefix, or stop every hub that uses them and delete them", count, prefix)
	}
	if err := database.Replace(ctx, path, revision, []byte(restoreUnfinished)); err != nil {
		return err
	}
	if _, revision, err = database.Read(ctx, path); err != nil {
		return err
	}
	if err := database.Clear(ctx, prefix, path); err != nil {
		return err
	}
	err = database.Load(ctx, prefix, func(visit func(string, []byte) error) error {
		return archive.Records(func(key string, value []byte) error {
			if key == keysPath {
				return nil
			}
			return visit(key, value)
		})
	})
	if err != nil {
		return err
	}
	return database.Replace(ctx, path, revision, keys)
}

package etcd

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
)

// inspect reads every page of a member's database and changes nothing. etcd
// would replace a missing file with an empty one, and meets a damaged one with
// a panic that no caller can catch.
func inspect(dir string) (err error) {
	path := datadir.ToBackendFileName(dir)
	file, err := os.Stat(path)
	if err != nil {
		return err
	}
	if file.Size() == 0 {
		return fmt.Errorf("%s is empty", path)
	}
	if !wal.Exist(datadir.ToWALDir(dir)) {
		return errors.New("its write-ahead log is missing")
	}

	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("%v", reason)
		}
	}()
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	return db.View(func(tx *bolt.Tx) error {
		if tx.Size() > file.Size() {
			return fmt.Errorf("%s is cut short", path)
		}
		return tx.ForEach(func(_ []byte, bucket *bolt.Bucket) error {
			return bucket.ForEach(func(_, _ []byte) error { return nil })
		})
	})
}

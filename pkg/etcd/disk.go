package etcd

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
)

// etcd ends the process when a write finds the disk full, so writes stop before that.
const (
	// lowDisk is the free space below which the database may not grow.
	lowDisk = 64 << 20
	// criticalDisk, a little more than a log segment, is where only deletions remain.
	criticalDisk = walSegment + 4<<20
	reserveSize  = 48 << 20
)

// diskSpace returns the size of a directory's file system and what is free on
// it. A disk that does not tell counts as endless.
func diskSpace(dir string) (size, free int64) {
	var stat syscall.Statfs_t
	if syscall.Statfs(dir, &stat) != nil || stat.Blocks == 0 {
		return math.MaxInt64, math.MaxInt64
	}
	block := uint64(stat.Bsize)
	return int64(stat.Blocks * block), int64(stat.Bavail * block)
}

// reserve is the path of a file that holds disk space, to start and to delete
// with after something else has filled the disk.
type reserve string

func (r reserve) dir() string { return filepath.Dir(string(r)) }

// releaseIfLow returns the free space afterwards.
func (r reserve) releaseIfLow() int64 {
	_, free := diskSpace(r.dir())
	if free < criticalDisk+walSegment && os.Remove(string(r)) == nil {
		_, free = diskSpace(r.dir())
	}
	return free
}

// restock makes the file if there is ample room. A hub works without it.
func (r reserve) restock() {
	if _, free := diskSpace(r.dir()); free < 2*lowDisk+reserveSize {
		return
	}
	if file, err := os.OpenFile(string(r), os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
		_ = fileutil.Preallocate(file, reserveSize, true)
		_ = file.Close()
	}
}

// FormatSize writes a number of bytes for people.
func FormatSize(bytes int64) string {
	switch size := float64(bytes); {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.1f GiB", size/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%.0f MiB", size/(1<<20))
	default:
		return fmt.Sprintf("%.0f KiB", size/(1<<10))
	}
}

package backup

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// snapshotName is a time layout whose names sort by age.
const snapshotName = "hub-20060102-150405.000.backup"

// WriteFile makes a private file from what write produces. The path holds
// either its old content or all of the new.
func WriteFile(path string, write func(io.Writer) error) error {
	dir := filepath.Dir(path)
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if err := write(file); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	parent, err := os.Open(dir)
	if err != nil {
		return err
	}
	_ = parent.Sync() // some network file systems cannot
	return parent.Close()
}

// Snapshots is a directory of archives that are named by their time. Other
// files in it are left alone.
type Snapshots string

// Snapshot is one archive in such a directory.
type Snapshot struct {
	Path  string    `json:"path"`
	Taken time.Time `json:"taken"`
}

// list returns the oldest first.
func (s Snapshots) list() []Snapshot {
	entries, _ := os.ReadDir(string(s)) // it is made with the first snapshot
	var found []Snapshot
	for _, entry := range entries {
		if taken, err := time.Parse(snapshotName, entry.Name()); err == nil {
			found = append(found, Snapshot{Path: filepath.Join(string(s), entry.Name()), Taken: taken})
		}
	}
	return found
}

// Newest returns the zero Snapshot if there is none.
func (s Snapshots) Newest() Snapshot {
	if all := s.list(); len(all) > 0 {
		return all[len(all)-1]
	}
	return Snapshot{}
}

// Take adds a snapshot, and only then deletes the oldest until keep remain.
func (s Snapshots) Take(now time.Time, keep int, write func(io.Writer) error) error {
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(string(s))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".hub-") { // left by a crash
			err = errors.Join(err, os.Remove(filepath.Join(string(s), entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	path := filepath.Join(string(s), now.UTC().Format(snapshotName))
	if err := WriteFile(path, write); err != nil {
		return err
	}
	all := s.list()
	surplus := len(all) - keep
	for _, old := range all {
		// After the clock was set back, the new one is not the last.
		if surplus > 0 && old.Path != path {
			err, surplus = errors.Join(err, os.Remove(old.Path)), surplus-1
		}
	}
	return err
}

// LooksLikeArchive reports whether a file starts as an archive does.
func LooksLikeArchive(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(magic))))
	return string(start) == magic
}

package state

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

const entriesDir = "entries"

// Dir is a Store in a directory that only its owner can read. Each entry is a
// file: the quoted key on the first line, then the value.
type Dir struct {
	entries string
	scratch string
	lock    *flock.Flock
}

// OpenDir opens the store in path, creating it if need be, and keeps other
// agents out of it until Close.
func OpenDir(path string) (*Dir, error) {
	d := &Dir{
		entries: filepath.Join(path, entriesDir),
		scratch: filepath.Join(path, "entries.tmp"),
		lock:    flock.New(filepath.Join(path, "agent.lock"), flock.SetPermissions(0o600)),
	}
	if err := os.MkdirAll(d.entries, 0o700); err != nil {
		return nil, fmt.Errorf("create the state directory: %w; choose one that user %d can write", err, os.Getuid())
	}
	locked, err := d.lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("lock the state directory: %w", err)
	}
	if !locked {
		return nil, fmt.Errorf("another agent is using the state directory %s: stop it, or give each agent its own", path)
	}
	if err := d.prepare(path); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Dir) prepare(path string) error {
	formatFile := filepath.Join(path, "agent.format")
	found, err := os.ReadFile(formatFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = renameio.WriteFile(formatFile, []byte(format+"\n"), 0o600, renameio.WithTempDir(path))
	case err == nil:
		err = checkFormat(path, strings.TrimSpace(string(found)))
	}
	if err != nil {
		return err
	}
	// A crash in the middle of a write leaves its file here.
	if err := os.RemoveAll(d.scratch); err != nil {
		return err
	}
	if err := os.Mkdir(d.scratch, 0o700); err != nil {
		return err
	}
	return syncDir(path)
}

// Close releases the directory.
func (d *Dir) Close() error { return d.lock.Unlock() }

func (d *Dir) file(key string) string { return filepath.Join(d.entries, digest(key)) }

func header(key string) []byte { return []byte(strconv.Quote(key) + "\n") }

// Get implements Store.
func (d *Dir) Get(_ context.Context, key string) ([]byte, error) {
	content, err := os.ReadFile(d.file(key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, fmt.Errorf("read state %q: %w", key, err)
	}
	value, ok := bytes.CutPrefix(content, header(key))
	if !ok {
		return nil, damaged(d.file(key))
	}
	return value, nil
}

// Put implements Store.
func (d *Dir) Put(_ context.Context, key string, value []byte) error {
	if err := checkSize(key, value); err != nil {
		return err
	}
	if err := renameio.WriteFile(d.file(key), append(header(key), value...), 0o600, renameio.WithTempDir(d.scratch)); err != nil {
		return fmt.Errorf("write state %q: %w", key, err)
	}
	return syncDir(d.entries)
}

// Delete implements Store.
func (d *Dir) Delete(_ context.Context, key string) error {
	err := os.Remove(d.file(key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("delete state %q: %w", key, err)
	}
	return syncDir(d.entries)
}

// List implements Store.
func (d *Dir) List(_ context.Context, prefix string) ([]string, error) {
	files, err := os.ReadDir(d.entries)
	if err != nil {
		return nil, fmt.Errorf("list state: %w", err)
	}
	var keys []string
	for _, file := range files {
		if strings.HasPrefix(file.Name(), ".") {
			continue // left by a file browser or an editor
		}
		key, err := readKey(filepath.Join(d.entries, file.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue // deleted meanwhile
		}
		if err != nil {
			return nil, err
		}
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys, nil
}

func readKey(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	line, err := bufio.NewReader(file).ReadString('\n')
	if err != nil {
		return "", damaged(path)
	}
	key, err := strconv.Unquote(strings.TrimSuffix(line, "\n"))
	if err != nil {
		return "", damaged(path)
	}
	return key, nil
}

func damaged(path string) error {
	return fmt.Errorf("the state file %s is damaged: restore it from a backup, or delete it", path)
}

// syncDir makes a rename or a removal in the directory durable.
func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

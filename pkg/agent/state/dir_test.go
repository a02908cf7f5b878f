package state

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func openDir(t *testing.T, path string) *Dir {
	t.Helper()
	dir, err := OpenDir(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dir.Close() })
	return dir
}

func TestDirActsLikeAMapAcrossRestarts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	dir := openDir(t, path)
	keys := []string{"", "a", "a/b", "A/b", "../up", "a\n\"b\"", "\xff\x00", "a/" + strings.Repeat("long", 2000)}
	random := rand.New(rand.NewPCG(1, 2))
	model := map[string][]byte{}
	for step := range 200 {
		key := keys[random.IntN(len(keys))]
		var err error
		switch random.IntN(5) {
		case 0:
			delete(model, key)
			err = dir.Delete(t.Context(), key)
		case 1:
			err = dir.Close()
			dir = openDir(t, path)
		default:
			model[key] = bytes.Repeat([]byte{byte(step), '\n'}, random.IntN(4))
			err = dir.Put(t.Context(), key, model[key])
		}
		if err != nil {
			t.Fatal(err)
		}
		got, err := dir.Get(t.Context(), key)
		if want, held := model[key]; held == errors.Is(err, ErrNotFound) || !bytes.Equal(got, want) {
			t.Fatalf("step %d: Get(%q) = %q, %v; want %q", step, key, got, err, want)
		}
		want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(k string) bool { return !strings.HasPrefix(k, key) })
		if listed, err := dir.List(t.Context(), key); err != nil || !slices.Equal(listed, want) {
			t.Fatalf("step %d: List(%q) = %q, %v; want %q", step, key, listed, err, want)
		}
	}
	err := filepath.Walk(path, func(name string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", name, info.Mode())
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestDirRefuses(t *testing.T) {
	path := t.TempDir()
	dir := openDir(t, path)
	wantError := func(err error, text string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want an error with %q", err, text)
		}
	}
	_, err := OpenDir(path)
	wantError(err, "another agent")
	wantError(dir.Put(t.Context(), "big", make([]byte, MaxValueSize+1)), "over the limit")

	if err := errors.Join(dir.Close(), os.WriteFile(filepath.Join(path, "agent.format"), []byte("2\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	_, err = OpenDir(path)
	wantError(err, `state format "2"`)
}

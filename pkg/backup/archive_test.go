package backup

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func archiveOf(t testing.TB, content map[string]string) []byte {
	t.Helper()
	var out bytes.Buffer
	err := Write(&out, Header{Prefix: "/registry"}, func(visit func(string, []byte) error) error {
		for _, key := range slices.Sorted(maps.Keys(content)) {
			if err := visit(key, []byte(content[key])); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func contentOf(data []byte) (map[string]string, error) {
	archive, err := Open(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, err
	}
	content := map[string]string{}
	return content, archive.Records(func(key string, value []byte) error { content[key] = string(value); return nil })
}

func TestArchivesKeepTheirRecords(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	for range 20 {
		want := map[string]string{}
		for i := range random.IntN(30) {
			value := make([]byte, random.IntN(1<<random.IntN(19)))
			_, _ = source.Read(value)
			want[fmt.Sprintf("/key/%d", i)] = string(value)
		}
		var copied bytes.Buffer
		if _, err := Copy(&copied, iotest.HalfReader(bytes.NewReader(archiveOf(t, want)))); err != nil {
			t.Fatal(err)
		}
		if got, err := contentOf(copied.Bytes()); err != nil || !maps.Equal(got, want) {
			t.Fatalf("got %d of %d records back: %v", len(got), len(want), err)
		}
	}
}

func TestEveryCutAndEveryChangedByteIsRefused(t *testing.T) {
	whole := archiveOf(t, map[string]string{"/a": "one", "/b": "two"})
	for i := range whole {
		altered := bytes.Clone(whole)
		altered[i] ^= 1
		for _, data := range [][]byte{whole[:i], altered, append(bytes.Clone(whole), whole[i])} {
			if _, err := contentOf(data); err == nil {
				t.Fatalf("damage at byte %d went unnoticed", i)
			}
		}
	}
}

func TestALaterFormatIsNamed(t *testing.T) {
	if _, err := contentOf([]byte(magic + "2\nanything")); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Fatalf("got %v", err)
	}
}

// FuzzArchive wraps its input in a valid envelope, to get past the checksum.
func FuzzArchive(f *testing.F) {
	f.Add([]byte("\x02{}\x02/a\x01x\x02/b\x00\x00"))
	f.Add([]byte("\x02{}\x02/b\x00\x02/a\x00\x00"))
	f.Add([]byte("\x02{}\xff\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Fuzz(func(t *testing.T, fields []byte) {
		if _, err := contentOf(fields); err == nil && !bytes.HasPrefix(fields, []byte(magic)) {
			t.Fatal("accepted a file that is not an archive")
		}
		data := bytes.NewBufferString(magic + "1\n")
		stream, _ := gzip.NewWriterLevel(data, gzip.NoCompression)
		_, _ = stream.Write(fields)
		_ = stream.Close()
		sum := sha256.Sum256(data.Bytes())
		content, err := contentOf(append(data.Bytes(), sum[:]...))
		if err != nil {
			return
		}
		if again, err := contentOf(archiveOf(t, content)); err != nil || !maps.Equal(again, content) {
			t.Fatalf("%q came back as %q: %v", content, again, err)
		}
	})
}

func TestSnapshotsKeepTheNewestAndSurviveAFailedOne(t *testing.T) {
	dir := Snapshots(t.TempDir())
	for _, name := range []string{"notes.txt", ".hub-unfinished"} {
		if err := os.WriteFile(filepath.Join(string(dir), name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for hour := range 5 {
		if err := dir.Take(start.Add(time.Duration(hour)*time.Hour), 2, func(io.Writer) error { return nil }); err != nil {
			t.Fatal(err)
		}
	}
	if err := dir.Take(start.Add(9*time.Hour), 1, func(io.Writer) error { return io.ErrShortWrite }); !errors.Is(err, io.ErrShortWrite) {
		t.Fatalf("got %v", err)
	}
	entries, _ := os.ReadDir(string(dir))
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if want := []string{"hub-20300101-030000.000.backup", "hub-20300101-040000.000.backup", "notes.txt"}; !slices.Equal(names, want) {
		t.Fatalf("got %v, want %v", names, want)
	}
	if newest := dir.Newest(); !newest.Taken.Equal(start.Add(4 * time.Hour)) {
		t.Fatalf("the newest is %+v", newest)
	}
}

// Package backup reads and writes the archive of a hub's database, and keeps a
// directory of scheduled ones.
//
// An archive is a line that names the format, a gzip stream, and the SHA-256 of
// all that. The stream is a series of fields, each led by its length as a
// uvarint: the header as JSON, a key and a value for each record, and an empty
// field. It holds no etcd file, so it fits any version and layout of etcd.
package backup

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/multicluster-controlplane/controlplane/pkg/config"
)

const (
	magic = "controlplane backup, format "
	// maxField is well above the largest value that etcd stores.
	maxField = 16 << 20
)

// ErrDamaged means that an archive is not as it was written.
var ErrDamaged = errors.New("the backup is truncated or altered: copy it again, or use another")

// Header describes an archive.
type Header struct {
	Created time.Time `json:"created"`
	// Release is the version of the hub that wrote it.
	Release string `json:"release"`
	// Prefix is where in etcd the records were; their keys are relative to it.
	Prefix string `json:"prefix"`
}

// Records calls visit for every key and value, and stops at the first error.
type Records func(visit func(key string, value []byte) error) error

// Write writes an archive. After an error the output has no valid checksum.
func Write(out io.Writer, header Header, records Records) error {
	sum := sha256.New()
	buffered := bufio.NewWriterSize(io.MultiWriter(out, sum), 64<<10)
	_, _ = fmt.Fprintf(buffered, "%s%d\n", magic, config.Format) // Flush reports errors
	stream, err := gzip.NewWriterLevel(buffered, gzip.BestSpeed)
	if err != nil {
		return err
	}
	field := func(data []byte) error {
		_, _ = stream.Write(binary.AppendUvarint(nil, uint64(len(data)))) // errors are sticky
		_, err := stream.Write(data)
		return err
	}
	encoded, err := json.Marshal(header)
	if err != nil {
		return err
	}
	if err := field(encoded); err != nil {
		return err
	}
	err = records(func(key string, value []byte) error { return errors.Join(field([]byte(key)), field(value)) })
	if err != nil {
		return err
	}
	if err := errors.Join(field(nil), stream.Close(), buffered.Flush()); err != nil {
		return err
	}
	_, err = out.Write(sum.Sum(nil))
	return err
}

// Copy copies an archive and verifies its checksum on the way.
func Copy(out io.Writer, in io.Reader) (size int64, err error) {
	sum, reader := sha256.New(), bufio.NewReaderSize(in, 256<<10)
	for {
		window, readErr := reader.Peek(reader.Size())
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return size, readErr
		}
		body := window[:max(0, len(window)-sha256.Size)]
		sum.Write(body)
		if readErr != nil {
			if !bytes.Equal(window[len(body):], sum.Sum(nil)) {
				return size, ErrDamaged
			}
			_, err = out.Write(window)
			return size + int64(len(window)), err
		}
		if _, err := out.Write(body); err != nil {
			return size, err
		}
		size += int64(len(body))
		_, _ = reader.Discard(len(body)) // it is buffered
	}
}

// Archive is a backup whose checksum and structure are verified.
type Archive struct {
	Header
	// Count is the number of records.
	Count int

	source     io.ReaderAt
	start, end int64
}

// Open reads a whole archive to verify it.
func Open(source io.ReaderAt, size int64) (*Archive, error) {
	line, err := bufio.NewReader(io.NewSectionReader(source, 0, min(size, 64))).ReadString('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	number, ours := strings.CutPrefix(line, magic)
	format, err := strconv.Atoi(strings.TrimSuffix(number, "\n"))
	if !ours || err != nil || format < 1 {
		return nil, errors.New("this is not a backup of a hub, or its start is damaged: pass a file that 'controlplane backup' wrote, or a snapshot from a data directory")
	}
	if err := config.CheckFormat(format); err != nil {
		return nil, err
	}
	if _, err := Copy(io.Discard, io.NewSectionReader(source, 0, size)); err != nil {
		return nil, err
	}
	archive := &Archive{source: source, start: int64(len(line)), end: size - sha256.Size}
	archive.Header, err = archive.read(func(string, []byte) error { archive.Count++; return nil })
	return archive, err
}

// Records is a Records function.
func (a *Archive) Records(visit func(key string, value []byte) error) error {
	_, err := a.read(visit)
	return err
}

func (a *Archive) read(visit func(string, []byte) error) (header Header, err error) {
	stream, err := gzip.NewReader(io.NewSectionReader(a.source, a.start, max(0, a.end-a.start)))
	if err != nil {
		return header, ErrDamaged
	}
	fields := bufio.NewReader(stream)
	if encoded, err := readField(fields); err != nil || json.Unmarshal(encoded, &header) != nil {
		return header, ErrDamaged
	}
	for previous := ""; ; {
		key, err := readField(fields)
		if err != nil {
			return header, err
		}
		if len(key) == 0 {
			if _, err := fields.ReadByte(); !errors.Is(err, io.EOF) {
				return header, ErrDamaged
			}
			return header, nil
		}
		// Keys rise, so none repeats, and start with a slash, so none leaves the prefix.
		value, err := readField(fields)
		if err != nil || key[0] != '/' || string(key) <= previous {
			return header, ErrDamaged
		}
		previous = string(key)
		if err := visit(previous, value); err != nil {
			return header, err
		}
	}
}

func readField(fields *bufio.Reader) ([]byte, error) {
	size, err := binary.ReadUvarint(fields)
	if err != nil || size > maxField {
		return nil, ErrDamaged
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(fields, data); err != nil {
		return nil, ErrDamaged
	}
	return data, nil
}

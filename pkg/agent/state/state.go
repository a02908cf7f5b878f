// Package state keeps what an agent must remember across restarts, in a
// private directory or in Secrets on the spoke.
package state

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
)

// MaxValueSize is the largest value that a Store takes, in bytes. It leaves
// room for the key within Kubernetes' limit for a Secret.
const MaxValueSize = 960 << 10

// format is the version of the stored layout.
const format = "1"

// ErrNotFound is returned by Get for a key that holds nothing.
var ErrNotFound = errors.New("not in the agent's state")

// Store is a durable map from any string to bytes. Each write is atomic, and
// is safe from a crash once it returns. Methods may be called concurrently.
type Store interface {
	// Get returns the value of key, or ErrNotFound.
	Get(ctx context.Context, key string) ([]byte, error)
	// Put sets the value of key.
	Put(ctx context.Context, key string, value []byte) error
	// Delete removes key. A missing key is no error.
	Delete(ctx context.Context, key string) error
	// List returns the keys that start with prefix, sorted.
	List(ctx context.Context, prefix string) ([]string, error)
}

// digest turns a key into a name that suits both a file and a Secret.
func digest(key string) string {
	sum := sha256.Sum256([]byte(key))
	return hex.EncodeToString(sum[:16])
}

func checkSize(key string, value []byte) error {
	if len(value) > MaxValueSize {
		return fmt.Errorf("state %q has %d bytes, over the limit of %d", key, len(value), MaxValueSize)
	}
	return nil
}

func checkFormat(where, found string) error {
	if found != format {
		return fmt.Errorf("%s has state format %q and this agent reads format %s: run the release that wrote it", where, found, format)
	}
	return nil
}

package state

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
)

// Bundle is a few named files that change together or not at all, such as a
// certificate and its key.
type Bundle interface {
	// Load returns the files: none if nothing was saved.
	Load(ctx context.Context) (map[string][]byte, error)
	// Save replaces the files.
	Save(ctx context.Context, files map[string][]byte) error
	// String tells a user where they are.
	String() string
}

// SecretBundle is a Bundle whose files are the keys of one Secret, where other
// programs can read and write them.
type SecretBundle struct {
	Client          corev1client.CoreV1Interface
	Namespace, Name string
}

// Load implements Bundle.
func (b SecretBundle) Load(ctx context.Context) (map[string][]byte, error) {
	secret, err := b.Client.Secrets(b.Namespace).Get(ctx, b.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return secret.Data, nil
}

// Save implements Bundle. It keeps the Secret's metadata.
func (b SecretBundle) Save(ctx context.Context, files map[string][]byte) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		secret, err := b.Client.Secrets(b.Namespace).Get(ctx, b.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			meta := metav1.ObjectMeta{Namespace: b.Namespace, Name: b.Name}
			return createSecret(ctx, b.Client, &corev1.Secret{ObjectMeta: meta, Data: files})
		}
		if err != nil {
			return err
		}
		secret.Data = files
		_, err = b.Client.Secrets(b.Namespace).Update(ctx, secret, metav1.UpdateOptions{})
		return err
	})
}

func (b SecretBundle) String() string { return "secret " + b.Namespace + "/" + b.Name }

// Bundle returns the bundle that is kept under key.
func (d *Dir) Bundle(key string) Bundle { return dirBundle{dir: d, key: key} }

// PeekBundle returns a bundle to Load from a directory that an agent may be using.
func PeekBundle(path, key string) Bundle {
	return dirBundle{dir: &Dir{entries: filepath.Join(path, entriesDir)}, key: key}
}

type dirBundle struct {
	dir *Dir
	key string
}

func (b dirBundle) Load(ctx context.Context) (map[string][]byte, error) {
	content, err := b.dir.Get(ctx, b.key)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var files map[string][]byte
	if err := json.Unmarshal(content, &files); err != nil {
		return nil, damaged(b.dir.file(b.key))
	}
	return files, nil
}

func (b dirBundle) Save(ctx context.Context, files map[string][]byte) error {
	content, err := json.Marshal(files)
	if err != nil {
		return err
	}
	return b.dir.Put(ctx, b.key, content)
}

func (b dirBundle) String() string { return "file " + b.dir.file(b.key) }

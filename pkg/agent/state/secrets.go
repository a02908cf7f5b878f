package state

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// ScopeLabel is on every Secret of a store, with the store's scope as value.
const ScopeLabel = wire.Prefix + "agent-state"

const (
	keyAnnotation    = wire.Prefix + "state-key"
	formatAnnotation = wire.Prefix + "state-format"
	valueField       = "value"
)

// Secrets is a Store with a Secret for each entry.
type Secrets struct {
	core      corev1client.CoreV1Interface
	namespace string
	secrets   corev1client.SecretInterface
	metadata  metadata.ResourceInterface
	scope     string
	// written holds the keys that probably exist, so that Put needs one request.
	written sync.Map
}

// NewSecrets returns the store called scope in a namespace.
// Stores with different scopes share nothing. A scope is a DNS label.
func NewSecrets(config *rest.Config, namespace, scope string) (*Secrets, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	core, err := corev1client.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	meta, err := metadata.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	return &Secrets{
		core:      core,
		namespace: namespace,
		secrets:   core.Secrets(namespace),
		metadata:  meta.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(namespace),
		scope:     scope,
	}, nil
}

func (s *Secrets) name(key string) string { return s.scope + "-state-" + digest(key) }

// Get implements Store.
func (s *Secrets) Get(ctx context.Context, key string) ([]byte, error) {
	secret, err := s.secrets.Get(ctx, s.name(key), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, fmt.Errorf("read state %q: %w", key, err)
	}
	if err := checkFormat("secret "+secret.Name, secret.Annotations[formatAnnotation]); err != nil {
		return nil, err
	}
	return secret.Data[valueField], nil
}

// Put implements Store.
func (s *Secrets) Put(ctx context.Context, key string, value []byte) error {
	if err := checkSize(key, value); err != nil {
		return err
	}
	secret := &corev1.Secret{
		Namespace:   s.namespace,
		Name:        s.name(key),
		Labels:      map[string]string{ScopeLabel: s.scope},
		Annotations: map[string]string{keyAnnotation: strconv.Quote(key), formatAnnotation: format},
		Data:        map[string][]byte{valueField: value},
	}
	if _, known := s.written.LoadOrStore(key, true); !known && createSecret(ctx, s.core, secret) == nil {
		return nil
	}
	_, err := s.secrets.Update(ctx, secret, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		err = createSecret(ctx, s.core, secret)
	}
	if apierrors.IsAlreadyExists(err) {
		_, err = s.secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("write state %q: %w", key, err)
	}
	return nil
}

// Delete implements Store.
func (s *Secrets) Delete(ctx context.Context, key string) error {
	s.written.Delete(key)
	if err := s.secrets.Delete(ctx, s.name(key), metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete state %q: %w", key, err)
	}
	return nil
}

// List implements Store.
func (s *Secrets) List(ctx context.Context, prefix string) ([]string, error) {
	list, err := s.metadata.List(ctx, metav1.ListOptions{LabelSelector: ScopeLabel + "=" + s.scope})
	if err != nil {
		return nil, fmt.Errorf("list state: %w", err)
	}
	var keys []string
	for _, secret := range list.Items {
		if err := checkFormat("secret "+secret.Name, secret.Annotations[formatAnnotation]); err != nil {
			return nil, err
		}
		key, err := strconv.Unquote(secret.Annotations[keyAnnotation])
		if err != nil {
			return nil, fmt.Errorf("the state secret %s has lost its annotation %s: restore it, or delete the secret", secret.Name, keyAnnotation)
		}
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys, nil
}

// createSecret creates the secret, and its namespace if that is missing.
func createSecret(ctx context.Context, core corev1client.CoreV1Interface, secret *corev1.Secret) error {
	_, err := core.Secrets(secret.Namespace).Create(ctx, secret, metav1.CreateOptions{})
	if !apierrors.IsNotFound(err) {
		return err
	}
	namespace := &corev1.Namespace{Name: secret.Namespace}
	if _, err := core.Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	_, err = core.Secrets(secret.Namespace).Create(ctx, secret, metav1.CreateOptions{})
	return err
}

package server

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
)

// keysPath is where, under the key prefix, the database holds storedKeys. No API serves it.
const keysPath = "/controlplane/keys"

// storedKeys live in the database, so that they change in one atomic step,
// replicas share them, and they cannot part from the data that depends on them.
type storedKeys struct {
	Format int `json:"format"`
	pki.Keyring
}

func encodeKeys(ring pki.Keyring) ([]byte, error) {
	return json.Marshal(storedKeys{Format: config.Format, Keyring: ring})
}

func parseKeys(text []byte) (pki.Keyring, error) {
	if string(text) == restoreUnfinished {
		return pki.Keyring{}, errors.New("a restore into this etcd has not finished: wait for it, or run 'controlplane restore' again")
	}
	var stored storedKeys
	err := json.Unmarshal(text, &stored)
	// A later format explains a record that does not parse.
	if formatErr := config.CheckFormat(stored.Format); formatErr != nil || err != nil {
		return pki.Keyring{}, errors.Join(formatErr, err)
	}
	return stored.Keyring, stored.Validate()
}

// keys follows the keyring in the database. It is also the API server's source of client CAs.
type keys struct {
	database *etcd.Store
	path     string
	ownCA    *pki.Pair
	// serviceAccount never changes.
	serviceAccount crypto.Signer
	current        atomic.Pointer[keyState]
	// changed fires after current does.
	changed chan struct{}

	mu        sync.Mutex
	listeners []dynamiccertificates.Listener
}

// keyState is one version of the keyring, with what requests need of it.
type keyState struct {
	// Keyring has the user's own CA in place of the one in stored.
	pki.Keyring
	stored       pki.Keyring
	revision     int64
	announcement string
	clientPEM    []byte
	clientPool   *x509.CertPool
}

// loadKeys returns the hub's keys, which are made at the first start.
func loadKeys(ctx context.Context, database *etcd.Store, opts Options, ownCA *pki.Pair) (*keys, error) {
	k := &keys{database: database, path: opts.Etcd.KeyPrefix() + keysPath, ownCA: ownCA, changed: make(chan struct{}, 1)}
	err := k.reload(ctx)
	if errors.Is(err, etcd.ErrNotFound) {
		if !opts.Etcd.External() && hasRun(opts.DataDir) {
			return nil, fmt.Errorf("the database in %s has lost the hub's keys: %s", opts.DataDir.Etcd(), restoreAdvice(opts.DataDir))
		}
		err = database.CreateMissing(ctx, etcd.Record{Key: k.path, Value: func() ([]byte, error) {
			ring, err := pki.NewKeyring()
			if err != nil {
				return nil, err
			}
			return encodeKeys(ring)
		}})
		if err == nil {
			err = k.reload(ctx)
		}
	}
	if err != nil {
		return nil, err
	}
	var previous pki.Certificates
	if text, err := os.ReadFile(opts.DataDir.CA()); err == nil && previous.UnmarshalText(text) == nil && !slices.Contains(k.get().ServerTrust().Pins(), previous.Pins()[0]) {
		opts.Log.Warn("The hub's CA is not the one of its last start. Clients that trust only the old one cannot connect: restore apiserver.caFile as it was, or join them again")
	}
	k.serviceAccount, err = k.get().TokenSigner()
	return k, err
}

func (k *keys) get() *keyState { return k.current.Load() }

func (k *keys) reload(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	text, revision, err := k.database.Read(ctx, k.path)
	known := k.get()
	if err != nil || known != nil && known.revision == revision {
		return err
	}
	ring, err := parseKeys(text)
	if err != nil {
		return fmt.Errorf("the hub's keys in etcd, at %s: %w", k.path, err)
	}
	state := &keyState{Keyring: k.effective(ring), stored: ring, revision: revision, clientPool: x509.NewCertPool()}
	state.announcement, state.clientPEM = state.Announcement().String(), state.ClientTrust().PEM()
	for _, cert := range state.ClientTrust() {
		state.clientPool.AddCert(cert)
	}
	k.current.Store(state)
	for _, listener := range k.listeners {
		listener.Enqueue()
	}
	if known != nil {
		raise(k.changed)
	}
	return nil
}

func (k *keys) effective(stored pki.Keyring) pki.Keyring {
	if k.ownCA != nil {
		return stored.WithSupplied(*k.ownCA)
	}
	return stored
}

// replace stores a keyring in place of the version that it was derived from.
func (k *keys) replace(ctx context.Context, from *keyState, next pki.Keyring) error {
	if k.ownCA != nil { // it stays in the user's files
		next.ServerCA, next.Supplied = from.stored.ServerCA, from.stored.Supplied
	}
	text, err := encodeKeys(next)
	if err != nil {
		return err
	}
	if err := k.database.Replace(ctx, k.path, from.revision, text); err != nil {
		return err
	}
	return k.reload(ctx)
}

func raise(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// Name implements dynamiccertificates.CAContentProvider.
func (*keys) Name() string { return "client-ca" }

// CurrentCABundleContent implements dynamiccertificates.CAContentProvider.
func (k *keys) CurrentCABundleContent() []byte { return k.get().clientPEM }

// VerifyOptions implements dynamiccertificates.CAContentProvider.
func (k *keys) VerifyOptions() (x509.VerifyOptions, bool) {
	return x509.VerifyOptions{Roots: k.get().clientPool, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, true
}

// AddListener implements dynamiccertificates.CAContentProvider.
func (k *keys) AddListener(listener dynamiccertificates.Listener) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.listeners = append(k.listeners, listener)
}

// readOwnCA returns the user's own authority, or nil if there is none.
func readOwnCA(opts Options) (*pki.Pair, error) {
	if opts.CAFile == "" {
		return nil, nil
	}
	cert, err := os.ReadFile(opts.CAFile)
	if err != nil {
		return nil, fmt.Errorf("apiserver.caFile: %w", err)
	}
	key, err := os.ReadFile(opts.CAKeyFile)
	if err != nil {
		return nil, fmt.Errorf("apiserver.caKeyFile: %w", err)
	}
	pair, err := pki.ParsePair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("apiserver.caFile and apiserver.caKeyFile must be a PEM certificate and its unencrypted key: %w", err)
	}
	if err := pair.CheckAuthority(time.Now()); err != nil {
		return nil, fmt.Errorf("apiserver.caFile: %w", err)
	}
	return &pair, nil
}

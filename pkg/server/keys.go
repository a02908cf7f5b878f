package server

import (
	"bytes"
	"context"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
)

// keysPath is where, under the key prefix, the database holds storedKeys. No API serves it.
const keysPath = "/controlplane/keys"

// storedKeys live in the database, so that they are made in one atomic step,
// replicas share them, and they cannot part from the data that depends on them.
type storedKeys struct {
	Format int `json:"format"`
	// ServerCA is what clients pin. ClientCA signs for agents and admins: were
	// that the user's own CA too, whoever else it signs for could sign in.
	ServerCA          pki.Pair `json:"serverCA"`
	ClientCA          pki.Pair `json:"clientCA"`
	ServiceAccountKey string   `json:"serviceAccountKey"`
}

type keys struct {
	serverCA, clientCA pki.Pair
	serviceAccount     crypto.Signer
}

func newStoredKeys() ([]byte, error) {
	stored := storedKeys{Format: config.Format}
	var serverErr, clientErr error
	stored.ServerCA, serverErr = pki.NewAuthority("controlplane-ca")
	stored.ClientCA, clientErr = pki.NewAuthority("controlplane-client-ca")
	key, keyErr := keyutil.MakeEllipticPrivateKeyPEM()
	if err := errors.Join(serverErr, clientErr, keyErr); err != nil {
		return nil, err
	}
	stored.ServiceAccountKey = string(key)
	return json.Marshal(stored)
}

// loadKeys returns the hub's keys, made at the first start, and writes out those that are read as files.
func loadKeys(ctx context.Context, database *etcd.Store, opts Options, ownCA *pki.Pair) (keys, error) {
	record := etcd.Record{Key: opts.Etcd.KeyPrefix() + keysPath, Value: newStoredKeys}
	text, err := database.LoadOrCreate(ctx, record)
	if err != nil {
		return keys{}, err
	}
	loaded, err := parseKeys(text)
	if err != nil {
		return keys{}, fmt.Errorf("the hub's keys in etcd, at %s: %w", record.Key, err)
	}
	if ownCA != nil {
		loaded.serverCA = *ownCA
	}

	caPEM := loaded.serverCA.CertPEM()
	if previous, err := os.ReadFile(opts.DataDir.CA()); err == nil && !bytes.Equal(previous, caPEM) {
		opts.Log.Warn("The hub's CA is not the one of its last start. Clients that trust only the old one cannot connect: restore apiserver.caFile as it was, or join them again")
	}
	clientCA, err := loaded.clientCA.MarshalText()
	if err != nil {
		return keys{}, err
	}
	return loaded, errors.Join(config.WritePrivate(opts.DataDir.ClientCA(), clientCA), config.WritePrivate(opts.DataDir.CA(), caPEM))
}

func parseKeys(text []byte) (keys, error) {
	var stored storedKeys
	err := json.Unmarshal(text, &stored)
	// A later format explains a record that does not parse.
	if formatErr := config.CheckFormat(stored.Format); formatErr != nil || err != nil {
		return keys{}, errors.Join(formatErr, err)
	}
	key, err := keyutil.ParsePrivateKeyPEM([]byte(stored.ServiceAccountKey))
	if err != nil {
		return keys{}, err
	}
	signer, ok := key.(crypto.Signer)
	if !ok || stored.ServerCA.Key == nil || stored.ClientCA.Key == nil {
		return keys{}, errors.New("a key is missing")
	}
	return keys{serverCA: stored.ServerCA, clientCA: stored.ClientCA, serviceAccount: signer}, nil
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

// openDatabase starts or connects to etcd.
func openDatabase(ctx context.Context, opts Options) (*etcd.Store, error) {
	if e := opts.Etcd; e.External() {
		return etcd.Connect(ctx, etcd.External{Servers: e.Servers, CAFile: e.CAFile, CertFile: e.CertFile, KeyFile: e.KeyFile}, e.KeyPrefix()+keysPath)
	}
	// The CA file is written only after the database has the keys.
	if _, err := os.Stat(opts.DataDir.CA()); err == nil {
		if _, err := os.Stat(opts.DataDir.Etcd()); errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("a hub has run on %s, but its database %s is missing: put it back, set etcd.mode to external if it was, or pass a new --data-dir to start empty",
				opts.DataDir, opts.DataDir.Etcd())
		}
	}
	return etcd.StartEmbedded(ctx, opts.DataDir.Etcd())
}

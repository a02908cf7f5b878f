package etcd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.uber.org/zap"
)

const connectTimeout = 20 * time.Second

// External names an etcd cluster and the credentials for it.
type External struct {
	Servers                   []string
	CAFile, CertFile, KeyFile string
}

// Connect opens one connection pool to an external cluster, and waits until
// the cluster answers a read of probeKey.
func Connect(ctx context.Context, cluster External, probeKey string) (*Store, error) {
	config := clientv3.Config{
		Endpoints: cluster.Servers,
		// A member that vanishes without closing its connections is dropped in seconds.
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 3 * time.Second,
		Logger:               zap.NewNop(),
	}
	if cluster.CAFile != "" || cluster.CertFile != "" {
		files := transport.TLSInfo{TrustedCAFile: cluster.CAFile, CertFile: cluster.CertFile, KeyFile: cluster.KeyFile}
		var err error
		if config.TLS, err = files.ClientConfig(); err != nil {
			return nil, fmt.Errorf("load etcd.caFile, etcd.certFile and etcd.keyFile: %w", err)
		}
	}
	client, err := kubernetes.New(config)
	if err != nil {
		return nil, fmt.Errorf("etcd.servers: %w", err)
	}

	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if _, err := client.KV.Get(ctx, probeKey, clientv3.WithCountOnly()); err != nil {
		_ = client.Close()
		return nil, fmt.Errorf("etcd at %s does not answer (%w): check etcd.servers, that a majority of members is up, and etcd.caFile, etcd.certFile and etcd.keyFile",
			strings.Join(cluster.Servers, ", "), err)
	}
	return &Store{Client: client, close: func() { _ = client.Close() }}, nil
}

package server

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"strconv"
	"sync"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/multicluster-controlplane/controlplane/pkg/agent"
	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/tunnel"
)

// replicasPath is where, under the key prefix, each running replica has its address.
const replicasPath = "/controlplane/replicas/"

// openTunnels sets up the hub's end of the tunnels. The result cuts them.
func (s *server) openTunnels(lasting context.Context) (closeTunnels func(), err error) {
	var replicas *tunnel.Replicas
	var announcing sync.WaitGroup
	ctx, cancel := context.WithCancel(lasting)
	if s.opts.Etcd.External() {
		id, prefix, address := rand.Text(), s.opts.Etcd.KeyPrefix()+replicasPath, s.replicaAddress()
		directory := func(ctx context.Context) (map[string]string, error) { return s.database.Announced(ctx, prefix) }
		replicas = tunnel.NewReplicas(id, directory, s.replicaCredentials)
		announcing.Go(func() {
			s.database.Announce(ctx, prefix+id, net.JoinHostPort(address.Host, strconv.Itoa(address.Port)))
		})
	}
	s.tunnels = tunnel.NewHub(s.store, replicas)
	return func() {
		s.tunnels.Close()
		cancel()
		announcing.Wait()
	}, s.tunnels.Watch(lasting, s.store)
}

// replicaAddress is where the other replicas reach this one: in a pod, its IP.
func (s *server) replicaAddress() config.Address {
	own := ownAddress(s.listener)
	if given := s.opts.ReplicaAddress; given.Host != "" {
		return given.WithDefaultPort(own.Port)
	}
	if s.opts.BindAddress.IsUnspecified() {
		if routed, err := utilnet.ChooseHostInterface(); err == nil {
			own.Host = routed.String()
		}
	}
	return own
}

// replicaCredentials reads the file each time, since it follows renewals and new CAs.
func (s *server) replicaCredentials() (*tls.Config, error) {
	admin, err := agent.LoadKubeconfig(s.opts.DataDir.LocalKubeconfig(), "")
	if err != nil {
		return nil, fmt.Errorf("load the hub's own credentials: %w", err)
	}
	admin.ServerName = "localhost" // in the certificate of every replica
	return rest.TLSConfigFor(admin)
}

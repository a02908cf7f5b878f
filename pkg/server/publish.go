package server

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/util/retry"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/multicluster-controlplane/controlplane/pkg/apiserver"
	"github.com/multicluster-controlplane/controlplane/pkg/config"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	republishPeriod = time.Minute
	republishRetry  = 5 * time.Second
)

// publisher keeps everything that depends on the hub's address, or that
// expires: its own certificates, the admin kubeconfigs and cluster-info.
type publisher struct {
	opts     Options
	keys     *keys
	listener net.Listener
	serving  *apiserver.ServingCert
	// exposure is nil for a hub that no Service exposes.
	exposure *exposure

	leaves atomic.Pointer[leaves]

	// mu guards the rest once the hub is ready.
	mu    sync.Mutex
	ring  pki.Keyring
	reach reach
	admin pki.Pair
}

// leaves are the hub's own certificates.
type leaves struct{ serving, admin *x509.Certificate }

// writeFiles issues the certificates that are due and writes the kubeconfigs.
func (p *publisher) writeFiles() error {
	own := ownAddress(p.listener)
	if p.exposure != nil {
		p.reach = p.exposure.reach().overriddenBy(p.opts.ExternalAddresses, 0)
	} else {
		p.reach = machineReach(p.listener).overriddenBy(p.opts.ExternalAddresses, own.Port)
	}
	dir := p.opts.DataDir
	p.ring = p.keys.get().Keyring
	clientCA, err := p.ring.ClientCA.MarshalText()
	if err != nil {
		return err
	}
	if err := errors.Join(config.WritePrivate(dir.ClientCA(), clientCA), config.WritePrivate(dir.CA(), p.ring.ServerTrust().PEM())); err != nil {
		return err
	}

	serving, err := ensureLeaf(dir.ServingCert(), p.ring.ServingIssuer(), pki.Leaf{
		Subject:  pkix.Name{CommonName: "controlplane"},
		Hosts:    append([]string{"localhost", "127.0.0.1", "::1", own.Host}, p.reach.hosts...),
		Lifetime: p.opts.CertificateLifetime,
	})
	if err != nil {
		return err
	}
	key, err := serving.KeyPEM()
	if err != nil {
		return err
	}
	p.serving.Set(serving.CertPEM(), key)

	admin, err := ensureLeaf(dir.AdminCert(), p.ring.ClientCA, pki.Leaf{
		Subject:  pkix.Name{CommonName: "system:admin", Organization: []string{user.SystemPrivilegedGroup}},
		Lifetime: p.opts.CertificateLifetime,
	})
	if err != nil {
		return err
	}
	p.admin = admin
	p.leaves.Store(&leaves{serving: serving.Cert(), admin: admin.Cert()})
	for path, address := range map[string]config.Address{dir.AdminKubeconfig(): p.reach.join, dir.UpstreamKubeconfig(): p.reach.join, dir.LocalKubeconfig(): own} {
		kubeconfig, err := p.kubeconfig(address)
		if err != nil {
			return err
		}
		if err := config.WritePrivate(path, kubeconfig); err != nil {
			return err
		}
	}
	return nil
}

func (p *publisher) kubeconfig(address config.Address) ([]byte, error) {
	return pki.Kubeconfig(address.URL(), p.ring.ServerTrust().PEM(), p.admin)
}

// ensureLeaf returns the certificate at path, issuing a new one if that no longer serves.
func ensureLeaf(path string, authority pki.Pair, leaf pki.Leaf) (pki.Pair, error) {
	var pair pki.Pair
	if text, err := os.ReadFile(path); err == nil && pair.UnmarshalText(text) == nil && authority.Covers(pair, leaf, time.Now()) {
		return pair, nil
	}
	pair, err := authority.Issue(leaf, time.Now())
	if err != nil {
		return pair, fmt.Errorf("issue %s: %w", path, err)
	}
	text, err := pair.MarshalText()
	if err != nil {
		return pair, err
	}
	return pair, config.WritePrivate(path, text)
}

// writeObjects updates cluster-info on the hub and the kubeconfig Secrets on its host.
func (p *publisher) writeObjects(ctx context.Context, hub client.Client) error {
	kubeconfig, err := pki.ClusterInfo(p.reach.join.URL(), p.ring.ServerTrust().PEM())
	if err != nil {
		return err
	}
	err = upsert(ctx, hub, metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo, func(info *corev1.ConfigMap) {
		info.Data = map[string]string{bootstrapapi.KubeConfigKey: string(kubeconfig)}
		if delete(info.Annotations, wire.AddressIsLocal); p.reach.local {
			metav1.SetMetaDataAnnotation(&info.ObjectMeta, wire.AddressIsLocal, "true")
		}
	})
	if err != nil || p.exposure == nil {
		return err
	}
	return p.exposure.writeSecrets(ctx, p.reach.join, p.kubeconfig)
}

// upsert creates or updates an object, which other replicas may be doing too.
func upsert[T any, P interface {
	*T
	client.Object
}](ctx context.Context, c client.Client, namespace, name string, change func(P)) error {
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err := retry.OnError(retry.DefaultBackoff, raced, func() error {
		object := P(new(T))
		object.SetNamespace(namespace)
		object.SetName(name)
		_, err := controllerutil.CreateOrUpdate(ctx, c, object, func() error { change(object); return nil })
		return err
	})
	if err != nil {
		return fmt.Errorf("write %s/%s: %w", namespace, name, err)
	}
	return nil
}

// publish brings files and objects up to date.
func (p *publisher) publish(ctx context.Context, hub client.Client) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.reach.join
	err := errors.Join(p.writeFiles(), p.writeObjects(ctx, hub))
	if p.reach.join != before {
		p.opts.Log.Info("The hub has a new address", "url", p.reach.join.URL())
	}
	return err
}

// run publishes again when the address or the keys change, and often enough to renew in time.
func (p *publisher) run(ctx context.Context, hub client.Client) {
	var moved <-chan struct{}
	if p.exposure != nil {
		moved = p.exposure.changed
	}
	period := min(republishPeriod, p.opts.CertificateLifetime/10)
	for wait := period; ; {
		select {
		case <-ctx.Done():
			return
		case <-moved:
		case <-p.keys.changed:
		case <-time.After(wait):
		}
		wait = period
		// The reload covers a change that the watch reported while etcd could not be read.
		if err := errors.Join(p.keys.reload(ctx), p.publish(ctx, hub)); err != nil && ctx.Err() == nil {
			p.opts.Log.Error("Could not update the hub's certificates and kubeconfigs; trying again", "err", err)
			wait = min(period, republishRetry)
		}
	}
}

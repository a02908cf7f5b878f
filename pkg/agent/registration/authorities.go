package registration

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/kubernetes/cmd/kubeadm/app/util/pubkeypin"

	"github.com/multicluster-controlplane/controlplane/pkg/pki"
)

// A hub of ours names its CAs in every response. When it rotates them, the
// agent first takes on the new server CA, which it hears of over a verified
// connection, then renews its certificate, and then confirms both to the hub.

func (c *connection) noteAnnouncement(response *http.Response) {
	header := response.Header.Get(pki.AnnouncementHeader)
	if known := c.announcement.Load(); header != "" && (known == nil || *known != header) {
		c.announcement.Store(&header)
		c.announced.raise()
	}
}

func (c *connection) authorities() (pki.Announcement, bool) {
	return pki.ParseAnnouncement(*cmp.Or(c.announcement.Load(), new("")))
}

// followAuthorities ends the session once it has changed the agent's trust.
func (s *session) followAuthorities(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.conn.announced:
		}
		announced, ok := s.conn.authorities()
		if !ok {
			continue
		}
		if s.trustIsStale(announced) {
			s.adoptTrust(ctx, announced.ServerPins)
			return
		}
		if announced.Rotating && s.keeper.get().issuer() != announced.ClientCA {
			s.renewalDue.raise()
		}
		s.reportDue.raise()
	}
}

// rotationFollowed names the rotation under way if the agent is through it, and is otherwise empty.
func (s *session) rotationFollowed() string {
	announced, ok := s.conn.authorities()
	if held := s.keeper.get(); !ok || !announced.Rotating || held.issuer() != announced.ClientCA || s.trustIsStale(announced) {
		return ""
	}
	return announced.ClientCA
}

func (c credential) issuer() string { return hex.EncodeToString(c.certificate().AuthorityKeyId) }

// trustIsStale is false for an agent that knows its hub by a CA which is not the hub's to manage.
func (s *session) trustIsStale(announced pki.Announcement) bool {
	trusted, lineage := s.hub.authorities().Pins(), s.keeper.get().Lineage
	current := sets.New(announced.ServerPins...)
	if !current.HasAny(trusted...) {
		return false
	}
	managed := sets.New(trusted...).Intersection(sets.New(lineage...))
	return (announced.Rotating || len(managed) > 0) && !managed.Equal(current)
}

func (s *session) adoptTrust(ctx context.Context, pins []string) {
	var failing trouble
	for ctx.Err() == nil {
		published, err := s.conn.fetchAuthorities(ctx, pins)
		if err == nil {
			err = s.keeper.update(ctx, func(c *credential) {
				c.Lineage = sets.List(sets.New(c.Lineage...).Insert(pins...))
				c.hub = s.hub.trusting(published, c.Lineage)
			})
		}
		if err == nil {
			s.config.Log.Info("the agent has followed a change of the hub's CA", "trusts", pins)
			s.renewed.raise()
			return
		}
		s.complain(ctx, &failing, "follow the change of CA", err)
		if failing.age() >= 3*patience {
			s.conn.broken.raise() // the hub may have moved on to other CAs
			return
		}
		pause(ctx, failing.retryIn())
	}
}

// fetchAuthorities takes from cluster-info only what the hub itself announced.
func (c *connection) fetchAuthorities(ctx context.Context, pins []string) (found pki.Certificates, err error) {
	info, err := c.clusters.RESTClient().Get().AbsPath(clusterInfoPath).Timeout(requestTimeout).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	published := publishedCAs(bytes.NewReader(info))
	for _, pin := range pins {
		matching := pinned(published, pin)
		if len(matching) == 0 {
			return nil, errors.New("kube-public/cluster-info lacks one of the hub's CAs")
		}
		found = append(found, matching[0])
	}
	return found, nil
}

// authorities returns the CAs that the entry trusts; none if they cannot be read.
func (h hubEntry) authorities() pki.Certificates {
	data := h.CertificateAuthorityData
	if len(data) == 0 && h.CertificateAuthority != "" {
		data, _ = os.ReadFile(h.CertificateAuthority)
	}
	certificates, _ := cert.ParseCertsPEM(data)
	return certificates
}

// trusting returns the entry with current in place of the CAs of the lineage. Others stay.
func (h hubEntry) trusting(current pki.Certificates, lineage []string) hubEntry {
	others := slices.DeleteFunc(h.authorities(), among(lineage))
	h.CertificateAuthority, h.CertificateAuthorityData = "", slices.Concat(current, others).PEM()
	return h
}

func among(pins []string) func(*x509.Certificate) bool {
	return func(c *x509.Certificate) bool { return slices.Contains(pins, pubkeypin.Hash(c)) }
}

// updated lets flags and files that name an earlier CA of the hub stand for the present one.
func (c credential) updated(inv invitation) invitation {
	inLineage := among(c.Lineage)
	if len(c.Lineage) == 0 || !slices.Contains(c.Lineage, strings.ToLower(inv.pin)) && !slices.ContainsFunc(inv.hub.authorities(), inLineage) {
		return inv
	}
	current := slices.DeleteFunc(c.hub.authorities(), func(ca *x509.Certificate) bool { return !inLineage(ca) })
	if len(current) == 0 {
		return inv
	}
	inv.hub, inv.pin = inv.hub.trusting(current, c.Lineage), ""
	if inv.client != nil && inv.client.Transport == nil {
		inv.client = rest.CopyConfig(inv.client)
		inv.client.CAFile, inv.client.CAData = "", inv.hub.CertificateAuthorityData
	}
	return inv
}

package registration

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"k8s.io/kubernetes/cmd/kubeadm/app/util/pubkeypin"
)

const (
	clusterInfoPath    = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
	maxClusterInfoSize = 1 << 20
)

// trust finds the CA with the pinned key among those that the server offers.
// That exchange is unverified and carries no credential; every later
// connection is verified against the CA.
func (inv *invitation) trust(ctx context.Context) error {
	if inv.pin == "" {
		return nil
	}
	offered, err := offeredCertificates(ctx, inv.hub.Server)
	if err != nil {
		return explain(inv.hub.Server, err)
	}
	matching := pinned(offered, inv.pin)
	if len(matching) > 0 {
		inv.hub.CertificateAuthorityData, err = cert.EncodeCertificates(matching[0])
		inv.pin = ""
		return err
	}
	if slices.ContainsFunc(offered, func(c *x509.Certificate) bool { return c.IsCA }) {
		// The hash that the server does have is left out: nobody should copy it from here.
		return problem(HubUntrusted, "the CA of the server at %s does not match the CA hash, so the token was not sent: check the address, and copy the hash again from the output of 'controlplane token create' on the hub", inv.hub.Server)
	}
	return problem(HubUntrusted, "the server at %s shows its CA to no anonymous client, so the CA hash cannot be checked and the token was not sent: give the CA itself with --ca-file", inv.hub.Server)
}

func pinned(certificates []*x509.Certificate, pin string) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(certificates), func(c *x509.Certificate) bool {
		return !strings.EqualFold(pubkeypin.Hash(c), pin)
	})
}

// offeredCertificates returns the CAs in cluster-info, if anybody may read
// that, and then the server's own chain.
func offeredCertificates(ctx context.Context, hubURL string) ([]*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	address := strings.TrimSuffix(hubURL, "/") + clusterInfoPath
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{
		Transport: utilnet.SetOldTransportDefaults(&http.Transport{
			TLSClientConfig:   &tls.Config{InsecureSkipVerify: true},
			DisableKeepAlives: true,
		}),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	return append(publishedCAs(io.LimitReader(response.Body, maxClusterInfoSize)), response.TLS.PeerCertificates...), nil
}

func publishedCAs(clusterInfo io.Reader) []*x509.Certificate {
	var info corev1.ConfigMap
	if json.NewDecoder(clusterInfo).Decode(&info) != nil {
		return nil
	}
	file, err := clientcmd.Load([]byte(info.Data["kubeconfig"]))
	if err != nil {
		return nil
	}
	var published []*x509.Certificate
	for _, cluster := range file.Clusters {
		certificates, _ := cert.ParseCertsPEM(cluster.CertificateAuthorityData)
		published = append(published, certificates...)
	}
	return published
}

package simulator

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	certutil "k8s.io/client-go/util/cert"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// errIssued ends the watch of a request once it holds the certificate.
var errIssued = errors.New("the certificate is issued")

// join gets the cluster a certificate. Each step may be repeated, so after an
// error it starts over.
func (c *cluster) join(ctx context.Context) (err error) {
	if c.key == nil {
		if c.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
			return err
		}
	}
	f := c.fleet
	conn, err := f.bootstrap.dial(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()

	if err := c.retry(ctx, "register with the bootstrap credential", func() error { return c.register(ctx, conn) }); err != nil {
		return err
	}
	// Choosing labels is up to an administrator, as accepting is.
	if err := c.retry(ctx, "label the cluster", func() error { return f.admin.label(ctx, c.profile, !f.opts.HubApproves) }); err != nil {
		return err
	}
	if err := c.retry(ctx, "ask for a certificate", func() error { return c.requestCertificate(ctx, conn) }); err != nil {
		return err
	}
	if !f.opts.HubApproves {
		if err := c.retry(ctx, "approve the request", func() error { return f.admin.approve(ctx, c.requestName()) }); err != nil {
			return err
		}
	}
	issuance := watcher[signingRequest]{source: requestSource(c.name), cluster: c, conn: conn, handle: c.takeCertificate}
	if err := issuance.run(ctx); !errors.Is(err, errIssued) {
		return err
	}
	return nil
}

// register creates the ManagedCluster, unless an earlier attempt did.
func (c *cluster) register(ctx context.Context, conn *connection) error {
	err := conn.do(ctx, request{method: http.MethodGet, path: clustersPath + "/" + c.name}, io.Discard)
	if err == nil && !c.registered {
		return errors.New("another cluster has taken the name")
	}
	if !apierrors.IsNotFound(err) {
		return err
	}
	body, err := json.Marshal(clusterv1.ManagedCluster{
		APIVersion: clusterv1.GroupName + "/v1", Kind: "ManagedCluster",
		Name: c.name, Annotations: map[string]string{runAnnotation: c.fleet.run},
	})
	if err != nil {
		return err
	}
	err = conn.do(ctx, request{http.MethodPost, clustersPath, runtime.ContentTypeJSON, body}, io.Discard)
	c.registered = c.registered || !apierrors.IsAlreadyExists(err) // an answer may get lost
	return err
}

func (c *cluster) requestName() string { return c.name + "-" + c.fleet.run }

func (c *cluster) requestCertificate(ctx context.Context, conn *connection) error {
	pem, err := certutil.MakeCSR(c.key, &pkix.Name{
		CommonName:   identity.Agent{Cluster: c.name, Name: c.fleet.run}.User(),
		Organization: []string{identity.ClusterGroup(c.name), identity.AgentsGroup},
	}, nil, nil)
	if err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(conn.sendBuiltin(ctx, http.MethodPost, requestsPath, &certificatesv1.CertificateSigningRequest{
		Name: c.requestName(), Labels: map[string]string{clusterv1.ClusterNameLabelKey: c.name},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request:    pem,
			SignerName: certificatesv1.KubeAPIServerClientSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment, certificatesv1.UsageClientAuth},
		},
	}))
}

func (c *cluster) takeCertificate(_ context.Context, change watch.EventType, csr *signingRequest) error {
	switch {
	case csr.Metadata.Name != c.requestName():
		return nil
	case change == watch.Deleted:
		return errors.New("the request was deleted")
	case len(csr.certificate) == 0:
		return nil
	}
	chain, err := certutil.ParseCertsPEM(csr.certificate)
	if err != nil {
		return fmt.Errorf("read the certificate: %w", err)
	}
	c.certificate = &tls.Certificate{PrivateKey: c.key}
	for _, certificate := range chain {
		c.certificate.Certificate = append(c.certificate.Certificate, certificate.Raw)
	}
	return errIssued
}

package registration

import (
	"context"
	"time"
)

// Reach tells whether the hub answers at its address with a certificate that
// fits the name and the CA. It sends no credential.
func (b Bootstrap) Reach(ctx context.Context) error {
	inv := b.read(hubEntry{})
	if err := inv.trust(ctx); err != nil {
		return err
	}
	config, err := inv.hub.config()
	if err != nil {
		return err
	}
	conn, err := connect(config)
	if err != nil {
		return err
	}
	defer conn.close()
	var code int
	err = conn.clusters.RESTClient().Get().AbsPath("/version").MaxRetries(0).Timeout(contactTimeout).Do(ctx).StatusCode(&code).Error()
	if code != 0 {
		return nil // even a refusal came over a verified connection
	}
	return explain(inv.hub.Server, err)
}

// Validity returns the life of the agent's certificate: zero if it has none.
func (s Stored) Validity() (from, until time.Time) {
	if certificate := s.credential.certificate(); certificate != nil {
		return certificate.NotBefore, certificate.NotAfter
	}
	return from, until
}

package registration

import (
	"context"
	"crypto/x509"
	"hash/crc32"
	"time"
)

// renewCertificate waits until the certificate is due, and ends the session
// once its successor is stored.
func (s *session) renewCertificate(ctx context.Context) {
	held := s.keeper.get()
	certificate := held.certificate()
	// Short pauses follow the wall clock across a suspended machine.
	for due := renewalTime(certificate, held.IssuedAt).Round(0); time.Now().Before(due) && ctx.Err() == nil; {
		select {
		case <-s.renewalDue:
			due = time.Time{}
		case <-time.After(min(time.Until(due), time.Minute)):
		case <-ctx.Done():
		}
	}
	var failing trouble
	for ctx.Err() == nil {
		err := s.requester.obtain(ctx, application{
			conn: s.conn, hub: s.hub, applicant: certificate.SerialNumber.String(), renewal: true, wait: approvalWatch,
		})
		if err == nil {
			s.renewed.raise()
			return
		}
		if message := err.Error(); failing.age() >= patience && ctx.Err() == nil {
			if last := s.renewalFailure.Swap(&message); last == nil || *last != message {
				s.config.Log.Error("cannot renew the agent's certificate", "expires", certificate.NotAfter, "error", err)
				s.reportDue.raise()
			}
		}
		pause(ctx, failing.retryIn())
	}
}

// renewalTime lies between 60 and 70 percent of the certificate's life. The
// signature picks the point, which spreads a fleet that joined together and
// stays the same across restarts.
func renewalTime(certificate *x509.Certificate, issuedAt time.Time) time.Time {
	start := certificate.NotBefore
	if issuedAt.After(start) {
		start = issuedAt
	}
	life := certificate.NotAfter.Sub(start)
	if life <= 0 {
		// Our clock is far ahead of the hub's, so any successor would look as old.
		return start.Add(minCertificateLifetime)
	}
	share := 0.6 + 0.1*float64(crc32.ChecksumIEEE(certificate.Signature))/(1<<32)
	return start.Add(time.Duration(share * float64(life)))
}

package registration

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// explain turns a failure to talk to the hub into its cause and cure. An
// answer of the hub's own comes back unchanged.
func explain(hubURL string, err error) error {
	if apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) {
		return problem(HubUnreachable, "the hub at %s is starting, stopping or overloaded: %v", hubURL, err)
	}
	failure, ok := errors.AsType[*url.Error](err)
	if !ok {
		return err
	}
	cause := failure.Err
	if wrong, ok := errors.AsType[x509.HostnameError](cause); ok {
		return problem(HubUntrusted, "the hub's certificate is not valid for %s, only for %s: use one of those in the hub address, or restart the hub with --external-hostname %s",
			wrong.Host, strings.Join(namesIn(wrong.Certificate), ", "), wrong.Host)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](cause); ok && invalid.Reason == x509.Expired {
		return problem(HubUntrusted, "the certificate of the hub at %s has expired or is not valid yet: check the clocks of both machines, then the hub's certificate", hubURL)
	}
	if op, ok := errors.AsType[*net.OpError](cause); ok && op.Op == "proxyconnect" {
		return problem(HubUnreachable, "cannot reach the proxy for the hub at %s (%v): check HTTPS_PROXY, or add the hub to NO_PROXY", hubURL, op.Err)
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](cause); ok {
		return problem(HubUntrusted, "the server at %s is not signed by the hub's CA (%v): check the address; if the hub has a new CA, use the command that 'controlplane token create' prints there", hubURL, unverified.Err)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](cause); ok || errors.Is(cause, http.ErrSchemeMismatch) {
		return problem(HubUnreachable, "the server at %s does not speak TLS, so it is not a hub: check the port (a hub's default is 9443)", hubURL)
	}
	if lookup, ok := errors.AsType[*net.DNSError](cause); ok {
		return problem(HubUnreachable, "cannot resolve the hub's name %s (%s): use an address that this machine or pod can resolve", lookup.Name, lookup.Err)
	}
	if errors.Is(cause, syscall.ECONNREFUSED) {
		return problem(HubUnreachable, "nothing listens at %s (connection refused): check the address and the port, and that the hub is running", hubURL)
	}
	if failure.Timeout() {
		return problem(HubUnreachable, "no answer from the hub at %s: check the address and any firewall on the way, or set HTTPS_PROXY", hubURL)
	}
	return problem(HubUnreachable, "cannot reach the hub at %s (%v): check the address, any proxy on the way, and that the hub is running", hubURL, cause)
}

func namesIn(certificate *x509.Certificate) []string {
	names := slices.Clone(certificate.DNSNames)
	for _, ip := range certificate.IPAddresses {
		names = append(names, ip.String())
	}
	return names
}

package config

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const httpsPort = 443

// Address is a name under which clients reach the hub.
type Address struct {
	Host string
	// Port is 0 where the name came without one.
	Port int
}

// ParseAddress reads a host name or IP address, alone, with a port, or as an
// https URL. A URL without a port means 443, as it does everywhere else.
func ParseAddress(text string) (Address, error) {
	text = strings.TrimSpace(text)
	if _, err := netip.ParseAddr(text); err == nil {
		text = net.JoinHostPort(text, "")
	}
	var address Address
	if strings.Contains(text, "://") {
		address.Port = httpsPort
	} else {
		text = "https://" + text
	}
	parsed, err := url.Parse(text)
	switch {
	case err != nil:
		return Address{}, errors.New("must be a host name or IP address, with or without a port, or an https URL")
	case parsed.Scheme != "https":
		return Address{}, errors.New("the hub serves https only")
	case parsed.User != nil || strings.Trim(parsed.Path, "/") != "" || parsed.RawQuery != "" || parsed.Fragment != "":
		return Address{}, errors.New("must have no user, path or query")
	}
	if port := parsed.Port(); port != "" {
		if address.Port, err = strconv.Atoi(port); err != nil || address.Port < 1 || address.Port > 65535 {
			return Address{}, errors.New("the port must be from 1 to 65535")
		}
	}

	if ip := net.ParseIP(parsed.Hostname()); ip != nil {
		if ip.IsUnspecified() {
			return Address{}, errors.New("must be an address that clients can dial; --bind-address chooses where to listen")
		}
		address.Host = ip.String()
		return address, nil
	}
	address.Host = strings.TrimSuffix(strings.ToLower(parsed.Hostname()), ".")
	if len(validation.IsDNS1123Subdomain(address.Host)) > 0 {
		return Address{}, errors.New("is neither a DNS name nor an IP address")
	}
	return address, nil
}

// WithDefaultPort fills in the port if the address has none.
func (a Address) WithDefaultPort(port int) Address {
	if a.Port == 0 {
		a.Port = port
	}
	return a
}

// URL returns the address as a kubeconfig's server.
func (a Address) URL() string {
	hostPort := net.JoinHostPort(a.Host, strconv.Itoa(a.Port))
	if a.Port == 0 || a.Port == httpsPort {
		hostPort = hostPort[:strings.LastIndex(hostPort, ":")]
	}
	return "https://" + hostPort
}

// Loopback reports whether only the hub's own machine can use the address.
func (a Address) Loopback() bool { return a.Host == "localhost" || net.ParseIP(a.Host).IsLoopback() }

package server

import (
	"net"
	"os"
	"slices"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/multicluster-controlplane/controlplane/pkg/config"
)

// reach says where the hub can be reached.
type reach struct {
	// join is the address that clusters and admins are told to use.
	join config.Address
	// local says that join is a fallback, of no use outside the hub's machine,
	// container or cluster.
	local bool
	// hosts are further names for the certificate.
	hosts []string
}

// ownAddress is where this process, and commands beside it, reach the listener.
func ownAddress(listener net.Listener) config.Address {
	bound, _ := listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		return config.Address{Host: "127.0.0.1", Port: bound.Port}
	}
	return config.Address{Host: bound.IP.String(), Port: bound.Port}
}

// machineReach guesses the address of a hub that no Service exposes.
func machineReach(listener net.Listener) reach {
	own := ownAddress(listener)
	found := reach{join: own, local: own.Loopback()}
	if bound, _ := listener.Addr().(*net.TCPAddr); !bound.IP.IsUnspecified() {
		return found
	}
	routed, err := utilnet.ChooseHostInterface()
	if err != nil {
		return found
	}
	found.hosts = []string{routed.String()}
	// From outside a container its published port works, and its own address seldom does.
	if !inContainer() {
		found.join.Host, found.local = routed.String(), false
	}
	return found
}

func inContainer() bool {
	return slices.ContainsFunc([]string{"/.dockerenv", "/run/.containerenv"}, func(marker string) bool {
		_, err := os.Stat(marker)
		return err == nil
	})
}

// overriddenBy lets the addresses that the user gave win over what was found.
func (r reach) overriddenBy(given []config.Address, defaultPort int) reach {
	r.hosts = append(slices.Clone(r.hosts), r.join.Host)
	for _, address := range given {
		r.hosts = append(r.hosts, address.Host)
	}
	if len(given) > 0 {
		r.join, r.local = given[0].WithDefaultPort(defaultPort), given[0].Loopback()
	}
	return r
}

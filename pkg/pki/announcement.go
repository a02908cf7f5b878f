package pki

import (
	"encoding/hex"
	"net/url"

	"k8s.io/kubernetes/cmd/kubeadm/app/util/pubkeypin"
)

// AnnouncementHeader is the response header in which a hub names its
// authorities to agents. Riding on heartbeats, it costs no request of its own.
const AnnouncementHeader = "Controlplane-Authorities"

// Announcement tells an agent which authorities its hub has now.
type Announcement struct {
	// ServerPins are the hashes of the CAs to verify the hub against.
	ServerPins []string
	// ClientCA is the key identifier of the CA that signs client certificates.
	ClientCA string
	// Rotating asks the agent to confirm once it has followed.
	Rotating bool
}

// Announcement describes the keyring to agents.
func (k Keyring) Announcement() Announcement {
	return Announcement{ServerPins: k.ServerTrust().Pins(), ClientCA: hex.EncodeToString(k.ClientCA.Cert().SubjectKeyId), Rotating: k.Rotation != nil}
}

// String returns the header's value.
func (a Announcement) String() string {
	values := url.Values{"server": a.ServerPins, "client": {a.ClientCA}}
	if a.Rotating {
		values.Set("rotating", "true")
	}
	return values.Encode()
}

// ParseAnnouncement is the inverse of String. It reports false for any other text.
func ParseAnnouncement(header string) (Announcement, bool) {
	values, err := url.ParseQuery(header)
	a := Announcement{ServerPins: values["server"], ClientCA: values.Get("client"), Rotating: values.Has("rotating")}
	return a, err == nil && len(a.ServerPins) > 0 && a.ClientCA != ""
}

// Pins returns the hashes of the public keys, in the form of --ca-hash.
func (c Certificates) Pins() []string {
	pins := make([]string, len(c))
	for i, cert := range c {
		pins[i] = pubkeypin.Hash(cert)
	}
	return pins
}

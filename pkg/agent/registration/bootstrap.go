package registration

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	tokenutil "k8s.io/cluster-bootstrap/token/util"
	"k8s.io/kubernetes/cmd/kubeadm/app/util/pubkeypin"
)

// Bootstrap says where the hub is, how to recognize it, and how to ask to join.
// An agent that has joined needs none of it. Files are read again at each
// attempt, so a new token takes effect without a restart.
type Bootstrap struct {
	// HubURL is the hub's address. It needs CAHash or CAData.
	HubURL string
	// CAHash pins the public key of the hub's CA, as sha256:HEX.
	CAHash string
	// CAData is the hub's CA, as PEM.
	CAData []byte
	// Token is a bootstrap token or a service account token.
	Token string
	// TokenFile holds the token.
	TokenFile string
	// Client is what a program that embeds the agent asks with, in place of a token.
	Client *rest.Config
	// Kubeconfig is a file that stands for all of the above.
	Kubeconfig string
}

// Validate checks what can be checked without reading a file or asking the hub.
func (b Bootstrap) Validate() error {
	if b.HubURL == "" || b.Kubeconfig != "" {
		if b.HubURL+b.CAHash+b.Token+b.TokenFile == "" && b.CAData == nil {
			return nil
		}
		if b.Kubeconfig != "" {
			return errors.New("--bootstrap-kubeconfig holds the hub's address, its CA and the token: leave out --hub, --token and --ca-hash")
		}
		return errors.New("--hub is missing: 'controlplane token create' on the hub prints the whole command")
	}
	if err := checkHubURL(b.HubURL); err != nil {
		return err
	}
	switch {
	case b.Token != "" && b.TokenFile != "":
		return errors.New("give --token or --token-file, not both")
	case b.CAHash != "" && b.CAData != nil:
		return errors.New("give --ca-hash or --ca-file, not both")
	case b.CAData != nil:
		if _, err := cert.ParseCertsPEM(b.CAData); err != nil {
			return fmt.Errorf("--ca-file must hold the hub's CA certificate as PEM: %w", err)
		}
	case b.CAHash == "":
		return errors.New("--ca-hash is missing, and without it anybody could pose as the hub: 'controlplane token create' on the hub prints it")
	case pubkeypin.NewSet().Allow(b.CAHash) != nil:
		return errors.New("the CA hash is malformed: it is sha256: and 64 hexadecimal digits, as 'controlplane token create' prints it")
	}
	return nil
}

// checkHubURL does not repeat the address, which may hold a password.
func checkHubURL(address string) error {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" || parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "" {
		return errors.New("the hub's address must look like https://hub.example.com:9443")
	}
	return nil
}

// hubEntry is a kubeconfig's cluster entry. A stock agent keeps a stored
// credential only if this, name included, equals its bootstrap kubeconfig's.
type hubEntry struct {
	name string
	clientcmdapi.Cluster
}

func (h hubEntry) config() (*rest.Config, error) {
	config := &rest.Config{Host: h.Server,
		CAData: h.CertificateAuthorityData, CAFile: h.CertificateAuthority, ServerName: h.TLSServerName}
	if h.ProxyURL != "" {
		proxy, err := url.Parse(h.ProxyURL)
		if err != nil {
			return nil, errors.New("the proxy-url in the hub's kubeconfig is not a URL")
		}
		config.Proxy = http.ProxyURL(proxy)
	}
	return config, nil
}

// invitation is a Bootstrap as read at one moment.
type invitation struct {
	hub hubEntry
	// pin is set while the CA is still to be fetched from the hub.
	pin    string
	token  string
	client *rest.Config
	// fingerprint tells one credential from another and reveals neither.
	fingerprint string
	// unusable says why one cannot ask to join. A joined agent does not mind.
	unusable error
}

// read fills in what was not given from the hub that the agent already knows.
func (b Bootstrap) read(known hubEntry) invitation {
	if b.Kubeconfig != "" {
		inv, err := readKubeconfig(b.Kubeconfig)
		if err != nil {
			return invitation{hub: known, unusable: problem(TokenUnusable,
				"cannot use the bootstrap kubeconfig %s: %v; 'controlplane token create -o kubeconfig' on the hub prints one", b.Kubeconfig, err)}
		}
		return inv
	}
	inv := invitation{hub: known, client: b.Client}
	if b.HubURL != "" {
		inv.hub = hubEntry{name: cmp.Or(known.name, "hub"), Server: b.HubURL, CertificateAuthorityData: b.CAData}
		if certs, _ := cert.ParseCertsPEM(known.CertificateAuthorityData); len(pinned(certs, b.CAHash)) > 0 {
			inv.hub.CertificateAuthorityData = known.CertificateAuthorityData
		} else {
			inv.pin = b.CAHash
		}
	}
	if b.Client != nil {
		inv.fingerprint = fingerprint(b.Client)
	} else if inv.token, inv.unusable = b.ReadToken(); inv.unusable == nil {
		inv.fingerprint = fingerprint(&rest.Config{BearerToken: inv.token})
	}
	return inv
}

var webToken = regexp.MustCompile(`^[\w-]+\.[\w-]+\.[\w-]+$`)

// ReadToken returns the token from Token or TokenFile, if it is well-formed.
func (b Bootstrap) ReadToken() (string, error) {
	token := b.Token
	if b.TokenFile != "" {
		content, err := ReadText(b.TokenFile)
		if err != nil {
			return "", problem(TokenUnusable, "cannot read the token (%v): 'controlplane token create -o token' on the hub prints one", err)
		}
		token = string(content)
	}
	token = strings.TrimSpace(token)
	if token == "" {
		return "", problem(TokenUnusable, "there is no token to join with: 'controlplane token create' on the hub prints one")
	}
	if !tokenutil.IsValidBootstrapToken(token) && !webToken.MatchString(token) {
		return "", problem(TokenUnusable, "the token is malformed: it has 6 letters or digits, a dot and 16 more; copy it again from the output of 'controlplane token create'")
	}
	return token, nil
}

// ReadText reads a token or a certificate that an editor may have given a byte order mark.
func ReadText(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	return content, err
}

func readKubeconfig(path string) (invitation, error) {
	file, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return invitation{}, err
	}
	if err := clientcmd.ResolveLocalPaths(file); err != nil {
		return invitation{}, err
	}
	hub, err := currentHub(file)
	if err != nil {
		return invitation{}, err
	}
	if err := checkHubURL(hub.Server); err != nil {
		return invitation{}, err
	}
	if hub.InsecureSkipTLSVerify {
		return invitation{}, errors.New("with insecure-skip-tls-verify anybody could pose as the hub")
	}
	client, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return invitation{}, err
	}
	return invitation{hub: hub, client: client, fingerprint: fingerprint(client)}, nil
}

func currentHub(file *clientcmdapi.Config) (hubEntry, error) {
	current := file.Contexts[file.CurrentContext]
	if current == nil || file.Clusters[current.Cluster] == nil {
		return hubEntry{}, errors.New("its current context names no cluster")
	}
	return hubEntry{name: current.Cluster, Cluster: *file.Clusters[current.Cluster]}, nil
}

func fingerprint(client *rest.Config) string {
	parts := []string{client.BearerToken, string(client.CertData), client.CertFile}
	switch {
	case client.Impersonate.UserName != "":
		parts = []string{client.Impersonate.UserName}
	case client.BearerTokenFile != "":
		parts = []string{client.BearerTokenFile} // such a token changes without anybody asking
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:8])
}

// connect opens a connection as the bootstrap user, once trust has passed.
func (inv invitation) connect() (*connection, error) {
	if inv.unusable != nil {
		return nil, inv.unusable
	}
	if inv.client != nil {
		return connect(inv.client)
	}
	config, err := inv.hub.config()
	if err != nil {
		return nil, err
	}
	config.BearerToken = inv.token
	return connect(config)
}

// explain adds what a refusal means for somebody who asks to join.
func (inv invitation) explain(err error) error {
	switch {
	case apierrors.IsUnauthorized(err):
		return problem(TokenUnusable, "the hub does not know the token: it has expired, was revoked or is mistyped; make a new one with 'controlplane token create'")
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return problem(JoinRefused, "the hub refuses the join: %v", err)
	}
	return explain(inv.hub.Server, err)
}

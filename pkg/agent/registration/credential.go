package registration

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// The files of a stored credential. All but the record are those of a stock
// agent's hub-kubeconfig-secret, so either agent can take over from the other.
const (
	kubeconfigFile  = "kubeconfig"
	certificateFile = "tls.crt"
	keyFile         = "tls.key"
	clusterNameFile = "cluster-name"
	agentNameFile   = "agent-name"
	recordFile      = "controlplane.json"
)

const (
	recordFormat = 1
	// maxUsedTokens bounds the record of an agent whose token is rotated for years.
	maxUsedTokens = 64
)

// Identity is who an agent is, and whose.
type Identity struct {
	ClusterName string
	AgentID     string
	HubURL      string
}

// record is what our agent remembers beyond a stock one.
type record struct {
	Format int `json:"format"`
	// ClusterUID tells the cluster that this agent joined from a later namesake.
	ClusterUID types.UID `json:"clusterUID,omitempty"`
	// UsedTokens are the fingerprints of the bootstrap credentials that the agent
	// had while its cluster existed. None of them may create the cluster again.
	UsedTokens []string `json:"usedTokens,omitempty"`
	// JoiningWith is the fingerprint of the credential whose join is under way.
	JoiningWith string `json:"joiningWith,omitempty"`
	// Removed holds from the cluster's removal until the hub knows it again.
	Removed bool `json:"removed,omitempty"`
	// PendingKey is the private key, and PendingRequest the name, of a
	// CertificateSigningRequest that is not yet answered.
	PendingKey     []byte `json:"pendingKey,omitempty"`
	PendingRequest string `json:"pendingRequest,omitempty"`
	// IssuedAt is when the certificate arrived. Signers backdate its own start.
	IssuedAt time.Time `json:"issuedAt,omitzero"`
	Renewed  bool      `json:"renewed,omitempty"`
	// Lineage holds the pins of the hub's server CAs, past and present, once it has rotated them.
	Lineage []string `json:"lineage,omitempty"`
	// Status is the last one reported, for tools that can read only the spoke.
	Status Status `json:"status,omitzero"`
}

// credential is everything that registration stores.
type credential struct {
	clusterName, agentID string
	hub                  hubEntry
	certificatePEM       []byte
	keyPEM               []byte
	record
	// stored is what was loaded, so that a save keeps files that are not ours.
	stored map[string][]byte
}

// Stored is what a stored credential tells about its agent.
type Stored struct {
	Identity
	// Joined reports whether there is a certificate.
	Joined bool
	// Status is the last one that an agent of ours reported.
	Status Status

	credential credential
}

// Inspect reads the files of a stored credential.
func Inspect(files map[string][]byte) (Stored, error) {
	c, err := decodeCredential(files)
	return Stored{
		ClusterName: c.clusterName, AgentID: c.agentID, HubURL: c.hub.Server,
		Joined: c.certificate() != nil, Status: c.Status, credential: c,
	}, err
}

// HasUsed reports whether the agent would refuse to create its cluster with the token.
func (s Stored) HasUsed(token string) bool {
	return s.credential.used(Bootstrap{Token: token}.read(hubEntry{}))
}

func decodeCredential(files map[string][]byte) (credential, error) {
	c := credential{
		clusterName: string(files[clusterNameFile]), agentID: string(files[agentNameFile]),
		certificatePEM: files[certificateFile], keyPEM: files[keyFile],
		Format: recordFormat, stored: files,
	}
	if content, ok := files[recordFile]; ok {
		if err := json.Unmarshal(content, &c.record); err != nil {
			return c, fmt.Errorf("%s is damaged: restore it from a backup, or delete it and join again", recordFile)
		}
		if c.Format != recordFormat {
			return c, fmt.Errorf("it has format %d and this agent reads format %d: run the release that wrote it", c.Format, recordFormat)
		}
	}
	if content, ok := files[kubeconfigFile]; ok {
		file, err := clientcmd.Load(content)
		if err == nil {
			c.hub, err = currentHub(file)
		}
		if err != nil {
			return c, errors.New("its kubeconfig is damaged: restore it from a backup, or delete it and join again")
		}
	}
	return c, nil
}

func (c credential) encode() (map[string][]byte, error) {
	files := map[string][]byte{}
	maps.Copy(files, c.stored)
	files[clusterNameFile], files[agentNameFile] = []byte(c.clusterName), []byte(c.agentID)
	var err error
	if files[recordFile], err = json.Marshal(c.record); err != nil || c.certificatePEM == nil {
		return files, err
	}
	files[certificateFile], files[keyFile] = c.certificatePEM, c.keyPEM
	const user, context = "default-auth", "default-context"
	files[kubeconfigFile], err = clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{c.hub.name: &c.hub.Cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {ClientCertificate: certificateFile, ClientKey: keyFile}},
		Contexts:       map[string]*clientcmdapi.Context{context: {Cluster: c.hub.name, AuthInfo: user, Namespace: "configuration"}},
		CurrentContext: context,
	})
	return files, err
}

// certificate returns the client certificate, or nil if there is none that fits
// the key and names this agent. Whether it is still valid is the hub's call.
func (c credential) certificate() *x509.Certificate {
	if _, err := tls.X509KeyPair(c.certificatePEM, c.keyPEM); err != nil {
		return nil
	}
	chain, err := cert.ParseCertsPEM(c.certificatePEM)
	if err != nil || chain[0].Subject.CommonName != c.user() {
		return nil
	}
	return chain[0]
}

func (c credential) user() string {
	return identity.Agent{Cluster: c.clusterName, Name: c.agentID}.User()
}

func (c credential) used(inv invitation) bool { return slices.Contains(c.UsedTokens, inv.fingerprint) }

// joining reports whether the invitation's join is under way.
func (c credential) joining(inv invitation) bool {
	return c.JoiningWith != "" && c.JoiningWith == inv.fingerprint
}

func (c *credential) markUsed(inv invitation) {
	if inv.fingerprint != "" && !c.used(inv) {
		kept := c.UsedTokens[max(0, len(c.UsedTokens)+1-maxUsedTokens):]
		c.UsedTokens = slices.Concat(kept, []string{inv.fingerprint})
	}
}

func (c credential) connect(hub hubEntry) (*connection, error) {
	config, err := hub.config()
	if err != nil {
		return nil, err
	}
	config.CertData, config.KeyData = c.certificatePEM, c.keyPEM
	return connect(config)
}

package agent

import (
	"cmp"
	"crypto/sha256"
	"fmt"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/state"
)

const (
	// DefaultNamespace is where an agent outside a pod keeps its state, as a
	// stock agent does.
	DefaultNamespace = "open-cluster-management-agent"
	// DefaultCredentialSecret is the Secret that stock agents use too.
	DefaultCredentialSecret = "hub-kubeconfig-secret"

	credentialKey = "registration/credential"
)

// Storage chooses where an agent keeps what it must remember.
type Storage struct {
	// Dir is a directory for everything. Without it, state is kept in Secrets.
	Dir string
	// Namespace holds those Secrets on the spoke. The default is DefaultNamespace.
	Namespace string
	// CredentialSecret holds the credential, even if Dir is set. Without Dir the
	// default is DefaultCredentialSecret.
	CredentialSecret string
	// Scope tells this agent's state Secrets from others in the namespace. The
	// default is the name of the credential Secret.
	Scope string
}

// Open sets the config's State, Credential and Namespace. Call release once the agent has stopped.
func (s Storage) Open(config *Config) (release func() error, err error) {
	spoke := spokeConfig(config.Spoke)
	core, err := corev1client.NewForConfig(spoke)
	if err != nil {
		return nil, err
	}
	secret := s.secret(core)
	config.Credential, config.Namespace = secret, secret.Namespace
	if s.Dir == "" {
		config.State, err = state.NewSecrets(spoke, secret.Namespace, StateScope(cmp.Or(s.Scope, secret.Name)))
		return func() error { return nil }, err
	}
	dir, err := state.OpenDir(s.Dir)
	if err != nil {
		return nil, err
	}
	config.State = dir
	if s.CredentialSecret == "" {
		config.Credential = dir.Bundle(credentialKey)
	}
	return dir.Close, nil
}

func (s Storage) secret(spoke corev1client.CoreV1Interface) state.SecretBundle {
	return state.SecretBundle{Client: spoke, Namespace: cmp.Or(s.Namespace, DefaultNamespace), Name: cmp.Or(s.CredentialSecret, DefaultCredentialSecret)}
}

// Peek returns the credential for reading while its agent may be running.
func (s Storage) Peek(spoke corev1client.CoreV1Interface) state.Bundle {
	if s.Dir != "" && s.CredentialSecret == "" {
		return state.PeekBundle(s.Dir, credentialKey)
	}
	return s.secret(spoke)
}

// StateScope returns the value of state.ScopeLabel for a Storage's Scope.
func StateScope(scope string) string {
	sum := sha256.Sum256([]byte(scope))
	return fmt.Sprintf("agent-%x", sum[:4])
}

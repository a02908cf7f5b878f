package enroll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

// TokenOptions says what a new token may do.
type TokenOptions struct {
	// TTL is how long the token lasts; zero means forever.
	TTL         time.Duration
	AutoApprove bool
	// Cluster, if set, is the only name that the token can join.
	Cluster string
}

// Token describes a join token, without its secret.
type Token struct {
	ID          string     `json:"id"`
	Created     time.Time  `json:"created"`
	Expires     *time.Time `json:"expires,omitempty"`
	AutoApprove bool       `json:"autoApprove"`
	Cluster     string     `json:"clusterName,omitempty"`
}

// CreateToken stores a new token and returns it with its bearer value.
func CreateToken(ctx context.Context, c client.Client, opts TokenOptions) (Token, string, error) {
	if opts.TTL != 0 && opts.TTL < time.Second {
		return Token{}, "", fmt.Errorf("a token cannot last %s: give at least 1s, or 0 for no expiry", opts.TTL)
	}
	if opts.Cluster != "" {
		if err := standing.CheckName(opts.Cluster); err != nil {
			return Token{}, "", err
		}
	}
	value, err := bootstraputil.GenerateBootstrapToken()
	if err != nil {
		return Token{}, "", fmt.Errorf("generate a token: %w", err)
	}
	id, secretPart, _ := strings.Cut(value, ".")
	joiner := identity.Joiner{AutoApprove: opts.AutoApprove, Cluster: opts.Cluster}
	secret := &corev1.Secret{
		Namespace: metav1.NamespaceSystem, Name: bootstraputil.BootstrapTokenSecretName(id),
		Type: bootstrapapi.SecretTypeBootstrapToken,
		Data: map[string][]byte{
			bootstrapapi.BootstrapTokenIDKey:               []byte(id),
			bootstrapapi.BootstrapTokenSecretKey:           []byte(secretPart),
			bootstrapapi.BootstrapTokenUsageAuthentication: []byte("true"),
			bootstrapapi.BootstrapTokenExtraGroupsKey:      []byte(strings.Join(joiner.Groups(), ",")),
		},
	}
	if opts.TTL > 0 {
		secret.Data[bootstrapapi.BootstrapTokenExpirationKey] = []byte(time.Now().Add(opts.TTL).UTC().Format(time.RFC3339))
	}
	// clusteradm hands out the newest token with this label to whoever asks for
	// "a token", so one with special powers must not have it.
	if joiner == (identity.Joiner{}) {
		secret.Labels = map[string]string{"app": "cluster-manager"}
	}
	if err := c.Create(ctx, secret); err != nil {
		return Token{}, "", fmt.Errorf("store the token: %w", err)
	}
	token, _ := tokenOf(secret)
	return token, value, nil
}

// ListTokens returns the tokens that can join clusters, oldest first.
func ListTokens(ctx context.Context, reader client.Reader) ([]Token, error) {
	var secrets corev1.SecretList
	err := reader.List(ctx, &secrets, client.InNamespace(metav1.NamespaceSystem), client.MatchingFields{"type": string(bootstrapapi.SecretTypeBootstrapToken)})
	if err != nil {
		return nil, fmt.Errorf("list tokens: %w", err)
	}
	tokens := []Token{}
	for i := range secrets.Items {
		if token, ok := tokenOf(&secrets.Items[i]); ok {
			tokens = append(tokens, token)
		}
	}
	slices.SortFunc(tokens, func(a, b Token) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return tokens, nil
}

func tokenOf(secret *corev1.Secret) (Token, bool) {
	joiner, ok := identity.ParseJoiner("", strings.Split(string(secret.Data[bootstrapapi.BootstrapTokenExtraGroupsKey]), ","))
	token := Token{
		ID: string(secret.Data[bootstrapapi.BootstrapTokenIDKey]), Created: secret.CreationTimestamp.UTC(),
		AutoApprove: joiner.AutoApprove, Cluster: joiner.Cluster,
	}
	if text := secret.Data[bootstrapapi.BootstrapTokenExpirationKey]; len(text) > 0 {
		// The server counts an unreadable time as past, which the zero time is.
		expires, _ := time.Parse(time.RFC3339, string(text))
		token.Expires = &expires
	}
	return token, ok
}

// RevokeToken deletes a token, given its ID or its whole value, and returns the
// ID. Clusters that joined with it are not affected.
func RevokeToken(ctx context.Context, c client.Client, idOrValue string) (string, error) {
	id, _, _ := strings.Cut(idOrValue, ".")
	if !bootstraputil.IsValidBootstrapTokenID(id) {
		// The argument may hold a secret, so it is not repeated.
		return "", errors.New("a token's ID is the six characters before its dot; 'controlplane token list' shows them")
	}
	err := c.Delete(ctx, &corev1.Secret{Namespace: metav1.NamespaceSystem, Name: bootstraputil.BootstrapTokenSecretName(id)})
	if apierrors.IsNotFound(err) {
		return "", fmt.Errorf("there is no token %q; 'controlplane token list' shows those that exist", id)
	}
	if err != nil {
		return "", fmt.Errorf("revoke token %q: %w", id, err)
	}
	return id, nil
}

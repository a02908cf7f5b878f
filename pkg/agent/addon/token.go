package addon

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const tokenKey = corev1.ServiceAccountTokenKey

// token is a service account's token, with what it says of itself.
type token struct {
	text            string
	account         types.UID
	issued, expires time.Time
}

// parseToken does not verify. A malformed token is of no account.
func parseToken(text string) token {
	var claims struct {
		Issued     int64 `json:"iat"`
		Expires    int64 `json:"exp"`
		Kubernetes struct {
			Account struct {
				UID types.UID `json:"uid"`
			} `json:"serviceaccount"`
		} `json:"kubernetes.io"`
	}
	if parts := strings.Split(text, "."); len(parts) == 3 {
		if payload, err := base64.RawURLEncoding.DecodeString(parts[1]); err == nil && json.Unmarshal(payload, &claims) == nil {
			return token{text: text, account: claims.Kubernetes.Account.UID, issued: time.Unix(claims.Issued, 0), expires: time.Unix(claims.Expires, 0)}
		}
	}
	return token{}
}

func (t token) untilRenewal() time.Duration { return untilRenewal(t.issued, t.expires) }

func (t token) serves(account types.UID) bool { return t.account == account && t.untilRenewal() > 0 }

func requestToken(ctx context.Context, accounts coreclient.ServiceAccountInterface, name string, uid types.UID, seconds int64) (token, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: &seconds}}
	answer, err := accounts.CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return token{}, fmt.Errorf("request a token for ServiceAccount %s: %w", name, err)
	}
	issued := parseToken(answer.Status.Token)
	if !issued.serves(uid) {
		return token{}, errors.New("the new token is for a replaced account, or about to expire: check the clocks")
	}
	return issued, nil
}

// tokenDuty keeps the hub token of an add-on valid.
type tokenDuty struct {
	credential
	// account is empty until the hub has made the add-on's ServiceAccount.
	account types.UID
}

func (d tokenDuty) step(ctx context.Context, w *worker) (time.Duration, error) {
	if d.account == "" {
		return never, nil
	}
	secret, err := d.load(ctx, w)
	if err != nil {
		return 0, err
	}
	current := parseToken(string(secret.Data[tokenKey]))
	if !current.serves(d.account) {
		if current, err = requestToken(ctx, w.hub.core.ServiceAccounts(d.id.Cluster), d.id.Account(), d.account, w.TokenSeconds); err != nil {
			return 0, err
		}
	}
	if err := d.store(ctx, w, secret, map[string][]byte{tokenKey: []byte(current.text)}, &clientcmdapi.AuthInfo{TokenFile: tokenKey}); err != nil {
		return 0, err
	}
	w.conclude(wire.AddOnTokenRefreshed, metav1.ConditionTrue, "AddonTokenRefreshed", "The token is valid until "+current.expires.UTC().Format(time.RFC3339)+".")
	return min(current.untilRenewal(), recheck), nil
}

func (tokenDuty) fail(_ context.Context, w *worker, err error) {
	w.conclude(wire.AddOnTokenRefreshed, metav1.ConditionFalse, "TokenCreationFailed", err.Error())
}

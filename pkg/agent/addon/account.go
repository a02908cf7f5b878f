package addon

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/apis/accountv1beta1"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	// accountsAddOn is OCM's add-on for the same job. Where it is installed, it does it.
	accountsAddOn = "managed-serviceaccount"
	// validityAnnotation on a token's Secret holds what was asked for, as less may be granted.
	validityAnnotation = wire.Prefix + "validity"
)

// accountDuty keeps a ServiceAccount on the cluster, and its token on the hub.
type accountDuty struct {
	namespace, name string
	uid             types.UID
	validity        time.Duration
	// reported turns false when the hub has lost the token.
	reported bool
}

func (f *follower) accountDuties(cluster *clusterv1.ManagedCluster) []duty {
	if _, installed, _ := f.addOns.GetStore().GetByKey(f.ClusterName + "/" + accountsAddOn); installed || cluster.DeletionTimestamp != nil {
		return nil
	}
	var duties []duty
	for _, item := range f.accounts.GetStore().List() {
		if account := item.(*accountv1beta1.ManagedServiceAccount); account.DeletionTimestamp == nil {
			duties = append(duties, accountDuty{
				namespace: f.Namespace, name: account.Name, uid: account.UID,
				validity: account.Spec.Rotation.Validity.Duration, reported: account.Status.TokenSecretRef != nil,
			})
		}
	}
	return duties
}

func (d accountDuty) object() object {
	return object{Resource: serviceAccounts, Namespace: d.namespace, Name: d.name, For: d.uid}
}

func (d accountDuty) step(ctx context.Context, w *worker) (time.Duration, error) {
	secret, err := d.loadSecret(ctx, w)
	if err != nil {
		return 0, err
	}
	account, err := d.ensureAccount(ctx, w)
	if err != nil {
		return 0, err
	}
	current := parseToken(string(secret.Data[tokenKey]))
	if !current.serves(account.UID) || secret.Annotations[validityAnnotation] != d.validity.String() || w.rejects(ctx, current) {
		if current, err = requestToken(ctx, w.spoke.core.ServiceAccounts(d.namespace), d.name, account.UID, int64(d.validity.Seconds())); err != nil {
			return 0, err
		}
	}
	if err := d.storeSecret(ctx, w, secret, current); err != nil {
		return 0, fmt.Errorf("write the hub Secret %s: %w", d.name, err)
	}
	return min(current.untilRenewal(), recheck), d.report(ctx, w, func(status *accountv1beta1.Status) {
		status.ExpirationTimestamp = &metav1.Time{Time: current.expires}
		status.TokenSecretRef = &accountv1beta1.SecretRef{Name: d.name, LastRefreshTimestamp: metav1.NewTime(current.issued)}
		for _, done := range []string{accountv1beta1.ConditionSecretCreated, accountv1beta1.ConditionTokenReported} {
			meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: done, Status: metav1.ConditionTrue, Reason: done})
		}
	})
}

func (d accountDuty) fail(ctx context.Context, w *worker, cause error) {
	err := d.report(ctx, w, func(status *accountv1beta1.Status) {
		meta.SetStatusCondition(&status.Conditions, metav1.Condition{
			Type: accountv1beta1.ConditionTokenReported, Status: metav1.ConditionFalse, Reason: "TokenReportFailed", Message: cause.Error(),
		})
	})
	if err != nil && ctx.Err() == nil {
		w.Log.Error("Cannot serve a ManagedServiceAccount; trying on", "name", d.name, "error", cause)
	}
}

func (d accountDuty) loadSecret(ctx context.Context, w *worker) (*corev1.Secret, error) {
	secret, err := w.hub.core.Secrets(w.ClusterName).Get(ctx, d.name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return &corev1.Secret{Namespace: w.ClusterName, Name: d.name, Labels: map[string]string{accountv1beta1.Label: "true"}}, nil
	case apierrors.IsForbidden(err), err == nil && !accountv1beta1.Holds(secret):
		return nil, fmt.Errorf("the hub Secret %s/%s is not this account's: delete it, or give the account another name", w.ClusterName, d.name)
	case err != nil:
		return nil, fmt.Errorf("read the hub Secret %s: %w", d.name, err)
	}
	return secret, nil
}

func (d accountDuty) ensureAccount(ctx context.Context, w *worker) (*corev1.ServiceAccount, error) {
	accounts := w.spoke.core.ServiceAccounts(d.namespace)
	account, err := accounts.Get(ctx, d.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = w.create(ctx, d.namespace, true, func() (err error) {
			blank := &corev1.ServiceAccount{Name: d.name, Labels: map[string]string{accountv1beta1.Label: "true"}}
			account, err = accounts.Create(ctx, blank, metav1.CreateOptions{})
			return err
		})
	}
	if err != nil {
		return nil, fmt.Errorf("make ServiceAccount %s/%s on the cluster: %w", d.namespace, d.name, err)
	}
	if !accountv1beta1.Holds(account) {
		return nil, fmt.Errorf("the cluster has a ServiceAccount %s/%s of its own: give the account another name", d.namespace, d.name)
	}
	return account, nil
}

// rejects is true if the cluster says that the token is not valid, as after a change of its keys.
func (f *follower) rejects(ctx context.Context, t token) bool {
	review, err := f.spoke.reviews.TokenReviews().Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: t.text}}, metav1.CreateOptions{})
	return err == nil && !review.Status.Authenticated
}

func (d accountDuty) storeSecret(ctx context.Context, w *worker, secret *corev1.Secret, current token) (err error) {
	// Only the CA is of interest, and the agent's own key is never read.
	trust := &rest.Config{CAData: w.Spoke.CAData, CAFile: w.Spoke.CAFile}
	if err := rest.LoadTLSFiles(trust); err != nil {
		return err
	}
	data := map[string][]byte{tokenKey: []byte(current.text), corev1.ServiceAccountRootCAKey: trust.CAData}
	owners := []metav1.OwnerReference{{APIVersion: accountv1beta1.GroupVersion().String(), Kind: accountv1beta1.Kind, Name: d.name, UID: d.uid}}
	if maps.EqualFunc(data, secret.Data, bytes.Equal) && equality.Semantic.DeepEqual(owners, secret.OwnerReferences) {
		return nil
	}
	secret.Data, secret.OwnerReferences = data, owners
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, validityAnnotation, d.validity.String())
	if secret.UID == "" {
		_, err = w.hub.core.Secrets(w.ClusterName).Create(ctx, secret, metav1.CreateOptions{})
	} else {
		_, err = w.hub.core.Secrets(w.ClusterName).Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}

func (d accountDuty) report(ctx context.Context, w *worker, change func(*accountv1beta1.Status)) error {
	item, _, _ := w.accounts.GetStore().GetByKey(w.ClusterName + "/" + d.name)
	stored, exists := item.(*accountv1beta1.ManagedServiceAccount)
	if !exists || stored.UID != d.uid {
		return nil
	}
	account := stored.DeepCopy()
	if change(&account.Status); equality.Semantic.DeepEqual(account.Status, stored.Status) {
		return nil
	}
	return w.hub.accounts.Put().Namespace(w.ClusterName).Resource(accountv1beta1.Resource).Name(d.name).SubResource("status").Body(account).Do(ctx).Error()
}

package admission

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/apis/core"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/apis/accountv1beta1"
)

// The validities that Kubernetes lets a token request ask for.
const (
	minValidity = 10 * time.Minute
	maxValidity = (1 << 32) * time.Second
)

func validateManagedAccount(_ context.Context, _ request, account, _ *accountv1beta1.ManagedServiceAccount) error {
	if validity := account.Spec.Rotation.Validity.Duration; validity < minValidity || validity > maxValidity {
		return apierrors.NewBadRequest(fmt.Sprintf("spec.rotation.validity is %s: Kubernetes issues tokens for 10 minutes to 136 years", validity))
	}
	return nil
}

// confineSecret lets an agent write the token of a ManagedServiceAccount and
// nothing else. A Secret of another type could make the hub fill in one of its own.
func confineSecret(ctx context.Context, r request, secret, old *core.Secret) error {
	account := &accountv1beta1.ManagedServiceAccount{}
	found, err := r.lookUp(ctx, client.ObjectKey{Namespace: r.GetNamespace(), Name: secret.Name}, account)
	if err != nil {
		return err
	}
	if !found || secret.Type != core.SecretTypeOpaque || !accountv1beta1.Holds(secret) || (old != nil && !accountv1beta1.Holds(old)) {
		return r.forbidden("an agent may write only the Opaque Secret of a ManagedServiceAccount, with the label %s", accountv1beta1.Label)
	}
	var finalizers []string
	labels := 1
	if old != nil {
		finalizers, labels = old.Finalizers, len(old.Labels)
	}
	ownedByAccount := slices.EqualFunc(secret.OwnerReferences, []string{string(account.UID)}, func(owner metav1.OwnerReference, uid string) bool {
		return string(owner.UID) == uid && owner.Kind == accountv1beta1.Kind && owner.Name == account.Name
	})
	if !ownedByAccount || !slices.Equal(secret.Finalizers, finalizers) || len(secret.Labels) != labels || (old != nil && !maps.Equal(secret.Labels, old.Labels)) {
		return r.forbidden("the Secret must have its ManagedServiceAccount as its one owner, and an agent may add no finalizers or other labels")
	}
	return nil
}

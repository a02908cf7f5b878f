// Package managedaccount is the hub's part in ManagedServiceAccounts. It ends
// those whose time is up, and tells the agent of a lost token: an agent may not
// watch Secrets.
package managedaccount

import (
	"bytes"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/multicluster-controlplane/controlplane/pkg/apis/accountv1beta1"
	"github.com/multicluster-controlplane/controlplane/pkg/hub/dormant"
)

type reconciler struct {
	client client.Client
	live   client.Reader
}

// Setup adds the controller to mgr. It starts with the first account.
func Setup(mgr manager.Manager) error {
	r := &reconciler{client: mgr.GetClient(), live: mgr.GetAPIReader()}
	return dormant.Feature{
		Kinds: []client.Object{&accountv1beta1.ManagedServiceAccount{}},
		Setup: func(context.Context) error {
			return builder.ControllerManagedBy(mgr).
				Named("managedaccount").
				For(&accountv1beta1.ManagedServiceAccount{}).
				Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{}).
				Complete(reconcile.AsReconciler(r.client, r))
		},
	}.AddTo(mgr)
}

// Reconcile implements reconcile.ObjectReconciler.
func (r *reconciler) Reconcile(ctx context.Context, account *accountv1beta1.ManagedServiceAccount) (result reconcile.Result, err error) {
	if account.DeletionTimestamp != nil {
		return result, nil
	}
	if ttl := account.Spec.TTLSecondsAfterCreation; ttl != nil {
		result.RequeueAfter = time.Until(account.CreationTimestamp.Add(time.Duration(*ttl) * time.Second))
	}
	if account.Spec.TTLSecondsAfterCreation != nil && result.RequeueAfter <= 0 {
		err = r.client.Delete(ctx, account, client.Preconditions{UID: &account.UID, ResourceVersion: &account.ResourceVersion})
	} else {
		err = r.noteLostToken(ctx, account)
	}
	// After a conflict, the newer version is on its way.
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return reconcile.Result{}, err
	}
	return result, nil
}

func (r *reconciler) noteLostToken(ctx context.Context, account *accountv1beta1.ManagedServiceAccount) error {
	if account.Status.TokenSecretRef == nil {
		return nil
	}
	// The cache may see the status before the Secret.
	for _, reader := range []client.Reader{r.client, r.live} {
		secret := &corev1.Secret{}
		if err := reader.Get(ctx, client.ObjectKeyFromObject(account), secret); client.IgnoreNotFound(err) != nil {
			return err
		}
		if isJWT := bytes.Count(secret.Data[corev1.ServiceAccountTokenKey], []byte(".")) == 2; isJWT {
			return nil
		}
	}
	account.Status.TokenSecretRef, account.Status.ExpirationTimestamp = nil, nil
	meta.SetStatusCondition(&account.Status.Conditions, metav1.Condition{
		Type: accountv1beta1.ConditionTokenReported, Status: metav1.ConditionFalse, Reason: "TokenReportFailed",
		Message: "The Secret has lost its token; the agent issues a new one.",
	})
	return r.client.Status().Update(ctx, account)
}

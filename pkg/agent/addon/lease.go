package addon

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
)

const (
	available = addonv1alpha1.ManagedClusterAddOnConditionAvailable

	// leaseGrace is five of the renewals that add-ons make.
	leaseGrace = 5 * time.Minute
	// modeGrace lets the manager of a new add-on say that it has no lease.
	modeGrace = 5 * time.Second
)

// leaseDuty judges an add-on by the Lease that it renews on the cluster.
type leaseDuty struct{ namespace, name string }

func (d leaseDuty) object() object {
	return object{Resource: leases, Namespace: d.namespace, Name: d.name}
}

func (d leaseDuty) step(ctx context.Context, w *worker) (time.Duration, error) {
	name := fmt.Sprintf("Lease %s/%s", d.namespace, d.name)
	lease, err := w.spoke.leases.Leases(d.namespace).Get(ctx, d.name, metav1.GetOptions{})
	switch left := modeGrace - time.Since(w.since); {
	case apierrors.IsNotFound(err) && left > 0 && w.verdict.Load() == nil:
		return left, nil
	case apierrors.IsNotFound(err):
		w.conclude(available, metav1.ConditionUnknown, addonv1alpha1.AddonAvailableReasonLeaseLeaseNotFound, name+" does not exist: check that the add-on's pod runs.")
		return never, nil
	case err != nil:
		return 0, fmt.Errorf("read %s: %w", name, err)
	}
	if renewed := lease.Spec.RenewTime; renewed != nil && time.Since(renewed.Time) < leaseGrace {
		w.conclude(available, metav1.ConditionTrue, addonv1alpha1.AddonAvailableReasonLeaseLeaseUpdated, "The add-on renews its lease.")
		return leaseGrace - time.Since(renewed.Time), nil
	}
	w.conclude(available, metav1.ConditionFalse, addonv1alpha1.AddonAvailableReasonLeaseUpdateStopped, name+" was not renewed for five minutes: check that the add-on's pod runs.")
	return never, nil
}

func (leaseDuty) fail(_ context.Context, w *worker, err error) {
	w.conclude(available, metav1.ConditionUnknown, addonv1alpha1.AddonAvailableReasonLeaseLeaseNotFound, "The agent cannot "+err.Error())
}

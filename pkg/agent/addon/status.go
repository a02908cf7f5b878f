package addon

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// dutiesOf includes an add-on that is being deleted: its hooks may need the hub.
func (f *follower) dutiesOf(addOn *addonv1alpha1.ManagedClusterAddOn) []duty {
	id := identity.AddOn{Cluster: f.ClusterName, Name: addOn.Name}
	namespace := cmp.Or(addOn.Status.Namespace, addOn.Spec.InstallNamespace, wire.AddOnNamespace)
	var duties []duty
	if addOn.Status.HealthCheck.Mode != addonv1alpha1.HealthCheckModeCustomized {
		duties = append(duties, leaseDuty{namespace: namespace, name: addOn.Name})
	}
	taken := map[string]bool{}
	for _, registration := range addOn.Status.Registrations {
		// The signer names the Secret, so only its first entry counts.
		if taken[registration.SignerName] {
			continue
		}
		taken[registration.SignerName] = true
		home := credential{id: id, namespace: namespace, signer: registration.SignerName}
		subject := id.Subject(registration)
		switch toHub := identity.SignsInToHub(registration); {
		case toHub && f.Driver == identity.DriverToken:
			duties = append(duties, tokenDuty{credential: home, account: accountUID(addOn)})
		case toHub && (addOn.Status.KubeClientDriver != f.Driver || subject.User == id.TokenSubject().User):
			// The add-on's manager may choose the subject by the driver.
			duties = append(duties, certificateDuty{credential: home})
		default:
			encoded, _ := json.Marshal(subject) // strings always encode
			duties = append(duties, certificateDuty{credential: home, subject: string(encoded)})
		}
	}
	return duties
}

// accountUID reads the message that wire.AddOnTokenReady describes.
func accountUID(addOn *addonv1alpha1.ManagedClusterAddOn) types.UID {
	ready := meta.FindStatusCondition(addOn.Status.Conditions, wire.AddOnTokenInfrastructure)
	if ready == nil || ready.Status != metav1.ConditionTrue {
		return ""
	}
	_, rest, _ := strings.Cut(ready.Message, "(UID: ")
	uid, _, _ := strings.Cut(rest, ")")
	return types.UID(uid)
}

// report writes the driver, and the verdicts of the add-on's duties.
func (f *follower) report(ctx context.Context, stored *addonv1alpha1.ManagedClusterAddOn, cluster *clusterv1.ManagedCluster) error {
	addOn := stored.DeepCopy()
	status := &addOn.Status
	if at := slices.IndexFunc(status.Registrations, identity.SignsInToHub); at >= 0 {
		status.KubeClientDriver = f.Driver
		account, subject := identity.AddOn{Cluster: f.ClusterName, Name: addOn.Name}.TokenSubject(), &status.Registrations[at].Subject
		if f.Driver == identity.DriverToken {
			*subject = account
		} else if subject.User == account.User {
			*subject = addonv1alpha1.Subject{}
		}
	}

	verdicts := map[string]metav1.Condition{}
	obsolete := map[string]bool{wire.AddOnCertificateRotated: true, wire.AddOnTokenRefreshed: true}
	for _, d := range f.dutiesOf(stored) {
		switch d.(type) {
		case certificateDuty:
			delete(obsolete, wire.AddOnCertificateRotated)
		case tokenDuty:
			delete(obsolete, wire.AddOnTokenRefreshed)
		}
		// Of several certificates, one that fails decides.
		if verdict := f.workers[d].verdict.Load(); verdict != nil && verdicts[verdict.Type].Status != metav1.ConditionFalse {
			verdicts[verdict.Type] = *verdict
		}
	}
	// The hub speaks for the add-ons of a cluster that it has given up on.
	if standing.Availability(cluster) == metav1.ConditionUnknown {
		delete(verdicts, addonv1alpha1.ManagedClusterAddOnConditionAvailable)
	}
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c metav1.Condition) bool { return obsolete[c.Type] })
	for _, verdict := range verdicts {
		meta.SetStatusCondition(&status.Conditions, verdict)
	}
	if equality.Semantic.DeepEqual(addOn.Status, stored.Status) {
		return nil
	}
	_, err := f.hub.addOns.ManagedClusterAddOns(f.ClusterName).UpdateStatus(ctx, addOn, metav1.UpdateOptions{})
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return fmt.Errorf("report on add-on %s: %w", addOn.Name, err)
	}
	return nil // after a conflict, the newer version is on its way
}

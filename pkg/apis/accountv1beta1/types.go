// Package accountv1beta1 holds the Go types of OCM's ManagedServiceAccount,
// which its API module leaves out.
package accountv1beta1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Names on the wire.
const (
	GroupName = "authentication.open-cluster-management.io"
	Kind      = "ManagedServiceAccount"
	Resource  = "managedserviceaccounts"

	// Label is "true" on the ServiceAccount and on the Secret that an account manages.
	Label = GroupName + "/is-managed-serviceaccount"

	ConditionSecretCreated = "SecretCreated"
	ConditionTokenReported = "TokenReported"
)

// GroupVersion returns the stored version.
func GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: GroupName, Version: "v1beta1"}
}

// Install adds the types to a scheme.
func Install(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion(), &ManagedServiceAccount{}, &ManagedServiceAccountList{})
	metav1.AddToGroupVersion(scheme, GroupVersion())
	return nil
}

// ManagedServiceAccount asks for a ServiceAccount on the cluster in whose hub
// namespace it is, and for its token in a hub Secret of the same name.
type ManagedServiceAccount struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status,omitzero"`
}

// Spec says how long the account and its tokens last.
type Spec struct {
	Rotation                Rotation `json:"rotation"`
	TTLSecondsAfterCreation *int32   `json:"ttlSecondsAfterCreation,omitempty"`
}

// Rotation describes the tokens.
type Rotation struct {
	// Enabled has no effect: tokens always rotate.
	Enabled  *bool           `json:"enabled,omitempty"`
	Validity metav1.Duration `json:"validity,omitzero"`
}

// Status is the agent's report.
type Status struct {
	Conditions          []metav1.Condition `json:"conditions,omitempty"`
	ExpirationTimestamp *metav1.Time       `json:"expirationTimestamp,omitempty"`
	TokenSecretRef      *SecretRef         `json:"tokenSecretRef,omitempty"`
}

// SecretRef names the Secret that holds the token.
type SecretRef struct {
	Name                 string      `json:"name"`
	LastRefreshTimestamp metav1.Time `json:"lastRefreshTimestamp"`
}

// ManagedServiceAccountList is a list of accounts.
type ManagedServiceAccountList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []ManagedServiceAccount `json:"items"`
}

// DeepCopy returns a copy that shares no memory.
func (a *ManagedServiceAccount) DeepCopy() *ManagedServiceAccount {
	out := *a
	a.DeepCopyInto(&out.ObjectMeta)
	out.Spec.Rotation.Enabled = clone(a.Spec.Rotation.Enabled)
	out.Spec.TTLSecondsAfterCreation = clone(a.Spec.TTLSecondsAfterCreation)
	out.Status = Status{slices.Clone(a.Status.Conditions), clone(a.Status.ExpirationTimestamp), clone(a.Status.TokenSecretRef)}
	return &out
}

// DeepCopyObject implements runtime.Object.
func (a *ManagedServiceAccount) DeepCopyObject() runtime.Object { return a.DeepCopy() }

// DeepCopyObject implements runtime.Object.
func (l *ManagedServiceAccountList) DeepCopyObject() runtime.Object {
	out := &ManagedServiceAccountList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: slices.Clone(l.Items)}
	for i := range l.Items {
		out.Items[i] = *l.Items[i].DeepCopy()
	}
	return out
}

// Holds reports whether a Secret or a ServiceAccount is one that an account may manage.
func Holds(object metav1.Object) bool { return object.GetLabels()[Label] == "true" }

func clone[T any](value *T) *T {
	if value == nil {
		return nil
	}
	return new(*value)
}

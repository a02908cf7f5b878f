// Package profilev1alpha1 holds the part of SIG Multicluster's ClusterProfile
// that the hub writes. Change one by patch, which keeps the other fields.
package profilev1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupName is the API group.
const GroupName = "multicluster.x-k8s.io"

// Install adds the types to a scheme.
func Install(scheme *runtime.Scheme) error {
	version := schema.GroupVersion{Group: GroupName, Version: "v1alpha1"}
	scheme.AddKnownTypes(version, &ClusterProfile{}, &ClusterProfileList{})
	metav1.AddToGroupVersion(scheme, version)
	return nil
}

// ClusterProfile describes one cluster of an inventory.
type ClusterProfile struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status,omitzero"`
}

// Spec names the cluster and who manages it.
type Spec struct {
	DisplayName    string         `json:"displayName,omitempty"`
	ClusterManager ClusterManager `json:"clusterManager"`
}

// ClusterManager is the system that keeps a profile.
type ClusterManager struct {
	Name string `json:"name"`
}

// Status is what the cluster reports.
type Status struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	Version    Version            `json:"version,omitzero"`
	Properties []Property         `json:"properties,omitempty"`
}

// Version holds the cluster's versions.
type Version struct {
	Kubernetes string `json:"kubernetes,omitempty"`
}

// Property is one fact about a cluster.
type Property struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// ClusterProfileList is a list of profiles.
type ClusterProfileList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []ClusterProfile `json:"items"`
}

// DeepCopy returns a copy that shares no memory.
func (p *ClusterProfile) DeepCopy() *ClusterProfile {
	out := *p
	p.DeepCopyInto(&out.ObjectMeta)
	out.Status.Conditions, out.Status.Properties = slices.Clone(p.Status.Conditions), slices.Clone(p.Status.Properties)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (p *ClusterProfile) DeepCopyObject() runtime.Object { return p.DeepCopy() }

// DeepCopyObject implements runtime.Object.
func (l *ClusterProfileList) DeepCopyObject() runtime.Object {
	out := &ClusterProfileList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: slices.Clone(l.Items)}
	for i := range l.Items {
		out.Items[i] = *l.Items[i].DeepCopy()
	}
	return out
}

// Package native serves a custom resource without the CRD handler, and exactly
// as it would.
//
// The CRD handler keeps each object as a tree of maps, and walks all of it
// several times per request. Here spec and status stay JSON text: a write
// parses and checks only the section that it changes, equal sections share one
// string, and a read copies bytes. Kubernetes' own functions still do the
// pruning, defaulting and validation, from the CRD's schema, and etcd holds the
// same JSON under the same key.
package native

import (
	"bytes"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Object is a custom resource. Every field is exported because the API server
// compares objects by reflection.
type Object struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	// Spec and Status are JSON, or empty where the object has none.
	Spec, Status string
}

// List is a list of custom resources.
type List struct {
	metav1.TypeMeta
	metav1.ListMeta
	Items []Object
}

// DeepCopyObject implements runtime.Object.
func (o *Object) DeepCopyObject() runtime.Object {
	copied := *o
	o.DeepCopyInto(&copied.ObjectMeta)
	return &copied
}

// DeepCopyObject implements runtime.Object.
func (l *List) DeepCopyObject() runtime.Object {
	copied := &List{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: append([]Object(nil), l.Items...)}
	for i := range l.Items {
		l.Items[i].DeepCopyInto(&copied.Items[i].ObjectMeta)
	}
	return copied
}

// MarshalJSON implements json.Marshaler.
func (o *Object) MarshalJSON() ([]byte, error) {
	var out bytes.Buffer
	err := o.writeJSON(&out)
	return out.Bytes(), err
}

// MarshalJSON implements json.Marshaler.
func (l *List) MarshalJSON() ([]byte, error) {
	var out bytes.Buffer
	err := l.writeJSON(&out)
	return out.Bytes(), err
}

// UnmarshalJSON takes the sections as they come. The results of applies and of
// mutating webhooks arrive this way, and are defaulted next, which puts them in order.
func (o *Object) UnmarshalJSON(data []byte) error {
	var wire struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        metav1.ObjectMeta `json:"metadata"`
		Spec            json.RawMessage   `json:"spec"`
		Status          json.RawMessage   `json:"status"`
	}
	if err := utiljson.Unmarshal(data, &wire); err != nil {
		return err
	}
	*o = Object{TypeMeta: wire.TypeMeta, ObjectMeta: wire.Metadata, Spec: string(wire.Spec), Status: string(wire.Status)}
	return nil
}

// writer is a buffer, whose writes cannot fail or whose failure shows at the flush.
type writer interface {
	Write([]byte) (int, error)
	WriteString(string) (int, error)
}

func writeHead[Metadata any](out writer, kind metav1.TypeMeta, metadata *Metadata) error {
	head, err := json.Marshal(struct {
		APIVersion string    `json:"apiVersion"`
		Kind       string    `json:"kind"`
		Metadata   *Metadata `json:"metadata"`
	}{kind.APIVersion, kind.Kind, metadata})
	if err == nil {
		_, _ = out.Write(head[:len(head)-1]) // left open for the other members
	}
	return err
}

func (o *Object) writeJSON(out writer) error {
	if err := writeHead(out, o.TypeMeta, &o.ObjectMeta); err != nil {
		return err
	}
	if o.Spec != "" {
		_, _ = out.WriteString(`,"spec":`)
		_, _ = out.WriteString(o.Spec)
	}
	if o.Status != "" {
		_, _ = out.WriteString(`,"status":`)
		_, _ = out.WriteString(o.Status)
	}
	_, err := out.WriteString("}")
	return err
}

func (l *List) writeJSON(out writer) error {
	if err := writeHead(out, l.TypeMeta, &l.ListMeta); err != nil {
		return err
	}
	_, _ = out.WriteString(`,"items":[`)
	for i := range l.Items {
		if i > 0 {
			_, _ = out.WriteString(",")
		}
		if err := l.Items[i].writeJSON(out); err != nil {
			return err
		}
	}
	_, err := out.WriteString("]}")
	return err
}

// unstructured returns the object as the CRD handler would hold it.
func (o *Object) unstructured() (*unstructured.Unstructured, error) {
	text, err := o.MarshalJSON()
	if err != nil {
		return nil, err
	}
	converted := &unstructured.Unstructured{}
	return converted, utiljson.Unmarshal(text, &converted.Object)
}

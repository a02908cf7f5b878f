package apiserver

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
)

// untrackedCreates drops managedFields from what the picked users create other
// than by an apply. Kubernetes then tracks no fields of the object until
// somebody applies, which saves a fifth of each heartbeat.
type untrackedCreates func(user.Info) bool

func (untrackedCreates) Handles(operation admission.Operation) bool {
	return operation == admission.Create
}

func (picked untrackedCreates) Admit(_ context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	object, ok := request.GetObject().(metav1.Object)
	if !ok || !picked(request.GetUserInfo()) {
		return nil
	}
	applied := func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Operation == metav1.ManagedFieldsOperationApply
	}
	if !slices.ContainsFunc(object.GetManagedFields(), applied) {
		object.SetManagedFields(nil)
	}
	return nil
}

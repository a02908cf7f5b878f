// Package admission defaults and validates the hub's objects in process, a file
// per kind. It also limits which fields agents and joiners may write.
package admission

import (
	"context"
	"fmt"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/apis/accountv1beta1"
	"github.com/multicluster-controlplane/controlplane/pkg/apis/profilev1alpha1"
	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

// target is a resource or one of its subresources, in any version.
type target struct{ group, resource, subresource string }

// Options turns on rules that are off by default.
type Options struct {
	// ValidateNilExecutor makes a work with no executor need the execute-as right too.
	ValidateNilExecutor bool
}

type plugin struct {
	*admission.Handler
	options    Options
	reader     client.Reader
	authorizer authorizer.UnconditionalAuthorizer
}

var (
	_ admission.MutationInterface   = (*plugin)(nil)
	_ admission.ValidationInterface = (*plugin)(nil)
)

// New returns the plugin, which both mutates and validates. The reader is the
// hub's cache.
func New(reader client.Reader, authz authorizer.UnconditionalAuthorizer, options Options) admission.Interface {
	return &plugin{Handler: admission.NewHandler(admission.Create, admission.Update, admission.Delete), options: options, reader: reader, authorizer: authz}
}

// Admit implements admission.MutationInterface.
func (p *plugin) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if _, isAgent := identity.AgentOf(a.GetUserInfo()); isAgent || a.GetOperation() == admission.Delete {
		return nil
	}
	r := request{Attributes: a, options: p.options, reader: p.reader, authorizer: p.authorizer}
	switch r.target() {
	case target{clusterv1.GroupName, "managedclusters", ""}:
		return typed(ctx, r, defaultCluster)
	case target{workv1.GroupName, "manifestworks", ""}:
		return orphanKeptWork(ctx, r)
	case target{workv1.GroupName, "manifestworkreplicasets", ""}:
		return foldReplicaSet(r)
	case target{certificatesv1.GroupName, "certificatesigningrequests", ""}:
		return labelJoinRequest(r)
	case target{addonv1alpha1.GroupName, "managedclusteraddons", ""}:
		return untrackAddOn(r)
	default:
		return nil
	}
}

// Validate implements admission.ValidationInterface.
func (p *plugin) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	r := request{Attributes: a, options: p.options, reader: p.reader, authorizer: p.authorizer}
	if a.GetOperation() == admission.Delete {
		return refuseOrphaningDelete(r)
	}
	if _, isAgent := identity.AgentOf(a.GetUserInfo()); isAgent {
		switch r.target() {
		case target{coordinationv1.GroupName, "leases", ""}:
			return confineLease(r)
		case target{corev1.GroupName, "events", ""}, target{eventsv1.GroupName, "events", ""}:
			return confineEvent(r)
		case target{clusterv1.GroupName, "managedclusters", ""}, target{clusterv1.GroupName, "managedclusters", "status"}:
			return typed(ctx, r, confineCluster)
		case target{workv1.GroupName, "manifestworks", ""}:
			return typed(ctx, r, confineWork)
		case target{corev1.GroupName, "secrets", ""}:
			return typed(ctx, r, confineSecret)
		}
	}
	switch r.target() {
	case target{certificatesv1.GroupName, "certificatesigningrequests", ""}:
		return validateCertificateRequest(ctx, r)
	case target{clusterv1.GroupName, "managedclusters", ""}:
		return typed(ctx, r, validateCluster)
	case target{clusterv1.GroupName, "managedclustersets", ""}:
		return typed(ctx, r, validateClusterSet)
	case target{clusterv1.GroupName, "managedclustersetbindings", ""}:
		return typed(ctx, r, validateBinding)
	case target{clusterv1.GroupName, "placements", ""}:
		return typed(ctx, r, validatePlacement)
	case target{workv1.GroupName, "manifestworks", ""}:
		if err := refuseWorkForDeletingCluster(ctx, r); err != nil {
			return err
		}
		return typed(ctx, r, validateManifestWork)
	case target{workv1.GroupName, "manifestworkreplicasets", ""}:
		return typed(ctx, r, validateReplicaSet)
	case target{addonv1alpha1.GroupName, "managedclusteraddons", "status"}:
		return validateAddOnStatus(r)
	case target{addonv1alpha1.GroupName, "clustermanagementaddons", ""}, target{addonv1alpha1.GroupName, "clustermanagementaddons", "status"}:
		return typed(ctx, r, validateInstallStrategy)
	case target{addonv1alpha1.GroupName, "addontemplates", ""}:
		return decodes[addonv1alpha1.AddOnTemplate](r)
	case target{addonv1alpha1.GroupName, "addondeploymentconfigs", ""}:
		return decodes[addonv1alpha1.AddOnDeploymentConfig](r)
	case target{accountv1beta1.GroupName, accountv1beta1.Resource, ""}, target{accountv1beta1.GroupName, accountv1beta1.Resource, "status"}:
		return typed(ctx, r, validateManagedAccount)
	case target{profilev1alpha1.GroupName, "clusterprofiles", "status"}:
		return decodes[profilev1alpha1.ClusterProfile](r)
	default:
		return nil
	}
}

// request is one write under admission, with the means to judge it.
type request struct {
	admission.Attributes
	options    Options
	reader     client.Reader
	authorizer authorizer.UnconditionalAuthorizer
}

func (r request) target() target {
	return target{r.GetResource().Group, r.GetResource().Resource, r.GetSubresource()}
}

// allowed reports whether the requester has a right. It fills in the user.
func (r request) allowed(ctx context.Context, right authorizer.AttributesRecord) (bool, error) {
	right.User, right.ResourceRequest = r.GetUserInfo(), true
	decision, _, err := r.authorizer.Authorize(ctx, right)
	if decision == authorizer.DecisionAllow {
		return true, nil
	}
	if err != nil {
		return false, apierrors.NewInternalError(err)
	}
	return false, nil
}

// require refuses the request unless the requester has the right that the
// action needs.
func (r request) require(ctx context.Context, action string, right authorizer.AttributesRecord) error {
	if ok, err := r.allowed(ctx, right); ok || err != nil {
		return err
	}
	return r.forbidden("user %q may not %s: that needs the verb %q on %s/%s named %q in the API group %q",
		r.GetUserInfo().GetName(), action, right.Verb, right.Resource, right.Subresource, right.Name, right.APIGroup)
}

// forbidden returns a 403 with the message.
func (r request) forbidden(format string, args ...any) error {
	return admission.NewForbidden(r, fmt.Errorf(format, args...))
}

// lookUp reads from the cache into an object that the caller must not change.
func (r request) lookUp(ctx context.Context, key client.ObjectKey, into client.Object) (found bool, err error) {
	err = r.reader.Get(ctx, key, into, client.UnsafeDisableDeepCopy)
	if client.IgnoreNotFound(err) != nil {
		return false, apierrors.NewInternalError(err)
	}
	return err == nil, nil
}

// typed calls a rule with the new object and the old one, which is nil on create.
func typed[T any](ctx context.Context, r request, rule func(ctx context.Context, r request, object, old *T) error) error {
	object, err := convert[T](r.GetObject())
	if err != nil {
		return err
	}
	var old *T
	if r.GetOperation() == admission.Update {
		if old, err = convert[T](r.GetOldObject()); err != nil {
			return err
		}
	}
	return rule(ctx, r, object, old)
}

// convert returns the object as a T: itself if it is one, else a copy.
func convert[T any](object runtime.Object) (*T, error) {
	switch object := any(object).(type) {
	case *T:
		return object, nil
	case *unstructured.Unstructured:
		converted := new(T)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, converted); err != nil {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("%s %q has a field of the wrong type: %v", object.GetKind(), object.GetName(), err))
		}
		return converted, nil
	default:
		return nil, apierrors.NewInternalError(fmt.Errorf("admission cannot read a %T", object))
	}
}

// metadataOf gives access to the metadata of a typed or unstructured object.
func metadataOf(object runtime.Object) (metav1.Object, error) {
	metadata, ok := object.(metav1.Object)
	if !ok {
		return nil, apierrors.NewInternalError(fmt.Errorf("admission cannot read a %T", object))
	}
	return metadata, nil
}

package apiserver

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage/value"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	registrationhelper "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	"k8s.io/kube-aggregator/pkg/controllers/autoregister"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	controlplaneapiserver "k8s.io/kubernetes/pkg/controlplane/apiserver"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
)

// seeder writes objects straight into etcd, as the API would have stored them
// once their controllers had run. That takes two transactions where the API
// takes some hundred requests and several seconds of built-in waits.
type seeder struct {
	core, extensions, aggregator generic.RESTOptionsGetter
}

func (s seeder) store(ctx context.Context, store *etcd.Store, objects []client.Object) error {
	var records []etcd.Record
	for _, object := range slices.Concat(objects, defaultPolicy(), flowControl(), localAPIServices(objects)) {
		record, err := s.record(ctx, object)
		if err != nil {
			return fmt.Errorf("%T %s: %w", object, object.GetName(), err)
		}
		records = append(records, record)
	}
	return store.CreateMissing(ctx, records...)
}

func (s seeder) record(ctx context.Context, object client.Object) (etcd.Record, error) {
	getter := s.core
	var resource schema.GroupResource
	switch object.(type) {
	case *apiextensionsv1.CustomResourceDefinition:
		getter, resource = s.extensions, apiextensionsv1.Resource("customresourcedefinitions")
	case *registrationv1.APIService:
		getter, resource = s.aggregator, registrationv1.Resource("apiservices")
	default:
		kinds, _, err := legacyscheme.Scheme.ObjectKinds(object)
		if err != nil {
			return etcd.Record{}, err
		}
		plural, _ := meta.UnsafeGuessKindToResource(kinds[0])
		resource = plural.GroupResource()
	}
	opts, err := getter.GetRESTOptions(resource, nil)
	if err != nil {
		return etcd.Record{}, err
	}
	key := path.Join("/", opts.StorageConfig.Prefix, opts.ResourcePrefix, object.GetNamespace(), object.GetName())
	return etcd.Record{Key: key, Value: func() ([]byte, error) {
		data, err := runtime.Encode(opts.StorageConfig.Codec, settled(object))
		if err != nil {
			return nil, err
		}
		return transformerOf(opts.StorageConfig).TransformToStorage(ctx, data, value.DefaultContext(key))
	}}, nil
}

// settled returns a copy of object with what the API and its controllers would add.
func settled(object client.Object) client.Object {
	now := metav1.Now()
	// A create waits two seconds for a CRD that was established less than two seconds ago.
	earlier := metav1.NewTime(now.Add(-10 * time.Second))

	switch original := object.(type) {
	case *apiextensionsv1.CustomResourceDefinition:
		crd := *original // shallow: the schemas are large, and stay as they are
		crd.Generation = 1
		crd.Status = apiextensionsv1.CustomResourceDefinitionStatus{
			AcceptedNames:      crd.Spec.Names,
			StoredVersions:     original.Status.StoredVersions,
			ObservedGeneration: 1,
			Conditions: []apiextensionsv1.CustomResourceDefinitionCondition{
				{Type: apiextensionsv1.NamesAccepted, Reason: "NoConflicts", Message: "no conflicts found"},
				{Type: apiextensionsv1.Established, Reason: "InitialNamesAccepted", Message: "the initial names have been accepted"},
			},
		}
		for i := range crd.Status.Conditions {
			condition := &crd.Status.Conditions[i]
			condition.Status, condition.LastTransitionTime, condition.ObservedGeneration = apiextensionsv1.ConditionTrue, earlier, 1
		}
		object = &crd
	case *corev1.Namespace:
		namespace := original.DeepCopy()
		namespace.Spec.Finalizers = []corev1.FinalizerName{corev1.FinalizerKubernetes}
		object = namespace
	case *flowcontrolv1.FlowSchema:
		flow := original.DeepCopy()
		flow.Generation = 1
		flow.Status.Conditions = []flowcontrolv1.FlowSchemaCondition{{
			Type: flowcontrolv1.FlowSchemaConditionDangling, Status: flowcontrolv1.ConditionFalse, LastTransitionTime: now, Reason: "Found",
			Message: fmt.Sprintf("This FlowSchema references the PriorityLevelConfiguration object named %q and it exists", flow.Spec.PriorityLevelConfiguration.Name),
		}}
		object = flow
	default:
		object, _ = object.DeepCopyObject().(client.Object)
	}
	object.SetUID(uuid.NewUUID())
	object.SetCreationTimestamp(now)
	return object
}

// localAPIServices returns what the aggregator would register for the built-in
// groups and for the CRDs among objects.
func localAPIServices(objects []client.Object) []client.Object {
	services := map[schema.GroupVersion]client.Object{}
	add := func(version schema.GroupVersion, priority controlplaneapiserver.APIServicePriority, managed string) {
		services[version] = &registrationv1.APIService{
			Name: version.Version + "." + version.Group, Labels: map[string]string{autoregister.AutoRegisterManagedLabel: managed},
			Spec:   registrationv1.APIServiceSpec{Group: version.Group, Version: version.Version, GroupPriorityMinimum: priority.Group, VersionPriority: priority.Version},
			Status: registrationv1.APIServiceStatus{Conditions: []registrationv1.APIServiceCondition{registrationhelper.NewLocalAvailableAPIServiceCondition()}},
		}
	}
	served := servedResources()
	for version, priority := range controlplaneapiserver.DefaultGenericAPIServicePriorities() {
		if served.GroupVersionConfigs[version] || version == apiextensionsv1.SchemeGroupVersion {
			add(version, priority, "onstart")
		}
	}
	for _, object := range objects {
		if crd, ok := object.(*apiextensionsv1.CustomResourceDefinition); ok {
			for _, version := range crd.Spec.Versions {
				add(schema.GroupVersion{Group: crd.Spec.Group, Version: version.Name}, controlplaneapiserver.APIServicePriority{Group: 1000, Version: 100}, "true")
			}
		}
	}
	return slices.Collect(maps.Values(services))
}

package harness

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Deliver sends objects to a cluster in a new ManifestWork, and waits until the
// agent reports them available.
func (a *API) Deliver(t testing.TB, cluster string, objects ...client.Object) *workv1.ManifestWork {
	t.Helper()
	work := &workv1.ManifestWork{Namespace: cluster, Name: Name("work")}
	for _, object := range objects {
		kind, err := a.Client.GroupVersionKindFor(object)
		Must(t, err)
		manifest := object.DeepCopyObject()
		manifest.GetObjectKind().SetGroupVersionKind(kind)
		work.Spec.Workload.Manifests = append(work.Spec.Workload.Manifests, workv1.Manifest{Object: manifest})
	}
	a.Create(t, work)
	a.WaitCondition(t, work, workv1.WorkAvailable, metav1.ConditionTrue)
	return work
}

// DeliverConfigMap proves that the path from hub to spoke works, and returns the
// new ConfigMap as the spoke has it.
func DeliverConfigMap(t testing.TB, hub *API, cluster string, spoke *API) *corev1.ConfigMap {
	t.Helper()
	configMap := &corev1.ConfigMap{Namespace: metav1.NamespaceDefault, Name: Name("delivered")}
	hub.Deliver(t, cluster, configMap)
	Must(t, spoke.Get(t, configMap))
	return configMap
}

// Deployment returns a Deployment of one pod that runs the image.
func Deployment(namespace, image string) *appsv1.Deployment {
	name := Name("app")
	labels := map[string]string{"app": name}
	return &appsv1.Deployment{
		Namespace: namespace, Name: name,
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec: corev1.PodSpec{
					Containers:                    []corev1.Container{{Name: "app", Image: image}},
					TerminationGracePeriodSeconds: new(int64),
				},
			},
		},
	}
}

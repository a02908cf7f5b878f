package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
)

// AddOn is the example add-on under a name of its own, which is also that of
// its namespace on a spoke and of the label that selects clusters for it.
type AddOn struct {
	Name string
	// Manifests is what the hub gets. A test may edit it before Install.
	Manifests string
	hub       *API
}

// ExampleAddOn reads the example for this hub. It sends nothing.
func (a *API) ExampleAddOn(t testing.TB) *AddOn {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(Root(t), "examples", "addon", "reporter.yaml"))
	Must(t, err)
	name := Name("reporter")
	return &AddOn{Name: name, Manifests: strings.ReplaceAll(string(content), "reporter", name), hub: a}
}

// Edit replaces text that the manifests must hold.
func (a *AddOn) Edit(t testing.TB, old, replacement string) {
	t.Helper()
	Must(t, Contains(a.Manifests, old))
	a.Manifests = strings.Replace(a.Manifests, old, replacement, 1)
}

// Install applies the manifests, and selects the clusters.
func (a *AddOn) Install(t testing.TB, clusters ...string) {
	t.Helper()
	a.hub.Apply(t, a.Manifests)
	if len(clusters) > 0 {
		a.hub.Kubectl(t, append(append([]string{"label", "managedcluster"}, clusters...), a.Name+"=enabled")...)
	}
}

// Definition returns an object that holds only the add-on's name.
func (a *AddOn) Definition() *addonv1alpha1.ClusterManagementAddOn {
	return &addonv1alpha1.ClusterManagementAddOn{Name: a.Name}
}

// On returns an object that holds only the name of the add-on on a cluster.
func (a *AddOn) On(cluster string) *addonv1alpha1.ManagedClusterAddOn {
	return &addonv1alpha1.ManagedClusterAddOn{Namespace: cluster, Name: a.Name}
}

// WaitReason waits until a condition of the add-on on a cluster has the reason.
func (a *AddOn) WaitReason(t testing.TB, cluster, conditionType, reason string) (condition metav1.Condition) {
	t.Helper()
	addOn := a.On(cluster)
	a.hub.WaitFor(t, addOn, func() error { return HasReason(addOn.Status.Conditions, conditionType, reason) })
	return *meta.FindStatusCondition(addOn.Status.Conditions, conditionType)
}

// HasReason is nil if the condition of that type has the reason.
func HasReason(conditions []metav1.Condition, conditionType, reason string) error {
	if found := meta.FindStatusCondition(conditions, conditionType); found == nil || found.Reason != reason {
		return fmt.Errorf("want %s with reason %s, have %+v", conditionType, reason, conditions)
	}
	return nil
}

// Secret returns an object that holds only the name of the add-on's hub credential on a spoke.
func (a *AddOn) Secret() *corev1.Secret {
	return &corev1.Secret{Namespace: a.Name, Name: a.Name + "-hub-kubeconfig"}
}

// SignIn waits until the add-on's Secret on the spoke works for the cluster, and
// returns the hub as a pod that mounts it sees it.
func (a *AddOn) SignIn(t testing.TB, spoke *Spoke, cluster string) (pod *API) {
	t.Helper()
	secret := a.Secret()
	spoke.WaitFor(t, secret, func() error {
		if len(secret.Data["tls.crt"])+len(secret.Data["token"]) == 0 {
			return fmt.Errorf("the Secret %s holds no credential", secret.Name)
		}
		volume := t.TempDir()
		for name, content := range secret.Data {
			Must(t, os.WriteFile(filepath.Join(volume, name), content, 0o600))
		}
		pod = Connect(t, filepath.Join(volume, "kubeconfig"))
		_, err := pod.Clientset.CoreV1().ConfigMaps(cluster).Get(t.Context(), "absent", metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			return fmt.Errorf("the add-on cannot read in its namespace: %w", err)
		}
		return nil
	})
	return pod
}

// Report does what the example's pod does, in a namespace of the hub.
func Report(t testing.TB, pod *API, namespace string) error {
	t.Helper()
	report := &corev1.ConfigMap{GenerateName: "report-"}
	_, err := pod.Clientset.CoreV1().ConfigMaps(namespace).Create(t.Context(), report, metav1.CreateOptions{})
	return err
}

// Refused is nil if err is the kind of refusal that is asks for, such as apierrors.IsForbidden.
func Refused(err error, is func(error) bool) error {
	if !is(err) {
		return fmt.Errorf("want a refusal of another kind than: %w", err)
	}
	return nil
}

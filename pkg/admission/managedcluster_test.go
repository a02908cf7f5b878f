package admission

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
)

func randomCluster(random *rand.Rand) *clusterv1.ManagedCluster {
	cluster := &clusterv1.ManagedCluster{Name: "c"}
	cluster.Spec.HubAcceptsClient = random.IntN(2) == 0
	for _, key := range []string{standing.EnrollmentAnnotation, standing.EnrolledKeyAnnotation, standing.CreatorAnnotation, "note"} {
		if random.IntN(2) == 0 {
			metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, key, fmt.Sprint(random.IntN(3)))
		}
	}
	for i := range random.IntN(3) {
		cluster.Spec.Taints = append(cluster.Spec.Taints, clusterv1.Taint{Key: fmt.Sprint("k", i), Value: fmt.Sprint(random.IntN(2)), Effect: "NoSelect"})
	}
	return cluster
}

// defaulted runs an administrator's write through the mutating plugin.
func defaulted(t *testing.T, cluster, old *clusterv1.ManagedCluster, asUnstructured bool) *clusterv1.ManagedCluster {
	t.Helper()
	form := func(c *clusterv1.ManagedCluster) runtime.Object {
		if !asUnstructured {
			return c.DeepCopy()
		}
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(c)
		if err != nil {
			t.Fatal(err)
		}
		return &unstructured.Unstructured{Object: content}
	}
	object, operation := form(cluster), admission.Create
	var oldObject runtime.Object
	if old != nil {
		oldObject, operation = form(old), admission.Update
	}
	write := admission.NewAttributesRecord(object, oldObject, schema.GroupVersion(clusterv1.GroupVersion).WithKind("ManagedCluster"), "", cluster.Name,
		schema.GroupVersion(clusterv1.GroupVersion).WithResource("managedclusters"), "", operation, nil, false,
		&user.DefaultInfo{Name: "admin", Groups: []string{user.SystemPrivilegedGroup}})
	if err := (&plugin{}).Admit(t.Context(), write, nil); err != nil {
		t.Fatal(err)
	}
	result, err := convert[clusterv1.ManagedCluster](object)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestNoWriteChangesTheHubsRecords(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	earlier := metav1.NewTime(time.Unix(1e9, 0))
	// Two runs may stamp different seconds.
	sameAge := cmp.Comparer(func(a, b metav1.Time) bool { return a.Equal(&earlier) == b.Equal(&earlier) && a.IsZero() == b.IsZero() })
	for range 300 {
		cluster, old := randomCluster(random), randomCluster(random)
		for i := range old.Spec.Taints {
			old.Spec.Taints[i].TimeAdded = earlier
		}
		if created := defaulted(t, cluster, nil, true); standing.Enrolled(created) || created.Annotations[standing.CreatorAnnotation] != "admin" {
			t.Fatalf("created with %v", created.Annotations)
		}

		got := defaulted(t, cluster, old, false)
		if diff := cmp.Diff(got, defaulted(t, cluster, old, true), sameAge); diff != "" {
			t.Fatalf("typed and unstructured objects differ:\n%s", diff)
		}
		for _, key := range []string{standing.EnrollmentAnnotation, standing.EnrolledKeyAnnotation, standing.CreatorAnnotation} {
			if got.Annotations[key] != old.Annotations[key] {
				t.Fatalf("%s went from %q to %q", key, old.Annotations[key], got.Annotations[key])
			}
		}
		if got.Annotations["note"] != cluster.Annotations["note"] || standing.Denied(got) != (old.Spec.HubAcceptsClient && !cluster.Spec.HubAcceptsClient) {
			t.Fatalf("%+v over %+v gave %v", cluster, old, got.Annotations)
		}
		for i, taint := range got.Spec.Taints {
			unchanged := i < len(old.Spec.Taints) && old.Spec.Taints[i].Value == taint.Value
			if taint.TimeAdded.IsZero() || taint.TimeAdded.Equal(&earlier) != unchanged {
				t.Fatalf("%v over %v gave %v", cluster.Spec.Taints, old.Spec.Taints, got.Spec.Taints)
			}
		}
	}
}

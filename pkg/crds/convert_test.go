package crds

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	addonv1beta1 "open-cluster-management.io/api/addon/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/crds/crdtest"
)

type addonVersion struct {
	apiVersion string
	schema     *structuralschema.Structural
}

func addonVersions(t *testing.T) map[string][2]addonVersion {
	t.Helper()
	all, err := Load()
	if err != nil {
		t.Fatal(err)
	}
	kinds := map[string][2]addonVersion{}
	for _, crd := range all {
		if crd.Spec.Conversion.Strategy != apiextensionsv1.WebhookConverter {
			continue
		}
		var versions [2]addonVersion
		for i, version := range crd.Spec.Versions {
			versions[i].apiVersion = crd.Spec.Group + "/" + version.Name
			if versions[i].schema, err = crdtest.Schema(version); err != nil {
				t.Fatal(err)
			}
		}
		kinds[crd.Spec.Names.Kind] = versions
	}
	if len(kinds) != 2 {
		t.Fatalf("%d kinds are converted, want 2", len(kinds))
	}
	return kinds
}

func randomAddon(seed uint64, kind string, version addonVersion) *unstructured.Unstructured {
	generator := crdtest.Generator{Rand: rand.New(rand.NewPCG(seed, 1)), Words: map[string][]string{
		"signerName":     {"kubernetes.io/kube-apiserver-client", "example.com/signer"},
		"minSuccessTime": {"1m0s"},
		"name":           {"one", "two", addonv1beta1.ReservedNoDefaultConfigName},
	}}
	addon := &unstructured.Unstructured{Object: generator.Object(version.schema)}
	addon.SetAPIVersion(version.apiVersion)
	addon.SetKind(kind)
	addon.SetName("addon")
	return addon
}

func mustConvert(t *testing.T, in *unstructured.Unstructured, to addonVersion) *unstructured.Unstructured {
	t.Helper()
	out, err := Convert(in, to.apiVersion)
	if err != nil {
		t.Fatal(err)
	}
	if unknown := pruning.PruneWithOptions(out.Object, to.schema, true, structuralschema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true}); len(unknown) > 0 {
		t.Fatalf("%s has no fields %v", to.apiVersion, unknown)
	}
	return out
}

func TestConversionRoundTripsEveryField(t *testing.T) {
	for kind, versions := range addonVersions(t) {
		for seed := range uint64(1000) {
			from, to := versions[seed%2], versions[1-seed%2]
			original := randomAddon(seed, kind, from)
			returned := mustConvert(t, mustConvert(t, original, to), from)
			// What the way back could not express is recorded there, and is no field of the object.
			takeAnnotation(returned, residueAnnotation)
			if diff := cmp.Diff(original.Object, returned.Object); diff != "" {
				t.Fatalf("%s from %s, seed %d:\n%s", kind, from.apiVersion, seed, diff)
			}
		}
	}
}

func TestConversionAgreesWithTheAPIModule(t *testing.T) {
	scheme := runtime.NewScheme()
	for _, add := range []func(*runtime.Scheme) error{addonv1alpha1.Install, addonv1beta1.Install, addonv1beta1.RegisterConversions} {
		if err := add(scheme); err != nil {
			t.Fatal(err)
		}
	}
	typed := func(from *unstructured.Unstructured) runtime.Object {
		from.SetAnnotations(nil)
		object, err := scheme.New(from.GroupVersionKind())
		if err == nil {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(from.Object, object)
		}
		if err != nil {
			t.Fatal(err)
		}
		return object
	}
	for kind, versions := range addonVersions(t) {
		for seed := range uint64(300) {
			stored := randomAddon(seed, kind, versions[0])
			got := typed(mustConvert(t, stored, versions[1]))
			want, err := scheme.ConvertToVersion(typed(stored), schema.GroupVersion(addonv1beta1.GroupVersion))
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
				t.Fatalf("%s, seed %d:\n%s", kind, seed, diff)
			}
		}
	}
}

func TestResidueRestoresOnlyWhatItsAuthorCouldNotSee(t *testing.T) {
	versions := addonVersions(t)["ManagedClusterAddOn"]
	forged := &unstructured.Unstructured{}
	err := forged.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":%q,"kind":"ManagedClusterAddOn","spec":{},"status":{"namespace":"real"},
		"metadata":{"name":"a","annotations":{%q:%q}}}`, versions[1].apiVersion, residueAnnotation,
		`{"status.namespace":"forged","spec.installNamespace":"forged","metadata.name":"b","status.kubeClientDriver":"csr"}`))
	if err != nil {
		t.Fatal(err)
	}
	stored := mustConvert(t, forged, versions[0])
	want := object{"status.namespace": "real", "status.kubeClientDriver": "csr"}
	if diff := cmp.Diff(want, sections(stored)); diff != "" || stored.GetName() != "a" {
		t.Fatalf("name %s\n%s", stored.GetName(), diff)
	}
}

// Package crds provides the hub's CustomResourceDefinitions: what is installed,
// how an older installation is upgraded, what protects it, and the conversion
// between the versions of the add-on kinds.
package crds

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apiextensionslisters "k8s.io/apiextensions-apiserver/pkg/client/listers/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/util/retry"

	manifests "github.com/multicluster-controlplane/controlplane/manifests/crds"
	"github.com/multicluster-controlplane/controlplane/manifests/ecosystem"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// specHash is the annotation that tells whether an installed CRD is this release's.
const specHash = wire.Prefix + "spec-hash"

// Load returns the CRDs as the hub serves them.
func Load() ([]*apiextensionsv1.CustomResourceDefinition, error) {
	var all []*apiextensionsv1.CustomResourceDefinition
	for _, files := range []fs.FS{manifests.Files, ecosystem.Files} {
		names, err := fs.Glob(files, "*")
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			crd, err := load(files, name)
			if err != nil {
				return nil, fmt.Errorf("embedded CRD %s: %w", name, err)
			}
			all = append(all, crd)
		}
	}
	return all, nil
}

func load(files fs.FS, name string) (*apiextensionsv1.CustomResourceDefinition, error) {
	text, err := fs.ReadFile(files, name)
	if err == nil {
		text, err = yaml.ToJSON(text) // leaves JSON as it is
	}
	if err != nil {
		return nil, err
	}
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if err := json.Unmarshal(text, crd); err != nil {
		return nil, err
	}
	if _, converted := converterFor(crd.Spec.Names.Kind); converted {
		crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{
			Strategy: apiextensionsv1.WebhookConverter,
			Webhook: &apiextensionsv1.WebhookConversion{
				ClientConfig:             &apiextensionsv1.WebhookClientConfig{URL: new("https://" + ConversionHost)},
				ConversionReviewVersions: []string{"v1"},
			},
		}
	}
	if crd.Spec.Names.Kind == "ManifestWork" {
		crd.Spec.Versions[0].AdditionalPrinterColumns = workColumns()
	}
	crd.Status = apiextensionsv1.CustomResourceDefinitionStatus{}
	apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(crd)

	spec, err := crd.Spec.Marshal()
	if err != nil {
		return nil, err
	}
	metav1.SetMetaDataAnnotation(&crd.ObjectMeta, specHash, fmt.Sprintf("%x", sha256.Sum256(spec)))
	return crd, nil
}

func workColumns() []apiextensionsv1.CustomResourceColumnDefinition {
	condition := func(kind, field string) string {
		return fmt.Sprintf(`.status.conditions[?(@.type==%q)].%s`, kind, field)
	}
	return []apiextensionsv1.CustomResourceColumnDefinition{
		{Name: "Applied", Type: "string", JSONPath: condition("Applied", "status")},
		{Name: "Available", Type: "string", JSONPath: condition("Available", "status")},
		{Name: "Ready", Type: "string", JSONPath: condition("Ready", "status")},
		{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"},
		{Name: "Message", Type: "string", JSONPath: condition("Ready", "message"), Priority: 1},
	}
}

// Upgrade brings installed CRDs that another release wrote to the given ones,
// through the API, so that the change is validated.
func Upgrade(ctx context.Context, client apiextensionsclient.CustomResourceDefinitionInterface,
	installed apiextensionslisters.CustomResourceDefinitionLister, wanted []*apiextensionsv1.CustomResourceDefinition,
) error {
	for _, want := range wanted {
		if Current(installed, want) {
			continue
		}
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			crd, err := client.Get(ctx, want.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			crd.Spec = keepStoredVersions(want, crd)
			metav1.SetMetaDataAnnotation(&crd.ObjectMeta, specHash, want.Annotations[specHash])
			_, err = client.Update(ctx, crd, metav1.UpdateOptions{})
			return err
		})
		if err != nil {
			return fmt.Errorf("upgrade CRD %s: %w", want.Name, err)
		}
	}
	return nil
}

// Current reports whether the installed CRD of want's name is want.
func Current(installed apiextensionslisters.CustomResourceDefinitionLister, want *apiextensionsv1.CustomResourceDefinition) bool {
	crd, err := installed.Get(want.Name)
	return err == nil && crd.Annotations[specHash] == want.Annotations[specHash]
}

// keepStoredVersions returns want's spec, plus the versions that it drops but
// objects may still be stored in: those stay readable, and are no longer served.
func keepStoredVersions(want, installed *apiextensionsv1.CustomResourceDefinition) apiextensionsv1.CustomResourceDefinitionSpec {
	spec := *want.Spec.DeepCopy()
	for _, version := range installed.Spec.Versions {
		kept := slices.ContainsFunc(spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == version.Name })
		if !kept && slices.Contains(installed.Status.StoredVersions, version.Name) {
			version.Served, version.Storage = false, false
			spec.Versions = append(spec.Versions, version)
		}
	}
	return spec
}

package agent

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/multicluster-controlplane/controlplane/manifests/spoke"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// crdHashAnnotation marks a CRD that an agent of ours installed, and says which.
const crdHashAnnotation = wire.Prefix + "crd-hash"

// installCRDs returns once the spoke serves the agent's kinds.
func installCRDs(ctx context.Context, client apiextensionsclient.CustomResourceDefinitionInterface) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	files, err := fs.Glob(spoke.CRDs, "*.json")
	if err != nil {
		return err
	}
	for _, file := range files {
		content, err := spoke.CRDs.ReadFile(file)
		if err != nil {
			return err
		}
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := json.Unmarshal(content, crd); err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, crdHashAnnotation, fmt.Sprintf("%x", sha256.Sum256(content)))
		err = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			live, err := ensureCRD(ctx, client, crd)
			if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
				return false, nil // another agent was quicker
			}
			return err == nil && apihelpers.IsCRDConditionTrue(live, apiextensionsv1.Established), err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", crd.Name, err)
		}
	}
	return nil
}

// ensureCRD leaves alone a CRD that somebody else installed, such as a stock
// operator: it may be newer than ours, and would be put back anyway.
func ensureCRD(ctx context.Context, client apiextensionsclient.CustomResourceDefinitionInterface, crd *apiextensionsv1.CustomResourceDefinition) (*apiextensionsv1.CustomResourceDefinition, error) {
	live, err := client.Get(ctx, crd.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return client.Create(ctx, crd, metav1.CreateOptions{})
	}
	if err != nil {
		return nil, err
	}
	if hash, ours := live.Annotations[crdHashAnnotation]; !ours || hash == crd.Annotations[crdHashAnnotation] {
		return live, nil
	}
	live.Annotations[crdHashAnnotation], live.Spec = crd.Annotations[crdHashAnnotation], crd.Spec
	return client.Update(ctx, live, metav1.UpdateOptions{})
}

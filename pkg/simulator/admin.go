package simulator

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/store"
)

// tokenLifetime bounds a token that a killed simulator leaves behind.
const tokenLifetime = 6 * time.Hour

// admin does for the fleet what a hub's administrator does for real clusters.
type admin struct {
	config *rest.Config
	client client.Client
}

func newAdmin(config *rest.Config) (*admin, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	c, err := client.New(config, client.Options{Scheme: store.NewScheme()})
	if err != nil {
		return nil, fmt.Errorf("set up the hub's client: %w", err)
	}
	return &admin{config: config, client: c}, nil
}

// list returns the metadata of all objects of a kind in version v1.
func (a *admin) list(ctx context.Context, group, kind string) ([]metav1.PartialObjectMetadata, error) {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(schema.GroupVersionKind{Group: group, Version: "v1", Kind: kind + "List"})
	if err := a.client.List(ctx, &list); meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("%s is not a hub, as it has no kind %s: pass a hub's --kubeconfig", a.config.Host, kind)
	} else if err != nil {
		return nil, fmt.Errorf("list %ss: %w", kind, err)
	}
	return list.Items, nil
}

// checkRoom makes sure that the fleet takes nothing that is somebody else's.
func (a *admin) checkRoom(ctx context.Context, opts Options) error {
	names := sets.New[string]()
	for i := range opts.Clusters {
		names.Insert(ClusterName(opts.Prefix, i))
	}
	clusters, err := a.list(ctx, clusterv1.GroupName, "ManagedCluster")
	if err != nil {
		return err
	}
	for _, cluster := range clusters {
		switch simulated := cluster.Annotations[runAnnotation] != ""; {
		case simulated && names.Has(cluster.Name):
			return fmt.Errorf("the hub already has the simulated cluster %s: choose another --prefix or, if its simulator is gone, run 'controlplane simulate --clean --prefix %s'", cluster.Name, opts.Prefix)
		case names.Has(cluster.Name):
			return fmt.Errorf("the hub has a real cluster named %s: choose another --prefix", cluster.Name)
		case !simulated && !opts.BesideReal:
			return fmt.Errorf("the hub has real clusters, such as %s, and its Placements could move their workloads to simulated ones: use another hub, or pass --beside-real-clusters", cluster.Name)
		}
	}
	// The namespaces go with the fleet, so they must not be there before it. Those
	// of an earlier run may still be on their way out.
	for delay := (backoff{firstRetry}); ; {
		namespaces, err := a.list(ctx, corev1.GroupName, "Namespace")
		if err != nil {
			return err
		}
		var leaving string
		for _, namespace := range namespaces {
			if !names.Has(namespace.Name) {
				continue
			}
			if leaving = namespace.Name; namespace.DeletionTimestamp == nil {
				return fmt.Errorf("the hub already has a namespace %s: choose another --prefix", namespace.Name)
			}
		}
		if leaving == "" {
			return nil
		}
		if delay.next == longestWait || !sleep(ctx, delay.step()) {
			return fmt.Errorf("the namespace %s is still being deleted: try again later, or choose another --prefix", leaving)
		}
	}
}

// addOnVersion returns the version that a current agent would watch.
func (a *admin) addOnVersion() (string, error) {
	kind := schema.GroupKind{Group: addonv1alpha1.GroupName, Kind: "ManagedClusterAddOn"}
	_, err := a.client.RESTMapper().RESTMapping(kind, "v1beta1")
	if meta.IsNoMatchError(err) {
		return "v1alpha1", nil
	} else if err != nil {
		return "", fmt.Errorf("discover the add-on API: %w", err)
	}
	return "v1beta1", nil
}

func tokenSecret(id string) *corev1.Secret {
	return &corev1.Secret{Namespace: metav1.NamespaceSystem, Name: bootstraputil.BootstrapTokenSecretName(id)}
}

// createToken returns the hub's address with a new bootstrap token.
func (a *admin) createToken(ctx context.Context, id string, autoApprove bool) (*rest.Config, error) {
	token, err := bootstraputil.GenerateBootstrapToken()
	if err != nil {
		return nil, err
	}
	_, password, _ := strings.Cut(token, ".")
	secret := tokenSecret(id)
	secret.Type = bootstrapapi.SecretTypeBootstrapToken
	secret.StringData = map[string]string{
		bootstrapapi.BootstrapTokenIDKey:               id,
		bootstrapapi.BootstrapTokenSecretKey:           password,
		bootstrapapi.BootstrapTokenDescriptionKey:      "Joins simulated clusters",
		bootstrapapi.BootstrapTokenUsageAuthentication: "true",
		bootstrapapi.BootstrapTokenExtraGroupsKey:      strings.Join(identity.Joiner{AutoApprove: autoApprove}.Groups(), ","),
		bootstrapapi.BootstrapTokenExpirationKey:       time.Now().Add(tokenLifetime).UTC().Format(time.RFC3339),
	}
	if err := a.client.Create(ctx, secret); err != nil {
		return nil, fmt.Errorf("create a bootstrap token (or pass --bootstrap-kubeconfig): %w", err)
	}
	config := rest.AnonymousClientConfig(a.config)
	config.BearerToken = id + "." + password
	return config, nil
}

func (a *admin) deleteToken(ctx context.Context, id string) error {
	if err := a.client.Delete(ctx, tokenSecret(id)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete the bootstrap token %s: %w", id, err)
	}
	return nil
}

// label gives a cluster its labels and, in the same write, may accept it.
func (a *admin) label(ctx context.Context, p profile, accept bool) error {
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			HubAcceptsClient bool `json:"hubAcceptsClient"`
		} `json:"spec,omitzero"`
	}
	patch.Metadata.Labels, patch.Spec.HubAcceptsClient = p.labels(), accept
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return a.client.Patch(ctx, &clusterv1.ManagedCluster{Name: p.name}, client.RawPatch(types.MergePatchType, body))
}

func (a *admin) approve(ctx context.Context, name string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		csr := &certificatesv1.CertificateSigningRequest{}
		if err := a.client.Get(ctx, client.ObjectKey{Name: name}, csr); err != nil || standing.Approved(csr) {
			return err
		}
		csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
			Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
			Reason: "Simulated", Message: "The simulator approved the request of its own cluster.",
		})
		return a.client.SubResource("approval").Update(ctx, csr)
	})
}

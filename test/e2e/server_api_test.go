package e2e

import (
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"

	"github.com/multicluster-controlplane/controlplane/pkg/pki"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

const serverWidgetCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              size: {type: integer, description: How large the widget is.}
`

func TestServerWorksWithKubectl(t *testing.T) {
	hub := harness.StartHub(t)
	harness.Must(t, harness.Contains(hub.Kubectl(t, "version"), "Server Version: v1.", "+controlplane."))
	served := strings.Fields(hub.Kubectl(t, "api-resources", "-o", "name"))
	harness.Must(t, harness.Contains(" "+strings.Join(served, " ")+" ",
		" namespaces ", " secrets ", " configmaps ", " serviceaccounts ", " events ", "events.events.k8s.io", "clusterroles.rbac", "leases.", "subjectaccessreviews.",
		"certificatesigningrequests.", "validatingadmissionpolicies.", "mutatingwebhookconfigurations.", "flowschemas.", "apiservices.", "placements.", "addontemplates."))
	// Every listed kind answers at the first try.
	hub.Kubectl(t, "get", "-A", strings.Join(strings.Fields(hub.Kubectl(t, "api-resources", "--verbs=list", "-o", "name")), ","))

	for _, mode := range []string{"--server-side=false", "--server-side=true"} {
		name := harness.Name("c")
		cluster := "{apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: " + name + "}, spec: {%s}}"
		apply := hub.KubectlCommand(t, "apply", mode, "-f", "-")
		apply.WithStdin(fmt.Sprintf(cluster, "hubAcceptsClient: false")).Run(t).OK(t)
		apply.WithStdin(fmt.Sprintf(cluster, "hubAcceptsClient: true")).Run(t).OK(t)
		apply.WithStdin(fmt.Sprintf(cluster, "hubAccepts: true")).Run(t).Fails(t, "hubAccepts")
		hub.Kubectl(t, "wait", "managedcluster/"+name, "--for", "condition=HubAcceptedManagedCluster", "--timeout", "2m")
	}
	harness.Must(t, harness.Contains(hub.Kubectl(t, "explain", "managedcluster.spec"), "hubAcceptsClient"))
	harness.Must(t, harness.Contains(hub.Kubectl(t, "explain", "secret"), "stringData"))
	harness.Must(t, harness.Contains(hub.Kubectl(t, "explain", "placement.spec", "--output", "plaintext-openapiv2"), "numberOfClusters"))
	hub.Kubectl(t, "auth", "can-i", "delete", "managedclusters")
	hub.KubectlCommand(t, "auth", "can-i", "list", "secrets", "--as", "somebody").Run(t).Fails(t)

	hub.Apply(t, serverWidgetCRD)
	// kubectl wait fails on the null conditions that a CRD starts with.
	hub.WaitCondition(t, &apiextensionsv1.CustomResourceDefinition{Name: "widgets.example.com"}, "Established", metav1.ConditionTrue)
	harness.Eventually(t, "the new kind in discovery", func() error {
		return hub.KubectlCommand(t, "apply", "-f", "-").WithStdin("{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, spec: {size: 1}}").Run(t).Err()
	})
	harness.Must(t, harness.Contains(hub.Kubectl(t, "explain", "widget.spec.size"), "How large the widget is."))
	hub.Kubectl(t, "delete", "crd", "widgets.example.com")
}

func TestServerShowsStrangersOnlyItsAddress(t *testing.T) {
	stranger := harness.SharedHub(t).As(t, clientcmdapi.AuthInfo{})
	maps := stranger.Clientset.CoreV1().ConfigMaps(metav1.NamespacePublic)
	info, err := maps.Get(t.Context(), "cluster-info", metav1.GetOptions{})
	harness.Must(t, err)
	harness.Must(t, harness.Contains(info.Data["kubeconfig"], stranger.Config.Host, "certificate-authority-data"))
	for _, path := range []string{"/api/v1/namespaces/kube-public/configmaps", "/api/v1/secrets", "/metrics", "/openapi/v3", "/apis/cluster.open-cluster-management.io/v1/managedclusters"} {
		var status int
		if stranger.Clientset.Discovery().RESTClient().Get().AbsPath(path).Do(t.Context()).StatusCode(&status); status != 403 {
			t.Errorf("%s answered %d", path, status)
		}
	}
}

func TestServerCollectsGarbageAndEmptiesNamespaces(t *testing.T) {
	hub := harness.SharedHub(t)
	namespace := &corev1.Namespace{Name: hub.Namespace(t)}
	owner := &clusterv1beta2.ManagedClusterSet{Name: harness.Name("owner")}
	hub.Create(t, owner)
	owned := &corev1.ConfigMap{Namespace: namespace.Name, Name: "owned", OwnerReferences: []metav1.OwnerReference{
		{APIVersion: clusterv1beta2.GroupVersion.String(), Kind: "ManagedClusterSet", Name: owner.Name, UID: owner.UID},
	}}
	content := &corev1.Secret{Namespace: namespace.Name, Name: "content"}
	hub.Create(t, owned, content)

	harness.Must(t, hub.Client.Delete(t.Context(), owner))
	hub.WaitGone(t, owned)
	harness.Must(t, hub.Get(t, content))
	harness.Must(t, hub.Client.Delete(t.Context(), namespace))
	hub.WaitGone(t, namespace)
	if hub.Get(t, content) == nil {
		t.Error("the namespace left a Secret behind")
	}
}

func TestServerIssuesAndExpiresCredentials(t *testing.T) {
	hub := harness.SharedHub(t)
	namespace := hub.Namespace(t)
	hub.WaitDefaultAccount(t, namespace)
	secret := &corev1.Secret{
		Namespace: namespace, Name: "token", Annotations: map[string]string{corev1.ServiceAccountNameKey: "default"},
		Type: corev1.SecretTypeServiceAccountToken,
	}
	hub.Create(t, secret)
	harness.Eventually(t, "a working token in the Secret", func() error {
		if err := hub.Get(t, secret); err != nil || len(secret.Data["token"]) == 0 {
			return errors.Join(err, errors.New("no token"))
		}
		result := hub.As(t, clientcmdapi.AuthInfo{Token: string(secret.Data["token"])}).KubectlCommand(t, "auth", "whoami").Run(t)
		return harness.Contains(result.Stdout, "system:serviceaccount:"+namespace+":default")
	})

	key, err := pki.NewKey()
	harness.Must(t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	harness.Must(t, err)
	requestPEM, err := certutil.MakeCSR(key, &pkix.Name{CommonName: "operator"}, nil, nil)
	harness.Must(t, err)
	request := &certificatesv1.CertificateSigningRequest{Name: harness.Name("operator"), Spec: certificatesv1.CertificateSigningRequestSpec{
		Request: requestPEM, SignerName: certificatesv1.KubeAPIServerClientSignerName, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth},
	}}
	hub.Create(t, request)
	hub.Kubectl(t, "certificate", "approve", request.Name)
	hub.WaitFor(t, request, func() error { return harness.Contains(string(request.Status.Certificate), "CERTIFICATE") })
	operator := hub.As(t, clientcmdapi.AuthInfo{ClientCertificateData: request.Status.Certificate, ClientKeyData: keyPEM})
	harness.Must(t, harness.Contains(operator.Kubectl(t, "auth", "whoami"), "operator"))

	expired := &corev1.Secret{
		Namespace: metav1.NamespaceSystem, Name: "bootstrap-token-expird", Type: corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{"token-id": "expird", "expiration": time.Now().Add(time.Second).Format(time.RFC3339)},
	}
	hub.Create(t, expired)
	hub.WaitGone(t, expired)
}

func TestServerAggregatesRolesAndEnforcesPolicies(t *testing.T) {
	hub := harness.SharedHub(t)
	namespace, resource := hub.Namespace(t), harness.Name("things")
	hub.Create(t, &rbacv1.ClusterRole{
		Name: resource, Labels: map[string]string{"rbac.authorization.k8s.io/aggregate-to-view": "true"},
		Rules: []rbacv1.PolicyRule{{APIGroups: []string{"example.com"}, Resources: []string{resource}, Verbs: []string{"get"}}},
	})
	admin := &rbacv1.ClusterRole{Name: "admin"}
	hub.WaitFor(t, admin, func() error { return harness.Contains(admin.String(), resource, "secrets") })

	hub.Apply(t, fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
  validations: [{expression: "object.metadata.namespace != '%[1]s'", message: not in this namespace}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, namespace))
	harness.Eventually(t, "the policy to refuse", func() error {
		err := hub.Client.Create(t.Context(), &corev1.ConfigMap{Namespace: namespace, GenerateName: "c-"})
		return harness.Contains(fmt.Sprint(err), "not in this namespace")
	})
	hub.Kubectl(t, "delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", namespace)
}

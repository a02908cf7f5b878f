package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/store"
)

// API is an API server, hub or spoke, as one kubeconfig sees it.
type API struct {
	Kubeconfig string
	Config     *rest.Config
	// Client knows the built-in kinds, CRDs and the OCM kinds.
	Client    client.WithWatch
	Clientset kubernetes.Interface
}

// Connect returns clients for a kubeconfig file. It sends no request.
func Connect(t testing.TB, kubeconfig string) *API {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	Must(t, err)
	config.QPS = -1
	scheme := store.NewScheme()
	Must(t, apiextensionsv1.AddToScheme(scheme))
	api := &API{Kubeconfig: kubeconfig, Config: config}
	api.Client, err = client.NewWithWatch(config, client.Options{Scheme: scheme})
	Must(t, err)
	api.Clientset, err = kubernetes.NewForConfig(config)
	Must(t, err)
	return api
}

// As returns the same server as seen with other credentials: a token, a client
// certificate, or none.
func (a *API) As(t testing.TB, user clientcmdapi.AuthInfo) *API {
	t.Helper()
	return ConnectTo(t, a.Config.Host, a.Config.CAData, user)
}

// ConnectTo is Connect for a kubeconfig that it writes itself.
func ConnectTo(t testing.TB, server string, ca []byte, user clientcmdapi.AuthInfo) *API {
	t.Helper()
	path := filepath.Join(runDir(t, "kubeconfig"), "kubeconfig")
	Must(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: server, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": &user},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, path))
	return Connect(t, path)
}

// Ready is nil if /readyz passes.
func (a *API) Ready() error {
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	return a.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
}

// WaitSignedIn waits until the server takes the credential. It looks tokens and
// service accounts up in caches, which follow their creation by a moment.
func (a *API) WaitSignedIn(t testing.TB) {
	t.Helper()
	Eventually(t, "the credential to work", func() error {
		return a.Clientset.Discovery().RESTClient().Get().AbsPath("/api").Do(t.Context()).Error()
	})
}

// CLICommand returns a controlplane command aimed at this server.
func (a *API) CLICommand(t testing.TB, args ...string) Command {
	t.Helper()
	return Command{Path: Binary(t), Args: args, Env: []string{"KUBECONFIG=" + a.Kubeconfig}}
}

// KubectlCommand returns a kubectl command aimed at this server.
func (a *API) KubectlCommand(t testing.TB, args ...string) Command {
	t.Helper()
	// kubectl caches discovery by address, and tests reuse addresses.
	cache := share(t, "cache for "+a.Kubeconfig, func() string { return runDir(t, "kubectl") })
	return Command{Path: Kubectl.Path(t), Args: args, Env: []string{"KUBECONFIG=" + a.Kubeconfig, "KUBECACHEDIR=" + cache}}
}

// CLI runs a controlplane command that must succeed, and returns its output.
func (a *API) CLI(t testing.TB, args ...string) string {
	t.Helper()
	return a.CLICommand(t, args...).Run(t).OK(t)
}

// Kubectl runs a kubectl command that must succeed, and returns its output.
func (a *API) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return a.KubectlCommand(t, args...).Run(t).OK(t)
}

// Apply gives YAML to kubectl apply.
func (a *API) Apply(t testing.TB, manifests string) {
	t.Helper()
	a.KubectlCommand(t, "apply", "-f", "-").WithStdin(manifests).Run(t).OK(t)
}

// Create creates the objects.
func (a *API) Create(t testing.TB, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		Must(t, a.Client.Create(t.Context(), object))
	}
}

// Namespace creates a namespace with a name of its own.
func (a *API) Namespace(t testing.TB) string {
	t.Helper()
	name := Name("test")
	a.Create(t, &corev1.Namespace{Name: name})
	return name
}

// WaitDefaultAccount waits for the service account that the server's controllers
// give a namespace. On a hub, admission has then seen the namespace too.
func (a *API) WaitDefaultAccount(t testing.TB, namespace string) {
	t.Helper()
	a.WaitFor(t, &corev1.ServiceAccount{Namespace: namespace, Name: "default"})
}

// Get reads the object of the same name into object, leaving nothing of its
// earlier content.
func (a *API) Get(t testing.TB, object client.Object) error {
	key, kind := client.ObjectKeyFromObject(object), object.GetObjectKind().GroupVersionKind()
	reflect.ValueOf(object).Elem().SetZero()
	object.GetObjectKind().SetGroupVersionKind(kind)
	object.SetNamespace(key.Namespace)
	object.SetName(key.Name)
	return a.Client.Get(t.Context(), key, object)
}

// Update reads object, calls change and writes it back, again on a conflict.
func (a *API) Update(t testing.TB, object client.Object, change func()) {
	t.Helper()
	a.update(t, object, change, func() error { return a.Client.Update(t.Context(), object) })
}

// UpdateStatus is Update for the status subresource.
func (a *API) UpdateStatus(t testing.TB, object client.Object, change func()) {
	t.Helper()
	a.update(t, object, change, func() error { return a.Client.Status().Update(t.Context(), object) })
}

func (a *API) update(t testing.TB, object client.Object, change func(), write func() error) {
	t.Helper()
	backoff := retry.DefaultRetry
	backoff.Steps = 100
	Must(t, retry.RetryOnConflict(backoff, func() error {
		if err := a.Get(t, object); err != nil {
			return err
		}
		change()
		return write()
	}))
}

// WaitFor reads object until it exists and every check returns nil.
func (a *API) WaitFor(t testing.TB, object client.Object, checks ...func() error) {
	t.Helper()
	Eventually(t, describe(object), func() error {
		if err := a.Get(t, object); err != nil {
			return err
		}
		for _, check := range checks {
			if err := check(); err != nil {
				return err
			}
		}
		return nil
	})
}

// WaitGone waits until object does not exist.
func (a *API) WaitGone(t testing.TB, object client.Object) {
	t.Helper()
	Eventually(t, "the removal of "+describe(object), func() error {
		err := a.Get(t, object)
		if apierrors.IsNotFound(err) {
			return nil
		}
		if err != nil {
			return err
		}
		return fmt.Errorf("it exists, with finalizers %v", object.GetFinalizers())
	})
}

// WaitCondition reads object until status.conditions has the condition with
// that status, for the current generation if it names one, and returns it.
func (a *API) WaitCondition(t testing.TB, object client.Object, conditionType string, status metav1.ConditionStatus) metav1.Condition {
	t.Helper()
	var found *metav1.Condition
	a.WaitFor(t, object, func() error {
		var view struct {
			Status struct{ Conditions []metav1.Condition }
		}
		data, err := json.Marshal(object)
		Must(t, err)
		Must(t, json.Unmarshal(data, &view))
		found = meta.FindStatusCondition(view.Status.Conditions, conditionType)
		if found == nil || found.Status != status || (found.ObservedGeneration != 0 && found.ObservedGeneration != object.GetGeneration()) {
			return fmt.Errorf("want %s=%s at generation %d, have %+v", conditionType, status, object.GetGeneration(), view.Status.Conditions)
		}
		return nil
	})
	return *found
}

func describe(object client.Object) string {
	return fmt.Sprintf("%T %s", object, client.ObjectKeyFromObject(object))
}

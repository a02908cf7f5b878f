package install

import (
	"os"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/multicluster-controlplane/controlplane/pkg/version"
)

func TestChartHasTheVersionOfTheRelease(t *testing.T) {
	chart, err := os.ReadFile("../../charts/multicluster-controlplane-agent/Chart.yaml")
	if err != nil || !strings.Contains(string(chart), "\nappVersion: "+version.Release+"\n") {
		t.Errorf("Chart.yaml does not name release %s: %v", version.Release, err)
	}
}

func TestRenderKeepsTextAsTextAndSecretsInTheSecret(t *testing.T) {
	const awkward = "a\": {{ b }} #\n---\n'c"
	values := Values{
		ClusterName: "123", Hub: Hub{URL: "https://[::1]:9443", CA: awkward}, Image: awkward,
		Token: "the-token", HTTPSProxy: "http://user:the-password@proxy.test",
	}
	objects, err := Render("true", values)
	if err != nil {
		t.Fatal(err)
	}
	var deployment appsv1.Deployment
	var secret corev1.Secret
	for _, object := range objects {
		if target, ok := map[string]runtime.Object{"Deployment": &deployment, "Secret": &secret}[object.GetKind()]; ok {
			if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, target, true); err != nil {
				t.Fatal(err)
			}
		}
	}
	container := deployment.Spec.Template.Spec.Containers[0]
	if deployment.Namespace != "true" || container.Image != awkward || !slices.Contains(container.Args, "--hub=https://[::1]:9443") {
		t.Errorf("the Deployment is %v", &deployment)
	}
	if text := deployment.String(); strings.Contains(text, "the-token") || strings.Contains(text, "the-password") {
		t.Errorf("the Deployment shows a secret: %s", text)
	}
	if string(secret.Data["token"]) != values.Token || string(secret.Data["ca.crt"]) != awkward || string(secret.Data["https-proxy"]) != values.HTTPSProxy {
		t.Errorf("the Secret holds %q", secret.Data)
	}
}

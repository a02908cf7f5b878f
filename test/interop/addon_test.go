//go:build interop

package interop

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestAddOnThroughTheStockAgent(t *testing.T) {
	for _, driver := range []string{"csr", "token"} {
		t.Run(driver, func(t *testing.T) {
			hub, spoke, cluster := harness.StartHub(t), harness.SharedSpoke(t, 0), harness.Name("stock")
			bootstrap := hub.As(t, clientcmdapi.AuthInfo{Token: hub.Token(t, "--auto-approve")}).Kubeconfig
			startStockAgent(t, spoke, cluster, bootstrap, "--status-sync-interval", "1s", "--addon-kubeclient-registration-auth", driver)
			hub.WaitAvailable(t, cluster)
			hub.Enroll(t, "other")
			addOn := hub.ExampleAddOn(t)
			spoke.RunPods(t, addOn.Name, harness.AllPods(harness.PodReady))
			if driver == "csr" {
				addOn.Install(t, cluster)
			} else {
				addOn.Install(t)
				clusteradm(t, hub.API, "addon", "enable", "--names", addOn.Name, "--clusters", cluster).Run(t).OK(t)
			}
			addOn.WaitReason(t, cluster, "Progressing", "Completed")
			addOn.WaitReason(t, cluster, "Available", "ProbeAvailable")
			pod := addOn.SignIn(t, spoke, cluster)
			harness.Must(t, harness.Report(t, pod, cluster))
			harness.Must(t, harness.Refused(harness.Report(t, pod, "other"), apierrors.IsForbidden))
			// The stock agent's condition for its credential is lost if that one write meets a conflict.
			signedInAs := map[string]string{"csr": "system:open-cluster-management:cluster:" + cluster, "token": "system:serviceaccount:" + cluster}
			harness.Must(t, harness.Contains(pod.Kubectl(t, "auth", "whoami"), signedInAs[driver]))
			harness.Must(t, harness.Contains(clusteradm(t, hub.API, "get", "addon").Run(t).OK(t), addOn.Name, cluster, "Available -> true"))

			addOn.Edit(t, "value: hello", "value: goodbye")
			addOn.Install(t)
			harness.Eventually(t, "the change arrives", func() error {
				return harness.Contains(spoke.Kubectl(t, "get", "deployment", "-n", addOn.Name, "-o", "yaml"), "value: goodbye")
			})
			addOn.WaitReason(t, cluster, "Progressing", "Completed")

			harness.Must(t, hub.Client.Delete(t.Context(), addOn.Definition()))
			spoke.WaitGone(t, &corev1.Namespace{Name: addOn.Name})
		})
	}
}

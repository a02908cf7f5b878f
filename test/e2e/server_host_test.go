package e2e

import (
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestServerPrefixesItsHostsUsers(t *testing.T) {
	host := harness.SharedSpoke(t, 0)
	hub := harness.StartHub(t, "--delegating-authentication", "--host-kubeconfig", host.Kubeconfig)
	namespace := host.Namespace(t)
	host.Kubectl(t, "create", "serviceaccount", "ci", "-n", namespace)
	token := host.Kubectl(t, "create", "token", "ci", "-n", namespace)
	account := hub.As(t, clientcmdapi.AuthInfo{Token: token})
	name := "host:system:serviceaccount:" + namespace + ":ci"
	harness.Must(t, harness.Contains(account.Kubectl(t, "auth", "whoami"), name, "host:system:serviceaccounts"))

	account.KubectlCommand(t, "get", "managedclusters").Run(t).Fails(t, "Forbidden")
	hub.Kubectl(t, "create", "clusterrolebinding", "ci", "--clusterrole", "cluster-admin", "--user", name)
	harness.Eventually(t, "the granted right", func() error { return account.KubectlCommand(t, "get", "managedclusters").Run(t).Err() })

	hostCA := serverAuthority(t)
	trust := &corev1.ConfigMap{Namespace: "kube-system", Name: "extension-apiserver-authentication"}
	host.Update(t, trust, func() { trust.Data["client-ca-file"] += string(hostCA.CertPEM()) })
	hostAdmin := hub.As(t, hostCA.issue(t, pkix.Name{CommonName: "system:admin", Organization: []string{"system:masters"}}).user())
	harness.Eventually(t, "the host's client CA", func() error {
		return harness.Contains(hostAdmin.KubectlCommand(t, "auth", "whoami").Run(t).String(), "host:system:masters")
	})
	hostAdmin.KubectlCommand(t, "get", "secrets").Run(t).Fails(t, "Forbidden")
	harness.SharedHub(t).As(t, clientcmdapi.AuthInfo{Token: token}).KubectlCommand(t, "auth", "whoami").Run(t).Fails(t, "Unauthorized")
}

func TestServerFollowsItsLoadBalancer(t *testing.T) {
	host := harness.SharedSpoke(t, 0)
	service := &corev1.Service{
		Namespace: "default", Name: harness.Name("hub"),
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 443}}},
	}
	host.Create(t, service)
	hub := harness.NewHub(t)
	hub.Args = []string{"server", "--data-dir", hub.DataDir, "--bind-address", "127.0.0.1", "--port", fmt.Sprint(hub.Port),
		"--service", service.Name, "--host-kubeconfig", host.Kubeconfig}
	hub.Process.Start(t)
	hub.WaitLog(t, "load balancer", "NodePort", "The hub is ready")
	admin := harness.Connect(t, hub.DataDir+"/local.kubeconfig")

	published := func(name string) error {
		secret := &corev1.Secret{Namespace: "default", Name: service.Name + "-kubeconfig"}
		info := &corev1.ConfigMap{Namespace: "kube-public", Name: "cluster-info"}
		if err := errors.Join(host.Get(t, secret), admin.Get(t, info)); err != nil {
			return err
		}
		config, err := clientcmd.RESTConfigFromKubeConfig(secret.Data["kubeconfig"])
		if err != nil {
			return err
		}
		_, err = serverCertificate(hub, config.CAData, name)
		return errors.Join(err, harness.Contains(config.Host+"\n", "https://"+name+"\n"), harness.Contains(info.Data["kubeconfig"], "https://"+name+"\n"))
	}
	harness.Must(t, published(service.Name+".default.svc"))
	for _, ingress := range []corev1.LoadBalancerIngress{{IP: "192.0.2.10"}, {Hostname: "lb.example.com"}} {
		host.UpdateStatus(t, service, func() { service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{ingress} })
		hub.Await(t, "the new address", func() error { return published(ingress.IP + ingress.Hostname) })
	}
}

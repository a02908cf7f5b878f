package pki

import (
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const kubeconfigName = "multicluster-controlplane"

// Kubeconfig returns a self-contained kubeconfig for a server and a client certificate.
func Kubeconfig(server string, caPEM []byte, user Pair) ([]byte, error) {
	key, err := user.KeyPEM()
	if err != nil {
		return nil, err
	}
	leaf := Pair{Chain: user.Chain[:1]}
	userName := kubeconfigName + "-admin"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{kubeconfigName: {Server: server, CertificateAuthorityData: caPEM}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{userName: {ClientCertificateData: leaf.CertPEM(), ClientKeyData: key}},
		Contexts:       map[string]*clientcmdapi.Context{kubeconfigName: {Cluster: kubeconfigName, AuthInfo: userName}},
		CurrentContext: kubeconfigName,
	})
}

// ClusterInfo returns a kubeconfig with one cluster and no user, as joining
// clusters expect to find in the cluster-info ConfigMap.
func ClusterInfo(server string, caPEM []byte) ([]byte, error) {
	return clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"": {Server: server, CertificateAuthorityData: caPEM}},
	})
}

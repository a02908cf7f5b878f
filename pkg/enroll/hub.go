// Package enroll does what the commands token, accept, deny and remove do,
// through the hub's API alone.
package enroll

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/kubernetes/cmd/kubeadm/app/util/pubkeypin"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// Hub is how a cluster reaches the hub and knows it to be genuine.
type Hub struct {
	URL string
	// CA is the hub's certificate authority in PEM, and CAHash its pin.
	CA     []byte
	CAHash string
	// Local is set if other machines are unlikely to reach URL.
	Local bool
}

// ReadHub returns what the hub publishes in kube-public/cluster-info.
func ReadHub(ctx context.Context, reader client.Reader) (Hub, error) {
	info := &corev1.ConfigMap{}
	if err := reader.Get(ctx, client.ObjectKey{Namespace: metav1.NamespacePublic, Name: bootstrapapi.ConfigMapClusterInfo}, info); err != nil {
		return Hub{}, fmt.Errorf("read the hub's address from kube-public/cluster-info: %w", err)
	}
	config, err := clientcmd.Load([]byte(info.Data[bootstrapapi.KubeConfigKey]))
	if err != nil {
		return Hub{}, fmt.Errorf("kube-public/cluster-info is damaged; restart the hub to rewrite it: %w", err)
	}
	if len(config.Clusters) != 1 {
		return Hub{}, fmt.Errorf("kube-public/cluster-info names %d servers instead of one; restart the hub to rewrite it", len(config.Clusters))
	}
	var hub Hub
	for _, cluster := range config.Clusters {
		hub.URL, hub.CA = cluster.Server, cluster.CertificateAuthorityData
	}
	authorities, err := certutil.ParseCertsPEM(hub.CA)
	if err != nil {
		return Hub{}, fmt.Errorf("kube-public/cluster-info has no valid certificate authority; restart the hub to rewrite it: %w", err)
	}
	hub.CAHash = pubkeypin.Hash(authorities[0])
	hub.Local = info.Annotations[wire.AddressIsLocal] == "true" || IsLocalAddress(hub.URL)
	return hub, nil
}

// Kubeconfig returns a bootstrap kubeconfig for the hub and a token.
func (h Hub) Kubeconfig(token string) ([]byte, error) {
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"hub": {Server: h.URL, CertificateAuthorityData: h.CA}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"bootstrap": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"bootstrap": {Cluster: "hub", AuthInfo: "bootstrap"}},
		CurrentContext: "bootstrap",
	})
}

// IsLocalAddress reports whether a URL names loopback, a Service inside a
// cluster, or the container that this process runs in.
func IsLocalAddress(address string) bool {
	parsed, err := url.Parse(address)
	if err != nil {
		return false
	}
	host := parsed.Hostname()
	if ip := net.ParseIP(host); ip != nil {
		return ip.IsLoopback() || ip.IsUnspecified() || (inContainer() && isOwnAddress(ip))
	}
	return host == "localhost" || strings.HasSuffix(host, ".svc") || strings.HasSuffix(host, ".svc.cluster.local")
}

func inContainer() bool {
	return slices.ContainsFunc([]string{"/.dockerenv", "/run/.containerenv"}, func(marker string) bool {
		_, err := os.Stat(marker)
		return err == nil
	})
}

func isOwnAddress(ip net.IP) bool {
	addresses, err := net.InterfaceAddrs()
	return err == nil && slices.ContainsFunc(addresses, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.IP.Equal(ip)
	})
}

//go:build containers

package containers

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/multicluster-controlplane/controlplane/pkg/version"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

const (
	nodeName         = "node"
	podRange         = "198.19.0.0/24"
	firstService     = "198.19.1.1"
	containerdSocket = "/run/containerd/containerd.sock"
)

// cluster is a one-node Kubernetes with no DNS and no volume provisioner.
type cluster struct {
	*harness.API
	dir string
}

// startNode runs Kubernetes' programs from PATH, so that they are one release.
func startNode(t *testing.T, engine *podman) *cluster {
	c := &cluster{dir: t.TempDir()}
	c.startControlPlane(t)
	c.startContainerd(t, engine)
	kubelet := start(t, "kubelet", "--kubeconfig="+c.Kubeconfig, "--hostname-override="+nodeName, "--node-ip="+nodeAddress,
		"--config="+writeFile(t, c.dir, "kubelet.yaml", `
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://`+containerdSocket+`
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
evictionHard: {memory.available: 10Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
maxOpenFiles: 16384
oomScoreAdj: 0
protectKernelDefaults: true
resolvConf: ""
`))
	start(t, "kube-proxy", "--kubeconfig="+c.Kubeconfig, "--hostname-override="+nodeName, "--cluster-cidr="+podRange,
		"--oom-score-adj=0", "--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0")
	kubelet.Await(t, "the node", func() error { return c.Get(t, &corev1.Node{Name: nodeName}) })
	c.WaitCondition(t, &corev1.Node{Name: nodeName}, "Ready", metav1.ConditionTrue)
	return c
}

func start(t *testing.T, program string, args ...string) *harness.Process {
	t.Helper()
	return harness.Command{Path: program, Args: args}.Start(t, filepath.Base(program))
}

func (c *cluster) startControlPlane(t *testing.T) {
	serving, servingKey, err := cert.GenerateSelfSignedCertKey(nodeAddress, []net.IP{net.ParseIP(firstService)}, nil)
	harness.Must(t, err)
	accountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	harness.Must(t, err)
	token := rand.Text()
	servingFile, accountKeyFile := writeFile(t, c.dir, "tls.crt", string(serving)), writeFile(t, c.dir, "accounts.key", string(accountKey))
	c.API = harness.ConnectTo(t, "https://"+nodeAddress+":6443", serving, clientcmdapi.AuthInfo{Token: token})

	start(t, harness.Etcd.Path(t), "--data-dir="+filepath.Join(c.dir, "etcd"), "--unsafe-no-fsync", "--log-level=error")
	start(t, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+nodeAddress,
		"--service-cluster-ip-range="+firstService+"/24", "--kubelet-preferred-address-types=InternalIP",
		"--tls-cert-file="+servingFile, "--tls-private-key-file="+writeFile(t, c.dir, "tls.key", string(servingKey)),
		"--token-auth-file="+writeFile(t, c.dir, "tokens.csv", token+",admin,admin,system:masters\n"),
		"--client-ca-file="+servingFile, "--authorization-mode=RBAC", "--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+accountKeyFile, "--service-account-signing-key-file="+accountKeyFile,
	).Await(t, "the API server", c.Ready)
	for program, flags := range map[string][]string{
		"kube-controller-manager": {"--root-ca-file=" + servingFile, "--kube-api-qps=200", "--pvclaimbinder-sync-period=1s"},
		"kube-scheduler":          nil,
	} {
		start(t, program, append(flags, "--kubeconfig="+c.Kubeconfig, "--secure-port=0", "--leader-elect=false")...)
	}
}

func (c *cluster) startContainerd(t *testing.T, engine *podman) {
	writeFile(t, c.dir, "cni/10-pods.conflist", `{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
		"type": "bridge", "bridge": "pods", "isDefaultGateway": true, "hairpinMode": true,
		"ipam": {"type": "host-local", "subnet": "`+podRange+`"}}]}`)
	containerd := start(t, "containerd", "--log-level=warn", "--config="+writeFile(t, c.dir, "containerd.toml", fmt.Sprintf(`
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = %q
`, sleepImage, filepath.Join(c.dir, "cni"))))
	containerd.Await(t, "containerd's socket", func() error {
		_, err := os.Stat(containerdSocket)
		return err
	})

	images := func(args ...string) {
		harness.Command{Path: "ctr", Args: append([]string{"--namespace=k8s.io", "images"}, args...)}.Run(t).OK(t)
	}
	for _, image := range []string{sleepImage, productImage} {
		archive := filepath.Join(t.TempDir(), "image.tar")
		engine.run(t, "save", "--output", archive, image)
		images("import", archive)
	}
	// Kubernetes expands the default name, controlplane:VERSION, to this one.
	images("tag", productImage, "docker.io/library/controlplane:"+version.Release)
}

// namespace returns a new namespace that enforces the restricted Pod Security
// level.
func (c *cluster) namespace(t *testing.T) string {
	name := harness.Name("test")
	c.Create(t, &corev1.Namespace{
		Name: name, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}})
	return name
}

// explainOnFailure prints the state and the logs of a namespace's pods if t fails.
func (c *cluster) explainOnFailure(t *testing.T, namespace string) {
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		for _, args := range [][]string{{"get", "pods,pvc,events"}, {"logs", "--selector=!none", "--prefix", "--tail=40"}} {
			t.Log(c.KubectlCommand(t, append(args, "--namespace", namespace)...).Run(t))
		}
	})
}

// provision stands in for a volume provisioner. Like a new disk, the volume
// belongs to root and holds lost+found.
func (c *cluster) provision(t *testing.T, namespace, claim string) {
	path := filepath.Join(c.dir, "volumes", namespace)
	harness.Must(t, os.MkdirAll(filepath.Join(path, "lost+found"), 0o755))
	c.Apply(t, fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 10Gi}
  claimRef: {namespace: %[1]s, name: %[2]s}
  local: {path: %[3]q}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]
`, namespace, claim, path))
}

func (c *cluster) helm(args ...string) harness.Command {
	return harness.Command{Path: "helm", Args: args, Env: []string{"KUBECONFIG=" + c.Kubeconfig}, Timeout: 2 * harness.Timeout}
}

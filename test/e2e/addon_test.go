package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/pki"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func addOnGreeting(pod corev1.PodSpec) string {
	env := pod.Containers[0].Env
	return env[slices.IndexFunc(env, func(v corev1.EnvVar) bool { return v.Name == "GREETING" })].Value
}

func addOnGreets(t *testing.T, spoke *harness.Spoke, addOn *harness.AddOn, want string) func() error {
	return func() error {
		deployment := &appsv1.Deployment{Namespace: addOn.Name, Name: addOn.Name}
		if err := spoke.Get(t, deployment); err != nil {
			return err
		}
		if have := addOnGreeting(deployment.Spec.Template.Spec); have != want {
			return fmt.Errorf("the greeting is %q, want %q", have, want)
		}
		return nil
	}
}

// addOnProgression waits for a condition of the add-on's first Placement, and returns its message.
func addOnProgression(t *testing.T, hub *harness.Hub, addOn *harness.AddOn, conditionType, reason string) string {
	t.Helper()
	definition := addOn.Definition()
	hub.WaitFor(t, definition, func() error {
		if len(definition.Status.InstallProgressions) == 0 {
			return errors.New("no progression")
		}
		return harness.HasReason(definition.Status.InstallProgressions[0].Conditions, conditionType, reason)
	})
	return meta.FindStatusCondition(definition.Status.InstallProgressions[0].Conditions, conditionType).Message
}

func addOnWaitLabel(t *testing.T, hub *harness.Hub, addOn *harness.AddOn, name, want string) {
	t.Helper()
	cluster := &clusterv1.ManagedCluster{Name: name}
	hub.WaitFor(t, cluster, func() error {
		if have := cluster.Labels["feature.open-cluster-management.io/addon-"+addOn.Name]; have != want {
			return fmt.Errorf("the feature label is %q, want %q", have, want)
		}
		return nil
	})
}

func addOnNoErrors(t *testing.T, processes ...*harness.Process) {
	t.Helper()
	for _, process := range processes {
		for line := range strings.Lines(process.Logs()) {
			if strings.Contains(line, "ERROR") && strings.Contains(strings.ReplaceAll(line, "-", ""), "addon") {
				t.Errorf("logged: %s", line)
			}
		}
	}
}

func TestAddOnExampleInstallsRollsOutAndGoes(t *testing.T) {
	t.Parallel()
	hub := harness.StartHub(t)
	addOn := hub.ExampleAddOn(t)
	clusters, spokes := []string{"east", "west"}, []*harness.Spoke{harness.SharedSpoke(t, 0), harness.SharedSpoke(t, 1)}
	const quoted = `say "hi" \ {x}`
	var released atomic.Bool
	processes := []*harness.Process{hub.Process}
	for i, spoke := range spokes {
		processes = append(processes, hub.Join(t, spoke, clusters[i]).Process)
		spoke.RunPods(t, addOn.Name, func(pod *corev1.Pod) harness.PodState {
			if addOnGreeting(pod.Spec) == quoted && !released.Load() {
				return harness.PodPending
			}
			return harness.PodReady
		})
	}

	addOn.Install(t, clusters...)
	var pods []*harness.API
	for i, cluster := range clusters {
		addOn.WaitReason(t, cluster, "Progressing", "Completed")
		addOn.WaitReason(t, cluster, "ClusterCertificateRotated", "ClientCertificateUpdated")
		addOnWaitLabel(t, hub, addOn, cluster, "available")
		pods = append(pods, addOn.SignIn(t, spokes[i], cluster))
		harness.Must(t, harness.Report(t, pods[i], cluster))
		harness.Must(t, harness.Refused(harness.Report(t, pods[i], clusters[1-i]), apierrors.IsForbidden))
	}
	harness.Must(t, harness.Contains(addOnProgression(t, hub, addOn, "Progressing", "Completed"), "2/2 completed with no errors"))
	harness.Must(t, harness.Contains(hub.CLI(t, "status", "east"), "ADD-ON", addOn.Name+"   Available"))

	// The second cluster waits for the first, even across a restart of the hub.
	addOn.Edit(t, "value: hello", "value: '"+quoted+"'")
	addOn.Install(t)
	harness.Eventually(t, "the first cluster changes", addOnGreets(t, spokes[0], addOn, quoted))
	addOn.WaitReason(t, "west", "Configured", "ConfigurationsNotConfigured")
	addOnNoErrors(t, processes...)
	hub.Restart(t)
	harness.Consistently(t, 2*time.Second, "the second cluster waits", addOnGreets(t, spokes[1], addOn, "hello"))
	released.Store(true)
	harness.Eventually(t, "the second cluster changes", addOnGreets(t, spokes[1], addOn, quoted))
	addOnProgression(t, hub, addOn, "Progressing", "Completed")

	harness.Must(t, hub.Client.Delete(t.Context(), addOn.Definition()))
	for i, cluster := range clusters {
		hub.WaitGone(t, addOn.On(cluster))
		hub.WaitGone(t, &workv1.ManifestWork{Namespace: cluster, Name: "addon-" + addOn.Name + "-deploy-0"})
		hub.WaitGone(t, &rbacv1.RoleBinding{Namespace: cluster, Name: "open-cluster-management:" + addOn.Name + ":clusterrole:agent"})
		spokes[i].WaitGone(t, &corev1.Namespace{Name: addOn.Name})
		addOnWaitLabel(t, hub, addOn, cluster, "")
		harness.Must(t, harness.Refused(harness.Report(t, pods[i], cluster), apierrors.IsForbidden))
	}
	addOnNoErrors(t, hub.Process)
}

func TestAddOnCredentialEndsWithItsAgent(t *testing.T) {
	for _, driver := range []string{"csr", "token"} {
		t.Run(driver, func(t *testing.T) {
			hub, spoke := harness.StartHub(t), harness.SharedSpoke(t, 0)
			flags := []string{"--addon-kubeclient-registration-auth", driver}
			agent := hub.Join(t, spoke, "edge", flags...)
			addOn := hub.ExampleAddOn(t)
			addOn.Install(t, "edge")
			pod := addOn.SignIn(t, spoke, "edge")
			refused := func(pod *harness.API, is func(error) bool) func() error {
				return func() error { return harness.Refused(harness.Report(t, pod, "edge"), is) }
			}
			harness.Must(t, harness.Refused(harness.Report(t, pod, "default"), apierrors.IsForbidden))

			harness.Must(t, spoke.Client.Delete(t.Context(), addOn.Secret()))
			pod = addOn.SignIn(t, spoke, "edge")

			hub.CLI(t, "deny", "edge")
			harness.Eventually(t, "a denial ends the add-on's access", refused(pod, apierrors.IsForbidden))
			hub.CLI(t, "accept", "edge")
			harness.Eventually(t, "acceptance restores it", func() error { return harness.Report(t, pod, "edge") })

			agent.Stop(t)
			harness.StartAgent(t, spoke, "edge", append(hub.JoinFlags(t), flags...)...)
			harness.Eventually(t, "the replacement is accepted", func() error { return hub.CLICommand(t, "accept", "edge", "--replace").Run(t).Err() })
			harness.Eventually(t, "a replacement ends the old credential", refused(pod, apierrors.IsUnauthorized))
			pod = addOn.SignIn(t, spoke, "edge")

			hub.CLI(t, "remove", "edge", "--yes", "--force")
			harness.Eventually(t, "a removal ends the credential", refused(pod, apierrors.IsUnauthorized))
		})
	}
}

func TestAddOnCertificateIsRenewed(t *testing.T) {
	t.Parallel()
	hub, spoke := harness.StartHub(t, "--certificate-lifetime", "15s"), harness.SharedSpoke(t, 0)
	// The administrator's own certificate is as short-lived.
	hub.Kubectl(t, "create", "serviceaccount", "admin")
	hub.Kubectl(t, "create", "clusterrolebinding", "admin", "--clusterrole=cluster-admin", "--serviceaccount=default:admin")
	hub.API = hub.As(t, clientcmdapi.AuthInfo{Token: hub.Kubectl(t, "create", "token", "admin")})
	hub.Join(t, spoke, "edge")
	addOn := hub.ExampleAddOn(t)
	addOn.Install(t, "edge")
	secret := addOn.Secret()
	spoke.WaitFor(t, secret)
	first := string(secret.Data["tls.key"])
	spoke.WaitFor(t, secret, func() error {
		if string(secret.Data["tls.key"]) == first {
			return errors.New("the key is still the first one")
		}
		return nil
	})
	addOn.SignIn(t, spoke, "edge")
}

func TestAddOnWithCustomSignerSharedNamespaceAndHook(t *testing.T) {
	t.Parallel()
	hub, spoke := harness.StartHub(t), harness.SharedSpoke(t, 0)
	hub.Join(t, spoke, "edge")
	addOn, shared := hub.ExampleAddOn(t), hub.Namespace(t)
	addOn.Edit(t, "  agentSpec:\n", fmt.Sprintf(`      - type: SingleNamespace
        singleNamespace:
          namespace: %s
          roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %s}
  - type: CustomSigner
    customSigner:
      signerName: example.com/metrics
      subject: {user: collector, groups: [collectors], organizationUnit: [edge]}
      signingCA: {namespace: default, name: metrics-ca}
  agentSpec:
`, shared, addOn.Name))
	addOn.Manifests += fmt.Sprintf(`      - apiVersion: batch/v1
        kind: Job
        metadata:
          namespace: %s
          name: farewell
          annotations: {addon.open-cluster-management.io/addon-pre-delete: ""}
        spec:
          template:
            spec:
              restartPolicy: Never
              containers: [{name: farewell, image: farewell}]
`, addOn.Name)
	var mayFinish atomic.Bool
	spoke.RunPods(t, addOn.Name, func(pod *corev1.Pod) harness.PodState {
		if pod.Spec.Containers[0].Name == "farewell" && mayFinish.Load() {
			return harness.PodSucceeded
		}
		return harness.PodReady
	})
	addOn.Install(t, "edge")
	harness.Must(t, harness.Report(t, addOn.SignIn(t, spoke, "edge"), shared))

	addOn.WaitReason(t, "edge", "ClusterCertificateRotated", "ClientCertificateUpdateFailed")
	harness.Eventually(t, "status names the missing CA", func() error {
		return harness.Contains(hub.CLI(t, "status"), "edge, add-on "+addOn.Name, "default/metrics-ca")
	})
	authority, err := pki.NewAuthority("metrics")
	harness.Must(t, err)
	key, err := authority.KeyPEM()
	harness.Must(t, err)
	hub.Create(t, &corev1.Secret{Namespace: "default", Name: "metrics-ca", Data: map[string][]byte{"tls.crt": authority.CertPEM(), "tls.key": key}})
	secret := &corev1.Secret{Namespace: addOn.Name, Name: addOn.Name + "-example.com-metrics-client-cert"}
	spoke.WaitFor(t, secret)
	pair, err := tls.X509KeyPair(secret.Data["tls.crt"], secret.Data["tls.key"])
	harness.Must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(authority.Cert())
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: addOn.Name + ".addon.open-cluster-management.io"})
	harness.Must(t, err)
	harness.Must(t, harness.Contains(pair.Leaf.Subject.String(), "CN=collector,OU=edge,O=collectors"))
	addOn.WaitReason(t, "edge", "ClusterCertificateRotated", "ClientCertificateUpdated")

	// The hook runs although its template is deleted along with the add-on.
	hook := &batchv1.Job{Namespace: addOn.Name, Name: "farewell"}
	harness.Must(t, harness.Refused(spoke.Get(t, hook), apierrors.IsNotFound))
	hub.KubectlCommand(t, "delete", "-f", "-").WithStdin(addOn.Manifests).Run(t).OK(t)
	spoke.WaitFor(t, hook)
	addOn.WaitReason(t, "edge", "HookManifestCompleted", "HookManifestIsNotCompleted")
	harness.Must(t, addOnGreets(t, spoke, addOn, "hello")())
	mayFinish.Store(true)
	hub.WaitGone(t, addOn.On("edge"))
	harness.Eventually(t, "the shared namespace has no binding left", func() error {
		var bindings rbacv1.RoleBindingList
		if err := hub.Client.List(t.Context(), &bindings, client.InNamespace(shared)); err != nil || len(bindings.Items) > 0 {
			return errors.Join(err, fmt.Errorf("%d bindings", len(bindings.Items)))
		}
		return nil
	})
	spoke.WaitGone(t, &corev1.Namespace{Name: addOn.Name})
}

func TestAddOnCrashingCanaryStopsTheRollout(t *testing.T) {
	t.Parallel()
	hub, spoke := harness.StartHub(t), harness.SharedSpoke(t, 0)
	hub.Join(t, spoke, "a-canary")
	hub.Enroll(t, "b-rest")
	addOn := hub.ExampleAddOn(t)
	spoke.RunPods(t, addOn.Name, harness.AllPods(harness.PodCrashing))
	addOn.Edit(t, "progressDeadline: 10m", "progressDeadline: 3s")
	addOn.Install(t, "a-canary", "b-rest")
	harness.Must(t, harness.Contains(addOnProgression(t, hub, addOn, "Stalled", "FailureLimitPassed"), "a-canary"))
	addOn.WaitReason(t, "b-rest", "Configured", "ConfigurationsNotConfigured")
	addOn.WaitReason(t, "a-canary", "Available", "ProbeUnavailable")
	addOnWaitLabel(t, hub, addOn, "a-canary", "unhealthy")
	// The deadline may pass before the spoke has a pod to crash.
	harness.Eventually(t, "status to name the crash", func() error {
		return harness.Contains(hub.CLI(t, "status"), "FailureLimitPassed", "a-canary, add-on "+addOn.Name, "CrashLoopBackOff")
	})
}

package e2e

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/apis/accountv1beta1"
	"github.com/multicluster-controlplane/controlplane/pkg/apis/profilev1alpha1"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func accountFor(cluster string, validity time.Duration) *accountv1beta1.ManagedServiceAccount {
	account := &accountv1beta1.ManagedServiceAccount{Namespace: cluster, Name: harness.Name("robot")}
	account.Spec.Rotation.Validity.Duration = validity
	return account
}

// accountToken waits for a token other than old, and returns it with a check that it signs in to the spoke.
func accountToken(t *testing.T, hub *harness.Hub, spoke *harness.Spoke, account *accountv1beta1.ManagedServiceAccount, old string) (string, func() error) {
	t.Helper()
	secret := &corev1.Secret{Namespace: account.Namespace, Name: account.Name}
	harness.EventuallyWithin(t, 10*time.Minute, "a new token", func() error {
		if err := hub.Get(t, secret); err != nil || string(secret.Data["token"]) != old {
			return err
		}
		return errors.New("the token is the old one")
	})
	holder := harness.ConnectTo(t, spoke.Config.Host, secret.Data["ca.crt"], clientcmdapi.AuthInfo{Token: string(secret.Data["token"])})
	signsIn := func() error {
		review, err := holder.Clientset.AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		return harness.Contains(review.Status.UserInfo.Username, "system:serviceaccount:open-cluster-management-agent:"+account.Name)
	}
	harness.Eventually(t, "the token signs in", signsIn)
	return string(secret.Data["token"]), signsIn
}

func TestManagedAccountTokenWorksRotatesAndEnds(t *testing.T) {
	t.Parallel()
	hub, spoke := harness.StartHub(t), harness.SharedSpoke(t, 0)
	agent := hub.Join(t, spoke, "edge")
	account := accountFor("edge", 0)
	hub.Create(t, account)
	token, first := accountToken(t, hub, spoke, account, "")
	hub.WaitCondition(t, account, "TokenReported", metav1.ConditionTrue)

	hub.Update(t, account, func() { account.Spec.Rotation.Validity.Duration = time.Hour })
	token, _ = accountToken(t, hub, spoke, account, token)
	hub.WaitFor(t, account, func() error {
		if expiry := account.Status.ExpirationTimestamp; expiry == nil || time.Until(expiry.Time) > time.Hour {
			return fmt.Errorf("it expires at %v", expiry)
		}
		return nil
	})
	secret := &corev1.Secret{Namespace: "edge", Name: account.Name}
	hub.Update(t, secret, func() { secret.Data["token"] = []byte("damaged") })
	accountToken(t, hub, spoke, account, "damaged")
	harness.Must(t, hub.Client.Delete(t.Context(), secret))
	_, last := accountToken(t, hub, spoke, account, token)

	// The agent catches up on a deletion that it has missed.
	agent.Stop(t)
	harness.Must(t, hub.Client.Delete(t.Context(), account))
	agent.Start(t)
	hub.WaitGone(t, secret)
	for _, signsIn := range []func() error{first, last} {
		harness.Eventually(t, "the token ends", func() error { return harness.Refused(signsIn(), apierrors.IsUnauthorized) })
	}

	brief, lasting := accountFor("edge", 0), accountFor("edge", 0)
	hub.Create(t, brief, lasting)
	accountToken(t, hub, spoke, brief, "")
	accountToken(t, hub, spoke, lasting, "")
	hub.Update(t, brief, func() { brief.Spec.TTLSecondsAfterCreation = new(int32(2)) })
	hub.WaitGone(t, brief)
	spoke.WaitGone(t, &corev1.ServiceAccount{Namespace: "open-cluster-management-agent", Name: brief.Name})
	hub.CLI(t, "remove", "edge", "--yes")
	spoke.WaitGone(t, &corev1.ServiceAccount{Namespace: "open-cluster-management-agent", Name: lasting.Name})
}

func TestManagedAccountTokenRotatesByAge(t *testing.T) {
	if os.Getenv("CONTROLPLANE_LONG_TESTS") == "" {
		t.Skip("Kubernetes' shortest token is due after eight minutes: set CONTROLPLANE_LONG_TESTS=1")
	}
	hub, spoke := harness.StartHub(t), harness.SharedSpoke(t, 0)
	hub.Join(t, spoke, "edge")
	account := accountFor("edge", 10*time.Minute)
	hub.Create(t, account)
	token, first := accountToken(t, hub, spoke, account, "")
	accountToken(t, hub, spoke, account, token)
	harness.Must(t, first())
}

func TestManagedAccountTakesNothingOver(t *testing.T) {
	t.Parallel()
	hub, spoke := harness.StartHub(t), harness.SharedSpoke(t, 0)
	hub.Join(t, spoke, "edge")
	onHub, onSpoke, first := accountFor("edge", 0), accountFor("edge", 0), accountFor("edge", 0)
	hub.Create(t, first)
	accountToken(t, hub, spoke, first, "")
	foreign := &corev1.ServiceAccount{Namespace: "open-cluster-management-agent", Name: onSpoke.Name}
	spoke.Create(t, foreign)
	hub.Create(t, &corev1.Secret{Namespace: "edge", Name: onHub.Name}, onHub, onSpoke)
	harness.Must(t, harness.Contains(hub.WaitCondition(t, onHub, "TokenReported", metav1.ConditionFalse).Message, "is not this account's"))
	harness.Must(t, harness.Contains(hub.WaitCondition(t, onSpoke, "TokenReported", metav1.ConditionFalse).Message, "of its own"))
	harness.Must(t, hub.Client.Delete(t.Context(), onSpoke))
	harness.Consistently(t, time.Second, "the cluster's own account stays", func() error { return spoke.Get(t, foreign) })
	harness.Must(t, harness.Refused(hub.Client.Create(t.Context(), accountFor("edge", time.Minute)), apierrors.IsBadRequest))

	agent := hub.Enroll(t, "other")
	account, private := accountFor("other", 0), &corev1.Secret{Namespace: "other", Name: "private"}
	hub.Create(t, account, private)
	secret := func(name string, kind corev1.SecretType) *corev1.Secret {
		return &corev1.Secret{Type: kind,
			Namespace: "other", Name: name, Labels: map[string]string{accountv1beta1.Label: "true"},
			Annotations:     map[string]string{corev1.ServiceAccountNameKey: "default"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: accountv1beta1.GroupVersion().String(), Kind: accountv1beta1.Kind, Name: account.Name, UID: account.UID}}}
	}
	harness.Eventually(t, "the agent may write the account's Secret", func() error {
		return agent.Client.Create(t.Context(), secret(account.Name, corev1.SecretTypeOpaque), client.DryRunAll)
	})
	for what, err := range map[string]error{
		"another name":      agent.Client.Create(t.Context(), secret("unasked", corev1.SecretTypeOpaque)),
		"a hub token":       agent.Client.Create(t.Context(), secret(account.Name, corev1.SecretTypeServiceAccountToken)),
		"another Secret":    agent.Get(t, private),
		"another cluster's": agent.Get(t, &corev1.Secret{Namespace: "edge", Name: first.Name}),
		"a list":            agent.Client.List(t.Context(), &corev1.SecretList{}, client.InNamespace("other")),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("%s: %v", what, err)
		}
	}
}

func TestClusterProfilesFollowBindingsAndClusters(t *testing.T) {
	t.Parallel()
	hub := harness.StartHub(t, "--feature-gates", "ClusterProfile=true")
	agent, namespace := hub.Enroll(t, "edge"), hub.Namespace(t)
	binding := &clusterv1beta2.ManagedClusterSetBinding{Namespace: namespace, Name: "default"}
	binding.Spec.ClusterSet = "default"
	hub.Create(t, binding)
	profile := &profilev1alpha1.ClusterProfile{Namespace: namespace, Name: "edge"}
	hub.WaitCondition(t, profile, "ControlPlaneHealthy", metav1.ConditionTrue)

	hub.Kubectl(t, "patch", "clusterprofile", "edge", "-n", namespace, "--subresource=status", "--type=merge", "-p", `{"status":{"accessProviders":[{"name":"proxy"}]}}`)
	hub.Kubectl(t, "patch", "managedcluster", "edge", "--subresource=status", "--type=merge", "-p",
		`{"status":{"version":{"kubernetes":"v1.37.0"},"clusterClaims":[{"name":"region","value":"north"}]}}`)
	agent.Report(t, metav1.ConditionFalse)
	hub.WaitCondition(t, profile, "ControlPlaneHealthy", metav1.ConditionFalse)
	harness.Must(t, harness.Contains(hub.Kubectl(t, "get", "clusterprofile", "edge", "-n", namespace, "-o", "yaml"),
		"name: proxy", "value: north", "kubernetes: v1.37.0", "type: Joined", "x-k8s.io/cluster-manager: open-cluster-management", "clusterset: default"))

	hub.Kubectl(t, "label", "managedcluster", "edge", "--overwrite", clusterv1beta2.ClusterSetLabel+"=elsewhere")
	hub.WaitGone(t, profile)
	hub.Kubectl(t, "label", "managedcluster", "edge", "--overwrite", clusterv1beta2.ClusterSetLabel+"=default")
	hub.WaitFor(t, profile)
	harness.Must(t, hub.Client.Delete(t.Context(), binding))
	hub.WaitGone(t, profile)
}

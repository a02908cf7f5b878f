package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestRegistrationRemovedCertificateNeverWorksAgain(t *testing.T) {
	hub, name := harness.SharedHub(t), harness.Name("reborn")
	old := hub.Enroll(t, name).Renew(t)
	exported := old.ManagedCluster()
	harness.Must(t, hub.Get(t, exported))
	hub.Create(t, &corev1.Secret{Namespace: name, Name: "left-behind"})
	waitEnded := registrationWatch(t, old)

	hub.CLI(t, "remove", name, "--yes")
	registrationWantNothingLeft(t, hub, old)
	waitEnded()
	registrationWaitRefused(t, old, apierrors.IsUnauthorized)

	// Even the very same manifest makes another cluster.
	exported.ResourceVersion, exported.UID = "", ""
	harness.Eventually(t, "admission to see that the namespace is gone", func() error { return hub.Client.Create(t.Context(), exported) })
	hub.WaitCondition(t, exported, clusterv1.ManagedClusterConditionHubAccepted, metav1.ConditionTrue)
	registrationWaitRefused(t, old, apierrors.IsUnauthorized)
	hub.Enroll(t, name).Heartbeat(t, time.Now())
	registrationWaitRefused(t, old, apierrors.IsUnauthorized)
}

func TestRegistrationRemoveAsksFirst(t *testing.T) {
	hub := harness.SharedHub(t)
	agent := hub.Enroll(t, harness.Name("asked"))
	hub.Create(t, registrationWork(agent.Cluster, "app"))
	for _, answer := range []string{"", "n\n"} {
		result := hub.CLICommand(t, "remove", agent.Cluster).WithStdin(answer).Run(t)
		result.Fails(t, "nothing was removed", "--yes")
		harness.Must(t, harness.Contains(result.Stdout, "namespace "+agent.Cluster, "work app", "ConfigMap default/"+agent.Cluster+"-app"))
		agent.Heartbeat(t, time.Now())
	}
	hub.CLICommand(t, "remove", agent.Cluster).WithStdin("y\r\n").Run(t).OK(t)
	registrationWantNothingLeft(t, hub, agent)
}

func TestRegistrationRemovalGoesInOrder(t *testing.T) {
	hub := harness.SharedHub(t)
	agent := hub.Enroll(t, harness.Name("ordered"))
	addOn := &addonv1alpha1.ManagedClusterAddOn{Namespace: agent.Cluster, Name: "first", Finalizers: []string{"example.com/hook"}}
	hub.Create(t, addOn)
	second, third := registrationHeldWork(t, hub, agent, "second"), registrationHeldWork(t, hub, agent, "third")
	hub.Update(t, third, func() { third.Annotations = map[string]string{clusterv1.CleanupPriorityAnnotationKey: "10"} })

	removal := hub.CLICommand(t, "remove", agent.Cluster, "--yes").Start(t, "remove")
	order := []client.Object{addOn, second, third}
	for i, object := range order {
		removal.WaitLog(t, "Waiting for the "+[]string{"add-ons", "works", "works"}[i]+" "+object.GetName())
		for _, later := range order[i+1:] {
			if harness.Must(t, hub.Get(t, later)); later.GetDeletionTimestamp() != nil {
				t.Fatalf("%s was deleted before %s was gone", later.GetName(), object.GetName())
			}
		}
		registrationWantError(t, hub.Client.Create(t.Context(), registrationWork(agent.Cluster, "late")), apierrors.IsForbidden, "being removed")
		releaser := agent.API
		if i == 0 {
			releaser = hub.API
		}
		releaser.Update(t, object, func() { object.SetFinalizers(nil) })
	}
	if code := removal.Wait(t); code != 0 || strings.Contains(removal.Logs(), "stay on the cluster") {
		t.Fatalf("exit code %d:\n%s", code, removal.Logs())
	}
	registrationWantNothingLeft(t, hub, agent)
}

func TestRegistrationRemoveOfOfflineClusterDoesNotHang(t *testing.T) {
	hub := harness.SharedHub(t)
	agent := hub.Enroll(t, harness.Name("offline"))
	registrationHeldWork(t, hub, agent, "app")
	cluster := agent.ManagedCluster()
	hub.Update(t, cluster, func() { cluster.Spec.LeaseDurationSeconds = 1 })
	hub.WaitCondition(t, cluster, clusterv1.ManagedClusterConditionAvailable, metav1.ConditionUnknown)

	// The command's own limit lies beyond that of the harness.
	remove := func(flags ...string) harness.Result {
		return hub.CLICommand(t, append([]string{"remove", agent.Cluster, "--yes", "--timeout=1h"}, flags...)...).Run(t)
	}
	remove("--keep-workloads").Fails(t, "works app", "offline", "Nothing was changed", "--force")
	remove().Fails(t, "works app", "offline", "--force")
	harness.Must(t, harness.Contains(hub.CLI(t, "status", agent.Cluster), "Removing", "works app", "offline", "--force"))
	remove("--keep-workloads").Fails(t, "already being removed")
	harness.Must(t, harness.Contains(remove("--force").OK(t), "stay on the cluster:\n  ConfigMap default/"+agent.Cluster+"-app"))
	registrationWantNothingLeft(t, hub, agent)
}

func TestRegistrationRemoveOutlastsASilentAgent(t *testing.T) {
	hub := harness.SharedHub(t)
	agent := hub.Enroll(t, harness.Name("silent"))
	registrationHeldWork(t, hub, agent, "app")
	cluster := agent.ManagedCluster()
	hub.Update(t, cluster, func() { cluster.Finalizers = append(cluster.Finalizers, "example.com/abandoned") })
	hub.Kubectl(t, "delete", "managedcluster", agent.Cluster, "--wait=false")
	hub.WaitCondition(t, cluster, clusterv1.ManagedClusterConditionDeleting, metav1.ConditionFalse)

	hub.CLICommand(t, "remove", agent.Cluster, "--yes", "--timeout=5s").Run(t).Fails(t, "timed out", "--force")
	harness.Must(t, harness.Contains(hub.CLI(t, "remove", agent.Cluster, "--yes", "--force"), "stay on the cluster"))
	registrationWantNothingLeft(t, hub, agent)
}

func TestRegistrationKeepWorkloadsWaitsForTheAgent(t *testing.T) {
	hub := harness.SharedHub(t)
	agent := hub.Enroll(t, harness.Name("kept"))
	work := registrationHeldWork(t, hub, agent, "app")
	removal := hub.CLICommand(t, "remove", agent.Cluster, "--yes", "--keep-workloads").Start(t, "remove")
	removal.WaitLog(t, "Waiting for the agent to release", "app")

	// The work's owner cannot take the option back.
	hub.Update(t, work, func() { work.Spec.DeleteOption = nil })
	if option := work.Spec.DeleteOption; work.DeletionTimestamp != nil || option == nil || option.PropagationPolicy != workv1.DeletePropagationPolicyTypeOrphan {
		t.Fatalf("before the agent has confirmed, the work is %+v", work)
	}
	agent.UpdateStatus(t, work, func() {
		meta.SetStatusCondition(&work.Status.Conditions, metav1.Condition{Type: workv1.WorkApplied, Status: metav1.ConditionTrue, Reason: "Applied", ObservedGeneration: work.Generation})
	})
	hub.WaitFor(t, work, func() error {
		if work.DeletionTimestamp == nil {
			return errors.New("it is not deleted yet")
		}
		return nil
	})
	agent.Update(t, work, func() { work.Finalizers = nil })
	if code := removal.Wait(t); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	harness.Must(t, harness.Contains(removal.Logs(), "stay on the cluster:\n  ConfigMap default/"+agent.Cluster+"-app"))
	registrationWantNothingLeft(t, hub, agent)
}

func TestRegistrationRemoveKeepsANamespaceOfOthers(t *testing.T) {
	hub := harness.SharedHub(t)
	name := hub.Namespace(t)
	secret := &corev1.Secret{Namespace: name, Name: "mine"}
	hub.Create(t, secret, registrationCluster(name))
	agent := hub.Enroll(t, name)
	if plan := hub.CLI(t, "remove", name, "--yes"); strings.Contains(plan, "namespace") {
		t.Errorf("the plan names the namespace:\n%s", plan)
	}
	namespace := registrationNamespace(name)
	if harness.Must(t, errors.Join(hub.Get(t, namespace), hub.Get(t, secret))); namespace.DeletionTimestamp != nil {
		t.Error("the namespace is being deleted")
	}
	registrationWantError(t, hub.Get(t, agent.Lease()), apierrors.IsNotFound)
}

func TestRegistrationRemovalSurvivesStrippedFinalizers(t *testing.T) {
	hub := harness.SharedHub(t)
	agent := hub.Enroll(t, harness.Name("stripped"))
	registrationHeldWork(t, hub, agent, "app")
	cluster := agent.ManagedCluster()
	harness.Must(t, hub.Client.Delete(t.Context(), cluster))
	hub.WaitCondition(t, cluster, clusterv1.ManagedClusterConditionDeleting, metav1.ConditionFalse)
	hub.Update(t, cluster, func() { cluster.Finalizers = nil })
	hub.WaitGone(t, registrationNamespace(agent.Cluster))
	registrationWantNothingLeft(t, hub, agent)
}

func TestRegistrationRemoveOfPendingCluster(t *testing.T) {
	hub := harness.SharedHub(t)
	joiner := hub.AsToken(t).Ask(t, harness.Name("pending"))
	joiner.WaitHeld(t, "ApprovalPending")
	hub.CLI(t, "remove", joiner.Cluster, "--yes")
	registrationWantNothingLeft(t, hub, joiner)
}

// registrationWantNothingLeft does not wait: remove returns only when all is gone.
func registrationWantNothingLeft(t *testing.T, hub *harness.Hub, agent *harness.Joiner) {
	t.Helper()
	for _, object := range []client.Object{agent.ManagedCluster(), agent.Lease(), registrationNamespace(agent.Cluster)} {
		if err := hub.Get(t, object); !apierrors.IsNotFound(err) {
			t.Errorf("a %T is left: %v", object, err)
		}
	}
	if requests := registrationRequests(t, hub.API, agent.Cluster); len(requests) > 0 {
		t.Errorf("%d certificate requests are left", len(requests))
	}
}

package e2e

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/fleet"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestRegistrationRemoveOnARealSpoke(t *testing.T) {
	for name, test := range map[string]struct {
		flags         []string
		killed, stays bool
	}{
		"plain":           {},
		"forced":          {flags: []string{"--force"}},
		"kept":            {flags: []string{"--keep-workloads"}, stays: true},
		"kept and forced": {flags: []string{"--keep-workloads", "--force"}, stays: true},
		"agent is dead":   {flags: []string{"--force"}, killed: true, stays: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub, spoke, cluster := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("real")
			agent := hub.Join(t, spoke, cluster)
			// The agents share a spoke, where their records are named after the works.
			work := registrationWork(cluster, harness.Name("app"))
			hub.Create(t, work)
			hub.WaitCondition(t, work, workv1.WorkAvailable, metav1.ConditionTrue)
			if status := registrationStatus(t, hub, cluster); status.Agent == "" || status.Agent == fleet.StockAgent || status.ReadyWorks() != 1 {
				t.Errorf("status is %+v", status)
			}
			if test.killed {
				agent.Kill(t)
			}

			said := hub.CLI(t, append([]string{"remove", cluster, "--yes"}, test.flags...)...)
			object := &corev1.ConfigMap{Namespace: "default", Name: cluster + "-" + work.Name}
			if test.killed {
				agent.Start(t)
			}
			agent.WaitLog(t, "removed")
			harness.Consistently(t, time.Second, "the outcome to last", func() error {
				if err := spoke.Get(t, object); (test.stays && err != nil) || (!test.stays && !apierrors.IsNotFound(err)) {
					return fmt.Errorf("reading the workload: %w", err)
				}
				registrationWantNothingLeft(t, hub, &harness.Joiner{Cluster: cluster})
				return nil
			})
			if reported := harness.Contains(said, "stay on the cluster:\n  ConfigMap default/"+object.Name) == nil; reported != test.stays {
				t.Errorf("the command said:\n%s", said)
			}
		})
	}
}

// A rollout reacts to a cluster's deletion by deleting its work at once.
func TestRegistrationRemoveKeepsTheWorkloadsOfARollout(t *testing.T) {
	hub, spoke, name := harness.SharedHub(t), harness.SharedSpoke(t, 0), harness.Name("deployed")
	agent := hub.Join(t, spoke, name)
	hub.Kubectl(t, "label", "managedcluster", name, "site="+name)
	manifest := string(registrationWork(name, "app").Spec.Workload.Manifests[0].Raw)
	hub.CLICommand(t, "deploy", "app", "-n", hub.Namespace(t), "-f", "-", "-l", "site="+name, "--wait").WithStdin(manifest).Run(t).OK(t)

	hub.CLI(t, "remove", name, "--yes", "--keep-workloads")
	agent.WaitLog(t, "removed")
	object := &corev1.ConfigMap{Namespace: "default", Name: name + "-app"}
	if harness.Must(t, spoke.Get(t, object)); object.DeletionTimestamp != nil || len(object.OwnerReferences) > 0 {
		t.Errorf("the workload is not free: %+v", object.ObjectMeta)
	}
}

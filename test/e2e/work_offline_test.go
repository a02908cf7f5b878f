package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func (s *workSite) expectRetained(t *testing.T, status metav1.ConditionStatus, phrases ...string) {
	t.Helper()
	cluster := &clusterv1.ManagedCluster{Name: s.agent.Cluster}
	s.hub.WaitFor(t, cluster, func() error { return workCheck(cluster.Status.Conditions, 0, "WorksRetained", status, phrases) })
}

// lose takes a work off the hub without the agent's knowing. It must be away.
func (s *workSite) lose(t *testing.T, work *workv1.ManifestWork) {
	t.Helper()
	s.hub.Update(t, work, func() { work.Finalizers = nil })
	s.remove(t, work)
}

func TestWorkIsEnforcedOffline(t *testing.T) {
	t.Parallel()
	hub := harness.SharedHub(t)
	link := harness.StartProxy(t, hub.Port)
	s := newWorkSite(t, hub, "--hub", link.URL)
	moved := workConfigMap("moved", "{a: b}")
	stopPods := s.spoke.RunPods(t, s.namespace, harness.AllPods(harness.PodSucceeded))
	kept := s.deliver(t, "", workConfigMap("kept", "{a: one}"), workJob("once", ""))
	deleted := s.deliver(t, "", workConfigMap("deleted", "{a: b}"), moved)
	orphaned := s.deliver(t, "", workConfigMap("orphaned", "{a: b}"))
	s.expectManifest(t, kept, 1, "Complete", workTrue)
	stopPods()
	movedObject, orphanedObject := s.expectData(t, "moved", "{a: b}"), s.expectData(t, "orphaned", "{a: b}")

	// A hub that does not answer holds up no repair.
	link.Stall()
	s.setData(t, "kept", "a", "local")
	s.expectData(t, "kept", "{a: one}")

	link.Cut()
	s.agent.Kill(t)
	job := &batchv1.Job{ObjectMeta: s.named("once")}
	harness.Must(t, errors.Join(
		s.spoke.Client.Delete(t.Context(), s.configMap("kept")),
		s.spoke.Client.Delete(t.Context(), job, client.PropagationPolicy(metav1.DeletePropagationBackground))))
	s.edit(t, kept, "", workConfigMap("kept", "{a: two}"), workJob("once", ""), moved)
	s.edit(t, orphaned, workOrphanAll, workConfigMap("orphaned", "{a: b}"))
	harness.Must(t, errors.Join(hub.Client.Delete(t.Context(), orphaned), hub.Client.Delete(t.Context(), deleted)))
	s.agent.Start(t)
	s.expectData(t, "kept", "{a: one}")
	s.setData(t, "deleted", "a", "local")
	s.expectData(t, "deleted", "{a: b}")
	s.expect(t, deleted, "Deleting", workTrue, "Waiting for the cluster "+s.agent.Cluster, "offline")

	harness.Must(t, filepath.WalkDir(s.agent.StateDir, func(path string, entry fs.DirEntry, _ error) error {
		info, err := entry.Info()
		if err == nil && info.Mode().Perm()&0o077 != 0 && !info.IsDir() {
			err = fmt.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))

	link.Restore()
	s.expect(t, kept, "Ready", workTrue)
	s.expectData(t, "kept", "{a: two}")
	hub.WaitGone(t, deleted)
	hub.WaitGone(t, orphaned)
	s.absent(t, s.configMap("deleted"))
	s.absent(t, job)
	s.same(t, movedObject)
	s.left(t, orphanedObject)
}

func TestWorkOutlivesAnOldBackup(t *testing.T) {
	t.Parallel()
	s := newWorkSite(t, harness.StartHub(t))
	var old [2]*workv1.ManifestWork
	for i := range old {
		old[i] = s.deliver(t, "", workConfigMap(fmt.Sprint("old", i), "{a: backup}"))
	}
	backup := filepath.Join(t.TempDir(), "backup")
	s.hub.Stop(t)
	harness.Command{Path: "cp", Args: []string{"-a", s.hub.DataDir, backup}}.Run(t).OK(t)
	s.hub.Start(t)
	for i, work := range old {
		for _, value := range []string{"between", "later", "newest"} {
			s.change(t, work, "", workConfigMap(fmt.Sprint("old", i), "{a: "+value+"}"), workConfigMap(fmt.Sprint("added", i), "{}"))
		}
	}
	pruned, back, spared := s.deliver(t, "", workConfigMap("pruned", "{a: b}")), s.deliver(t, "", workConfigMap("back", "{a: b}")), s.deliver(t, workOrphanAll, workConfigMap("spared", "{a: b}"))
	backObject, sparedObject := s.expectData(t, "back", "{a: b}"), s.expectData(t, "spared", "{a: b}")

	// The copy has lower resource versions too, and the agent runs throughout.
	s.hub.Stop(t)
	harness.Must(t, errors.Join(os.RemoveAll(s.hub.DataDir), os.Rename(backup, s.hub.DataDir)))
	s.hub.Start(t)
	s.expectRetained(t, workTrue, "3 work(s)", pruned.Name, back.Name, "controlplane prune "+s.agent.Cluster)
	for _, work := range old {
		s.expect(t, work, "Held", workTrue, "generation 1", "generation 4")
	}
	harness.Must(t, harness.Contains(s.hub.CLICommand(t, "status").Run(t).Stdout, pruned.Name, old[0].Name, "Held"))

	s.agent.Restart(t)
	s.setData(t, "pruned", "a", "local")
	s.expectData(t, "pruned", "{a: b}")
	s.setData(t, "old0", "a", "local")
	s.expectData(t, "old0", "{a: newest}")
	s.expectData(t, "added0", "{}")

	command := regexp.MustCompile(`kubectl (annotate .*)$`).FindStringSubmatch(s.hub.WaitCondition(t, old[0], "Held", workTrue).Message)
	s.hub.Kubectl(t, strings.Fields(command[1])...)
	s.expectNo(t, old[0], "Held")
	s.expectData(t, "old0", "{a: backup}")
	s.absent(t, s.configMap("added0"))
	s.change(t, old[1], "", workConfigMap("old1", "{a: edited}"))
	s.expectNo(t, old[1], "Held")
	s.expectData(t, "old1", "{a: edited}")

	s.hub.Create(t, &workv1.ManifestWork{Namespace: back.Namespace, Name: back.Name, Spec: back.Spec})
	s.expectRetained(t, workTrue, "2 work(s)")
	s.hub.CLICommand(t, "prune", s.agent.Cluster, back.Name, "--yes").Run(t).Fails(t, "does not retain")
	s.hub.CLICommand(t, "prune", s.agent.Cluster).WithStdin("n\n").Run(t).Fails(t, "--yes")
	s.hub.CLI(t, "prune", s.agent.Cluster, pruned.Name, "--yes")
	s.absent(t, s.configMap("pruned"))
	s.expectRetained(t, workTrue, "1 work(s)", spared.Name)
	harness.Must(t, harness.Contains(s.hub.CLICommand(t, "prune", s.agent.Cluster).WithStdin("y\n").Run(t).OK(t), spared.Name, "Pruned 1"))
	s.expectRetained(t, workFalse)
	s.left(t, sparedObject)
	s.same(t, backObject)
}

func TestWorkEvictionIsOptIn(t *testing.T) {
	t.Parallel()
	s := newWorkSite(t, harness.SharedHub(t))
	work := s.deliver(t, "", workConfigMap("c", "{a: b}"))
	configMap := s.expectData(t, "c", "{a: b}")
	s.agent.Stop(t)
	s.lose(t, work)
	s.agent.Start(t)
	s.expectRetained(t, workTrue, work.Name)

	// A request that nobody is there to serve is withdrawn.
	s.agent.Stop(t)
	s.hub.CLICommand(t, "prune", s.agent.Cluster, "--yes", "--timeout=5s").Run(t).Fails(t, "waiting for the agent")
	const flag = "--appliedmanifestwork-eviction-grace-period="
	s.agent.Args = append(s.agent.Args, flag+"1h")
	s.agent.Start(t)
	applied := s.appliedWork(t, work)
	s.spoke.WaitFor(t, applied, func() error { return workEqual("eviction started", applied.Status.EvictionStartTime != nil, true) })
	s.unchanged(t, s.spoke.API, configMap)

	s.agent.Args = append(s.agent.Args, flag+"1s")
	s.agent.Restart(t)
	s.spoke.WaitGone(t, applied)
	s.absent(t, configMap)
	s.expectRetained(t, workFalse)
}

func TestWorkSurvivesAnOutageOfTheSpoke(t *testing.T) {
	t.Parallel()
	hub, spoke := harness.SharedHub(t), harness.StartSpoke(t)
	s := &workSite{hub: hub, spoke: spoke, agent: hub.Join(t, spoke, harness.Name("c")), namespace: spoke.Namespace(t)}
	watched, edited, deleted := s.deliver(t, "", workConfigMap("watched", "{a: b}")), s.deliver(t, "", workConfigMap("edited", "{a: one}")), s.deliver(t, "", workConfigMap("deleted", "{}"))

	spoke.APIServer.Kill(t)
	s.edit(t, edited, "", workConfigMap("edited", "{a: two}"))
	harness.Must(t, hub.Client.Delete(t.Context(), deleted))
	s.expect(t, edited, "Applied", workFalse, "connection refused")
	s.expect(t, deleted, "Deleting", workTrue, "connection refused")
	s.expect(t, watched, "Applied", workTrue)

	spoke.APIServer.Start(t)
	spoke.APIServer.Await(t, "a ready spoke", spoke.Ready)
	s.setData(t, "watched", "a", "local")
	s.expectData(t, "watched", "{a: b}")
	s.expect(t, watched, "Available", workTrue)
	s.expect(t, edited, "Ready", workTrue)
	hub.WaitGone(t, deleted)
	s.absent(t, s.configMap("deleted"))
}

// TestWorkIsPrunedAfterTheWorstKill puts the cluster in the state that a kill
// right after the objects' creation leaves: nothing else records them yet.
func TestWorkIsPrunedAfterTheWorstKill(t *testing.T) {
	t.Parallel()
	s := newWorkSite(t, harness.SharedHub(t))
	options := workOptions("configmaps", "updateStrategy: {type: ServerSideApply}")
	work := s.deliver(t, options, workConfigMap("leaving", "{}"), workConfigMap("staying", "{}"))
	applied, leaving, staying := s.appliedWork(t, work), s.configMap("leaving"), s.configMap("staying")
	s.agent.Kill(t)
	s.spoke.UpdateStatus(t, applied, func() { applied.Status.AppliedResources = nil })
	s.spoke.Update(t, leaving, func() { leaving.OwnerReferences = nil })
	s.spoke.Update(t, staying, func() { staying.OwnerReferences = nil })

	s.edit(t, work, options, workConfigMap("staying", "{}"))
	s.agent.Start(t)
	s.expect(t, work, "Ready", workTrue)
	s.absent(t, leaving)
	s.expectOwners(t, staying, 1)
	s.expectNo(t, work, "Adopted")
}

//go:build interop

package interop

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/agent"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

var (
	agentSlow       = flag.Bool("agent.slow", false, "also wait for the stock agent's status poll and repair, about 7 idle minutes")
	agentUnrelated  = flag.Int("agent.unrelated", 0, "also restart each agent after adding this many unrelated ConfigMaps")
	agentStockFlags = flag.String("agent.stock-flags", "--status-sync-interval=60s", "flags of the stock agent; the default is what its operator passes")
)

const (
	// agentPatience exceeds the stock agent's longest wait for a repair.
	agentPatience = 15 * time.Minute
	agentSamples  = 11
	agentWriters  = 8
)

// BenchmarkAgent measures our agent and then OCM's, each alone with a new hub of
// ours and a new spoke. Run it with -benchtime=1x.
func BenchmarkAgent(b *testing.B) {
	figures := &agentFigures{values: map[string]map[string]float64{}}
	for _, kind := range []string{"ours", "stock"} {
		b.Run(kind, func(b *testing.B) {
			run := startAgentRun(b, kind == "stock")
			run.note = func(row string, value float64) { figures.add(row, kind, value) }
			run.measure()
		})
	}
	harness.Must(b, figures.print())
}

type agentRun struct {
	*testing.B
	hub     *harness.Hub
	spoke   *harness.Spoke
	agent   *harness.Process
	stock   bool
	cluster string
	note    func(row string, value float64)
	// operator is the memory of what must run beside the agent.
	operator float64
}

func startAgentRun(b *testing.B, stock bool) *agentRun {
	r := &agentRun{B: b, hub: harness.StartHub(b), spoke: harness.StartSpoke(b), stock: stock, cluster: harness.Name("bench")}
	token := r.hub.Token(b, "--auto-approve")
	bootstrap := r.hub.As(b, clientcmdapi.AuthInfo{Token: token}).Kubeconfig
	if stock {
		r.operator = r.operatorMemory(token)
		r.agent = startStockAgent(b, r.spoke, r.cluster, bootstrap, strings.Fields(*agentStockFlags)...).Process
	} else {
		// As in a pod, the state goes into Secrets on the spoke.
		r.agent = harness.CLI(b, "agent", "--cluster-name", r.cluster, "--spoke-kubeconfig", r.spoke.Kubeconfig, "--bootstrap-kubeconfig", bootstrap).Start(b, "our agent")
	}
	r.hub.WaitAvailable(b, r.cluster)
	r.deliver(1, 0)
	return r
}

// operatorMemory runs OCM's operator until it has installed an agent, which
// has no kubelet to run it.
func (r *agentRun) operatorMemory(token string) float64 {
	ca := filepath.Join(r.TempDir(), "ca.crt")
	harness.Must(r, os.WriteFile(ca, r.hub.Config.CAData, 0o600))
	clusteradm(r, r.spoke.API, "join", "--hub-apiserver", r.hub.URL, "--hub-token", token, "--ca-file", ca, "--cluster-name", r.cluster, "--singleton").Run(r).OK(r)
	operator := harness.Command{Path: stockProgram(r, "registration-operator"), Args: []string{
		"klusterlet", "--kubeconfig", r.spoke.Kubeconfig, "--namespace", "open-cluster-management",
		"--disable-leader-election", "--listen", fmt.Sprint("127.0.0.1:", harness.FreePort(r)),
	}}.Start(r, "stock operator")
	r.spoke.WaitFor(r, &appsv1.Deployment{Namespace: agent.DefaultNamespace, Name: "klusterlet-agent"})
	defer operator.Kill(r)
	memory, _ := r.usage(operator)
	return memory
}

// usage returns a process's resident memory in MiB, and its CPU seconds.
func (r *agentRun) usage(process *harness.Process) (memory, cpu float64) {
	proc, err := procfs.NewProc(process.PID())
	harness.Must(r, err)
	stat, err := proc.Stat()
	harness.Must(r, err)
	return float64(stat.ResidentMemory()) / (1 << 20), stat.CPUTime()
}

func (r *agentRun) noteMemory(when string) {
	memory, _ := r.usage(r.agent)
	r.note("RSS "+when+", agent alone (MiB)", memory)
	r.note("RSS "+when+", with any operator (MiB)", memory+r.operator)
}

func (r *agentRun) measure() {
	r.noteMemory("with 1 work")
	var names []string
	r.note("1 work until Available, median (ms)", median(agentSamples, func(int) time.Duration {
		created, took := r.deliver(1, 0)
		names = append(names, created...)
		return took
	}))
	r.measureReactions(names)
	for _, count := range []int{100, 1000} {
		_, before := r.usage(r.agent)
		_, took := r.deliver(count, 0)
		_, after := r.usage(r.agent)
		r.note(fmt.Sprintf("%d more works until Available (ms)", count), milliseconds(took))
		r.note(fmt.Sprintf("%d more works, the agent's CPU (ms)", count), 1000*(after-before))
		r.noteMemory(fmt.Sprintf("after %d more works", count))
	}
	r.note("1 work of 500 KB until Available, median (ms)", median(3, func(int) time.Duration {
		_, took := r.deliver(1, 500_000)
		return took
	}))
	if *agentUnrelated > 0 {
		r.measureUnrelated()
	}
}

// measureReactions changes delivered objects on the spoke. The stock agent acts
// only on timers, so each of its figures is one sample, and all run at once.
func (r *agentRun) measureReactions(names []string) {
	if r.stock && !*agentSlow {
		return
	}
	reactions := []struct {
		row   string
		react func(name string)
	}{
		{"Status change until on the hub (ms)", r.changeStatus},
		{"Repair of an edited object (ms)", r.editObject},
		{"Repair of a deleted object (ms)", r.deleteObject},
	}
	times := make([]float64, len(reactions))
	var group errgroup.Group
	for i, reaction := range reactions {
		sample := func(n int) time.Duration {
			start := time.Now()
			reaction.react(names[n])
			return time.Since(start)
		}
		if r.stock {
			group.Go(func() error { times[i] = milliseconds(sample(i)); return nil })
		} else {
			times[i] = median(len(names), sample)
		}
	}
	harness.Must(r, group.Wait())
	for i, reaction := range reactions {
		r.note(reaction.row, times[i])
	}
}

func (r *agentRun) patch(name, data string) {
	configMap := &corev1.ConfigMap{Namespace: metav1.NamespaceDefault, Name: name}
	harness.Must(r, r.spoke.Client.Patch(r.Context(), configMap, client.RawPatch(types.MergePatchType, []byte(`{"data":`+data+`}`))))
}

func (r *agentRun) changeStatus(name string) {
	r.patch(name, `{"state":"changed"}`)
	r.until(r.hub.API, &workv1.ManifestWorkList{}, r.cluster, name, func(event watch.Event) bool {
		return len(event.Object.(*workv1.ManifestWork).Status.ResourceStatus.Manifests[0].StatusFeedbacks.Values) > 0
	})
}

func (r *agentRun) editObject(name string) {
	r.patch(name, `{"key":"edited"}`)
	r.untilRestored(name)
}

func (r *agentRun) deleteObject(name string) {
	harness.Must(r, r.spoke.Client.Delete(r.Context(), &corev1.ConfigMap{Namespace: metav1.NamespaceDefault, Name: name}))
	r.untilRestored(name)
}

func (r *agentRun) untilRestored(name string) {
	r.until(r.spoke.API, &corev1.ConfigMapList{}, metav1.NamespaceDefault, name, func(event watch.Event) bool {
		return event.Type != watch.Deleted && event.Object.(*corev1.ConfigMap).Data["key"] != "edited"
	})
}

// until watches one object, from its present state, until done holds.
func (r *agentRun) until(api *harness.API, list client.ObjectList, namespace, name string, done func(watch.Event) bool) {
	watcher, stop := r.watch(api, list, client.InNamespace(namespace), client.MatchingFields{"metadata.name": name})
	defer stop()
	r.await(watcher, done)
}

func (r *agentRun) watch(api *harness.API, list client.ObjectList, options ...client.ListOption) (watcher watch.Interface, stop func()) {
	ctx, cancel := context.WithTimeout(r.Context(), agentPatience)
	watcher, err := api.Client.Watch(ctx, list, options...)
	harness.Must(r, err)
	return watcher, func() { watcher.Stop(); cancel() }
}

func (r *agentRun) await(watcher watch.Interface, done func(watch.Event) bool) {
	for event := range watcher.ResultChan() {
		if event.Type != watch.Error && done(event) {
			return
		}
	}
	r.Fatal("the watch ended first")
}

// deliver creates works of one ConfigMap each, and times until all are Available.
func (r *agentRun) deliver(count, size int) (names []string, took time.Duration) {
	batch := map[string]string{"batch": harness.Name("w")}
	watcher, stop := r.watch(r.hub.API, &workv1.ManifestWorkList{}, client.InNamespace(r.cluster), client.MatchingLabels(batch))
	defer stop()
	for i := range count {
		names = append(names, fmt.Sprint(batch["batch"], "-", i))
	}
	start := time.Now()
	created := make(chan error, 1)
	go func() {
		err := createAll(r.Context(), r.hub.API, count, func(i int) client.Object { return r.work(names[i], batch, size) })
		if created <- err; err != nil {
			r.Error(err)
			stop()
		}
	}()
	pending := sets.New(names...)
	r.await(watcher, func(event watch.Event) bool {
		if work := event.Object.(*workv1.ManifestWork); meta.IsStatusConditionTrue(work.Status.Conditions, workv1.WorkAvailable) {
			pending.Delete(work.Name)
		}
		return pending.Len() == 0
	})
	took = time.Since(start)
	harness.Must(r, <-created)
	return names, took
}

func (r *agentRun) work(name string, labels map[string]string, size int) *workv1.ManifestWork {
	manifest := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"default","name":%q},"data":{"key":%q}}`, name, strings.Repeat("x", max(size, 1000)))
	return &workv1.ManifestWork{Namespace: r.cluster, Name: name, Labels: labels, Spec: workv1.ManifestWorkSpec{
		Workload: workv1.ManifestsTemplate{Manifests: []workv1.Manifest{{Raw: manifest}}},
		ManifestConfigs: []workv1.ManifestConfigOption{{
			ResourceIdentifier: workv1.ResourceIdentifier{Resource: "configmaps", Namespace: metav1.NamespaceDefault, Name: name},
			FeedbackRules:      []workv1.FeedbackRule{{Type: workv1.JSONPathsType, JsonPaths: []workv1.JsonPath{{Name: "state", Path: ".data.state"}}}},
		}},
	}}
}

func createAll(ctx context.Context, api *harness.API, count int, object func(i int) client.Object) error {
	var group errgroup.Group
	group.SetLimit(agentWriters)
	for i := range count {
		group.Go(func() error { return api.Client.Create(ctx, object(i)) })
	}
	return group.Wait()
}

// measureUnrelated compares two starts of the agent, since a cache would fill then.
func (r *agentRun) measureUnrelated() {
	restart := func(when string) {
		r.agent.Kill(r)
		r.agent.Start(r)
		r.deliver(1, 0)
		r.noteMemory(when)
	}
	restart("after a restart")
	harness.Must(r, createAll(r.Context(), r.spoke.API, *agentUnrelated, func(i int) client.Object {
		return &corev1.ConfigMap{Namespace: metav1.NamespaceDefault, Name: fmt.Sprint("unrelated-", i), Data: map[string]string{"key": "value"}}
	}))
	r.noteMemory(fmt.Sprintf("after %d unrelated ConfigMaps", *agentUnrelated))
	restart("after a restart beside them")
}

func milliseconds(duration time.Duration) float64 { return duration.Seconds() * 1000 }

func median(samples int, sample func(n int) time.Duration) float64 {
	times := make([]time.Duration, samples)
	for n := range times {
		times[n] = sample(n)
	}
	slices.Sort(times)
	return milliseconds(times[samples/2])
}

// agentFigures is the table of results. Less is better in every row.
type agentFigures struct {
	rows   []string
	values map[string]map[string]float64
}

func (f *agentFigures) add(row, kind string, value float64) {
	if f.values[row] == nil {
		f.rows, f.values[row] = append(f.rows, row), map[string]float64{}
	}
	f.values[row][kind] = value
}

func (f *agentFigures) print() error {
	text := "\tours\tstock\tstock / ours\n"
	for _, row := range f.rows {
		ours, stock := f.values[row]["ours"], f.values[row]["stock"]
		cell := func(format string, value float64, known bool) string {
			if !known {
				return "-"
			}
			return fmt.Sprintf(format, value)
		}
		text += fmt.Sprintf("%s\t%s\t%s\t%s\n", row, cell("%.0f", ours, ours > 0), cell("%.0f", stock, stock > 0), cell("%.1f", stock/ours, ours > 0 && stock > 0))
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	if _, err := fmt.Fprint(table, text); err != nil {
		return err
	}
	return table.Flush()
}

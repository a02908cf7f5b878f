package replicaset

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// bench drives a tracker by a clock of its own, for what a real hub would take
// too long to show. Its cache never learns of the works that are created.
type bench struct {
	testing.TB
	*tracker
	reconciler *reconciler
	clock      time.Time

	mu           sync.Mutex
	works        map[string]*workv1.ManifestWork
	statusWrites int
	refuse       map[string]bool
}

func clusterName(i int) string { return fmt.Sprintf("c%05d", i) }

func newBench(tb testing.TB, clusters int, strategy clusterv1alpha1.RolloutProgressive) *bench {
	b := &bench{TB: tb, clock: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), works: map[string]*workv1.ManifestWork{}}
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, clusterv1.Install, clusterv1beta1.Install, workv1.Install, workv1alpha1.Install)
	b.must(builder.AddToScheme(scheme))

	set := &workset.Set{Namespace: "ns", Name: "app", UID: "uid"}
	set.Spec.PlacementRefs = []workv1alpha1.LocalPlacementReference{{Name: "p",
		RolloutStrategy: clusterv1alpha1.RolloutStrategy{Type: clusterv1alpha1.Progressive, Progressive: &strategy}}}
	set.Spec.ManifestWorkTemplate.Workload.Manifests = []workv1.Manifest{{Raw: []byte(`{"kind":"ConfigMap"}`)}}
	placement := &clusterv1beta1.Placement{Namespace: "ns", Name: "p",
		Annotations: map[string]string{clusterv1beta1.PlacementDisableAnnotation: "true"}}
	page := &clusterv1beta1.PlacementDecision{Namespace: "ns", Name: "p-1", Labels: map[string]string{clusterv1beta1.PlacementLabel: "p"}}
	for i := range clusters {
		page.Status.Decisions = append(page.Status.Decisions, clusterv1beta1.ClusterDecision{ClusterName: clusterName(i)})
	}
	hub := fake.NewClientBuilder().WithScheme(scheme).WithObjects(set, placement, page).WithStatusSubresource(set).WithInterceptorFuncs(interceptor.Funcs{
		Create: b.create,
		SubResourceUpdate: func(ctx context.Context, c client.Client, _ string, object client.Object, _ ...client.SubResourceUpdateOption) error {
			b.statusWrites++
			return c.Status().Update(ctx, object)
		},
	}).Build()
	b.must(hub.Get(tb.Context(), client.ObjectKeyFromObject(set), set))
	b.reconciler = &reconciler{client: hub, live: hub, now: func() time.Time { return b.clock }}
	b.tracker = newTracker(b.reconciler, set)
	b.advanceBy(0)
	return b
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) create(ctx context.Context, c client.WithWatch, object client.Object, _ ...client.CreateOption) error {
	work, ok := object.(*workv1.ManifestWork)
	if !ok {
		return c.Create(ctx, object)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refuse[work.Namespace] {
		return apierrors.NewNotFound(corev1.Resource("namespaces"), work.Namespace)
	}
	if b.works[work.Namespace] != nil {
		b.Errorf("the work of %s was created twice", work.Namespace)
	}
	work.UID, work.Generation, work.ResourceVersion = types.UID(work.Namespace), 1, "1"
	b.works[work.Namespace] = work
	return nil
}

// advanceBy takes in the news, and then makes each pass that falls due.
func (b *bench) advanceBy(period time.Duration) {
	end := b.clock.Add(period)
	for b.must(b.step(b.Context(), b.set)); !b.wake.IsZero() && !b.wake.After(end); b.must(b.step(b.Context(), b.set)) {
		b.clock = b.wake
	}
	b.clock = end
}

// hear delivers an agent's report, which its clock dates at.
func (b *bench) hear(cluster int, ready bool, message string, at time.Time) {
	work := b.works[clusterName(cluster)].DeepCopy()
	version, _ := strconv.Atoi(work.ResourceVersion)
	work.ResourceVersion, work.Status.Conditions = strconv.Itoa(version+1), nil
	for conditionType, isTrue := range map[string]bool{"Applied": true, "Progressing": !ready, "Degraded": !ready} {
		status := map[bool]metav1.ConditionStatus{true: "True", false: "False"}[isTrue]
		work.Status.Conditions = append(work.Status.Conditions,
			metav1.Condition{Type: conditionType, Status: status, ObservedGeneration: 1, Message: message, LastTransitionTime: metav1.NewTime(at)})
	}
	b.works[work.Namespace] = work
	b.inbox.news.works = append(b.inbox.news.works, workEvent{work: work})
}

func (b *bench) restart() {
	b.tracker = newTracker(b.reconciler, b.set)
	for _, work := range b.works {
		b.observe(work)
	}
}

func (b *bench) expectStarted(n int) {
	b.Helper()
	if len(b.works) != n {
		b.Fatalf("%d clusters have started, want %d; conditions: %v", len(b.works), n, b.set.Status.Conditions)
	}
}

func oneAtATime(soak time.Duration) clusterv1alpha1.RolloutProgressive {
	return clusterv1alpha1.RolloutProgressive{MaxConcurrency: intstr.FromInt(1),
		MinSuccessTime: metav1.Duration{Duration: soak}}
}

func TestSoakIgnoresTheAgentsClockAndSurvivesARestart(t *testing.T) {
	b := newBench(t, 4, oneAtATime(time.Hour))
	for cluster, skew := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		b.advanceBy(2 * time.Hour)
		b.hear(cluster, true, "", b.clock.Add(skew))
		b.advanceBy(59 * time.Minute)
		b.expectStarted(cluster + 1)
		b.advanceBy(time.Minute)
		b.expectStarted(cluster + 2)
	}

	b.hear(1, true, "", b.clock.Add(-time.Hour))
	b.hear(2, true, "", b.clock)
	b.advanceBy(30 * time.Minute)
	b.restart()
	b.advanceBy(29 * time.Minute)
	b.expectStarted(3)
	b.advanceBy(2 * time.Minute)
	b.expectStarted(4)
}

func TestStatusStaysSmallAndRareWhenAThousandClustersFail(t *testing.T) {
	const clusters = 1000
	b := newBench(t, clusters, clusterv1alpha1.RolloutProgressive{})
	b.expectStarted(clusters)
	for cluster := range clusters {
		b.hear(cluster, false, strings.Repeat("long\n", 2000), b.clock)
		b.advanceBy(5 * time.Millisecond)
	}
	b.advanceBy(countsGap)
	status, err := json.Marshal(b.set.Status)
	b.must(err)
	if b.set.Status.Summary.Degraded != clusters || len(status) > 6000 || b.statusWrites > 10 {
		t.Errorf("%d writes in 5 s, the last of %d bytes with %+v", b.statusWrites, len(status), b.set.Status.Summary)
	}
}

func TestARefusedWorkStopsNobodyAndIsRetried(t *testing.T) {
	b := newBench(t, 3, oneAtATime(0))
	b.refuse = map[string]bool{clusterName(1): true}
	b.hear(0, true, "", b.clock)
	b.advanceBy(0)
	b.hear(2, true, "", b.clock)
	b.advanceBy(time.Hour)
	if stalled := meta.FindStatusCondition(b.set.Status.Conditions, workset.ConditionStalled); stalled == nil || !strings.Contains(stalled.Message, `"c00001" not found`) {
		t.Errorf("the stall is reported as %v", stalled)
	}
	b.refuse = nil
	b.advanceBy(time.Minute)
	b.expectStarted(3)
}

// BenchmarkEvent gives the controller's time for one changed work, with events
// arriving every millisecond and passes spaced as the queue spaces them.
func BenchmarkEvent(tb *testing.B) {
	for _, clusters := range []int{100, 1000, 10000} {
		tb.Run(strconv.Itoa(clusters), func(tb *testing.B) {
			b := newBench(tb, clusters, clusterv1alpha1.RolloutProgressive{})
			batch := max(1, int(b.inbox.spacing/time.Millisecond))
			for i := 0; tb.Loop(); i++ {
				b.hear(i%clusters, i/clusters%2 == 0, "", b.clock)
				if i%batch == 0 {
					b.advanceBy(b.inbox.spacing)
				}
			}
		})
	}
}

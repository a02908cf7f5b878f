package work

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

func testWork(generation int64, objects ...string) *workv1.ManifestWork {
	work := &workv1.ManifestWork{Name: "w", UID: "one", Generation: generation, ResourceVersion: fmt.Sprint(generation)}
	for _, name := range objects {
		raw := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q,"namespace":"n"}}`, name)
		work.Spec.Workload.Manifests = append(work.Spec.Workload.Manifests, workv1.Manifest{Raw: raw})
	}
	return work
}

func mirrored(work *workv1.ManifestWork) *hubWork {
	m := newMirror(nil, func(string) {})
	m.apply(watch.Added, work)
	return m.works[work.Name]
}

func TestRecordNamesEveryObjectUntilItIsGone(t *testing.T) {
	var rec *record
	var store codec
	for generation, objects := range [][]string{{"a", "b"}, {"b", "c"}, {"a", "d"}} {
		next := intake(rec, mirrored(testWork(int64(generation+1), objects...)))
		encoded, err := store.encode(next)
		if err == nil {
			rec, err = store.decode(encoded)
		}
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(next.with(func(r *record) { r.Format, r.Completed = 1, nil }), rec, cmp.AllowUnexported(record{})); diff != "" {
			t.Fatal(diff)
		}
	}
	if len(rec.Leaving) != 2 || rec.Leaving[0].Name != "b" || rec.Leaving[1].Name != "c" {
		t.Errorf("leaving are %v, want b and c", rec.Leaving)
	}
}

func TestNewerRecordIsRefused(t *testing.T) {
	var encoded bytes.Buffer
	writer := gzip.NewWriter(&encoded)
	_, err := writer.Write([]byte(`{"format":2,"spec":"of another shape"}`))
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := new(codec).decode(encoded.Bytes()); !errors.Is(err, errNewerFormat) {
		t.Errorf("got %v", err)
	}
}

func TestIntakeOfAnOlderGeneration(t *testing.T) {
	running := intake(nil, mirrored(testWork(5, "new")))
	heldAt := func(generation int64) []metav1.Condition {
		return []metav1.Condition{{Type: wire.WorkHeld, ObservedGeneration: generation}}
	}
	for name, test := range map[string]struct {
		change   func(*workv1.ManifestWork)
		accepted bool
	}{
		"restored":          {func(*workv1.ManifestWork) {}, false},
		"still held":        {func(w *workv1.ManifestWork) { w.Status.Conditions = heldAt(2) }, false},
		"edited while held": {func(w *workv1.ManifestWork) { w.Status.Conditions = heldAt(1) }, true},
		"confirmed": {func(w *workv1.ManifestWork) {
			w.Annotations = map[string]string{confirmAnnotation: confirmation(running)}
		}, true},
		"confirmed long ago": {func(w *workv1.ManifestWork) {
			w.Annotations = map[string]string{confirmAnnotation: confirmation(&record{})}
		}, false},
		"same spec":         {func(w *workv1.ManifestWork) { w.Spec = *running.Spec }, true},
		"created anew":      {func(w *workv1.ManifestWork) { w.UID = "two" }, true},
		"edited up to ours": {func(w *workv1.ManifestWork) { w.Generation = 5 }, true},
	} {
		work := testWork(2, "old")
		test.change(work)
		if accepted := intake(running, mirrored(work)) != running; accepted != test.accepted {
			t.Errorf("%s: accepted is %t", name, accepted)
		}
	}
}

func TestOnlyADeletionDeletes(t *testing.T) {
	for name, test := range map[string]struct {
		change  func(*workv1.ManifestWork)
		deletes bool
	}{
		"finalizer taken off first":     {func(*workv1.ManifestWork) {}, false},
		"finalizer taken off later":     {func(w *workv1.ManifestWork) { w.DeletionTimestamp = new(metav1.Now()) }, true},
		"deletion passed the finalizer": {func(w *workv1.ManifestWork) { w.Finalizers = []string{workv1.ManifestWorkFinalizer} }, true},
		"an earlier work of that name":  {func(w *workv1.ManifestWork) { w.DeletionTimestamp, w.UID = new(metav1.Now()), "two" }, false},
	} {
		m := newMirror(nil, func(string) {})
		m.apply(watch.Added, testWork(1, "a"))
		rec, last := intake(nil, m.works["w"]), testWork(2, "a")
		test.change(last)
		m.apply(watch.Deleted, last)
		work, departed := m.get("w")
		if deletes := departed != nil && deletion(rec, departed).Deleting; deletes != test.deletes || work != nil || len(m.naming) > 0 {
			t.Errorf("%s: deletes is %t, and the mirror has %v and %v", name, deletes, work, m.naming)
		}
	}
}

func TestFightBacksOffAndCalmsDown(t *testing.T) {
	var f fight
	var pauses []time.Duration
	now := time.Now()
	for range promptRepairs + 8 {
		pause := f.pause(now)
		if now = now.Add(pause); f.pause(now) != 0 {
			t.Fatalf("still pausing after %s", pause)
		}
		f.repaired(now)
		pauses = append(pauses, pause/time.Second)
	}
	if want := append(make([]time.Duration, promptRepairs), 1, 2, 4, 8, 16, 32, 60, 60); !slices.Equal(pauses, want) {
		t.Errorf("paused %d seconds, want %d", pauses, want)
	}
	if pause := f.pause(now.Add(truce)); pause != 0 {
		t.Errorf("paused %s after a truce", pause)
	}
}

func TestWildcardsAgreeWithRegexp(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(letters string) (text string) {
		for range random.IntN(6) {
			text += string(letters[random.IntN(len(letters))])
		}
		return text
	}
	for range 5000 {
		pattern, text := word("ab*"), word("ab")
		if want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(text); matches(pattern, text) != want {
			t.Fatalf("matches(%q, %q) is not %t", pattern, text, want)
		}
	}
}

func TestFirstConfigWinsForEachSetting(t *testing.T) {
	all, one := workv1.ResourceIdentifier{Resource: "pods", Name: "*"}, workv1.ResourceIdentifier{Resource: "pods", Name: "one"}
	readOnly, wellKnown := &workv1.UpdateStrategy{Type: workv1.UpdateStrategyTypeReadOnly}, []workv1.FeedbackRule{{Type: workv1.WellKnownStatusType}}
	got := configFor(&workv1.ManifestWorkSpec{ManifestConfigs: []workv1.ManifestConfigOption{
		{ResourceIdentifier: workv1.ResourceIdentifier{Resource: "*", Name: "*"}, UpdateStrategy: &workv1.UpdateStrategy{}},
		{ResourceIdentifier: all, FeedbackRules: wellKnown},
		{ResourceIdentifier: one, UpdateStrategy: readOnly, FeedbackRules: []workv1.FeedbackRule{{Type: workv1.JSONPathsType}}},
	}}, one)
	if diff := cmp.Diff(workv1.ManifestConfigOption{UpdateStrategy: readOnly, FeedbackRules: wellKnown}, got); diff != "" {
		t.Error(diff)
	}
}

package workset

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// workWith reads conditions such as "Applied=True Available=True?", where the
// question mark is an earlier generation.
func workWith(conditions string) *workv1.ManifestWork {
	work := &workv1.ManifestWork{Generation: 2}
	Stamp{Hash: "stamped", Generation: 2, Written: epoch.UnixMilli()}.WriteTo(work)
	for word := range strings.FieldsSeq(conditions) {
		word, stale := strings.CutSuffix(word, "?")
		conditionType, status, _ := strings.Cut(word, "=")
		c := metav1.Condition{Type: conditionType, Status: metav1.ConditionStatus(status), ObservedGeneration: 2, LastTransitionTime: metav1.NewTime(epoch.Add(-time.Hour))}
		if stale {
			c.ObservedGeneration = 1
		}
		work.Status.Conditions = append(work.Status.Conditions, c)
	}
	return work
}

func TestObserveJudgesTheCurrentGeneration(t *testing.T) {
	for conditions, want := range map[string]rollout.State{
		"":                                                rollout.Progressing,
		"Applied=True":                                    rollout.Progressing,
		"Applied=True Available=True":                     rollout.Succeeded,
		"Applied=True Available=False":                    rollout.Progressing,
		"Applied=True? Available=True":                    rollout.Progressing,
		"Applied=False Available=True?":                   rollout.Failed,
		"Applied=False?":                                  rollout.Progressing,
		"Applied=True? Complete=True?":                    rollout.Failed,
		"Applied=True Progressing=False":                  rollout.Succeeded,
		"Applied=True Available=True Progressing=True":    rollout.Progressing,
		"Applied=True Available=True Progressing=Unknown": rollout.Progressing,
		"Applied=True Available=True Progressing=False?":  rollout.Progressing,
		"Applied=True Available=True Degraded=True":       rollout.Failed,
		"Applied=True Progressing=True Degraded=True":     rollout.Failed,
		"Applied=True Progressing=True Degraded=True?":    rollout.Progressing,
		"Applied=True Progressing=False Held=True":        rollout.Progressing,
	} {
		if got := Observe(workWith(conditions), nil).State; got != want {
			t.Errorf("%q is %s, want %s", conditions, got, want)
		}
	}
}

func TestSoakStartsWhenTheGenerationWasApplied(t *testing.T) {
	work := workWith("Applied=True Progressing=False")
	if since := Observe(work, nil).Since; !since.Equal(epoch) {
		t.Errorf("without manifest status the soak starts at %s", since)
	}
	applied := epoch.Add(time.Minute)
	work.Status.ResourceStatus.Manifests = []workv1.ManifestCondition{{Conditions: []metav1.Condition{{Type: "Applied", LastTransitionTime: metav1.NewTime(applied)}}}}
	if since := Observe(work, nil).Since; since.Before(applied) {
		t.Errorf("the soak starts at %s, before the apply", since)
	}
}

func TestAnEditVoidsTheStamp(t *testing.T) {
	work := workWith("")
	if hash := Observe(work, nil).Hash; hash != "stamped" {
		t.Errorf("the hash is %q", hash)
	}
	work.Generation++
	if hash := Observe(work, nil).Hash; hash != (Content{Spec: work.Spec}).Hash() {
		t.Errorf("after an edit the hash is %q", hash)
	}
}

func TestHashIgnoresEncoding(t *testing.T) {
	hash := func(manifest string) string {
		var c Content
		c.Spec.Workload.Manifests = make([]workv1.Manifest, 1)
		c.Spec.Workload.Manifests[0].Raw = []byte(manifest)
		return c.Hash()
	}
	base := hash(`{"kind":"A","metadata":{"name":"x"}}`)
	if base != hash(`{"metadata": {"creationTimestamp":null,"name":"x"}, "kind":"A"}`) || base == hash(`{"kind":"A","metadata":{"name":"y"}}`) {
		t.Error("the hash does not follow the meaning")
	}
}

package workset

import (
	"encoding/json"
	"strings"
	"time"
	"unicode"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

const (
	stampAnnotation = wire.Prefix + "rollout"
	// maxMessage keeps a set's status small whatever its agents report.
	maxMessage = 400
)

// Stamp is the hub's note on a work that it wrote. It saves hashing the spec
// again, and lets deadlines survive a restart.
type Stamp struct {
	// Hash describes the spec at Generation; a later edit makes it void.
	Hash       string `json:"hash"`
	Generation int64  `json:"generation"`
	Revision   int    `json:"revision,omitempty"`
	Labels     string `json:"labels"`
	// Written is in Unix milliseconds.
	Written   int64 `json:"written"`
	Mandatory bool  `json:"mandatory,omitempty"`
}

// WriteTo stores the stamp in work.
func (s Stamp) WriteTo(work *workv1.ManifestWork) {
	encoded, _ := json.Marshal(s) // strings and numbers always encode
	metav1.SetMetaDataAnnotation(&work.ObjectMeta, stampAnnotation, string(encoded))
}

// LabelsHash is the value of Stamp.Labels for a set of labels.
func LabelsHash(set map[string]string) string { return Digest(labels.Set(set).String())[:8] }

// Work is all that a rollout needs to know about a ManifestWork.
type Work struct {
	Stamp
	Name string
	UID  types.UID
	// Terminating is true from the deletion until the agent has let go.
	Terminating bool
	// Completed works ignore changes to their spec.
	Completed bool

	// State is Progressing, Succeeded or Failed.
	State   rollout.State
	Since   time.Time
	Message string
	// The conditions that are true at the work's current generation.
	Applied, Available, Progressing, Degraded bool
}

// Observe judges a work by the status of its current generation. Known, if not
// nil, is an earlier result for the same name.
func Observe(work *workv1.ManifestWork, known *Work) Work {
	w := Work{Name: work.Name, UID: work.UID, Terminating: work.DeletionTimestamp != nil}
	if err := json.Unmarshal([]byte(work.Annotations[stampAnnotation]), &w.Stamp); err != nil {
		w.Stamp = Stamp{Labels: LabelsHash(work.Labels), Written: work.CreationTimestamp.UnixMilli()}
	}
	if w.Generation != work.Generation {
		w.Generation = work.Generation
		if known != nil && known.UID == w.UID && known.Generation == w.Generation {
			w.Hash = known.Hash
		} else {
			w.Hash = specHash(&work.Spec)
		}
	}
	w.judge(work)
	w.Message = Shorten(w.Message)
	return w
}

func (w *Work) judge(work *workv1.ManifestWork) {
	stale := false
	current := func(conditionType string) metav1.Condition {
		condition := meta.FindStatusCondition(work.Status.Conditions, conditionType)
		if condition == nil {
			return metav1.Condition{}
		}
		if condition.ObservedGeneration != work.Generation {
			stale = true
			return metav1.Condition{}
		}
		return *condition
	}
	applied, available := current(workv1.WorkApplied), current(workv1.WorkAvailable)
	progressing, degraded := current(workv1.WorkProgressing), current(workv1.WorkDegraded)
	w.Applied, w.Available = applied.Status == metav1.ConditionTrue, available.Status == metav1.ConditionTrue
	w.Progressing, w.Degraded = progressing.Status == metav1.ConditionTrue, degraded.Status == metav1.ConditionTrue
	w.Completed = meta.IsStatusConditionTrue(work.Status.Conditions, workv1.WorkComplete)

	w.State, w.Since = rollout.Progressing, time.UnixMilli(w.Written)
	if w.Progressing {
		// A work that was ready and stops being so gets a new deadline.
		w.Since = later(w.Since, progressing.LastTransitionTime.Time)
	}
	switch held := meta.FindStatusCondition(work.Status.Conditions, wire.WorkHeld); {
	case w.Terminating:
		w.BeginDeletion(work.DeletionTimestamp.Time)
	case held != nil && held.Status == metav1.ConditionTrue:
		w.Message = held.Message
	case applied.Status == metav1.ConditionFalse:
		w.State, w.Message = rollout.Failed, applyFailure(work, applied)
	case stale && w.Completed:
		w.State, w.Message = rollout.Failed, CompletedMessage
	case stale || !w.Applied:
		w.Message = "the agent has not reported on this change yet"
	case w.Degraded && progressing.Status != metav1.ConditionFalse:
		w.State, w.Message = rollout.Failed, degraded.Message
	case progressing.Status == metav1.ConditionFalse:
		w.State, w.Since = rollout.Succeeded, readySince(work, progressing, w.Since)
		if w.Degraded {
			w.Message = degraded.Message
		}
	case progressing.Status != "":
		w.Message = progressing.Message
	case w.Available:
		// A stock agent reports no Progressing unless a rule asks for it.
		w.State, w.Since = rollout.Succeeded, readySince(work, available, w.Since)
	default:
		w.Message = available.Message
	}
}

// BeginDeletion marks the work as terminating.
func (w *Work) BeginDeletion(at time.Time) {
	w.Terminating, w.State, w.Since, w.Message = true, rollout.Progressing, at, "the agent has yet to remove an earlier copy"
}

// NotWritten starts the message for a cluster whose work the hub could not write.
const NotWritten = "its ManifestWork cannot be written: "

// CompletedMessage explains why a completed work cannot take a change.
const CompletedMessage = "its ManifestWork is complete and ignores changes: delete that work to run the new revision"

// readySince is the later of readiness and the apply of this generation: a
// condition that stays true across a change keeps its old time.
func readySince(work *workv1.ManifestWork, ready metav1.Condition, written time.Time) time.Time {
	since := ready.LastTransitionTime.Time
	for _, manifest := range work.Status.ResourceStatus.Manifests {
		if applied := meta.FindStatusCondition(manifest.Conditions, workv1.ManifestApplied); applied != nil {
			since = later(since, applied.LastTransitionTime.Time)
		}
	}
	// Conditions drop the fraction of a second, and a soak must not fall short.
	return later(written, since.Add(time.Second))
}

// applyFailure prefers a manifest's message, as a stock agent's summary names
// neither the object nor the error.
func applyFailure(work *workv1.ManifestWork, summary metav1.Condition) string {
	for _, manifest := range work.Status.ResourceStatus.Manifests {
		if applied := meta.FindStatusCondition(manifest.Conditions, workv1.ManifestApplied); applied != nil && applied.Status == metav1.ConditionFalse {
			return manifest.ResourceMeta.Kind + " " + manifest.ResourceMeta.Name + ": " + applied.Message
		}
	}
	return summary.Message
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Shorten makes one printable line of bounded length from a cluster's text.
func Shorten(message string) string {
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + "..."
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, message)
}

// Standing is where a cluster stands with the spec that it should have. Work
// is nil if it has none, and obstacle says why that spec cannot be written.
func Standing(work *Work, want, obstacle string) (state rollout.State, since time.Time, message string) {
	switch {
	case work != nil && (work.Terminating || work.Hash == want):
		return work.State, work.Since, work.Message
	case obstacle != "":
		return rollout.Blocked, since, obstacle
	case work != nil && work.Completed:
		return rollout.Blocked, since, CompletedMessage
	default:
		return rollout.Pending, since, ""
	}
}

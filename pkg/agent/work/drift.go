package work

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/apply"
)

const (
	// After promptRepairs of one object, each undone within truce, the agent
	// waits before the next: a second at first, doubling up to longestPause.
	promptRepairs = 12
	truce         = 30 * time.Second
	longestPause  = time.Minute
)

// fight counts the repairs of an object that keeps being changed back.
type fight struct {
	repairs int
	last    time.Time
	// pausing is set while drift is known and left alone.
	pausing bool
}

// pause returns how long to leave drift alone that is seen at now.
func (f *fight) pause(now time.Time) time.Duration {
	if !f.pausing && now.Sub(f.last) >= truce {
		f.repairs = 0
	}
	if f.repairs < promptRepairs {
		return 0
	}
	left := f.last.Add(min(time.Second<<min(f.repairs-promptRepairs, 10), longestPause)).Sub(now)
	f.pausing = left > 0
	return max(left, 0)
}

func (f *fight) repaired(now time.Time) { *f = fight{repairs: f.repairs + 1, last: now} }

// drift is the latest change that somebody made to an object.
type drift struct {
	// what names the change, without values: they may be secret.
	what       string
	repairedAt time.Time
	repairs    int
	contested  bool
}

// backsOff reports whether a write has to wait because it would only go on
// with a fight. A write for a changed work never waits.
func (p *pass) backsOff(m *manifest, target apply.Target, action apply.Action) bool {
	now := time.Now()
	var pause time.Duration
	if action == apply.None || p.renewed {
		m.fight.pausing = false
	} else {
		pause = m.fight.pause(now)
	}
	if pause > 0 {
		var paths []string
		if target.Live != nil {
			paths = target.Drift()
		}
		m.drift.what, m.drift.contested = describeDrift(target.Live, paths), true
		m.retryIn(pause)
	} else if m.drift.contested {
		calmIn := m.fight.last.Add(truce).Sub(now)
		if m.drift.contested = action != apply.None || calmIn > 0; m.drift.contested {
			m.retryIn(max(calmIn, time.Second))
		}
	}
	return pause > 0
}

// noteRepair records a write that undid somebody's change.
func (p *pass) noteRepair(m *manifest, target apply.Target, action apply.Action, written *unstructured.Unstructured) {
	live := target.Live
	// The server may spell a value differently, so that a write changes nothing.
	if action == apply.None || live != nil && written.GetResourceVersion() == live.GetResourceVersion() {
		return
	}
	if !p.renewed {
		m.fight.repaired(time.Now())
	}
	var paths []string
	if action == apply.Repair || action == apply.Update && m.hash == target.Hash {
		paths = target.Restored(live, written)
	}
	if len(paths) > 0 || action == apply.Create && m.inForce {
		m.drift.what, m.drift.repairedAt = describeDrift(live, paths), time.Now()
		m.drift.repairs++
		p.metrics.repairs.Inc()
	}
}

func describeDrift(live *unstructured.Unstructured, paths []string) string {
	if live == nil {
		return "was deleted"
	}
	what := "had its metadata changed"
	if len(paths) > 0 {
		what = "had " + summarizePaths(paths) + " changed"
	}
	others := slices.DeleteFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == "status" || entry.Manager == apply.FieldManager || strings.HasPrefix(entry.Manager, workv1.DefaultFieldManager)
	})
	if len(others) == 0 {
		return what
	}
	// A write to the scale subresource has no time, and lasts only until the repair.
	latest := slices.MaxFunc(others, func(a, b metav1.ManagedFieldsEntry) int { return writtenAt(a).Compare(writtenAt(b)) })
	return fmt.Sprintf("%s (last written by %s)", what, latest.Manager)
}

func writtenAt(entry metav1.ManagedFieldsEntry) time.Time {
	if entry.Time == nil {
		return time.Now()
	}
	return entry.Time.Time
}

func summarizePaths(paths []string) string {
	const shown = 3
	if len(paths) > shown {
		return fmt.Sprintf("%s and %d more fields", strings.Join(paths[:shown], ", "), len(paths)-shown)
	}
	return strings.Join(paths, ", ")
}

// withChanges rewrites the refusal of an update to an immutable field. The
// server quotes the field's whole value, or does not name the field at all.
func withChanges(err error, target apply.Target) error {
	var refusal *apierrors.StatusError
	if target.Live == nil || !errors.As(err, &refusal) || !apierrors.IsInvalid(err) || refusal.ErrStatus.Details == nil {
		return err
	}
	const immutable = "field is immutable"
	var causes []string
	var unchangeable bool
	for _, cause := range refusal.ErrStatus.Details.Causes {
		if i := strings.LastIndex(cause.Message, immutable); i >= 0 {
			cause.Message, unchangeable = cause.Message[i:], true
		}
		unchangeable = unchangeable || cause.Type == metav1.CauseTypeForbidden
		causes = append(causes, cause.Field+": "+cause.Message)
	}
	if !unchangeable {
		return err
	}
	var changes string
	if paths := target.Drift(); len(paths) > 0 {
		changes = "the manifest changes " + summarizePaths(paths) + "; "
	}
	return fmt.Errorf("%s (%sundo that, or give the object a new name)", strings.Join(causes, "; "), changes)
}

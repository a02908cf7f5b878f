package deploy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/printable"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

func (d Deployment) get(ctx context.Context) (*workset.Set, error) {
	set := &workset.Set{}
	err := d.Client.Get(ctx, d.Key, set)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%w in namespace %s; 'kubectl get mwrs -A' lists the deployments", err, d.Key.Namespace)
	}
	return set, err
}

// update changes the set, again if the hub wrote to it in between.
func (d Deployment) update(ctx context.Context, writer client.Writer, change func(*workset.Set) error) (*workset.Set, error) {
	var set *workset.Set
	err := retry.RetryOnConflict(wait.Backoff{Steps: 20, Duration: 10 * time.Millisecond, Factor: 1.2, Jitter: 1}, func() (err error) {
		if set, err = d.get(ctx); err != nil {
			return err
		}
		if err := change(set); err != nil {
			return err
		}
		return writer.Update(ctx, set)
	})
	return set, err
}

// Pause stops every change to the set's works.
func (d Deployment) Pause(ctx context.Context) error { return d.setPaused(ctx, true) }

// Unpause ends a pause. Unlike Resume it never confirms a removal, so it is
// safe to repeat.
func (d Deployment) Unpause(ctx context.Context) error { return d.setPaused(ctx, false) }

func (d Deployment) setPaused(ctx context.Context, paused bool) error {
	_, err := d.update(ctx, d.Client, func(set *workset.Set) error {
		workset.Switch(set, workset.Paused, paused)
		return nil
	})
	return err
}

// Resume ends a pause, or else confirms the held removal, and says which. It
// never does both, so that ending a pause cannot delete anything unawares.
func (d Deployment) Resume(ctx context.Context) (string, error) {
	var done string
	_, err := d.update(ctx, d.Client, func(set *workset.Set) error {
		token := workset.ReadRecord(set).HeldRemoval
		switch held := meta.FindStatusCondition(set.Status.Conditions, workset.ConditionHeld); {
		case workset.Enabled(set, workset.Paused):
			workset.Switch(set, workset.Paused, false)
			if done = "Resumed " + set.Name + "."; held != nil {
				done += " A removal is still held. " + held.Message
			}
		case token != "":
			workset.Annotate(set, workset.ConfirmRemoval, token)
			done = "Confirmed the removal of " + set.Name + " from the clusters that are no longer selected."
		default:
			done = set.Name + " is not paused, and no removal is held."
			if phase, message := phaseOf(set); phase == Failed || phase == Stalled {
				return fmt.Errorf("%s is not paused, and resume cannot override its state: %s", set.Name, printable.Line(message))
			}
		}
		return nil
	})
	return done, err
}

// HistoryEntry describes a revision.
type HistoryEntry struct {
	Revision int             `json:"revision"`
	Created  time.Time       `json:"created"`
	Outcome  workset.Outcome `json:"outcome"`
	Current  bool            `json:"current,omitempty"`
	// SameAs is the first kept revision with the same content, if that is another.
	SameAs int `json:"sameAs,omitempty"`
	// Changes are against the kept revision before this one.
	Changes []ObjectChange `json:"changes"`
}

// History returns the kept revisions, oldest first.
func (d Deployment) History(ctx context.Context) ([]HistoryEntry, error) {
	set, err := d.get(ctx)
	if err != nil {
		return nil, err
	}
	revisions, err := workset.Revisions(ctx, d.Client, set)
	if err != nil {
		return nil, err
	}
	entries := []HistoryEntry{}
	var previous workset.Content
	for i, revision := range revisions {
		entry := HistoryEntry{Revision: revision.Number, Created: revision.Secret.CreationTimestamp.Time, Outcome: revision.Outcome}
		if revision.Number == workset.ReadRecord(set).Revision {
			entry.Current, entry.Outcome = true, workset.OutcomeOf(set)
		}
		if first := slices.IndexFunc(revisions, func(r workset.Revision) bool { return r.Hash == revision.Hash }); first < i {
			entry.SameAs = revisions[first].Number
		}
		content, err := revision.Content()
		if err != nil {
			d.Warn(err.Error())
			continue
		}
		if entry.Changes, err = diffContent(previous, content); err != nil {
			return nil, err
		}
		entries, previous = append(entries, entry), content
	}
	return entries, nil
}

// Undo makes an earlier revision the set's content, and returns it. Number 0
// is the latest other revision that did not fail.
func (d Deployment) Undo(ctx context.Context, number int) (workset.Revision, error) {
	var target workset.Revision
	set, err := d.update(ctx, d.Client, func(set *workset.Set) error {
		revisions, err := workset.Revisions(ctx, d.Client, set)
		if err != nil {
			return err
		}
		if target, err = chooseRevision(revisions, workset.ContentOf(set).Hash(), number); err != nil {
			return fmt.Errorf("%w; see 'controlplane rollout history %s -n %s'", err, set.Name, set.Namespace)
		}
		content, err := target.Content()
		if err == nil {
			content.WriteTo(set)
		}
		return err
	})
	if err == nil && workset.Enabled(set, workset.Paused) {
		d.Warn("the rollout is paused, so no cluster changes until 'rollout resume'")
	}
	return target, err
}

// UndoTarget returns the number of the revision that Undo picks by itself, or
// 0 if there is none.
func (d Deployment) UndoTarget(ctx context.Context) (int, error) {
	set, err := d.get(ctx)
	if err != nil {
		return 0, err
	}
	revisions, err := workset.Revisions(ctx, d.Client, set)
	if err != nil {
		return 0, err
	}
	target, _ := chooseRevision(revisions, workset.ContentOf(set).Hash(), 0) // fails only if there is none
	return target.Number, nil
}

func chooseRevision(revisions []workset.Revision, currentHash string, number int) (workset.Revision, error) {
	failed := 0
	for _, revision := range slices.Backward(revisions) {
		switch {
		case number != 0:
			if revision.Number == number {
				return revision, nil
			}
		case revision.Hash == currentHash:
		case revision.Outcome == workset.Failed:
			failed++
		default:
			return revision, nil
		}
	}
	switch {
	case number != 0:
		return workset.Revision{}, fmt.Errorf("there is no revision %d, and only the last %d are kept", number, workset.HistoryLimit)
	case failed > 0:
		return workset.Revision{}, fmt.Errorf("every other revision failed (%d): name one with --to-revision to use it anyway", failed)
	default:
		return workset.Revision{}, errNoEarlierRevision
	}
}

var errNoEarlierRevision = errors.New("there is no earlier revision to go back to, and undeploy removes this one")

package replicaset

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const (
	// rollbackDelay lets a failure pass that an agent's next retry would cure.
	rollbackDelay = 5 * time.Second
	// reconnectGrace lets agents report after a restart, before a deadline that
	// ran out while the hub was down leads to a rollback.
	reconnectGrace = 2 * time.Minute
	// storeRetry is the pause before a revision is stored again.
	storeRetry = 5 * time.Second
)

// recordRevision returns the set's record, after storing the template as a new
// revision if it is one. The caller saves the record.
func (t *tracker) recordRevision(ctx context.Context) (workset.Record, error) {
	record := workset.ReadRecord(t.set)
	if record.Hash == t.template.Hash {
		return record, nil
	}
	outcome := workset.OutcomeOf(t.set)
	if outcome == workset.Passed {
		record.GoodRevision, record.GoodHash = record.Revision, record.Hash
	}
	number, err := t.storeRevision(ctx, record, outcome)
	if err != nil {
		t.wakeAt(t.now().Add(storeRetry))
		return record, &workset.Problem{Reason: workset.ReasonRevisionNotStored, Message: "the new revision cannot be stored as a Secret: " + err.Error()}
	}
	record.Revision, record.Hash, record.Passed = number, t.template.Hash, false
	if record.Hash != record.GoodHash {
		record.Rollback = ""
	}
	t.breachSince = time.Time{}
	return record, nil
}

// storeRevision closes the recorded revision with its outcome, and adds the
// template after it. Repeating it does no harm.
func (t *tracker) storeRevision(ctx context.Context, record workset.Record, outcome workset.Outcome) (int, error) {
	history, err := workset.Revisions(ctx, t.live, t.set)
	if err != nil {
		return 0, err
	}
	latest := workset.Revision{Number: record.Revision}
	for _, revision := range history {
		if revision.Number == record.Revision {
			if err := revision.SaveOutcome(ctx, t.client, outcome); err != nil {
				return 0, err
			}
		}
		if revision.Number > latest.Number {
			latest = revision
		}
	}
	if latest.Hash != t.template.Hash {
		if latest, err = workset.NewRevision(t.set, latest.Number+1, t.template); err != nil {
			return 0, err
		}
		if err := t.client.Create(ctx, latest.Secret); err != nil {
			return 0, err
		}
		history = append(history, latest)
	}
	surplus := len(history) - workset.HistoryLimit
	for _, revision := range history {
		if surplus > 0 && revision.Number != record.GoodRevision {
			if err := t.client.Delete(ctx, revision.Secret); client.IgnoreNotFound(err) != nil {
				return 0, err
			}
			surplus--
		}
	}
	return latest.Number, nil
}

// save writes the record and the finalizer, if they are not there yet.
func (t *tracker) save(ctx context.Context, record workset.Record) error {
	return t.patchMetadata(ctx, func(set *workset.Set) {
		record.WriteTo(set)
		controllerutil.AddFinalizer(set, workv1alpha1.ManifestWorkReplicaSetFinalizer)
		if record.Baseline == 0 {
			// A confirmation is good for one removal.
			delete(set.Annotations, workset.ConfirmRemoval)
		}
	})
}

// patchMetadata fails with a conflict if the set has changed, so a write that
// succeeds leaves the template and the targets valid.
func (t *tracker) patchMetadata(ctx context.Context, change func(*workset.Set)) error {
	before := &workset.Set{ObjectMeta: t.set.ObjectMeta}
	before.ManagedFields = nil
	after := before.DeepCopy()
	change(after)
	if equality.Semantic.DeepEqual(before.Annotations, after.Annotations) && slices.Equal(before.Finalizers, after.Finalizers) {
		return nil
	}
	if err := t.client.Patch(ctx, after, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("update the set's metadata: %w", err)
	}
	t.set = after
	return nil
}

// verdict is what the state of a rollout means for its revision.
type verdict struct {
	// noRollback says why a requested rollback cannot happen.
	noRollback string
	// rollingBack is true from the breach until the rollback, and rollBack is
	// the content to restore once it is due.
	rollingBack bool
	rollBack    *workset.Content
}

// conclude marks a revision that has passed, or decides to roll it back.
func (t *tracker) conclude(ctx context.Context, s *survey) (verdict, error) {
	record := workset.ReadRecord(t.set)
	if s.breach == nil {
		t.breachSince = time.Time{}
		if !record.Passed && s.ended() && s.counts[rollout.Soaking] == 0 && s.ready() > 0 {
			record.Passed = true
			return verdict{}, t.save(ctx, record)
		}
		return verdict{}, nil
	}
	switch {
	case !workset.Enabled(t.set, workset.AutoRollback) || workset.Enabled(t.set, workset.Paused):
		return verdict{}, nil
	case record.Passed || record.Hash == record.GoodHash:
		return verdict{noRollback: "this revision has worked before"}, nil
	case record.GoodHash == "":
		return verdict{noRollback: "no earlier revision has passed"}, nil
	}
	if !t.lasted(&t.breachSince, rollbackDelay) || (s.breach.Failed <= s.breach.Limit && !t.lasted(&t.started, reconnectGrace)) {
		return verdict{rollingBack: true}, nil
	}
	history, err := workset.Revisions(ctx, t.client, t.set)
	if err != nil {
		return verdict{}, err
	}
	at := slices.IndexFunc(history, func(r workset.Revision) bool { return r.Hash == record.GoodHash })
	if at < 0 {
		return verdict{noRollback: fmt.Sprintf("the Secret of revision %d is gone", record.GoodRevision)}, nil
	}
	content, err := history[at].Content()
	if err != nil {
		return verdict{noRollback: err.Error()}, nil
	}
	// The hub may use any executor, so it must not choose one for a user.
	if !equality.Semantic.DeepEqual(content.Spec.Executor, t.template.Content.Spec.Executor) {
		return verdict{noRollback: fmt.Sprintf("revision %d has another executor", record.GoodRevision)}, nil
	}
	return verdict{rollingBack: true, rollBack: &content}, nil
}

func (t *tracker) rollBack(ctx context.Context, s *survey, content workset.Content) error {
	set := t.set.DeepCopy()
	record := workset.ReadRecord(set)
	record.Rollback = fmt.Sprintf("Revision %d was rolled back to revision %d: %s", record.Revision, record.GoodRevision, describeBreach(s))
	record.WriteTo(set)
	content.WriteTo(set)
	if err := t.client.Update(ctx, set); err != nil {
		return fmt.Errorf("roll back to revision %d: %w", record.GoodRevision, err)
	}
	t.adopt(set)
	t.wakeAt(t.now())
	return nil
}

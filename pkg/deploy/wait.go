package deploy

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/printable"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

const (
	// failureGrace lets a failure pass that an agent's next retry cures.
	failureGrace   = 3 * time.Second
	reconnectPause = 500 * time.Millisecond
)

// Wait follows the rollout until it is complete or needs somebody, across
// restarts of the hub. If hash is set, other content that replaces it is an error.
func (d Deployment) Wait(ctx context.Context, hash string, progress func(string)) error {
	w := &waiter{Deployment: d, hash: hash, progress: progress, shown: sets.New[string]()}
	for {
		done, err := w.watch(ctx)
		switch {
		case done || denied(err) || apierrors.IsNotFound(err):
			return err
		case err != nil && ctx.Err() == nil:
			w.say("The hub does not answer; trying again")
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("stopped waiting, and the rollout goes on: raise --timeout, or see 'controlplane rollout status %s -n %s'. %s", d.Key.Name, d.Key.Namespace, w.last)
		case <-time.After(reconnectPause):
		}
	}
}

type waiter struct {
	Deployment
	hash     string
	progress func(string)

	// checked is the generation whose content was compared with hash.
	checked int64
	last    string
	shown   sets.Set[string]
}

// watch follows the set for as long as one connection lasts.
func (w *waiter) watch(ctx context.Context) (done bool, err error) {
	// A watch that starts now cannot report an earlier deletion.
	if _, err := w.get(ctx); err != nil {
		return false, err
	}
	events, err := w.Client.Watch(ctx, &workv1alpha1.ManifestWorkReplicaSetList{}, client.InNamespace(w.Key.Namespace), client.MatchingFields{"metadata.name": w.Key.Name})
	if err != nil {
		return false, err
	}
	defer events.Stop()
	var failure error
	var giveUp <-chan time.Time
	for {
		select {
		case <-giveUp:
			return true, failure
		case event := <-events.ResultChan():
			set, ok := event.Object.(*workset.Set)
			if !ok {
				return false, nil
			}
			if event.Type == watch.Deleted {
				return true, errors.New("the deployment was deleted")
			}
			if w.superseded(set) {
				return true, errors.New("another change has replaced this one; 'rollout status' follows it")
			}
			status := w.show(set)
			switch failure = status.Err(); status.Phase {
			case Complete, Held, RolledBack:
				return true, failure
			case Paused, Deleting:
				return true, fmt.Errorf("the rollout cannot finish: %s", printable.Line(status.Message))
			case Progressing:
				giveUp = nil
			case Failed, Stalled:
				if giveUp == nil {
					giveUp = time.After(failureGrace)
				}
			}
		}
	}
}

func (w *waiter) superseded(set *workset.Set) bool {
	if w.hash == "" || w.checked == set.Generation {
		return false
	}
	w.checked = set.Generation
	return workset.ReadRecord(set).Rollback == "" && workset.ContentOf(set).Hash() != w.hash
}

// show prints the progress if it has changed, and each new failure or note once.
func (w *waiter) show(set *workset.Set) *Status {
	status := Overview(set)
	if !workset.StatusIsCurrent(set) {
		return status
	}
	w.say(condition(set, workv1alpha1.ManifestWorkReplicaSetConditionPlacementRolledOut).Message)
	for _, line := range append(failures(set), condition(set, workset.ConditionRetained).Message, condition(set, workset.ConditionRolledBack).Message) {
		if line != "" && !w.shown.Has(line) {
			w.shown.Insert(line)
			w.progress("  " + printable.Line(line))
		}
	}
	return status
}

func (w *waiter) say(line string) {
	if line = printable.Line(line); line != w.last {
		w.last = line
		w.progress(line)
	}
}

// Glance gives the hub a moment to take up a change, and warns if the rollout
// will go nowhere, as after a selector with a typo.
func (d Deployment) Glance(ctx context.Context) {
	_ = wait.PollUntilContextTimeout(ctx, 25*time.Millisecond, time.Second, true, func(ctx context.Context) (bool, error) {
		set, err := d.get(ctx)
		if err != nil || !workset.StatusIsCurrent(set) {
			return false, err
		}
		if phase, message := phaseOf(set); phase != Progressing && phase != Complete {
			d.Warn(printable.Line(message))
		}
		return true, nil
	})
}

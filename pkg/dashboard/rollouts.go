package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/deploy"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

type rolloutRow struct {
	*deploy.Status
	Paused bool `json:"paused"`
	// Troubled is set if the rollout needs somebody.
	Troubled   bool      `json:"troubled"`
	Created    time.Time `json:"created"`
	Placements []string  `json:"placements"`
}

func newRolloutRow(set *workset.Set, status *deploy.Status) rolloutRow {
	row := rolloutRow{Status: status, Paused: workset.Enabled(set, workset.Paused), Troubled: status.Err() != nil, Created: set.CreationTimestamp.UTC()}
	for _, ref := range set.Spec.PlacementRefs {
		row.Placements = append(row.Placements, ref.Name)
	}
	return row
}

// trueFirst orders true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

func (s *server) rolloutsPage(r *http.Request, now snapshot) (*rows[rolloutRow], error) {
	var sets workv1alpha1.ManifestWorkReplicaSetList
	if err := now.copy.List(r.Context(), &sets); err != nil {
		return nil, fmt.Errorf("%w; 'controlplane ui -n NAMESPACE' shows one namespace", err)
	}
	all := make([]rolloutRow, len(sets.Items))
	for i := range sets.Items {
		all[i] = newRolloutRow(&sets.Items[i], deploy.Overview(&sets.Items[i]))
	}
	slices.SortFunc(all, func(a, b rolloutRow) int {
		return cmp.Or(trueFirst(a.Troubled, b.Troubled), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return new(paged(r, all)), nil
}

type rolloutPage struct {
	Rollout  rolloutRow                 `json:"rollout"`
	Counts   map[string]int             `json:"counts"`
	Map      []*tiles                   `json:"map"`
	Clusters rows[deploy.ClusterStatus] `json:"clusters"`
}

func (s *server) rolloutPage(r *http.Request, now snapshot) (*rolloutPage, error) {
	status, err := deploy.Deployment{Client: now.copy, Key: keyOf(r)}.Status(r.Context())
	if err != nil {
		return nil, err
	}
	set := &workset.Set{}
	if err := now.copy.Get(r.Context(), keyOf(r), set); err != nil {
		return nil, err
	}
	p := &rolloutPage{Rollout: newRolloutRow(set, status), Counts: map[string]int{}}
	var found []deploy.ClusterStatus
	query, state := nameQuery(r), r.FormValue("state")
	for _, cluster := range status.Clusters {
		p.Counts[cluster.State]++
		if strings.Contains(cluster.Name, query) && (state == "" || state == cluster.State) {
			found = append(found, cluster)
		}
	}
	status.Clusters, p.Clusters = nil, paged(r, found)
	if len(found) > 0 {
		slices.SortFunc(found, func(a, b deploy.ClusterStatus) int { return cmp.Compare(a.Name, b.Name) })
		p.Map = []*tiles{{}}
		for _, cluster := range found {
			p.Map[0].add(cluster.Name, cluster.State)
		}
	}
	return p, nil
}

func nameQuery(r *http.Request) string { return strings.ToLower(strings.TrimSpace(r.FormValue("q"))) }

type historyPage struct {
	// Revisions has the latest first, and no diffs.
	Revisions []deploy.HistoryEntry `json:"revisions"`
	// Suggested is the revision that 'rollout undo' would pick, or 0.
	Suggested int      `json:"suggested"`
	Warnings  []string `json:"warnings,omitempty"`
}

func (s *server) historyPage(r *http.Request, _ snapshot) (*historyPage, error) {
	p := &historyPage{}
	d := deploy.Deployment{Client: s.mirror.live, Key: keyOf(r), Warn: func(warning string) { p.Warnings = append(p.Warnings, warning) }}
	var err error
	if p.Revisions, err = d.History(r.Context()); err != nil {
		return nil, err
	}
	if p.Suggested, err = d.UndoTarget(r.Context()); err != nil {
		return nil, err
	}
	slices.Reverse(p.Revisions)
	for _, revision := range p.Revisions {
		for i := range revision.Changes {
			revision.Changes[i].Diff = ""
		}
	}
	return p, nil
}

func (s *server) pause(ctx context.Context, key client.ObjectKey, _ choice) (string, error) {
	return fmt.Sprintf("Paused %s.", key.Name), deploy.Deployment{Client: s.mirror.live, Key: key}.Pause(ctx)
}

func (s *server) resume(ctx context.Context, key client.ObjectKey, _ choice) (string, error) {
	return fmt.Sprintf("Resumed %s.", key.Name), deploy.Deployment{Client: s.mirror.live, Key: key}.Unpause(ctx)
}

// undo needs the revision, so that a repeated request does not undo the undo.
func (s *server) undo(ctx context.Context, key client.ObjectKey, chosen choice) (string, error) {
	if chosen.Revision < 1 {
		return "", errors.New("choose the revision to go back to")
	}
	message := fmt.Sprintf("Rolling %s back to the manifests of revision %d.", key.Name, chosen.Revision)
	d := deploy.Deployment{Client: s.mirror.live, Key: key, Warn: func(warning string) { message += " Note: " + warning + "." }}
	_, err := d.Undo(ctx, chosen.Revision)
	return message, err
}

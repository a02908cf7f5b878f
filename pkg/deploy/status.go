package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/printable"
	"github.com/multicluster-controlplane/controlplane/pkg/rollout"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
)

// Phase sums up a rollout.
type Phase string

// The phases of a rollout.
const (
	Progressing Phase = "Progressing"
	Complete    Phase = "Complete"
	Paused      Phase = "Paused"
	Deleting    Phase = "Deleting"
	// Failed has clusters that went wrong, and goes no further.
	Failed Phase = "Failed"
	// Stalled has a fault in its template or Placement, or no cluster.
	Stalled Phase = "Stalled"
	// Held has a removal that awaits confirmation.
	Held Phase = "Held"
	// RolledBack is complete, with the revision before the one that failed.
	RolledBack Phase = "RolledBack"
)

const (
	// unselected is the state of a cluster that has a work and is not selected.
	unselected = "Unselected"
	maxRows    = 50
)

// Status is the state of a rollout, with what is wrong first.
type Status struct {
	Name      string          `json:"name"`
	Namespace string          `json:"namespace"`
	Revision  int             `json:"revision"`
	Phase     Phase           `json:"phase"`
	Message   string          `json:"message"`
	Notes     []string        `json:"notes,omitempty"`
	Clusters  []ClusterStatus `json:"clusters"`
}

// ClusterStatus is the state of one cluster.
type ClusterStatus struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Revision is the one that its work has, or 0 if it has no work.
	Revision int    `json:"revision,omitempty"`
	Message  string `json:"message,omitempty"`
}

// Err is nil unless the rollout needs somebody.
func (s *Status) Err() error {
	if slices.Contains([]Phase{Failed, Stalled, Held, RolledBack}, s.Phase) {
		return errors.New(printable.Line(s.Message))
	}
	return nil
}

func condition(set *workset.Set, conditionType string) metav1.Condition {
	return *cmp.Or(meta.FindStatusCondition(set.Status.Conditions, conditionType), &metav1.Condition{})
}

func phaseOf(set *workset.Set) (Phase, string) {
	progress := condition(set, workv1alpha1.ManifestWorkReplicaSetConditionPlacementRolledOut)
	stalled, held, rolledBack := condition(set, workset.ConditionStalled), condition(set, workset.ConditionHeld), condition(set, workset.ConditionRolledBack)
	complete := progress.Status == metav1.ConditionTrue
	switch {
	case set.DeletionTimestamp != nil:
		return Deleting, "The deployment is being deleted"
	case !workset.StatusIsCurrent(set):
		return Progressing, "Waiting for the hub to take up the change"
	case stalled.Reason == workset.ReasonRollingBack:
		return Progressing, stalled.Message
	case stalled.Reason == workset.ReasonFailureLimit || stalled.Reason == workset.ReasonClustersFailed:
		return Failed, stalled.Message
	case stalled.Reason != "":
		return Stalled, stalled.Message
	case held.Reason != "":
		return Held, held.Message
	case set.Status.Summary.DesiredTotal == 0:
		return Stalled, condition(set, workv1alpha1.ManifestWorkReplicaSetConditionPlacementVerified).Message
	case complete && rolledBack.Reason != "":
		return RolledBack, rolledBack.Message
	case complete:
		return Complete, progress.Message
	case workset.Enabled(set, workset.Paused):
		return Paused, condition(set, workset.ConditionPaused).Message
	default:
		return Progressing, progress.Message
	}
}

// Status returns the state of the rollout and of each of its clusters.
func (d Deployment) Status(ctx context.Context) (*Status, error) {
	set, err := d.get(ctx)
	if err != nil {
		return nil, err
	}
	s := Overview(set)
	switch clusters, err := d.clusters(ctx, set); {
	case apierrors.IsForbidden(err):
		s.Notes = append(s.Notes, "The clusters cannot be listed: "+err.Error())
		s.Notes = append(s.Notes, failures(set)...)
	case err != nil:
		return nil, err
	default:
		s.Clusters = clusters
	}
	return s, nil
}

// Overview returns the state of a set's rollout, without its clusters.
func Overview(set *workset.Set) *Status {
	s := &Status{Name: set.Name, Namespace: set.Namespace, Revision: workset.ReadRecord(set).Revision, Clusters: []ClusterStatus{}}
	s.Phase, s.Message = phaseOf(set)
	for _, conditionType := range []string{
		workv1alpha1.ManifestWorkReplicaSetConditionPlacementRolledOut,
		workset.ConditionRolledBack, workset.ConditionHeld, workset.ConditionPaused, workset.ConditionRetained,
	} {
		if note := condition(set, conditionType).Message; note != "" && note != s.Message {
			s.Notes = append(s.Notes, note)
		}
	}
	return s
}

func failures(set *workset.Set) []string {
	return strings.FieldsFunc(condition(set, workset.ConditionDegraded).Message, func(r rune) bool { return r == '\n' })
}

// clusters judges each cluster as the hub does; the set's status has room for few.
func (d Deployment) clusters(ctx context.Context, set *workset.Set) ([]ClusterStatus, error) {
	works, err := d.works(ctx)
	if err != nil {
		return nil, err
	}
	wanted, err := readWanted(ctx, d.Client, set)
	if err != nil {
		return nil, err
	}
	selections, err := workset.ReadSelections(ctx, d.Client, set)
	if _, isProblem := errors.AsType[*workset.Problem](err); err != nil && !isProblem {
		return nil, err
	}
	// The hub alone knows of writes that were refused.
	refusals := map[string]string{}
	for _, line := range failures(set) {
		if cluster, message, _ := strings.Cut(line, ": "); strings.HasPrefix(message, workset.NotWritten) && workset.StatusIsCurrent(set) {
			refusals[cluster] = message
		}
	}

	clusters, now, revision := []ClusterStatus{}, time.Now(), workset.ReadRecord(set).Revision
	add := func(name string, strategy rollout.Strategy) *ClusterStatus {
		work := works[name]
		delete(works, name)
		want, missing := wanted(name)
		state, since, message := workset.Standing(work, want, cmp.Or(missing, refusals[name]))
		state, _ = strategy.At(rollout.Cluster{State: state, Since: since}, now)
		row := ClusterStatus{Name: name, State: state.String(), Message: message}
		if work != nil && !work.Terminating {
			if row.Revision = work.Revision; work.Hash == want && workset.StatusIsCurrent(set) {
				row.Revision = revision
			}
		}
		clusters = append(clusters, row)
		return &clusters[len(clusters)-1]
	}
	for _, selection := range selections {
		for _, group := range selection.Groups {
			for _, name := range group.Clusters {
				add(name, selection.Strategy)
			}
		}
	}
	for name := range works {
		if row := add(name, rollout.Strategy{}); len(selections) > 0 {
			row.State = unselected
		}
	}
	order := []string{
		rollout.Failed.String(), rollout.TimedOut.String(), rollout.Blocked.String(), unselected,
		rollout.Progressing.String(), rollout.Soaking.String(), rollout.Pending.String(), rollout.Succeeded.String(),
	}
	slices.SortFunc(clusters, func(a, b ClusterStatus) int {
		return cmp.Or(cmp.Compare(slices.Index(order, a.State), slices.Index(order, b.State)), cmp.Compare(a.Name, b.Name))
	})
	return clusters, nil
}

// works returns the set's work on each cluster. It reads in pages, as every
// work carries all of the manifests.
func (d Deployment) works(ctx context.Context) (map[string]*workset.Work, error) {
	works := map[string]*workset.Work{}
	for next := ""; ; {
		var page workv1.ManifestWorkList
		if err := d.Client.List(ctx, &page, d.workLabel(), client.Limit(500), client.Continue(next)); err != nil {
			return nil, fmt.Errorf("list the works: %w", err)
		}
		for i := range page.Items {
			if known := works[page.Items[i].Namespace]; known == nil || known.Terminating {
				works[page.Items[i].Namespace] = new(workset.Observe(&page.Items[i], nil))
			}
		}
		if next = page.Continue; next == "" {
			return works, nil
		}
	}
}

// Print writes the status for people.
func (s *Status) Print(out io.Writer) error {
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %s\n%s\n", s.Name, s.Phase, printable.Line(s.Message))
	for _, note := range s.Notes {
		fmt.Fprintln(&b, printable.Line(note))
	}
	if len(s.Clusters) > 0 {
		table := tabwriter.NewWriter(&b, 0, 0, 3, ' ', 0)
		_, _ = fmt.Fprintln(table, "\nCLUSTER\tSTATE\tREVISION\tMESSAGE")
		for _, cluster := range s.Clusters[:min(len(s.Clusters), maxRows)] {
			revision := "-"
			if cluster.Revision > 0 {
				revision = strconv.Itoa(cluster.Revision)
			}
			_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", printable.Line(cluster.Name), cluster.State, revision, printable.Line(cluster.Message))
		}
		_ = table.Flush()
	}
	if more := len(s.Clusters) - maxRows; more > 0 {
		fmt.Fprintf(&b, "... and %d more; -o json lists them all\n", more)
	}
	_, err := io.WriteString(out, b.String())
	return err
}

package decisions

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/multicluster-controlplane/controlplane/pkg/printable"
)

// Print writes the explanation as a table.
func (e *Explanation) Print(out io.Writer) error {
	var text strings.Builder
	selected := 0
	for _, c := range e.Clusters {
		if c.Selected {
			selected++
		}
	}
	fmt.Fprintf(&text, "Placement %s/%s: %d of %d listed clusters selected\n", e.Namespace, e.Name, selected, len(e.Clusters))
	if len(e.Sets) > 0 {
		fmt.Fprintf(&text, "Cluster sets: %s\n", strings.Join(e.Sets, ", "))
	}
	for _, note := range e.Notes {
		fmt.Fprintf(&text, "Note: %s\n", printable.Line(note))
	}
	if len(e.Clusters) > 0 {
		text.WriteString("\n")
		header := []string{"CLUSTER", "SELECTED", "GROUP", "SCORE"}
		for _, p := range e.Prioritizers {
			header = append(header, fmt.Sprintf("%s(x%d)", printable.Line(p.Name), p.Weight))
		}
		rows := []string{strings.Join(append(header, "WHY"), "\t")}
		for _, c := range e.Clusters {
			rows = append(rows, strings.Join(e.row(c), "\t"))
		}
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		if _, err := fmt.Fprintln(table, strings.Join(rows, "\n")); err != nil {
			return err
		}
		if err := table.Flush(); err != nil {
			return err
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}

func (e *Explanation) row(c ClusterExplanation) []string {
	const none = "-"
	selected, group, score := "no", "", none
	if c.Selected {
		selected = "yes"
	}
	if c.Selected != c.Published {
		selected += " (pending)"
	}
	if c.Group != nil {
		group = strings.TrimSpace(fmt.Sprintf("%d %s", c.Group.Index, c.Group.Name))
	}
	if c.Score != nil {
		score = strconv.FormatInt(*c.Score, 10)
	}
	row := []string{printable.Line(c.Name), selected, cmp.Or(group, none), score}
	for _, p := range e.Prioritizers {
		if value, scored := c.Scores[p.Name]; scored {
			row = append(row, strconv.FormatInt(value, 10))
		} else {
			row = append(row, none)
		}
	}
	return append(row, printable.Line(c.Detail))
}

package query

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/multicluster-controlplane/controlplane/pkg/printable"
)

const (
	// patience is how long the rows at hand wait for those of slower clusters.
	patience = time.Second
	// maxPadding keeps one long cell from widening every row.
	maxPadding = 100
	maxColumns = 64
	none       = "<none>"
	// maxCauses, and maxNamed clusters for each, keep the failures from pushing
	// the rows off the screen.
	maxCauses = 10
	maxNamed  = 10
)

// Failure is a cluster that gave no answer.
type Failure struct {
	Cluster string `json:"cluster"`
	Error   string `json:"error"`
}

// Item is an object, and the cluster that has it.
type Item struct {
	Cluster string                     `json:"cluster"`
	Object  *unstructured.Unstructured `json:"object"`
}

// Result is the whole outcome of a query for objects, in order of cluster.
type Result struct {
	Items    []Item    `json:"items"`
	Failures []Failure `json:"failures"`
}

func byCluster(a, b Answer) int { return cmp.Compare(a.Cluster, b.Cluster) }

// Collect waits for every answer.
func Collect(answers <-chan Answer) Result {
	var all []Answer
	for answer := range answers {
		all = append(all, answer)
	}
	slices.SortFunc(all, byCluster)
	result := Result{Items: []Item{}, Failures: []Failure{}}
	for _, answer := range all {
		if answer.Err != nil {
			result.Failures = append(result.Failures, Failure{answer.Cluster, answer.Err.Error()})
		}
		for i := range answer.Objects {
			result.Items = append(result.Items, Item{answer.Cluster, &answer.Objects[i]})
		}
	}
	return result
}

// Table prints answers as one table. Clusters of different versions may have
// different columns, which it matches by name.
type Table struct {
	// Namespaces adds a column for them, and Wide those that kubectl shows with -o wide.
	Namespaces, Wide bool
	// Rows counts what has been printed.
	Rows int

	columns []string
	widths  map[string]int
}

// Print writes the rows in order of cluster. When answers pause it writes those
// at hand, and the late ones follow below.
func (t *Table) Print(out io.Writer, answers <-chan Answer) ([]Failure, error) {
	var failures []Failure
	var batch []Answer
	for {
		var pause <-chan time.Time
		if len(batch) > 0 {
			pause = time.After(patience)
		}
		select {
		case answer, open := <-answers:
			switch {
			case !open:
				return failures, t.write(out, batch)
			case answer.Err != nil:
				failures = append(failures, Failure{answer.Cluster, answer.Err.Error()})
			case len(answer.Rows) > 0:
				batch = append(batch, answer)
			}
		case <-pause:
			if err := t.write(out, batch); err != nil {
				return failures, err
			}
			batch = nil
		}
	}
}

func (t *Table) write(out io.Writer, batch []Answer) error {
	slices.SortFunc(batch, byCluster)
	known := len(t.columns)
	var lines []map[string]string
	for _, answer := range batch {
		headings := t.headings(answer)
		for _, row := range answer.Rows {
			line := map[string]string{}
			t.put(line, "CLUSTER", answer.Cluster)
			if namespace := row.Object.Metadata.Namespace; t.Namespaces && namespace != "" {
				t.put(line, "NAMESPACE", namespace)
			}
			for i, cell := range row.Cells[:min(len(row.Cells), len(headings))] {
				if headings[i] != "" {
					t.put(line, headings[i], cellText(cell))
				}
			}
			lines = append(lines, line)
		}
	}

	w := bufio.NewWriter(out) // keeps the first error for Flush
	if len(t.columns) > known {
		t.writeLine(w, func(column string) string { return column })
	}
	for _, line := range lines {
		t.writeLine(w, func(column string) string { return cmp.Or(line[column], none) })
	}
	t.Rows += len(lines)
	return w.Flush()
}

func cellText(cell any) string {
	if cell == nil {
		return none
	}
	return fmt.Sprint(cell)
}

// headings returns a distinct heading for each column to show, and "" for the others.
func (t *Table) headings(answer Answer) []string {
	taken := []string{"CLUSTER"}
	if t.Namespaces {
		taken = append(taken, "NAMESPACE")
	}
	own := len(taken)
	for _, column := range answer.Columns[:min(len(answer.Columns), maxColumns)] {
		heading := ""
		if t.Wide || column.Priority == 0 {
			// A kind's own column, such as a Cluster, must not replace ours.
			for heading = printable.Line(strings.ToUpper(column.Name)); slices.Contains(taken, heading); {
				heading += "'"
			}
		}
		taken = append(taken, heading)
	}
	return taken[own:]
}

func (t *Table) put(line map[string]string, column, text string) {
	if t.widths == nil {
		t.widths = map[string]int{}
	}
	if _, known := t.widths[column]; !known {
		t.columns = append(t.columns, column)
	}
	line[column] = printable.Line(text)
	t.widths[column] = min(max(t.widths[column], utf8.RuneCountInString(column), utf8.RuneCountInString(text), len(none)), maxPadding)
}

func (t *Table) writeLine(w *bufio.Writer, cell func(column string) string) {
	last := len(t.columns) - 1
	for _, column := range t.columns[:last] {
		_, _ = fmt.Fprintf(w, "%-*s   ", t.widths[column], cell(column))
	}
	_, _ = fmt.Fprintln(w, cell(t.columns[last]))
}

// Describe returns a line for each cause of failure, which names its clusters.
// The most common cause comes first.
func Describe(failures []Failure) []string {
	byCause := map[string][]string{}
	for _, failure := range failures {
		byCause[failure.Error] = append(byCause[failure.Error], failure.Cluster)
	}
	causes := slices.SortedFunc(maps.Keys(byCause), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(byCause[b]), len(byCause[a])), cmp.Compare(a, b))
	})
	var lines []string
	for _, cause := range causes[:min(len(causes), maxCauses)] {
		names := byCause[cause]
		slices.Sort(names)
		named := strings.Join(names[:min(len(names), maxNamed)], ", ")
		if len(names) > maxNamed {
			named += fmt.Sprintf(" and %d more (-o json names all)", len(names)-maxNamed)
		}
		lines = append(lines, printable.Line(named+": "+cause))
	}
	if len(causes) > maxCauses {
		lines = append(lines, fmt.Sprintf("and more: -o json has all %d causes", len(causes)))
	}
	return lines
}

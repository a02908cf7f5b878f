package fleet

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/multicluster-controlplane/controlplane/pkg/printable"
)

// Limits on the overview; the page of one cluster and JSON have none.
const (
	shownProblems    = 50
	shownStockAgents = 20
)

// Print writes the overview of the fleet: problems first, then a row a cluster.
func (s Summary) Print(out io.Writer, now time.Time) error {
	w := bufio.NewWriter(out)
	printProblems(w, s.Problems, s.Clusters, shownProblems)
	if len(s.Clusters) == 0 {
		line(w, "No clusters yet; 'controlplane token create' prints the command that joins one.")
		return w.Flush()
	}
	printClusters(w, s.Clusters, now)
	var counts []string
	for _, state := range []State{Available, Joining, Pending, Unavailable, Offline, Denied, Removing} {
		if s.States[state] > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", s.States[state], strings.ToLower(string(state))))
		}
	}
	line(w, "\nClusters: %s", strings.Join(counts, ", "))
	printStockAgents(w, s.Clusters)
	return w.Flush()
}

// Print writes the page of one cluster: problems first, then it and its works.
func (c Cluster) Print(out io.Writer, now time.Time) error {
	w := bufio.NewWriter(out)
	printProblems(w, nil, []Cluster{c}, len(c.Problems))
	printClusters(w, []Cluster{c}, now)
	if len(c.Works) > 0 {
		table := newTable(w)
		line(table, "\nWORK\tSTATE\tMESSAGE")
		for _, work := range c.Works {
			line(table, "%s\t%s\t%s", work.Name, work.State, cell(work.Message))
		}
		_ = table.Flush()
	}
	if len(c.AddOns) > 0 {
		table := newTable(w)
		line(table, "\nADD-ON\tSTATE\tMESSAGE")
		for _, addOn := range c.AddOns {
			line(table, "%s\t%s\t%s", addOn.Name, addOn.State, cell(addOn.Message))
		}
		_ = table.Flush()
	}
	printStockAgents(w, []Cluster{c})
	return w.Flush()
}

func printProblems(w io.Writer, general []Problem, clusters []Cluster, limit int) {
	problems := slices.Clone(general)
	for _, cluster := range clusters {
		for _, problem := range cluster.Problems {
			problem.Object = strings.TrimSuffix(cluster.Name+", "+problem.Object, ", ")
			problems = append(problems, problem)
		}
	}
	if len(problems) == 0 {
		return
	}
	line(w, "Needs attention:")
	for _, problem := range problems[:min(limit, len(problems))] {
		line(w, "  %s: %s: %s", printable.Line(problem.Object), printable.Line(problem.Reason), printable.Line(problem.Message))
	}
	if len(problems) > limit {
		line(w, "  and %d more; see 'controlplane status NAME' or '-o json'", len(problems)-limit)
	}
	line(w, "")
}

func printClusters(w io.Writer, clusters []Cluster, now time.Time) {
	table := newTable(w)
	addOns := ""
	if slices.ContainsFunc(clusters, func(c Cluster) bool { return len(c.AddOns) > 0 }) {
		addOns = "ADD-ONS\t"
	}
	line(table, "NAME\tSTATE\tWORKS READY\t%sSET\tKUBERNETES\tAGENT\tAGE", addOns)
	for _, c := range clusters {
		if addOns != "" {
			addOns = fmt.Sprintf("%d/%d\t", c.AvailableAddOns(), len(c.AddOns))
		}
		line(table, "%s\t%s\t%d/%d\t%s%s\t%s\t%s\t%s", c.Name, c.State, c.ReadyWorks(), len(c.Works), addOns,
			cell(c.Set), cell(c.Kubernetes), cell(c.Agent), duration.HumanDuration(now.Sub(c.Created)))
	}
	_ = table.Flush()
}

func printStockAgents(w io.Writer, clusters []Cluster) {
	var names []string
	for _, cluster := range clusters {
		if cluster.Agent == StockAgent {
			names = append(names, cluster.Name)
		}
	}
	if len(names) > shownStockAgents {
		names = append(names[:shownStockAgents], fmt.Sprintf("and %d more", len(names)-shownStockAgents))
	}
	if len(names) > 0 {
		line(w, "\nThe stock agent deletes a workload an hour after the hub loses its work, as in a restore of old data. At risk: %s", strings.Join(names, ", "))
	}
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 3, ' ', 0) }

// line leaves errors to the final flush of the buffer underneath.
func line(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format+"\n", args...) }

func cell(text string) string { return cmp.Or(printable.Line(text), "-") }

package main

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

// The rows that the report refers to.
const (
	rowStart        = "Start"
	rowEmpty        = "Empty hub"
	rowJoin         = "Join"
	rowIdle         = "Idle"
	rowPlacements   = "20 Placements"
	rowRelabel      = "Relabel one cluster"
	rowRollout      = "Roll out 5 sets"
	rowListClusters = "List clusters"
	rowListWorks    = "List works"
	rowReconnect    = "Reconnect"
	rowMemory       = "After all of that"
	rowAddOn        = "Install an add-on"
	rowHold         = "Hold"
)

// targetClusters is the size of the fleet for which the targets are set.
const targetClusters = 1000

// target is how many times less than a stock hub ours is to spend.
type target struct {
	row    string
	metric metric
	ratio  float64
}

func targets() []target {
	return []target{
		{rowStart, wall, 12},
		{rowEmpty, pss, 5},
		{rowJoin, wall, 10}, {rowJoin, cpu, 10},
		{rowIdle, cpu, 4},
		{rowPlacements, wall, 5},
		{rowRelabel, wall, 10},
		{rowRollout, wall, 4}, {rowRollout, cpu, 4},
		{rowListClusters, wall, 3},
		{rowListWorks, wall, 3},
		{rowReconnect, cpu, 2},
		{rowMemory, rss, 4},
		{rowAddOn, cpu, 4},
	}
}

// report compares the hubs at one size of fleet.
type report struct {
	clusters int
	ours     [][]measurement
	stock    []measurement
}

// medians returns each row with the median of each value, and the first notes.
func medians(runs [][]measurement) []measurement {
	var rows []measurement
	for _, first := range runs[0] {
		row := newMeasurement(first.row)
		row.notes = first.notes
		for name := range first.values {
			var values []float64
			for _, run := range runs {
				if value, set := find(run, first.row).values[name]; set {
					values = append(values, value)
				}
			}
			row.values[name] = quantile(values, 0.5)
		}
		rows = append(rows, row)
	}
	return rows
}

func find(rows []measurement, row string) measurement {
	if i := slices.IndexFunc(rows, func(m measurement) bool { return m.row == row }); i >= 0 {
		return rows[i]
	}
	return measurement{}
}

func (m measurement) cell(name metric) string {
	if value, set := m.values[name]; set {
		return name.format(value)
	}
	return "-"
}

// String returns Markdown that also reads well as plain text.
func (r report) String() string {
	ours := medians(r.ours)
	var out strings.Builder
	fmt.Fprintf(&out, "## %d clusters\n\n%s/%s, %d cores shared with the load. Runs of ours: %d; figures are medians.\n",
		r.clusters, runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), len(r.ours))
	if len(r.stock) > 0 {
		writeTable(&out, r.targetTable(ours))
		out.WriteString("\nIn full, as stock / ours:\n")
	}
	writeTable(&out, r.fullTable(ours))
	out.WriteString("\n")
	r.writeNotes(&out, "Ours", ours)
	r.writeNotes(&out, "Stock", r.stock)
	return out.String() + "\n"
}

func (r report) targetTable(ours []measurement) [][]string {
	table := [][]string{{"Work", "Measure", "Stock", "Ours", "Ratio", "Target", "Result"}}
	for _, t := range targets() {
		stock, our := find(r.stock, t.row), find(ours, t.row)
		if stock.values[t.metric] == 0 || our.values[t.metric] == 0 {
			continue
		}
		ratio, result := stock.values[t.metric]/our.values[t.metric], "missed"
		switch {
		case r.clusters != targetClusters && t.row != rowStart && t.row != rowEmpty:
			result = fmt.Sprintf("set for %d clusters", targetClusters)
		case ratio >= t.ratio:
			result = "met"
		}
		table = append(table, []string{t.row, string(t.metric), stock.cell(t.metric), our.cell(t.metric), fmt.Sprintf("%.1fx", ratio), fmt.Sprintf("%.0fx", t.ratio), result})
	}
	return table
}

func (r report) fullTable(ours []measurement) [][]string {
	metrics := []metric{wall, cpu, p50, p99, rss, pss, anonymous}
	table := [][]string{{"Work", "Wall", "Hub CPU", "p50", "p99", "RSS", "PSS", "Anonymous"}}
	for _, our := range ours {
		line := []string{our.row}
		for _, name := range metrics {
			cell := our.cell(name)
			if stock := find(r.stock, our.row); stock.row != "" && cell != "-" {
				cell = stock.cell(name) + " / " + cell
			}
			line = append(line, cell)
		}
		table = append(table, line)
	}
	return table
}

func (r report) writeNotes(out *strings.Builder, hub string, rows []measurement) {
	for i, m := range rows {
		notes := slices.Clone(m.notes)
		if m.row == rowJoin || m.row == rowIdle || m.row == rowHold {
			size := float64(r.clusters)
			note := "per cluster, " + cpu.format(m.values[cpu]/size) + " of CPU"
			if empty, measured := find(rows, rowEmpty).values[anonymous]; measured {
				note += fmt.Sprintf(" and %.0f KiB more anonymous memory than when empty", (m.values[anonymous]-empty)/size/1024)
			}
			notes = append(notes, note)
		}
		if m.row == rowHold || i == len(rows)-1 {
			notes = append(notes, "peak RSS so far "+m.cell(peak))
		}
		if len(notes) > 0 {
			fmt.Fprintf(out, "- %s, %s: %s.\n", hub, m.row, strings.Join(notes, "; "))
		}
	}
}

func writeTable(out *strings.Builder, table [][]string) {
	out.WriteString("\n")
	aligned := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	for _, line := range slices.Insert(table, 1, slices.Repeat([]string{"---"}, len(table[0]))) {
		_, _ = fmt.Fprintf(aligned, "| %s\t|\n", strings.Join(line, "\t| "))
	}
	_ = aligned.Flush()
}

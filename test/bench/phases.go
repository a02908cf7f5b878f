package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// phase is one step of a run. It may measure several rows.
type phase struct {
	name string
	run  func(*run, context.Context) error
	// optional phases are not among the standard ones.
	optional bool
}

// allPhases lists the phases in the order in which they run.
func allPhases() []phase {
	return []phase{
		{name: "start", run: (*run).start},
		{name: "join", run: (*run).join},
		{name: "idle", run: (*run).stayIdle},
		{name: "placements", run: (*run).place},
		{name: "rollout", run: (*run).rollOut},
		{name: "list", run: (*run).list},
		{name: "reconnect", run: (*run).reconnect},
		{name: "memory", run: (*run).memory},
		{name: "addon", run: (*run).installAddOn},
		{name: "hold", run: (*run).holdFleet, optional: true},
		{name: "commands", run: (*run).runCommands, optional: true},
		{name: "many-works", run: (*run).manyWorks, optional: true},
		{name: "large-works", run: (*run).largeWorks, optional: true},
		{name: "many-placements", run: (*run).manyPlacements, optional: true},
		{name: "restart", run: (*run).restart, optional: true},
		{name: "remove", run: (*run).remove, optional: true},
	}
}

func phaseNames(phases []phase) []string {
	var names []string
	for _, p := range phases {
		names = append(names, p.name)
	}
	return names
}

// selectPhases returns the listed phases, and those that they build on.
func selectPhases(list string) ([]phase, error) {
	names := strings.Split(list, ",")
	known := append(phaseNames(allPhases()), "standard", "all")
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("-phases: %q is none of %s", name, strings.Join(known, ", "))
		}
	}
	if slices.ContainsFunc(names, func(name string) bool { return name != "start" }) {
		names = append(names, "start", "join")
	}
	return slices.DeleteFunc(allPhases(), func(p phase) bool {
		return !slices.Contains(names, p.name) && !slices.Contains(names, "all") && (p.optional || !slices.Contains(names, "standard"))
	}), nil
}

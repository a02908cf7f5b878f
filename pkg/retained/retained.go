// Package retained is how an agent and the CLI speak of works that still run on
// a cluster though the hub has lost them. The agent lists them in a condition of
// its ManagedCluster, and an admin answers in an annotation, so any hub will do.
package retained

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// PruneAnnotation holds a Request on a ManagedCluster.
const PruneAnnotation = wire.Prefix + "prune-works"

// maxListBytes keeps two lists within the size of a condition's message.
const maxListBytes = 14 << 10

// Report is what the agent says.
type Report struct {
	// ID changes whenever the set of retained works does.
	ID string
	// Works are retained. Parse gives only as many as fit a message.
	Works []string
	// Removing are being pruned, and Blocker says what one of them waits for.
	Removing []string
	Blocker  string
}

// Message renders the report for people and for Parse.
func (r Report) Message(cluster string) string {
	var parts []string
	if len(r.Works) > 0 {
		parts = append(parts,
			fmt.Sprintf("%d work(s) still run on the cluster but are missing from the hub (list %s): %s", len(r.Works), r.ID, join(r.Works)),
			fmt.Sprintf("create them again, or remove their workloads with 'controlplane prune %s'", cluster))
	}
	if len(r.Removing) > 0 {
		parts = append(parts, "still removing: "+join(r.Removing), r.Blocker)
	}
	return strings.TrimSuffix(strings.Join(parts, "; "), "; ")
}

func join(names []string) string {
	size := 0
	for i, name := range names {
		if size += len(name) + len(", "); size > maxListBytes {
			return strings.Join(names[:i], ", ") + " and more"
		}
	}
	return strings.Join(names, ", ")
}

var (
	worksPattern    = regexp.MustCompile(`^[^;]*\(list (\w+)\): ([^;]+?)(?: and more)?;`)
	removingPattern = regexp.MustCompile(`(?s)still removing: ([^;]+?)(?: and more)?(?:; (.*))?$`)
)

// Parse reads a message back.
func Parse(message string) Report {
	var report Report
	if match := worksPattern.FindStringSubmatch(message); match != nil {
		report.ID, report.Works = match[1], strings.Split(match[2], ", ")
	}
	if match := removingPattern.FindStringSubmatch(message); match != nil {
		report.Removing, report.Blocker = strings.Split(match[1], ", "), match[2]
	}
	return report
}

// Request asks for works to be pruned. It holds only while the agent's report
// has the same ID, so one that comes back with an old backup removes nothing.
type Request struct {
	ID    string   `json:"list"`
	Works []string `json:"works"`
}

// Encode returns the value for PruneAnnotation.
func (r Request) Encode() string {
	encoded, _ := json.Marshal(r) // strings encode
	return string(encoded)
}

// Requested returns the works that a cluster's annotations ask to prune from
// the list with the given ID.
func Requested(annotations map[string]string, id string) []string {
	var request Request
	if json.Unmarshal([]byte(annotations[PruneAnnotation]), &request) != nil || request.ID != id {
		return nil
	}
	return request.Works
}

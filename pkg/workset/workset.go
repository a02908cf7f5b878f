// Package workset holds what the hub and the command line must agree on about
// a ManifestWorkReplicaSet: its annotations and conditions, its revisions, and
// how the status of one of its works is judged.
package workset

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// Set is a ManifestWorkReplicaSet.
type Set = workv1alpha1.ManifestWorkReplicaSet

// Switches are annotations of a set whose value is "true" or "false".
const (
	// Templated fills the template's placeholders for each cluster.
	Templated = wire.Prefix + "templated"
	// Paused stops every change to the set's works.
	Paused = wire.Prefix + "paused"
	// AutoRollback restores the last good revision when failures pass their limit.
	AutoRollback = wire.Prefix + "auto-rollback"
	// SkipFailed lets a tolerated failure leave the window before its deadline.
	SkipFailed = wire.Prefix + "skip-failed"
)

const (
	// ConfirmRemoval releases the held removal whose token it holds.
	ConfirmRemoval = wire.Prefix + "confirm-removal"
	// Selector ties a set to one version of its Placement. While both carry
	// different values the hub waits, so that a change to the two is atomic.
	Selector = wire.Prefix + "selector"

	recordAnnotation = wire.Prefix + "record"
)

// Conditions of a set beyond OCM's. All but Observed are present only while true.
const (
	// ConditionObserved names the revision and the settings that the status is about.
	ConditionObserved = "Observed"
	// ConditionStalled says why the rollout cannot complete.
	ConditionStalled = "Stalled"
	// ConditionDegraded lists the first failing clusters, one per line.
	ConditionDegraded = "Degraded"
	// ConditionHeld describes a removal that awaits confirmation.
	ConditionHeld = "Held"
	// ConditionPaused follows the Paused annotation.
	ConditionPaused = "Paused"
	// ConditionRetained lists clusters that keep their work without being selected.
	ConditionRetained = "Retained"
	// ConditionRolledBack says why the hub restored an earlier revision.
	ConditionRolledBack = "RolledBack"
)

// Reasons of ConditionStalled.
const (
	ReasonInvalidName        = "InvalidManifestWorkName"
	ReasonInvalidTemplate    = "InvalidTemplate"
	ReasonInvalidStrategy    = "InvalidStrategy"
	ReasonPlacementMissing   = "PlacementMissing"
	ReasonPlacementInvalid   = "PlacementMisconfigured"
	ReasonPlacementUnsettled = "PlacementUnsettled"
	ReasonRevisionNotStored  = "RevisionNotStored"
	ReasonFailureLimit       = "FailureLimitPassed"
	// ReasonRollingBack is ReasonFailureLimit just before an automatic rollback.
	ReasonRollingBack = "RollingBack"
	// ReasonClustersFailed is a rollout that ended with tolerated failures.
	ReasonClustersFailed = "ClustersFailed"
	ReasonWindowFull     = "WindowFull"
)

// Problem is a reason to leave all of a set's works as they are.
type Problem struct {
	Reason, Message string
}

func (p *Problem) Error() string { return p.Message }

// Enabled reports whether a switch is on.
func Enabled(set *Set, annotation string) bool { return set.Annotations[annotation] == "true" }

// Switch turns a switch on or off.
func Switch(set *Set, annotation string, on bool) {
	if on {
		Annotate(set, annotation, "true")
	} else {
		delete(set.Annotations, annotation)
	}
}

// Annotate sets an annotation.
func Annotate(set *Set, key, value string) {
	if set.Annotations == nil {
		set.Annotations = map[string]string{}
	}
	set.Annotations[key] = value
}

// ID is the name of a set's works, and the value of the label that marks them.
func ID(set types.NamespacedName) string { return set.Namespace + "." + set.Name }

// ParseID reverses ID. A namespace has no dot, and a name may.
func ParseID(id string) (types.NamespacedName, bool) {
	namespace, name, found := strings.Cut(id, ".")
	return types.NamespacedName{Namespace: namespace, Name: name}, found
}

// CheckName fails if the set's ID does not fit a label.
func CheckName(set types.NamespacedName) error {
	if id := ID(set); len(id) > validation.LabelValueMaxLength {
		return &Problem{ReasonInvalidName, fmt.Sprintf("%q has %d characters, and the label that marks its works holds %d: choose a shorter name",
			id, len(id), validation.LabelValueMaxLength)}
	}
	return nil
}

// Record is what the hub must remember about a set across a restart. OCM's
// status has no room for it, so it is an annotation.
type Record struct {
	// UID tells a record from one that was copied along with an exported set.
	UID      types.UID `json:"uid"`
	Revision int       `json:"revision,omitempty"`
	Hash     string    `json:"hash,omitempty"`
	// Passed is true once the revision has ended within its failure limit.
	Passed bool `json:"passed,omitempty"`
	// GoodRevision is the latest earlier revision that passed.
	GoodRevision int    `json:"goodRevision,omitempty"`
	GoodHash     string `json:"goodHash,omitempty"`
	// Rollback says why the hub restored GoodHash.
	Rollback string `json:"rollback,omitempty"`
	// Baseline is how many clusters had the set when the pending removal began.
	Baseline int `json:"baseline,omitempty"`
	// HeldRemoval is the token of a removal that awaits confirmation.
	HeldRemoval string `json:"heldRemoval,omitempty"`
}

// ReadRecord returns the set's record, or an empty one.
func ReadRecord(set *Set) Record {
	var record Record
	if err := json.Unmarshal([]byte(set.Annotations[recordAnnotation]), &record); err != nil || record.UID != set.UID {
		return Record{UID: set.UID}
	}
	return record
}

// WriteTo stores the record in set.
func (r Record) WriteTo(set *Set) {
	encoded, _ := json.Marshal(r) // strings and numbers always encode
	Annotate(set, recordAnnotation, string(encoded))
}

// ObservedMessage is the message of ConditionObserved. Annotations do not
// advance a set's generation, so it carries a digest of those that matter.
func ObservedMessage(set *Set) string {
	record := ReadRecord(set)
	settings := []string{record.Rollback}
	for _, key := range []string{Templated, Paused, AutoRollback, SkipFailed, ConfirmRemoval, Selector} {
		settings = append(settings, set.Annotations[key])
	}
	return fmt.Sprintf("%s settings %.8s", revisionPrefix(record.Revision), Digest(settings...))
}

func revisionPrefix(revision int) string { return fmt.Sprintf("Revision %d with", revision) }

// StatusIsCurrent reports whether the status describes the set as it is now.
func StatusIsCurrent(set *Set) bool {
	observed := meta.FindStatusCondition(set.Status.Conditions, ConditionObserved)
	return observed != nil && observed.ObservedGeneration == set.Generation && observed.Message == ObservedMessage(set)
}

// Digest returns a collision-resistant hash of a list of strings.
func Digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

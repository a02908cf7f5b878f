package workset

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// HistoryLimit is how many revisions a set keeps.
const HistoryLimit = 10

const (
	// revisionType ends in the version of the stored format.
	revisionType      = wire.Prefix + "revision.v1"
	revisionOfLabel   = wire.Prefix + "revision-of"
	numberAnnotation  = wire.Prefix + "revision"
	hashAnnotation    = wire.Prefix + "hash"
	outcomeAnnotation = wire.Prefix + "outcome"
	contentKey        = "content.json.gz"
	// maxContent is above the largest object that the hub stores.
	maxContent = 8 << 20
)

// Outcome is how the rollout of a revision went.
type Outcome string

// The outcomes of a revision.
const (
	// Passed ended within its failure limit.
	Passed Outcome = "Passed"
	// Failed went past its failure limit.
	Failed Outcome = "Failed"
	// Unfinished did neither.
	Unfinished Outcome = "Unfinished"
)

// OutcomeOf returns how the set's recorded revision has gone so far.
func OutcomeOf(set *Set) Outcome {
	record, conditions := ReadRecord(set), set.Status.Conditions
	observed, stalled := meta.FindStatusCondition(conditions, ConditionObserved), meta.FindStatusCondition(conditions, ConditionStalled)
	switch {
	case record.Passed:
		return Passed
	case observed == nil || !strings.HasPrefix(observed.Message, revisionPrefix(record.Revision)):
		return Unfinished
	case stalled != nil && (stalled.Reason == ReasonFailureLimit || stalled.Reason == ReasonRollingBack):
		return Failed
	case set.Status.Summary.Total > 0 && meta.IsStatusConditionTrue(conditions, workv1alpha1.ManifestWorkReplicaSetConditionPlacementRolledOut):
		return Passed
	default:
		return Unfinished
	}
}

// Revision is a content that a set has had. It is stored as a Secret that the
// set owns, because manifests may be Secrets themselves.
type Revision struct {
	Number  int
	Hash    string
	Outcome Outcome
	Secret  *corev1.Secret
}

// NewRevision returns a revision whose Secret is ready to be created.
func NewRevision(set *Set, number int, template *Template) (Revision, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	if err := cmp.Or(json.NewEncoder(compressor).Encode(template.Content), compressor.Close()); err != nil {
		return Revision{}, fmt.Errorf("encode revision %d: %w", number, err)
	}
	return Revision{Number: number, Hash: template.Hash, Outcome: Unfinished, Secret: &corev1.Secret{
		Namespace: set.Namespace,
		// The UID avoids the revisions of an earlier set of this name.
		Name:        fmt.Sprintf("%s.%.8s.v%d", set.Name, set.UID, number),
		Labels:      map[string]string{revisionOfLabel: string(set.UID)},
		Annotations: map[string]string{numberAnnotation: strconv.Itoa(number), hashAnnotation: template.Hash},
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: workv1alpha1.GroupVersion.String(), Kind: "ManifestWorkReplicaSet", Name: set.Name, UID: set.UID,
		}},
		Type:      revisionType,
		Immutable: new(true),
		Data:      map[string][]byte{contentKey: packed.Bytes()},
	}}, nil
}

// Revisions returns the history of set, oldest first.
func Revisions(ctx context.Context, reader client.Reader, set *Set) ([]Revision, error) {
	var secrets corev1.SecretList
	if err := reader.List(ctx, &secrets, client.InNamespace(set.Namespace), client.MatchingLabels{revisionOfLabel: string(set.UID)}); err != nil {
		return nil, fmt.Errorf("list the Secrets that hold the revisions of %s: %w", set.Name, err)
	}
	var history []Revision
	for i := range secrets.Items {
		secret := &secrets.Items[i]
		if number, err := strconv.Atoi(secret.Annotations[numberAnnotation]); err == nil && secret.Type == revisionType {
			outcome := cmp.Or(Outcome(secret.Annotations[outcomeAnnotation]), Unfinished)
			history = append(history, Revision{Number: number, Hash: secret.Annotations[hashAnnotation], Outcome: outcome, Secret: secret})
		}
	}
	slices.SortFunc(history, func(a, b Revision) int { return cmp.Compare(a.Number, b.Number) })
	return history, nil
}

// SaveOutcome records how the revision went.
func (r Revision) SaveOutcome(ctx context.Context, writer client.Writer, outcome Outcome) error {
	if outcome == r.Outcome {
		return nil
	}
	changed := r.Secret.DeepCopy()
	changed.Annotations[outcomeAnnotation] = string(outcome)
	return client.IgnoreNotFound(writer.Patch(ctx, changed, client.MergeFrom(r.Secret)))
}

// Content decodes the revision, and checks it against its hash.
func (r Revision) Content() (Content, error) {
	var content Content
	unpacked, err := gzip.NewReader(bytes.NewReader(r.Secret.Data[contentKey]))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(unpacked, maxContent)).Decode(&content)
	}
	if err != nil || content.Hash() != r.Hash {
		return Content{}, fmt.Errorf("revision %d is damaged: Secret %s does not match its hash", r.Number, r.Secret.Name)
	}
	return content, nil
}

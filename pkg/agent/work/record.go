package work

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/observe"
)

const (
	recordPrefix = "work/"
	recordFormat = 1
)

var errNewerFormat = errors.New("it was written by a newer agent: run that version")

// revision identifies one spec of one work. The hash tells apart two specs that
// a hub restored from a backup has given the same generation.
type revision struct {
	UID        types.UID `json:"uid,omitempty"`
	Generation int64     `json:"generation,omitempty"`
	SpecHash   string    `json:"specHash,omitempty"`
}

// record is the desired state of one work. It is never changed once it is in
// the ledger.
type record struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	revision
	Labels map[string]string `json:"labels,omitempty"`
	// Spec is nil if the work is known only from its AppliedManifestWork.
	Spec *workv1.ManifestWorkSpec `json:"spec,omitempty"`
	// Since says for each manifest when the work first named its object, in
	// nanoseconds. Of two works in conflict, the earlier one wins.
	Since []int64 `json:"since,omitempty"`
	// Leaving are objects of earlier specs that may still exist.
	Leaving []objectID `json:"leaving,omitempty"`
	// Completed keeps the last look at manifests that must not run again, by digest.
	Completed map[string]*observe.Result `json:"completed,omitempty"`
	// Complete is set once the user's rules have completed the whole work.
	Complete bool `json:"complete,omitempty"`
	// Deleting is set once somebody has asked for the workload's removal.
	Deleting bool `json:"deleting,omitempty"`
	// MissingSince is set while the hub lacks the work.
	MissingSince *metav1.Time `json:"missingSince,omitempty"`

	// objects has an entry for each manifest.
	objects []objectID
}

// wanted reports whether, as far as is known, the hub has the work and wants it.
func (r *record) wanted() bool { return r.Spec != nil && !r.Deleting && r.MissingSince == nil }

func (r *record) retained() bool { return r.MissingSince != nil && !r.Deleting }

// with returns a changed copy.
func (r *record) with(change func(*record)) *record {
	changed := *r
	change(&changed)
	return &changed
}

// successor returns the record for a work's new spec. The old one may be nil.
func successor(old *record, work *hubWork) *record {
	next := &record{Name: work.Name, revision: work.revision(), Labels: work.Labels, Spec: work.spec, objects: work.objects}
	since := map[objectID]int64{}
	if old != nil {
		for i, id := range old.objects {
			since[id.anyVersion()] = old.Since[i]
		}
		listed := sets.New(work.objects...)
		for _, id := range slices.Concat(old.Leaving, old.objects) {
			if !listed.Has(id) && id.Name != "" {
				next.Leaving = append(next.Leaving, id)
				listed.Insert(id)
			}
		}
	}
	for _, id := range work.objects {
		first, named := since[id.anyVersion()]
		if !named {
			first = work.seen
		}
		next.Since = append(next.Since, first)
	}
	if old != nil && old.UID == work.UID {
		next.Completed = old.Completed
	} else {
		next.Complete, next.Completed = completionInStatus(work.ManifestWork)
	}
	return next
}

// objectID is an object as a manifest names it.
type objectID struct {
	metav1.TypeMeta
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// objectsOf gives the zero ID for a manifest that does not parse.
func objectsOf(spec *workv1.ManifestWorkSpec) []objectID {
	if spec == nil {
		return nil
	}
	ids := make([]objectID, len(spec.Workload.Manifests))
	for i, manifest := range spec.Workload.Manifests {
		var head struct {
			metav1.TypeMeta
			Metadata struct {
				Namespace string `json:"namespace"`
				Name      string `json:"name"`
			} `json:"metadata"`
		}
		if kjson.Unmarshal(manifest.Raw, &head) == nil {
			ids[i] = objectID{TypeMeta: head.TypeMeta, Namespace: head.Metadata.Namespace, Name: head.Metadata.Name}
		}
	}
	return ids
}

func (id objectID) anyVersion() objectID {
	id.APIVersion = id.GroupVersionKind().Group
	return id
}

// claimKey leaves out the namespace, which only the cluster can say counts.
type claimKey struct{ group, kind, name string }

func (id objectID) claimKey() claimKey {
	return claimKey{id.GroupVersionKind().Group, id.Kind, id.Name}
}

// digest returns a short hash of an API value.
func digest(value any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(value) // what came from JSON encodes
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

// codec stores records as compressed JSON, so that the largest fits a Secret.
type codec struct{ writers sync.Pool }

func (c *codec) encode(rec *record) ([]byte, error) {
	writer, pooled := c.writers.Get().(*gzip.Writer)
	if !pooled {
		writer, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	}
	defer c.writers.Put(writer)
	var encoded bytes.Buffer
	writer.Reset(&encoded)
	err := json.NewEncoder(writer).Encode(rec.with(func(r *record) { r.Format = recordFormat }))
	err = errors.Join(err, writer.Close())
	return encoded.Bytes(), err
}

func (*codec) decode(encoded []byte) (*record, error) {
	reader, err := gzip.NewReader(bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	plain, err := io.ReadAll(reader)
	if err != nil {
		return nil, err
	}
	rec := &record{}
	err = json.Unmarshal(plain, rec)
	if rec.Format > recordFormat {
		return nil, errNewerFormat
	}
	if err != nil {
		return nil, err
	}
	if rec.objects = objectsOf(rec.Spec); len(rec.objects) != len(rec.Since) {
		return nil, fmt.Errorf("it has %d manifests and %d times", len(rec.objects), len(rec.Since))
	}
	return rec, nil
}

package placement

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/scheduler"
)

// memory is what one pass over a Placement leaves for the next. All of it can
// be rebuilt from the API.
type memory struct {
	uid        types.UID
	generation int64
	// Either rules or fault is set, for that generation.
	rules *scheduler.Rules
	fault error
	memo  *scheduler.Memo

	// selected is the last choice, and nil before the first.
	selected []string
	// left is the state in which the last pass left the objects. It is nil
	// before the first pass and after a failed one.
	left *footprint
	// failed is true if the last pass broke off, maybe amid its writes.
	failed bool
}

// compile brings the rules up to the Placement's generation.
func (m *memory) compile(placement *clusterv1beta1.Placement) {
	if m.generation != placement.Generation {
		m.generation, m.memo = placement.Generation, &scheduler.Memo{}
		m.rules, m.fault = scheduler.Compile(&placement.Spec)
	}
}

// footprint holds the resource versions of a Placement and its pages. It tells
// the echo of our own writes from the writes of others.
type footprint struct {
	at        time.Time
	placement string
	pages     map[string]string
}

// cacheState is how the cache relates to a footprint.
type cacheState int

const (
	// asLeft: nobody else has written.
	asLeft cacheState = iota
	// edited: somebody else has.
	edited
	// behind: the cache lacks one of our writes, or a page was deleted.
	behind
)

func (f *footprint) compare(placement *clusterv1beta1.Placement, pages []clusterv1beta1.PlacementDecision) cacheState {
	if f == nil {
		return edited
	}
	state, ours := compareVersion(placement.ResourceVersion, f.placement), 0
	for i := range pages {
		if version, found := f.pages[pages[i].Name]; found {
			state = max(state, compareVersion(pages[i].ResourceVersion, version))
			ours++
		} else {
			state = max(state, edited)
		}
	}
	if ours < len(f.pages) {
		return behind
	}
	return state
}

func compareVersion(cached, written string) cacheState {
	switch order, err := resourceversion.CompareResourceVersion(cached, written); {
	case err != nil || order < 0:
		return behind
	case order > 0:
		return edited
	default:
		return asLeft
	}
}

package work

import (
	"bytes"
	"context"
	"fmt"
	"reflect"
	"slices"

	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/apply"
)

// sharing is how a manifest stands to the others that name its object.
type sharing struct {
	// claimed is set if there is another.
	claimed bool
	// contents are those of the others that differ from this one.
	contents []*apply.Content
	// conflict is set if an earlier one gives a field another value.
	conflict error
}

// sharing goes through the claims by precedence. Each is in force unless it
// contradicts an earlier one that is, so all works come to the same verdict.
func (p *pass) sharing(ctx context.Context, m *manifest, own *apply.Content) sharing {
	type holder struct {
		claim
		content *apply.Content
	}
	var result sharing
	var inForce []holder
	contradicts := func(content *apply.Content) error {
		for _, earlier := range inForce {
			if paths := content.Conflicts(earlier.content); len(paths) > 0 {
				return fmt.Errorf("conflict with the work %s, which came first and gives %s another value: change or remove the field in one of the works", earlier.Name, summarizePaths(paths))
			}
		}
		return nil
	}

	self := claim{p.rec, int(m.meta.Ordinal)}
	claims := slices.DeleteFunc(p.ledger.claimsOn(m.id.claimKey(), m.key.Namespace), func(c claim) bool {
		return c.Name == self.Name && (c.revision != self.revision || c.ordinal == self.ordinal)
	})
	result.claimed = len(claims) > 0
	strategy, twinSeen := configFor(self.Spec, m.identifier()).UpdateStrategy, false
	place, _ := slices.BinarySearchFunc(claims, self, claim.precedence)
	for i, c := range slices.Insert(claims, place, self) {
		if i == place {
			result.conflict = contradicts(own)
			continue
		}
		if c.Complete || p.denied(c) {
			continue
		}
		// Many works may bring the same namespace: that needs no parsing.
		if bytes.Equal(c.manifest().Raw, self.manifest().Raw) && reflect.DeepEqual(configFor(c.Spec, m.identifier()).UpdateStrategy, strategy) {
			if i < place && !twinSeen && contradicts(own) == nil {
				inForce = append(inForce, holder{c, own})
			}
			twinSeen = true
			continue
		}
		content, err := contentOf(ctx, c, m.key)
		if err != nil || content.Strategy == workv1.UpdateStrategyTypeReadOnly {
			continue
		}
		result.contents = append(result.contents, content)
		if i < place && contradicts(content) == nil {
			inForce = append(inForce, holder{c, content})
		}
	}
	return result
}

// denied reports whether a claim's executor was refused, so that it has no say.
func (p *pass) denied(c claim) bool {
	_, result := p.ledger.get(c.Name)
	return result != nil && result.revision == c.revision && c.ordinal < len(result.reports) && result.reports[c.ordinal].denied
}

package simulator

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSharesAreExactAndRepeatable(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	for range 200 {
		opts := Options{Clusters: 1 + random.IntN(300), Prefix: "sim", Failing: float64(random.IntN(101)) / 100, Flapping: float64(random.IntN(3)) / 1000}
		fleet := profiles(opts)
		if !slices.Equal(fleet, profiles(opts)) {
			t.Fatalf("%+v gives different fleets", opts)
		}
		for _, share := range []struct {
			want float64
			has  func(profile) bool
		}{{opts.Failing, func(p profile) bool { return p.failing }}, {opts.Flapping, func(p profile) bool { return p.flapping }}} {
			without := len(slices.DeleteFunc(slices.Clone(fleet), share.has))
			got := len(fleet) - without
			if math.Abs(float64(got)-share.want*float64(len(fleet))) >= 1 || (got == 0) != (share.want == 0) {
				t.Fatalf("a share of %v picks %d of %d", share.want, got, len(fleet))
			}
		}
	}
}

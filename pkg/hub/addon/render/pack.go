package render

import (
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"
)

// Of the 500 KiB that a work may hold, a fifth is left for manifests to grow in place.
const (
	workLimit = 500 << 10
	fillLimit = workLimit * 4 / 5
)

// Pack spreads manifests over numbered works, in their order. A manifest stays
// in the work that holds it: moving it would delete its object for a moment.
func Pack(manifests []workv1.Manifest, held map[int][]workv1.Manifest) map[int][]workv1.Manifest {
	homes := map[string]int{}
	for number, old := range held {
		for _, manifest := range old {
			homes[keyOf(manifest)] = number
		}
	}
	numbers, sizes := make([]int, len(manifests)), map[int]int{}
	for i, manifest := range manifests {
		numbers[i] = -1
		if len(homes) == 0 {
			continue
		}
		if home, found := homes[keyOf(manifest)]; found && sizes[home]+len(manifest.Raw) <= workLimit {
			numbers[i] = home
			sizes[home] += len(manifest.Raw)
		}
	}
	works := map[int][]workv1.Manifest{}
	for i, manifest := range manifests {
		number := numbers[i]
		if number < 0 {
			for number = 0; sizes[number] > 0 && sizes[number]+len(manifest.Raw) > fillLimit; {
				number++
			}
			sizes[number] += len(manifest.Raw)
		}
		works[number] = append(works[number], manifest)
	}
	return works
}

func keyOf(manifest workv1.Manifest) string {
	var object metav1.PartialObjectMetadata
	_ = json.Unmarshal(manifest.Raw, &object) // what does decode is enough to tell manifests apart
	return fmt.Sprint(object.GroupVersionKind().GroupKind(), " ", object.Namespace, " ", object.Name)
}

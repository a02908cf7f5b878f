package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1alpha1 "open-cluster-management.io/api/cluster/v1alpha1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// The hub streams a narrow watch itself if it is asked with watch=true, as
// client-go does. With watch=1 Kubernetes' watch cache serves the same request.
func TestNarrowWatchesMatchTheWatchCache(t *testing.T) {
	hub := harness.SharedHub(t)
	for resource, kind := range map[string]func(metav1.ObjectMeta) client.Object{
		"v1beta1/namespaces/%s/placementdecisions":    func(m metav1.ObjectMeta) client.Object { return &clusterv1beta1.PlacementDecision{ObjectMeta: m} },
		"v1alpha1/namespaces/%s/addonplacementscores": func(m metav1.ObjectMeta) client.Object { return &clusterv1alpha1.AddOnPlacementScore{ObjectMeta: m} },
	} {
		namespace, other := hub.Namespace(t), hub.Namespace(t)
		path := "/apis/cluster.open-cluster-management.io/" + fmt.Sprintf(resource, namespace)
		first := kind(metav1.ObjectMeta{Namespace: namespace, Name: "x", Labels: map[string]string{"colour": "red"}})
		hub.Create(t, first)
		selections := []map[string]string{{}, {"labelSelector": "colour=red"}, {"fieldSelector": "metadata.name=x"}}
		var live []func() []string
		for _, selection := range selections {
			live = append(live, serverFollow(t, hub, path, "true", selection, first.GetResourceVersion()))
		}

		random := rand.New(rand.NewPCG(1, 1))
		for step := range 80 {
			object := kind(metav1.ObjectMeta{Namespace: []string{namespace, namespace, other}[random.IntN(3)], Name: []string{"x", "y", "z"}[random.IntN(3)]})
			labels := map[string]string{"colour": []string{"red", "red", "blue"}[random.IntN(3)], "step": fmt.Sprint(step)}
			switch {
			case hub.Get(t, object) != nil:
				object.SetLabels(labels)
				hub.Create(t, object)
			case random.IntN(4) == 0 && object.GetName() != "x":
				harness.Must(t, hub.Client.Delete(t.Context(), object))
			default:
				hub.Update(t, object, func() { object.SetLabels(labels) })
			}
		}
		since := first.GetResourceVersion()
		hub.Update(t, first, func() { first.SetLabels(map[string]string{"colour": "red", "step": "last"}) })

		for i, selection := range selections {
			want := serverFollow(t, hub, path, "1", selection, since)()
			late := serverFollow(t, hub, path, "true", selection, since)
			if diff := cmp.Diff([][]string{want, want}, [][]string{live[i](), late()}); diff != "" || len(want) < 10 {
				t.Errorf("%s %v, watched from the start and afterwards, of %d events:\n%s", path, selection, len(want), diff)
			}
		}
	}
}

// serverFollow opens a watch. The function that it returns reads up to the last
// step, and like an informer resumes a watch that ends.
func serverFollow(t *testing.T, hub *harness.Hub, path, watch string, selection map[string]string, since string) func() []string {
	open := func() *json.Decoder {
		request := hub.Clientset.Discovery().RESTClient().Get().AbsPath(path).Param("watch", watch).Param("resourceVersion", since)
		for name, value := range selection {
			request.Param(name, value)
		}
		stream, err := request.Stream(t.Context())
		harness.Must(t, err)
		t.Cleanup(func() { _ = stream.Close() })
		return json.NewDecoder(stream)
	}
	stream := open()
	return func() (events []string) {
		for {
			if !stream.More() {
				stream = open()
				continue
			}
			var event struct {
				Type   string
				Object metav1.PartialObjectMetadata
			}
			harness.Must(t, stream.Decode(&event))
			if event.Type == "ERROR" {
				t.Fatalf("%s %v failed after %v", path, selection, events)
			}
			since = event.Object.ResourceVersion
			events = append(events, fmt.Sprintln(event.Type, event.Object.Kind, event.Object.Name, event.Object.Labels, since))
			if event.Object.Labels["step"] == "last" {
				return events
			}
		}
	}
}

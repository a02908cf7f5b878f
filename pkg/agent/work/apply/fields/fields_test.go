package fields

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func podSchema() Schema { return SchemaFor(corev1.SchemeGroupVersion.WithKind("Pod")) }

func parse(t *testing.T, text string) Object {
	t.Helper()
	var object Object
	if err := yaml.Unmarshal([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestMissingAndConflicts(t *testing.T) {
	for _, test := range []struct{ name, want, live, missing, conflicts string }{
		{"defaults", `{containers: [{name: a}]}`, `{containers: [{name: a, image: x}], dnsPolicy: y}`, "", ""},
		{"keyed items", `{containers: [{name: a, image: x}]}`, `{containers: [{name: b, image: x}, {name: a, image: z}]}`, ".spec.containers[name=a].image", ".spec.containers[name=a].image"},
		{"absent", `{hostname: a}`, `{}`, ".spec.hostname", ""},
		{"null and empty", `{hostname: null, tolerations: [], nodeSelector: {}}`, `{hostname: a}`, "", ""},
		{"item added to a plain list", `{tolerations: [{key: a}]}`, `{tolerations: [{key: a}, {key: b}]}`, ".spec.tolerations", ".spec.tolerations"},
		{"default in a plain list", `{tolerations: [{key: a}]}`, `{tolerations: [{key: a, operator: Equal}]}`, "", ".spec.tolerations"},
		{"repeated key", `{containers: [{name: a, ports: [{containerPort: 53}, {containerPort: 53, protocol: UDP}]}]}`,
			`{containers: [{name: a, ports: [{containerPort: 53, protocol: TCP}, {containerPort: 53, protocol: UDP}]}]}`, "", ""},
		{"other type", `{hostname: a}`, `{hostname: [a]}`, ".spec.hostname", ".spec.hostname"},
	} {
		want, live := parse(t, "spec: "+test.want), parse(t, "spec: "+test.live)
		missing, conflicts := strings.Join(podSchema().Missing(want, live), " "), strings.Join(podSchema().Conflicts(want, live), " ")
		if missing != test.missing || conflicts != test.conflicts {
			t.Errorf("%s: missing %q and conflicts %q, want %q and %q", test.name, missing, conflicts, test.missing, test.conflicts)
		}
	}
}

func TestOverlayRestoresOrder(t *testing.T) {
	got := podSchema().Overlay(parse(t, `spec: {initContainers: [{name: injected}, {name: second}]}`), parse(t, `spec: {initContainers: [{name: first}, {name: second}]}`))
	if diff := cmp.Diff(parse(t, `spec: {initContainers: [{name: first}, {name: second}, {name: injected}]}`), got); diff != "" {
		t.Error(diff)
	}
}

func randomPod(random *rand.Rand) Object {
	value := func() any { return fmt.Sprint("v", random.IntN(4)/3) }
	some := func(object Object) Object {
		for _, name := range []string{"image", "args", "nodeSelector", "hostname", "containers", "tolerations", "a", "b"} {
			if random.IntN(2) == 0 {
				delete(object, name)
			}
		}
		return object
	}
	containers := []any{}
	for _, i := range random.Perm(4)[:random.IntN(4)] {
		containers = append(containers, some(Object{"name": fmt.Sprint("c", i), "image": value(), "args": []any{value(), value()}[:random.IntN(3)]}))
	}
	return Object{"spec": some(Object{
		"containers": containers, "hostname": value(), "nodeSelector": some(Object{"a": value(), "b": value()}),
		"tolerations": []any{some(Object{"a": value(), "b": value()})},
	})}
}

func TestOverlayProperties(t *testing.T) {
	random, schema := rand.New(rand.NewPCG(1, 2)), podSchema()
	compatible := 0
	for range 3000 {
		a, b := randomPod(random), randomPod(random)
		before := runtime.DeepCopyJSON(Object{"a": a, "b": b})
		merged := schema.Overlay(a, b)
		conflicts := schema.Conflicts(a, b)
		for property, holds := range map[string]bool{
			"a repair leaves no drift":         len(schema.Missing(b, merged)) == 0,
			"a second repair changes nothing":  cmp.Equal(schema.Overlay(merged, b), merged),
			"conflict is mutual":               len(conflicts) == len(schema.Conflicts(b, a)),
			"with no conflict, both are met":   len(conflicts) > 0 || len(schema.Missing(a, merged)) == 0,
			"a projection decides about drift": cmp.Equal(schema.Missing(b, schema.Project(b, a)), schema.Missing(b, a)),
			"the arguments stay":               cmp.Equal(before, Object{"a": a, "b": b}),
		} {
			if !holds {
				t.Fatalf("%q fails for %v and %v", property, a, b)
			}
		}
		if len(conflicts) == 0 {
			compatible++
		}
	}
	if compatible < 300 || compatible > 2700 {
		t.Errorf("%d of 3000 pairs are compatible, so one side is hardly tested", compatible)
	}
}

func TestSelection(t *testing.T) {
	const manifest = `{a/b: hub, spec: {count: 1, items: [{name: first, image: hub}, {name: second, image: hub}]}}`
	const live = `{a/b: live, spec: {items: [{name: injected, image: live}, {name: second, image: live2}, {name: first, image: live1}]}}`
	for _, test := range []struct{ language, expression, want, failure string }{
		{"pointer", "/a~1b", strings.Replace(manifest, "a/b: hub", "a/b: live", 1), ""},
		{"pointer", "/spec/count", strings.Replace(manifest, "count: 1,", "", 1), ""},
		{"pointer", "/no/such/0", manifest, ""},
		{"pointer", "spec", "", "slash"},
		{"path", `.spec.items[?(@.name=="first")].image`, strings.Replace(manifest, "image: hub", "image: live1", 1), ""},
		{"path", ".spec.items[0]", "", "field name"},
		{"jq", `select(.spec.count == 1) | .spec.items[-1]`, strings.Replace(manifest, "second, image: hub", "second, image: live2", 1), ""},
		{"jq", `.spec.items[1:][].image`, strings.Replace(manifest, "second, image: hub", "second, image: live2", 1), ""},
		{"jq", `.`, "", "a part of the object"},
		{"jq", `.spec.count.deeper`, "", "number"},
		{"jq", `until(false; .)`, "", "took more than"},
	} {
		var selection Selection
		var err error
		switch object := parse(t, manifest); test.language {
		case "pointer":
			err = selection.AddPointer(test.expression)
		case "path":
			err = selection.AddJSONPath(object, test.expression)
		default:
			err = selection.AddJQ(t.Context(), object, test.expression)
		}
		if err != nil || test.failure != "" {
			if err == nil || test.failure == "" || !strings.Contains(err.Error(), test.failure) {
				t.Errorf("%s: got the error %v, want %q", test.expression, err, test.failure)
			}
		} else if diff := cmp.Diff(parse(t, test.want), selection.From(parse(t, manifest), parse(t, live), Schema{})); diff != "" {
			t.Errorf("%s: %s", test.expression, diff)
		}
	}
}

package native_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"sigs.k8s.io/yaml"

	"github.com/multicluster-controlplane/controlplane/pkg/crds"
	"github.com/multicluster-controlplane/controlplane/pkg/crds/crdtest"
)

const stepsPerKind = 600

// TestNativeKindsBehaveAsTheirCRDs sends the same random requests, valid and
// not, to a server that serves the hot kinds natively and to one that leaves
// them to the CRD handler, and compares every answer and watch event.
func TestNativeKindsBehaveAsTheirCRDs(t *testing.T) {
	definitions, err := crds.Load()
	must(t, err)
	servers := [2]*testServer{startServer(t, definitions, false), startServer(t, definitions, true)}
	for _, crd := range definitions {
		if crds.HotKinds()[crd.Spec.Names.Kind] == nil {
			continue
		}
		t.Run(crd.Spec.Names.Kind, func(t *testing.T) {
			schema, err := crdtest.Schema(crd.Spec.Versions[0])
			must(t, err)
			random := rand.New(rand.NewPCG(7, uint64(len(crd.Name))))
			e := &experiment{t: t, servers: servers, crd: crd, schema: schema, random: random, codes: map[int]int{}}
			watches := [2]<-chan map[string]any{servers[0].watch(t, e.path("")), servers[1].watch(t, e.path(""))}
			for range stepsPerKind {
				e.step()
			}
			for _, code := range []int{200, 201, 400, 404, 409, 422} {
				if e.codes[code] < 3 {
					t.Errorf("too few requests were answered %d: %v", code, e.codes)
				}
			}
			e.compareWatches(watches)
		})
	}
}

func TestUnreadableValuesAreRefused(t *testing.T) {
	definitions, err := crds.Load()
	must(t, err)
	// The schema's check of formats lets a list pass for a time.
	poison := call{method: http.MethodPost, path: "/apis/cluster.open-cluster-management.io/v1/managedclusters", contentType: "application/json",
		body: []byte(`{"apiVersion": "cluster.open-cluster-management.io/v1", "kind": "ManagedCluster", "metadata": {"name": "a"},
			"spec": {"taints": [{"key": "k", "effect": "NoSelect", "timeAdded": []}]}}`)}
	if got := startServer(t, definitions, true).send(t, poison, ""); got.Code != http.StatusUnprocessableEntity || !strings.Contains(fmt.Sprint(got.Body), "timeAdded") {
		t.Fatal(got)
	}
}

type experiment struct {
	t       *testing.T
	servers [2]*testServer
	crd     *apiextensionsv1.CustomResourceDefinition
	schema  *structuralschema.Structural
	random  *rand.Rand
	codes   map[int]int
}

type call struct {
	method, path, contentType, accept string
	body                              []byte
}

// currentVersion stands for the object's resourceVersion, which differs between the servers.
const currentVersion = "@current@"

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (e *experiment) path(name string) string {
	path := "/apis/" + e.crd.Spec.Group + "/" + e.crd.Spec.Versions[0].Name
	if e.crd.Spec.Scope == apiextensionsv1.NamespaceScoped {
		path += "/namespaces/default"
	}
	return strings.TrimSuffix(path+"/"+e.crd.Spec.Names.Plural+"/"+name, "/")
}

func (e *experiment) step() {
	name := pick(e.random, "a", "b", "c")
	target := e.path(name) + pick(e.random, "", "", "/status")
	query := "?fieldManager=" + pick(e.random, "one", "two") + pick(e.random, "", "", "", "&fieldValidation=Strict", "&fieldValidation=Ignore", "&dryRun=All")
	object := e.object(name)
	metadata := object["metadata"].(map[string]any)

	var c call
	switch e.random.IntN(12) {
	case 0, 1:
		c = e.write(http.MethodPost, e.path("")+query, object)
	case 2, 3:
		metadata["resourceVersion"] = pick(e.random, currentVersion, currentVersion, currentVersion, "1", "")
		c = e.write(http.MethodPut, target+query, object)
	case 4, 5:
		delete(object, pick(e.random, "spec", "status", "metadata"))
		c = call{method: http.MethodPatch, path: target + query, contentType: pick(e.random, "application/merge-patch+json", "application/merge-patch+json", "application/strategic-merge-patch+json"), body: e.encode(object)}
	case 6:
		section := pick(e.random, "spec", "status")
		operation := map[string]any{"op": pick(e.random, "add", "add", "remove"), "path": "/" + section, "value": object[section]}
		c = call{method: http.MethodPatch, path: target + query, contentType: "application/json-patch+json", body: e.encode([]any{operation})}
	case 7, 8:
		c = call{method: http.MethodPatch, path: target + query + pick(e.random, "", "&force=true"), contentType: "application/apply-patch+yaml", body: e.encode(object)}
	case 9:
		c = call{method: http.MethodDelete, path: pick(e.random, e.path(name), e.path(name), e.path("")+"?labelSelector=tier%3Done", target)}
	default:
		c = call{method: http.MethodGet, accept: pick(e.random, "", "application/yaml", "application/json;as=Table;v=v1;g=meta.k8s.io",
			"application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io", "application/vnd.kubernetes.protobuf,application/json"),
			path: pick(e.random, target, e.path(name)+"/scale", e.path("")+"?includeObject=Object", e.path("")+"?labelSelector=tier%3Dtwo",
				e.path("")+"?fieldSelector=metadata.name%3D"+name, e.path("")+"?fieldSelector=spec.other%3Dx", e.path("")+"?pretty=true")}
		if !strings.Contains(c.path, "?") {
			c.accept = strings.Replace(c.accept, "MetadataList", "Metadata", 1)
		}
	}
	got := e.servers[1].send(e.t, c, e.path(name))
	if strings.Contains(fmt.Sprint(got.Body), "OCM's clients could not read it") {
		return // the one intended difference; see TestUnreadableValuesAreRefused
	}
	want := e.servers[0].send(e.t, c, e.path(name))
	if diff := cmp.Diff(want, got); diff != "" {
		e.t.Fatalf("%s %s (%s%s)\n%s\n- CRD, + native:\n%s", c.method, c.path, c.contentType, c.accept, c.body, diff)
	}
	e.codes[want.Code]++
}

func (e *experiment) write(method, path string, object map[string]any) call {
	c := call{method: method, path: path, contentType: "application/json", body: e.encode(object)}
	if e.random.IntN(5) == 0 {
		asYAML, err := yaml.JSONToYAML(c.body)
		must(e.t, err)
		c.contentType, c.body = "application/yaml", asYAML
	}
	return c
}

func (e *experiment) encode(value any) []byte {
	text, err := json.Marshal(value)
	must(e.t, err)
	return text
}

func (e *experiment) object(name string) map[string]any {
	object := crdtest.Generator{Rand: e.random, Words: map[string][]string{
		"fieldManager": {"work-agent"}, "score": {"1"}, "observedGeneration": {"1"}, "message": {"<b>é\u2028", ""},
	}}.Object(e.schema)
	object["apiVersion"], object["kind"] = e.crd.Spec.Group+"/"+e.crd.Spec.Versions[0].Name, e.crd.Spec.Names.Kind
	object["metadata"] = map[string]any{"name": name, "labels": map[string]any{"tier": pick(e.random, "one", "two")}}
	if e.random.IntN(6) == 0 {
		object["metadata"].(map[string]any)["finalizers"] = pick(e.random, []any{"example.com/hold"}, []any{"unqualified"}, []any{}, []any{})
	}
	if e.random.IntN(3) == 0 {
		e.spoil(object, 0)
	}
	return object
}

// spoil makes one change, at a random depth, that the schema may not like.
func (e *experiment) spoil(object map[string]any, depth int) {
	var names []string
	for name := range object {
		if depth > 0 || name == "spec" || name == "status" {
			names = append(names, name)
		}
	}
	if len(names) == 0 || e.random.IntN(6) == 0 {
		pick(e.random, object, object, mapOr(object["metadata"], object))["unknown"] = "field"
		return
	}
	slices.Sort(names)
	name := pick(e.random, names...)
	next := object[name]
	if list, ok := next.([]any); ok && len(list) > 0 {
		next = pick(e.random, list...)
	}
	if nested := mapOr(next, nil); nested != nil && e.random.IntN(5) > 0 {
		e.spoil(nested, depth+1)
	} else if e.random.IntN(3) == 0 {
		delete(object, name)
	} else {
		object[name] = pick[any](e.random, nil, nil, -1, true, "", []any{}, map[string]any{})
	}
}

func mapOr(value any, fallback map[string]any) map[string]any {
	if object, ok := value.(map[string]any); ok {
		return object
	}
	return fallback
}

func (e *experiment) compareWatches(watches [2]<-chan map[string]any) {
	var events [2][]any
	for i, server := range e.servers {
		last := map[string]any{"apiVersion": e.crd.Spec.Group + "/" + e.crd.Spec.Versions[0].Name, "kind": e.crd.Spec.Names.Kind,
			"metadata": map[string]any{"name": "last"}, "spec": map[string]any{}}
		if answer := server.send(e.t, e.write(http.MethodPost, e.path(""), last), ""); answer.Code != http.StatusCreated {
			e.t.Fatal(answer)
		}
		latest := map[any]any{}
		for latest["last"] == nil {
			event, open := <-watches[i]
			if !open {
				e.t.Fatal("the watch ended early")
			}
			name := mapOr(mapOr(event["object"], nil)["metadata"], nil)["name"]
			// A write that changes nothing but a manager's time stamp is an event only if a second has passed.
			if normalize(event); event["type"] != "MODIFIED" || !reflect.DeepEqual(event["object"], latest[name]) {
				events[i] = append(events[i], event)
			}
			latest[name] = event["object"]
		}
	}
	if diff := cmp.Diff(events[0], events[1]); diff != "" || len(events[0]) < 30 {
		e.t.Errorf("%d events; - CRD, + native:\n%s", len(events[0]), diff)
	}
}

type answer struct {
	Code        int
	ContentType string
	Warnings    []string
	Body        any
}

func (s *testServer) send(t *testing.T, c call, objectPath string) answer {
	t.Helper()
	if bytes.Contains(c.body, []byte(currentVersion)) {
		var current struct {
			Metadata struct{ ResourceVersion string }
		}
		_, text := s.do(t, call{method: http.MethodGet, path: objectPath})
		must(t, json.Unmarshal(text, &current))
		c.body = bytes.ReplaceAll(c.body, []byte(currentVersion), []byte(current.Metadata.ResourceVersion))
	}
	response, text := s.do(t, c)
	result := answer{Code: response.StatusCode, ContentType: response.Header.Get("Content-Type"), Warnings: slices.Sorted(slices.Values(response.Header["Warning"]))}
	if result.ContentType != "application/vnd.kubernetes.protobuf" {
		must(t, yaml.Unmarshal(text, &result.Body))
		result.Body = normalize(result.Body)
	}
	return result
}

func (s *testServer) do(t *testing.T, c call) (*http.Response, []byte) {
	t.Helper()
	response := s.open(t, c)
	text, err := io.ReadAll(response.Body)
	must(t, err)
	must(t, response.Body.Close())
	return response, text
}

var ages = regexp.MustCompile(`^\d+[sm](\d+s)?$`)

// normalize blanks what must differ between two servers, and orders what has no order.
func normalize(value any) any {
	switch value := value.(type) {
	case map[string]any:
		if value["kind"] == "Status" {
			value["message"] = sortedWords(fmt.Sprint(value["message"]), value["details"])
		}
		if value["continue"] == "" {
			delete(value, "continue")
		}
		for key, member := range value {
			if slices.Contains([]string{"uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "time"}, key) {
				member = "set"
			}
			value[key] = normalize(member)
			if list, ok := value[key].([]any); ok && (key == "causes" || key == "managedFields") {
				slices.SortFunc(list, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
			}
		}
	case []any:
		for i := range value {
			value[i] = normalize(value[i])
		}
	case string:
		if ages.MatchString(value) {
			return "age"
		}
		// A refused patch quotes the whole object, times and all.
		if _, reason, quoted := strings.Cut(value, `}\n": `); quoted {
			return sortedWords(reason, nil)
		}
		if _, reason, quoted := strings.Cut(value, `}": `); quoted {
			return sortedWords(reason, nil)
		}
	}
	return value
}

// sortedWords makes a message independent of the order of its parts. Where
// the causes are listed beside it, they are compared instead.
func sortedWords(message string, details any) string {
	// Which of several faults a refused apply names depends on map order.
	if mapOr(details, nil)["causes"] != nil || strings.HasPrefix(message, "failed to create typed patch object") {
		return ""
	}
	return strings.Join(slices.Sorted(slices.Values(strings.FieldsFunc(message, func(r rune) bool { return strings.ContainsRune(" ,[]\n", r) }))), " ")
}

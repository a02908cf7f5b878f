package scheduler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
	clusterv1beta2 "open-cluster-management.io/api/cluster/v1beta2"
)

const unreachable = "cluster.open-cluster-management.io/unreachable"

func labelled(pairs string) string { return "metadata: {labels: {" + pairs + "}}" }

// tainted adds the taint a minute before noon.
func tainted(key, effect string) string {
	return fmt.Sprintf(`spec: {taints: [{key: %s, effect: %s, timeAdded: "2030-01-01T11:59:00Z"}]}`, key, effect)
}

func withMemory(amount string) string {
	return fmt.Sprintf("status: {allocatable: {memory: %s}, capacity: {memory: 1Ti}}", amount)
}

func withCEL(expressions ...string) string {
	return "predicates: [{requiredClusterSelector: {celSelector: {celExpressions: ['" + strings.Join(expressions, "', '") + "']}}}]\n"
}

func spreadOver(key, action string, maxSkew int) string {
	return fmt.Sprintf("spreadPolicy: {spreadConstraints: [{topologyKey: %s, topologyKeyType: Label, maxSkew: %d, whenUnsatisfiable: %s}]}\n", key, maxSkew, action)
}

func TestSelection(t *testing.T) {
	zones := fleet{"a1": labelled("zone: a"), "a2": labelled("zone: a"), "a3": labelled("zone: a"), "a4": labelled("zone: a"), "b1": labelled("zone: b"), "x": ""}
	const byMemory = "prioritizerPolicy: {mode: Exact, configurations: [{scoreCoordinate: {builtIn: ResourceAllocatableMemory}, weight: 1}]}\n"
	const byLoad = "prioritizerPolicy: {mode: Exact, configurations: [{scoreCoordinate: {type: AddOn, addOn: {resourceName: load, scoreName: cpu}}, weight: 2}]}\n"
	tests := []struct {
		name, spec  string
		fleet       fleet
		current     string
		others      Usage
		grace       time.Duration
		specChanged bool

		want    string
		why     map[string]string
		scores  map[string]int64
		expires time.Duration
	}{
		{name: "terminating and vanished clusters leave", fleet: fleet{"a": "", "b": `metadata: {deletionTimestamp: "2030-01-01T11:00:00Z"}`},
			current: "a b c", want: "a", why: map[string]string{"b": "being deleted", "c": "gone"}},
		{name: "predicates are ORed and their selectors ANDed",
			spec: `predicates:
- requiredClusterSelector: {labelSelector: {matchLabels: {env: prod}}, claimSelector: {matchExpressions: [{key: cloud, operator: In, values: [aws]}]}}
- requiredClusterSelector: {labelSelector: {matchLabels: {env: lab}}}`,
			fleet: fleet{"a": labelled("env: prod") + "\nstatus: {clusterClaims: [{name: cloud, value: aws}]}", "b": labelled("env: prod"), "c": labelled("env: lab")},
			want:  "a c", why: map[string]string{"b": `predicate 1: needs claim cloud in (aws), has none; predicate 2: needs label env=lab, has "prod"`, "c": "matches predicate 2"}},
		{name: "CEL reads scores and JSON",
			spec: withCEL(`managedCluster.scores("load").exists(s, s.value > 5)`, `managedCluster.metadata.annotations.info.parseJSON().gpus == 2`),
			fleet: fleet{
				"a": `{metadata: {annotations: {info: '{"gpus": 2}'}}, load: {scores: [{name: cpu, value: 9}]}}`,
				"b": `{metadata: {annotations: {info: '{"gpus": 2}'}}, load: {scores: [{name: cpu, value: 1}]}}`,
				"c": `{metadata: {annotations: {info: '{'}}, load: {scores: [{name: cpu, value: 9}]}}`},
			want: "a", why: map[string]string{"b": "is false", "c": "parseJSON"}},
		{name: "a CEL error leaves a cluster in or out as it was", spec: withCEL(`managedCluster.scores("load").size() > 0`),
			fleet: fleet{"in": "", "out": "", "tainted": tainted("gpu", "NoSelect")}, current: "in tainted",
			want: "in", why: map[string]string{"in": `no AddOnPlacementScore "load"`, "out": `no AddOnPlacementScore "load"`, "tainted": "not tolerated"}},
		{name: "a false expression outweighs a failing one", spec: withCEL(`managedCluster.typo`, `false`), fleet: fleet{"a": ""}, current: "a"},
		{name: "a result that is no bool is an error", spec: withCEL(`managedCluster.metadata.name`), fleet: fleet{"a": ""}, current: "a",
			want: "a", why: map[string]string{"a": "must give a bool"}},
		{name: "NoSelectIfNew spares selected clusters", fleet: fleet{"a": tainted("x", "NoSelectIfNew"), "b": tainted("x", "NoSelectIfNew")}, current: "b", want: "b"},
		{name: "a toleration lasts from the taint's time", spec: "tolerations: [{key: x, operator: Exists, tolerationSeconds: 90}, {key: z, operator: Exists, tolerationSeconds: 60}]",
			fleet: fleet{"a": tainted("x", "NoSelect"), "b": tainted("z", "NoSelect")}, current: "a b",
			want: "a", expires: 30 * time.Second, why: map[string]string{"a": "until 2030-01-01T12:00:30Z", "b": "ended at 2030-01-01T12:00:00Z"}},
		{name: "a huge toleration does not overflow", spec: "tolerations: [{operator: Exists, tolerationSeconds: 9000000000000000000}]",
			fleet: fleet{"a": tainted("x", "NoSelect")}, want: "a", expires: maxTolerationSeconds*time.Second - time.Minute},
		{name: "the offline grace keeps but never adds", grace: 5 * time.Minute, current: "a c",
			fleet: fleet{"a": tainted(unreachable, "NoSelect"), "b": tainted(unreachable, "NoSelect"), "c": tainted("x", "NoSelect")}, want: "a", expires: 4 * time.Minute},
		{name: "PreferNoSelect goes last", spec: "numberOfClusters: 1", fleet: fleet{"a": tainted("x", "PreferNoSelect"), "b": ""}, current: "a",
			want: "b", why: map[string]string{"a": "puts it last"}},
		{name: "PreferNoSelect is taken when needed", spec: "numberOfClusters: 2", fleet: fleet{"a": tainted("x", "PreferNoSelect"), "b": ""}, want: "a b"},
		{name: "a tolerated PreferNoSelect costs nothing", spec: "{numberOfClusters: 1, tolerations: [{key: x, operator: Exists}]}",
			fleet: fleet{"a": tainted("x", "PreferNoSelect"), "b": ""}, want: "a"},
		{name: "Balance prefers idle clusters", spec: "numberOfClusters: 1", fleet: fleet{"a": "", "b": "", "c": ""}, others: Usage{"a": 3, "b": 1, "elsewhere": 4},
			want: "c", scores: map[string]int64{"a": -50, "b": 50, "c": 200}},
		{name: "by default nothing moves back to an idle cluster", spec: "numberOfClusters: 1", fleet: fleet{"a": "", "b": ""}, current: "b", others: Usage{"b": 1},
			want: "b", why: map[string]string{"a": "keep their places"}},
		{name: "Balance moves a cluster when asked for",
			spec:  "{numberOfClusters: 1, prioritizerPolicy: {configurations: [{scoreCoordinate: {builtIn: Balance}, weight: 1}]}}",
			fleet: fleet{"a": "", "b": ""}, current: "b", others: Usage{"b": 1}, want: "a"},
		{name: "weight 0 turns a default off",
			spec:  "{numberOfClusters: 1, prioritizerPolicy: {configurations: [{scoreCoordinate: {builtIn: Steady}, weight: 0}]}}",
			fleet: fleet{"a": "", "b": ""}, current: "b", want: "a"},
		{name: "allocatable memory is scaled between the extremes", spec: byMemory + "numberOfClusters: 1",
			fleet: fleet{"a": withMemory("1Gi"), "b": withMemory("2Gi"), "c": withMemory("5Gi"), "d": "", "e": withMemory(`"1e400"`)},
			want:  "c", scores: map[string]int64{"a": -100, "b": -50, "c": 100, "d": 0, "e": 0}},
		{name: "add-on scores count until they expire", spec: byLoad + "numberOfClusters: 1",
			fleet: fleet{"a": `load: {validUntil: "2030-01-01T11:00:00Z", scores: [{name: cpu, value: 90}]}`, "b": `load: {validUntil: "2030-01-01T13:00:00Z", scores: [{name: cpu, value: 10}]}`, "c": ""},
			want:  "b", scores: map[string]int64{"a": 0, "b": 20, "c": 0}, expires: time.Hour},
		{name: "ScheduleAnyway spreads and then goes on", spec: spreadOver("zone", "ScheduleAnyway", 1) + "numberOfClusters: 4", fleet: zones, want: "a1 a2 a3 b1"},
		{name: "DoNotSchedule stops at the skew", spec: spreadOver("zone", "DoNotSchedule", 1) + "numberOfClusters: 5", fleet: zones,
			want: "a1 a2 b1", why: map[string]string{"a3": `zone="a" would exceed maxSkew 1`, "x": "has no label zone"}},
		{name: "scores decide within maxSkew", spec: spreadOver("zone", "DoNotSchedule", 2) + "numberOfClusters: 2", fleet: zones, want: "a1 a2"},
		{name: "the Spread prioritizer evens out within maxSkew", fleet: zones, want: "a1 b1",
			spec: spreadOver("zone", "DoNotSchedule", 2) + "numberOfClusters: 2\nprioritizerPolicy: {configurations: [{scoreCoordinate: {builtIn: Spread}, weight: 1}]}"},
		{name: "a returning zone moves nothing", spec: spreadOver("zone", "DoNotSchedule", 1) + "numberOfClusters: 2", fleet: zones, current: "a2 a3", want: "a2 a3"},
		{name: "a new spec spreads again", spec: spreadOver("zone", "DoNotSchedule", 1) + "numberOfClusters: 2", fleet: zones, current: "a2 a3", specChanged: true, want: "a2 b1"},
		{name: "skew removes nothing without a number", spec: spreadOver("zone", "DoNotSchedule", 1), fleet: zones, current: "a1 a2 a3", specChanged: true, want: "a1 a2 a3 b1"},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			result := run(t, rulesOf(t, test.spec), Input{Scope: scopeOf(t, "{}"), Clusters: test.fleet.build(t), Current: strings.Fields(test.current),
				SpecChanged: test.specChanged, OfflineGrace: test.grace, Now: noon, Explain: true}, test.others)
			if got := strings.Join(result.Selected, " "); got != test.want {
				t.Errorf("selected %q, want %q", got, test.want)
			}
			all := verdicts(result)
			for name, want := range test.why {
				if !strings.Contains(all[name].Detail, want) {
					t.Errorf("%s: detail %q lacks %q", name, all[name].Detail, want)
				}
			}
			for name, want := range test.scores {
				if all[name].Score != want {
					t.Errorf("%s: score %d, want %d", name, all[name].Score, want)
				}
			}
			if want := noon.Add(test.expires); (test.expires == 0) != result.Expires.IsZero() || (test.expires != 0 && !result.Expires.Equal(want)) {
				t.Errorf("expires at %s, want after %s", result.Expires, test.expires)
			}
		})
	}
}

func TestGroups(t *testing.T) {
	rules := rulesOf(t, `decisionStrategy: {groupStrategy: {clustersPerDecisionGroup: 30%, decisionGroups: [
  {groupName: empty, groupClusterSelector: {labelSelector: {matchLabels: {ring: none}}}},
  {groupName: canary, groupClusterSelector: {labelSelector: {matchLabels: {ring: early}}}},
  {groupName: again, groupClusterSelector: {labelSelector: {matchLabels: {ring: early}}}}]}}`)
	early := labelled("ring: early")
	clusters := fleet{"a": "", "b": early, "c": "", "d": early, "e": early}.build(t)
	for want, clusters := range map[string][]*Cluster{"canary[b d] canary[e] [a c]": clusters, "[]": nil} {
		var got []string
		for _, group := range run(t, rules, Input{Scope: scopeOf(t, "{}"), Clusters: clusters}, nil).Groups {
			var names []string
			for _, verdict := range group.Clusters {
				names = append(names, verdict.Cluster)
			}
			got = append(got, fmt.Sprintf("%s%v", group.Name, names))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestScope(t *testing.T) {
	sets := *parse[[]clusterv1beta2.ManagedClusterSet](t, `
- metadata: {name: blue}
- metadata: {name: green}
- metadata: {name: broken}
  spec: {clusterSelector: {selectorType: LabelSelector, labelSelector: {matchExpressions: [{key: a, operator: Near}]}}}`)
	const setLabel = "cluster.open-cluster-management.io/clusterset: "
	clusters := fleet{"b": labelled(setLabel + "blue"), "g": labelled(setLabel + "green"), "x": ""}.build(t)
	for _, test := range []struct {
		wanted, bound, selected string
		hasBindings             bool
	}{
		{"", "blue green", "b g", true},
		{"green missing", "blue green broken", "g", true},
		{"green", "blue", "", true},
		{"", "missing", "", false},
	} {
		scope, err := NewScope(strings.Fields(test.wanted), strings.Fields(test.bound), sets)
		if err != nil {
			t.Fatal(err)
		}
		result := run(t, rulesOf(t, ""), Input{Scope: scope, Clusters: clusters}, nil)
		if got := strings.Join(result.Selected, " "); got != test.selected || scope.HasBindings() != test.hasBindings {
			t.Errorf("%+v: selected %q, bindings %t", test, got, scope.HasBindings())
		}
	}
	_, err := NewScope(nil, []string{"broken"}, sets)
	if fault, ok := errors.AsType[*SetError](err); !ok || !strings.Contains(fault.Error(), "broken") {
		t.Errorf("a broken set gave %v", err)
	}
}

func TestMisconfigurationNamesTheField(t *testing.T) {
	for spec, want := range map[string]string{
		"numberOfClusters: -1":            "spec.numberOfClusters",
		"scoreRateLimit: 99999999999999h": "spec.scoreRateLimit",
		withCEL("true", "managedCluser"):  "celExpressions[1]: Invalid value: \"managedCluser\": line 1, column 1: undeclared reference",
		withCEL(`"text"`):                 "must give a bool",
		"predicates: [{requiredClusterSelector: {labelSelector: {matchExpressions: [{key: a, operator: In}]}}}]":     "predicates[0].requiredClusterSelector.labelSelector",
		"predicates: [{requiredClusterSelector: {claimSelector: {matchExpressions: [{key: a, operator: Equals}]}}}]": "claimSelector",
		"tolerations: [{operator: Equal}]":                                                       "tolerations[0].key",
		"tolerations: [{key: a, operator: Exists, value: b}]":                                    "tolerations[0].value",
		"tolerations: [{key: a, operator: Exist}]":                                               "tolerations[0].operator",
		"prioritizerPolicy: {mode: exact}":                                                       "prioritizerPolicy.mode",
		"prioritizerPolicy: {configurations: [{weight: 1}]}":                                     "scoreCoordinate: Required",
		"prioritizerPolicy: {configurations: [{weight: 1, scoreCoordinate: {builtIn: Stedy}}]}":  `supported values: "Balance", "Steady"`,
		"prioritizerPolicy: {configurations: [{weight: 1, scoreCoordinate: {builtIn: Spread}}]}": "needs spec.spreadPolicy",
		"prioritizerPolicy: {configurations: [{weight: 1, scoreCoordinate: {type: AddOn}}]}":     "scoreCoordinate.addOn",
		`decisionStrategy: {groupStrategy: {clustersPerDecisionGroup: "5"}}`:                     "without quotes",
	} {
		if _, err := Compile(parse[clusterv1beta1.PlacementSpec](t, spec)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", spec, err, want)
		}
	}
}

func TestCostlyCELIsStopped(t *testing.T) {
	const ten = "[0,1,2,3,4,5,6,7,8,9]"
	rules := rulesOf(t, withCEL(strings.Repeat(ten+".all(x, ", 8)+"true"+strings.Repeat(")", 8)))
	in := Input{Scope: scopeOf(t, "{}"), Clusters: fleet{"a": ""}.build(t), Memo: &Memo{}}

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := rules.Filter(ended, in); !errors.Is(err, context.Canceled) {
		t.Errorf("an interrupted pass gave %v", err)
	}
	if failures := run(t, rules, in, nil).Failures; len(failures) != 1 || !strings.Contains(failures[0].Err.Error(), "cost limit") {
		t.Errorf("got failures %v", failures)
	}
}

func TestEligibleIfOnline(t *testing.T) {
	rules := rulesOf(t, "numberOfClusters: 1\n"+withCEL(`managedCluster.metadata.labels.env == "prod"`))
	prod := labelled("env: prod") + "\n"
	var got []string
	for _, c := range (fleet{
		"back": prod, "offline": prod + tainted(unreachable, "NoSelect"), "cordoned": prod + tainted("x", "NoSelectIfNew"), "failing": "",
		"drained": prod + tainted("x", "NoSelect"), "relabelled": labelled("env: dev") + "\n" + tainted(unreachable, "NoSelect"),
	}).build(t) {
		if rules.EligibleIfOnline(t.Context(), scopeOf(t, "{}"), c, noon) {
			got = append(got, c.Name)
		}
	}
	if diff := cmp.Diff([]string{"back", "cordoned", "failing", "offline"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyFieldsInUseAffectAPlacement(t *testing.T) {
	placements := map[string]string{
		"all":        "",
		"prod":       "predicates: [{requiredClusterSelector: {labelSelector: {matchLabels: {env: prod}}}}]",
		"dev":        "predicates: [{requiredClusterSelector: {labelSelector: {matchLabels: {env: dev}}}}]",
		"memory":     "prioritizerPolicy: {configurations: [{scoreCoordinate: {builtIn: ResourceAllocatableMemory}, weight: 1}]}",
		"version":    withCEL(`managedCluster.status.version.kubernetes != ""`),
		"load":       withCEL(`managedCluster.scores("load").size() > 0`),
		"otherScore": withCEL(`managedCluster.scores("other").size() > 0`),
	}
	const prod = "metadata: {labels: {env: prod}}\n"
	for after, want := range map[string]string{
		`metadata: {labels: {env: prod}, resourceVersion: "2", annotations: {a: b}}`:       "",
		prod + `status: {conditions: [{type: Available, status: "True"}]}`:                 "",
		prod + "status: {clusterClaims: [{name: a, value: b}], allocatable: {cpu: \"1\"}}": "",
		labelled("env: prod, team: x"):                                                     "",
		labelled("env: lab"):                                                               "prod",
		labelled("env: dev"):                                                               "dev prod",
		prod + withMemory("1Gi"):                                                           "memory",
		prod + "status: {version: {kubernetes: v1.30.0}}":                                  "version",
		prod + "load: {scores: [{name: cpu, value: 1}]}":                                   "load",
		prod + tainted(unreachable, "NoSelect"):                                            "all load memory otherScore prod version",
	} {
		change := NewChange(fleet{"a": prod}.build(t)[0], fleet{"a": after}.build(t)[0])
		var got []string
		for name, spec := range placements {
			if rulesOf(t, spec).Affects(change, Outlook{Scope: scopeOf(t, "{}"), SelectsSome: true}) {
				got = append(got, name)
			}
		}
		slices.Sort(got)
		if strings.Join(got, " ") != want {
			t.Errorf("%s: affects %v, want %q", after, got, want)
		}
	}
}

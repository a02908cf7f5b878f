package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	workv1 "open-cluster-management.io/api/work/v1"
	workv1alpha1 "open-cluster-management.io/api/work/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/multicluster-controlplane/controlplane/pkg/deploy"
	"github.com/multicluster-controlplane/controlplane/pkg/workset"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// rolloutQuiet is how long a test watches for what must not happen. It is
// longer than the hub waits before a removal.
const rolloutQuiet = 3 * time.Second

// rolloutFleet has one set, "app", and clusters whose agents the test plays.
// The set holds a ConfigMap whose "version" tells its revisions apart.
type rolloutFleet struct{ *placementFleet }

func newRolloutFleet(t testing.TB, hub *harness.Hub, clusters string) *rolloutFleet {
	f := &rolloutFleet{newPlacementFleet(t, hub)}
	f.join(map[string]string{"env": "prod"}, strings.Fields(clusters)...)
	return f
}

func (f *rolloutFleet) join(labels map[string]string, names ...string) {
	for _, name := range names {
		f.Create(f.tb, &corev1.Namespace{Name: f.cluster(name).Name})
	}
	f.add(labels, names...)
}

func rolloutManifest(version string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"app","namespace":"default"},"data":{"version":%q}}`, version)
}

func (f *rolloutFleet) command(args ...string) harness.Command {
	return f.CLICommand(f.tb, append(args, "-n", f.namespace)...)
}

func (f *rolloutFleet) run(args ...string) harness.Result { return f.command(args...).Run(f.tb) }

func (f *rolloutFleet) deployText(manifests string, flags ...string) harness.Result {
	if !slices.Contains(flags, "-l") {
		flags = append(flags, "--all")
	}
	return f.command(append([]string{"deploy", "app", "-f", "-"}, flags...)...).WithStdin(manifests).Run(f.tb)
}

func (f *rolloutFleet) deploy(version string, flags ...string) {
	f.tb.Helper()
	f.deployText(rolloutManifest(version), flags...).OK(f.tb)
}

func (f *rolloutFleet) app() *workset.Set {
	return &workset.Set{Namespace: f.namespace, Name: "app"}
}

// write creates or changes the set as a user of the API would, with refs in YAML.
func (f *rolloutFleet) write(version, refs string) {
	f.tb.Helper()
	var spec workv1alpha1.ManifestWorkReplicaSetSpec
	text := fmt.Sprintf("{placementRefs: [%s], manifestWorkTemplate: {workload: {manifests: [%s]}}}", refs, rolloutManifest(version))
	harness.Must(f.tb, yaml.UnmarshalStrict([]byte(text), &spec))
	set := f.app()
	if f.Get(f.tb, set) == nil {
		f.Update(f.tb, set, func() { set.Spec = spec })
		return
	}
	set.Spec = spec
	f.Create(f.tb, set)
}

// works returns the set's works, in the order of their clusters.
func (f *rolloutFleet) works() []workv1.ManifestWork {
	var works workv1.ManifestWorkList
	harness.Must(f.tb, f.Client.List(f.tb.Context(), &works,
		client.MatchingLabels{workv1alpha1.ManifestWorkReplicaSetControllerNameLabelKey: f.namespace + ".app"}))
	slices.SortStableFunc(works.Items, func(a, b workv1.ManifestWork) int { return cmp.Compare(a.Namespace, b.Namespace) })
	return works.Items
}

// has checks the version on each cluster, which want gives as in "a=v2 b=v1".
func (f *rolloutFleet) has(want string) error {
	var got []string
	for _, work := range f.works() {
		var manifest struct{ Data map[string]string }
		harness.Must(f.tb, json.Unmarshal(work.Spec.Workload.Manifests[0].Raw, &manifest))
		if work.DeletionTimestamp == nil {
			got = append(got, f.short(work.Namespace+"="+manifest.Data["version"]))
		}
	}
	if text := strings.Join(got, " "); text != want {
		return fmt.Errorf("the works are %q", text)
	}
	return nil
}

func (f *rolloutFleet) waitHas(want string) {
	f.tb.Helper()
	harness.Eventually(f.tb, "the works "+want, func() error { return f.has(want) })
}

// stays requires that the works become want, and then that none is written.
func (f *rolloutFleet) stays(want string) {
	f.tb.Helper()
	f.waitHas(want)
	harness.Consistently(f.tb, rolloutQuiet, "the works "+want, f.unchanged())
}

// unchanged returns a check that fails once a work is added, changed or replaced.
func (f *rolloutFleet) unchanged() func() error {
	identities := func() (text string) {
		for _, work := range f.works() {
			text += fmt.Sprintln(work.Namespace, work.UID, work.Generation, work.DeletionTimestamp)
		}
		return text
	}
	before := identities()
	return func() error {
		if after := identities(); after != before {
			return fmt.Errorf("the works went from\n%sto\n%s", before, after)
		}
		return nil
	}
}

func (f *rolloutFleet) work(cluster string) *workv1.ManifestWork {
	return &workv1.ManifestWork{Namespace: f.cluster(cluster).Name, Name: f.namespace + ".app"}
}

// What an agent reports. A stock agent knows nothing of Progressing.
var (
	rolloutReady      = map[string]metav1.ConditionStatus{"Applied": "True", "Available": "True", "Progressing": "False", "Degraded": "False"}
	rolloutFailing    = map[string]metav1.ConditionStatus{"Applied": "True", "Available": "True", "Progressing": "True", "Degraded": "True"}
	rolloutStockReady = map[string]metav1.ConditionStatus{"Applied": "True", "Available": "True"}
	rolloutStockFails = map[string]metav1.ConditionStatus{"Applied": "False"}
)

func (f *rolloutFleet) report(conditions map[string]metav1.ConditionStatus, clusters ...string) {
	f.tb.Helper()
	for _, cluster := range clusters {
		work := f.work(cluster)
		f.UpdateStatus(f.tb, work, func() { setRolloutConditions(work, conditions, "reported by "+cluster) })
	}
}

func setRolloutConditions(work *workv1.ManifestWork, conditions map[string]metav1.ConditionStatus, message string) {
	for conditionType, status := range conditions {
		meta.SetStatusCondition(&work.Status.Conditions,
			metav1.Condition{Type: conditionType, Status: status, Reason: "Test", Message: message, ObservedGeneration: work.Generation})
	}
}

// waitSet waits for a condition of the set with a reason and phrases; with no
// reason, for its absence.
func (f *rolloutFleet) waitSet(conditionType, reason string, phrases ...string) *workset.Set {
	f.tb.Helper()
	set := f.app()
	f.WaitFor(f.tb, set, func() error {
		c := cmp.Or(meta.FindStatusCondition(set.Status.Conditions, conditionType), &metav1.Condition{})
		if c.Reason != reason || !workset.StatusIsCurrent(set) {
			return fmt.Errorf("want %s with reason %q, have %+v", conditionType, reason, set.Status.Conditions)
		}
		return harness.Contains(f.short(c.Message), phrases...)
	})
	return set
}

func (f *rolloutFleet) waitComplete() *workset.Set {
	f.tb.Helper()
	return f.waitSet(workv1alpha1.ManifestWorkReplicaSetConditionPlacementRolledOut, workv1alpha1.ReasonComplete)
}

// states returns what `rollout status` says, as in "Failed: a=Failed b=Pending".
func (f *rolloutFleet) states() (string, deploy.Status) {
	f.tb.Helper()
	result := f.run("rollout", "status", "app", "-o", "json")
	var status deploy.Status
	if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil || (status.Err() == nil) != (result.ExitCode == 0) {
		f.tb.Fatalf("%v: %s", err, result)
	}
	text := string(status.Phase) + ":"
	for _, cluster := range status.Clusters {
		text += " " + f.short(cluster.Name) + "=" + cluster.State
	}
	return text, status
}

func (f *rolloutFleet) waitStates(want string) (status deploy.Status) {
	f.tb.Helper()
	harness.Eventually(f.tb, "the status "+want, func() error {
		var got string
		if got, status = f.states(); got != want {
			return fmt.Errorf("it is %s (%+v)", got, status)
		}
		return nil
	})
	return status
}

// rolloutEverywhere spells a version on several clusters for has.
func rolloutEverywhere(clusters, version string) string {
	return strings.ReplaceAll(clusters, " ", "="+version+" ") + "=" + version
}

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/multicluster-controlplane/controlplane/pkg/workset"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func rolloutSetYAML(metadata, strategy, template string) string {
	return fmt.Sprintf(`apiVersion: work.open-cluster-management.io/v1alpha1
kind: ManifestWorkReplicaSet
metadata: {%s}
spec: {placementRefs: [{name: p, rolloutStrategy: {%s}}], manifestWorkTemplate: {%s}}
`, metadata, strategy, template)
}

func rolloutWorkload(manifests ...string) string {
	return "workload: {manifests: [" + strings.Join(manifests, ",") + "]}"
}

func TestRolloutTemplateIsCheckedAtAdmission(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a")
	f.place("p", "{}")
	apply := func(set string, flags ...string) harness.Result {
		return f.KubectlCommand(t, append([]string{"apply", "--server-side", "-n", f.namespace, "-f", "-"}, flags...)...).WithStdin(set).Run(t)
	}
	const templated = "name: app, annotations: {" + workset.Templated + `: "true"}`
	good := rolloutWorkload(rolloutManifest("v1"))

	t.Log("placeholders work in metadata too")
	perCluster := rolloutWorkload(`{apiVersion: v1, kind: ConfigMap, data: {version: v1},
		metadata: {name: "x-${cluster.labels.example.com/zone:-none}", namespace: "${cluster.name}", labels: {env: "${cluster.labels.env}"}}}`)
	for range 2 {
		apply(rolloutSetYAML(templated, "", perCluster)).OK(t)
	}
	f.waitHas("a=v1")
	harness.Must(t, harness.Contains(f.short(string(f.works()[0].Spec.Workload.Manifests[0].Raw)), `"name":"x-none"`, `"namespace":"a"`, `"env":"prod"`))
	unchanged := f.unchanged()

	for want, set := range map[string]string{
		"not be empty":     rolloutSetYAML("name: app", "", rolloutWorkload()),
		"name":             rolloutSetYAML("name: app", "", rolloutWorkload("{apiVersion: v1, kind: ConfigMap}")),
		"512000":           rolloutSetYAML("name: app", "", rolloutWorkload(rolloutManifest(strings.Repeat("x", 600_000)))),
		"shorter name":     rolloutSetYAML("name: "+strings.Repeat("x", 63), "", good),
		"progressDeadline": rolloutSetYAML("name: app", `type: Progressive, progressive: {progressDeadline: "5|"}`, good),
		".data.version":    rolloutSetYAML(templated, "", rolloutWorkload(rolloutManifest("${cluster.nmae}"))),
		`"true" or`:        rolloutSetYAML("name: app, annotations: {"+workset.Paused+`: "yes"}`, "", good),
	} {
		apply(set).Fails(t, want)
	}

	t.Log("the author needs the right to use an executor")
	f.Kubectl(t, "-n", f.namespace, "create", "role", "author", "--verb=get,create,patch", "--resource=manifestworkreplicasets")
	f.Kubectl(t, "-n", f.namespace, "create", "rolebinding", "author", "--role=author", "--user=author")
	harness.Eventually(t, "the role to apply", func() error {
		return apply(rolloutSetYAML("name: other", "", good), "--as=author", "--dry-run=server").Err()
	})
	const executor = ", executor: {subject: {type: ServiceAccount, serviceAccount: {namespace: kube-system, name: admin}}}"
	apply(rolloutSetYAML("name: other", "", good+executor), "--as=author").Fails(t, "execute-as")
	harness.Must(t, unchanged())
}

func TestRolloutOutlivesADeleteThatAsksToKeepIt(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a")
	f.deploy("v1")
	f.waitHas("a=v1")
	work := f.work("a")
	for cure, object := range map[string][]string{
		"spec.manifestWorkTemplate.deleteOption": {"manifestworkreplicaset", "app", "-n", f.namespace},
		"spec.deleteOption":                      {"manifestwork", work.Name, "-n", work.Namespace},
		"--keep-workloads":                       {"managedcluster", work.Namespace},
	} {
		f.KubectlCommand(t, append([]string{"delete", "--cascade=orphan"}, object...)...).Run(t).Fails(t, "would not keep the workloads", cure)
	}
	f.stays("a=v1")
}

func TestRolloutRefusesBadInputAndAppliesNothing(t *testing.T) {
	t.Parallel()
	f := newRolloutFleet(t, harness.SharedHub(t), "a")
	f.deploy("v1")
	f.waitHas("a=v1")
	unchanged := f.unchanged()
	v2 := rolloutManifest("v2") + "\n---\n"

	f.deployText("").Fails(t, "standard input is empty")
	f.deployText(v2+"kind: [").Fails(t, "standard input, document 2")
	f.deployText(v2+"{apiVersion: v1, kind: Secret, metadata: {name: s, lables: {a: b}}}", "-l", "env=other").Fails(t, "standard input, document 2", "lables")
	f.deployText(v2+"{apiVersion: v1, kind: Secret, metadata: {name: s, labels: {version: 1.5}}}").Fails(t, "standard input, document 2")
	f.deployText(rolloutManifest(strings.Repeat("x", 600_000))).Fails(t, "take 600", "the limit is 512000", "split")
	f.deployText(v2, "--batch-size", "0").Fails(t, "--batch-size")
	f.deployText(v2, "-l", "").Fails(t, "-l SELECTOR or --all")
	f.deployText(rolloutManifest("${cluster.nmae}"), "--templated").Fails(t, "document 1", "malformed")
	harness.Must(t, harness.Contains(f.deployText(v2, "--dry-run").OK(t), "Clusters (1): "+f.cluster("a").Name, "-  version: v1", "+  version: v2"))
	f.waitSelects("app", "a")
	harness.Consistently(t, rolloutQuiet, "the work to stay", unchanged)

	f.place("handmade", "{}")
	f.command("deploy", "handmade", "-f", "-", "--all").WithStdin(v2).Run(t).Fails(t, "not made by deploy")
	f.run("rollout", "undo", "app").Fails(t, "no earlier revision")
	f.run("undeploy", "nothing").Fails(t, "not found")
	f.command("deploy", "nowhere", "-f", "-", "-l", "env=none", "--wait").WithStdin(v2).Run(t).Fails(t, "No cluster is selected", "explain")
}

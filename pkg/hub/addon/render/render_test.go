package render

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/yaml"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
)

const template = `
registration:
- type: KubeClient
- {type: CustomSigner, customSigner: {signerName: example.com/logs}}
agentSpec:
  manifestConfigs:
  - resourceIdentifier: {group: apps, resource: deployments, namespace: own, name: "*"}
    updateStrategy: {type: ServerSideApply}
  workload:
    manifests:
    - apiVersion: v1
      kind: Namespace
      metadata: {name: own, annotations: {addon.open-cluster-management.io/deletion-orphan: ""}}
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {namespace: own, name: web}
      spec:
        template:
          spec:
            nodeSelector: {disk: ssd}
            initContainers: [{name: init, image: quay.io/team/init:1}]
            containers:
            - {name: main, image: quay.io/team/web:1, args: ["{{VALUE}}"], env: [{name: CLUSTER_NAME, value: stale}]}
    - {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: own, name: idle}, spec: {replicas: 0}}
    - apiVersion: batch/v1
      kind: Job
      metadata: {namespace: own, name: bye, labels: {addon.open-cluster-management.io/addon-pre-delete: ""}}
`

func parse[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	if err := yaml.Unmarshal(text, &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func input(t *testing.T, template, config string) Input {
	return Input{
		AddOn:    identity.AddOn{Cluster: "edge", Name: "logs"},
		Template: new(parse[addonv1alpha1.AddOnTemplateSpec](t, []byte(template))),
		Config:   parse[addonv1alpha1.AddOnDeploymentConfigSpec](t, []byte(config)),
	}
}

func rendered(t *testing.T, in Input) (*Output, corev1.PodSpec) {
	t.Helper()
	out, err := Render(in)
	if err != nil {
		t.Fatal(err)
	}
	var deployment appsv1.Deployment
	if err := json.Unmarshal(out.Deploy.Workload.Manifests[1].Raw, &deployment); err != nil {
		t.Fatal(err)
	}
	return out, deployment.Spec.Template.Spec
}

func TestRenderAppliesTheWholeConfig(t *testing.T) {
	out, pod := rendered(t, input(t, template, `
agentInstallNamespace: moved
customizedVariables: [{name: VALUE, value: x}, {name: CLUSTER_NAME, value: forged}]
nodePlacement: {tolerations: [{operator: Exists}]}
registries: [{mirror: first.example}, {source: quay.io/team, mirror: mirror.example/all/}, {source: docker.io, mirror: unused.example}]
proxyConfig: {httpsProxy: "https://proxy", caBundle: Y2E=}
resourceRequirements:
- {containerID: "*:*:*", resources: {limits: {cpu: "1"}}}
- {containerID: "deployments:w.b:main", resources: {limits: {cpu: "2"}}}
- {containerID: "deployments:we:main", resources: {limits: {cpu: "3"}}}`))

	want := parse[corev1.PodSpec](t, []byte(`
nodeSelector: {disk: ssd}
tolerations: [{operator: Exists}]
initContainers: [{name: init, image: mirror.example/all/init:1}]
volumes:
- {name: hub-kubeconfig, secret: {secretName: logs-hub-kubeconfig}}
- {name: cert-example-com-logs, secret: {secretName: logs-example.com-logs-client-cert}}
- {name: proxy-ca-bundle, configMap: {name: logs-proxy-ca}}
containers:
- name: main
  image: mirror.example/all/web:1
  args: [x]
  resources: {limits: {cpu: "2"}}
  env:
  - {name: CLUSTER_NAME, value: edge}
  - {name: HUB_KUBECONFIG, value: /managed/hub-kubeconfig/kubeconfig}
  - {name: INSTALL_NAMESPACE, value: moved}
  - {name: HTTPS_PROXY, value: "https://proxy"}
  - {name: https_proxy, value: "https://proxy"}
  - {name: CA_BUNDLE_FILE_PATH, value: /managed/proxy-ca/ca-bundle.crt}
  volumeMounts:
  - {name: hub-kubeconfig, mountPath: /managed/hub-kubeconfig}
  - {name: cert-example-com-logs, mountPath: /managed/example.com-logs}
  - {name: proxy-ca-bundle, mountPath: /managed/proxy-ca}`))
	if diff := cmp.Diff(want, pod); diff != "" {
		t.Error(diff)
	}
	web := workv1.ResourceIdentifier{Group: "apps", Resource: "deployments", Namespace: "moved", Name: "web"}
	if diff := cmp.Diff([]workv1.ResourceIdentifier{web}, out.Probes); diff != "" {
		t.Error(diff)
	}
	if rule := out.Deploy.ManifestConfigs[1]; rule.ResourceIdentifier != web || rule.UpdateStrategy == nil || len(rule.FeedbackRules) != 1 {
		t.Errorf("the Deployment's rule is %+v", rule)
	}
	if kept := out.Deploy.DeleteOption.SelectivelyOrphan.OrphaningRules; len(kept) != 1 || kept[0].Name != "moved" {
		t.Errorf("kept on deletion: %v", kept)
	}
	if out.Namespace != "moved" || len(out.Deploy.Workload.Manifests) != 4 || len(out.PreDelete.Workload.Manifests) != 1 {
		t.Errorf("namespace %s, %d manifests, hooks %v", out.Namespace, len(out.Deploy.Workload.Manifests), out.PreDelete)
	}
}

func TestRenderFallsBackOnTemplateAndCluster(t *testing.T) {
	in := input(t, template, "")
	in.Registries = `{"registries":[{"mirror":"local.example"}]}`
	if out, pod := rendered(t, in); out.Namespace != "own" || pod.Containers[0].Image != "local.example/web:1" || pod.Containers[0].Args[0] != "" {
		t.Errorf("namespace %s, container %+v", out.Namespace, pod.Containers[0])
	}
}

func TestRenderKeepsAnyValueAsText(t *testing.T) {
	in, filler := input(t, template, ""), randfill.NewWithSeed(1)
	for i := range 200 {
		var value string
		filler.Fill(&value)
		value += []string{`"`, `\`, `"],"command":["`, "{{CLUSTER_NAME}}", "{{", "\n"}[i%6]
		in.Config.CustomizedVariables = []addonv1alpha1.CustomizedVariable{{Name: "VALUE", Value: value}}
		if _, pod := rendered(t, in); len(pod.Containers[0].Args) != 1 || pod.Containers[0].Args[0] != value {
			t.Fatalf("%q became %q", value, pod.Containers[0].Args)
		}
	}
}

func TestRenderNamesMistakes(t *testing.T) {
	for want, in := range map[string]Input{
		"manifests[1]: the {{":   input(t, strings.Replace(template, "{{VALUE}}", "{{VALUE", 1), ""),
		"manifests[0]: it needs": input(t, strings.Replace(template, "name: own,", `name: "{{TYPO}}",`, 1), ""),
		"nothing to install":     input(t, "{}", ""),
		"containerID":            input(t, template, `resourceRequirements: [{containerID: "*:(:*"}]`),
	} {
		if _, err := Render(in); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, have %v", want, err)
		}
	}
}

func TestPackLosesAndMovesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var all []workv1.Manifest
	for i := range 12 {
		raw := fmt.Appendf(nil, `{"kind":"ConfigMap","metadata":{"name":"%d"},"data":%q}`, i, strings.Repeat("x", random.IntN(200<<10)))
		all = append(all, workv1.Manifest{Raw: raw})
	}
	var held map[int][]workv1.Manifest
	homes := map[*byte]int{}
	for range 15 {
		var wanted []workv1.Manifest
		for _, i := range random.Perm(len(all))[:1+random.IntN(len(all))] {
			wanted = append(wanted, all[i])
		}
		held = Pack(wanted, held)
		next := map[*byte]int{}
		for number, manifests := range held {
			size := 0
			for _, manifest := range manifests {
				size, next[&manifest.Raw[0]] = size+len(manifest.Raw), number
				if home, found := homes[&manifest.Raw[0]]; found && home != number {
					t.Fatalf("a manifest moved from work %d to %d", home, number)
				}
			}
			if size > workLimit {
				t.Fatalf("work %d holds %d bytes", number, size)
			}
		}
		if homes = next; len(homes) != len(wanted) {
			t.Fatalf("%d of %d manifests are packed", len(homes), len(wanted))
		}
	}
}

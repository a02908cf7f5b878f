package render

import (
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
)

const proxyCAKey = "ca-bundle.crt"

// object is a part of a manifest. Manifests stay untyped, so that fields of a
// newer Kubernetes survive.
type object = map[string]any

// podEditor gives the pods of Deployments and DaemonSets their credentials and settings.
type podEditor struct {
	Input
	env, volumes, mounts []object
	mirrors              []addonv1alpha1.ImageMirror
	resources            []resourceRule
}

type resourceRule struct {
	// parts match the resource, the workload's name and the container's.
	parts     []*regexp.Regexp
	resources corev1.ResourceRequirements
}

func newPodEditor(in Input, variables map[string]string) (*podEditor, error) {
	e := &podEditor{Input: in, mirrors: in.Config.Registries}
	for _, name := range []string{hubKubeconfig, clusterName, installNamespace} {
		e.setEnv(name, variables[name])
	}
	for _, registration := range in.Template.Registration {
		if registration.Type == addonv1alpha1.RegistrationTypeKubeClient {
			e.mount("hub-kubeconfig", "hub-kubeconfig", "secret", object{"secretName": in.AddOn.SecretName(certificatesv1.KubeAPIServerClientSignerName)})
		} else if signer := registration.CustomSigner; signer != nil {
			directory := strings.ReplaceAll(signer.SignerName, "/", "-")
			e.mount("cert-"+strings.ReplaceAll(directory, ".", "-"), directory, "secret", object{"secretName": in.AddOn.SecretName(signer.SignerName)})
		}
	}
	e.addProxy(in.Config.ProxyConfig)

	if len(e.mirrors) == 0 && in.Registries != "" {
		var annotation struct {
			Registries []addonv1alpha1.ImageMirror `json:"registries"`
		}
		if err := json.Unmarshal([]byte(in.Registries), &annotation); err != nil {
			return nil, fmt.Errorf("the cluster's annotation %s: %w", RegistriesAnnotation, err)
		}
		e.mirrors = annotation.Registries
	}
	for _, requirement := range in.Config.ResourceRequirements {
		rule := resourceRule{resources: requirement.Resources}
		for _, part := range strings.SplitN(requirement.ContainerID, ":", 3) {
			if part == "*" {
				part = ".*"
			}
			pattern, err := regexp.Compile("^(?:" + part + ")$")
			if err != nil {
				return nil, fmt.Errorf("containerID %q: %w", requirement.ContainerID, err)
			}
			rule.parts = append(rule.parts, pattern)
		}
		e.resources = append(e.resources, rule)
	}
	return e, nil
}

func (e *podEditor) setEnv(name, value string) {
	if value != "" {
		e.env = append(e.env, object{"name": name, "value": value})
	}
}

func (e *podEditor) mount(volume, directory, kind string, source object) {
	e.volumes = append(e.volumes, object{"name": volume, kind: source})
	e.mounts = append(e.mounts, object{"name": volume, "mountPath": "/managed/" + directory})
}

func (e *podEditor) addProxy(proxy addonv1alpha1.ProxyConfig) {
	for _, setting := range [][2]string{{"HTTP_PROXY", proxy.HTTPProxy}, {"HTTPS_PROXY", proxy.HTTPSProxy}, {"NO_PROXY", proxy.NoProxy}} {
		e.setEnv(setting[0], setting[1])
		e.setEnv(strings.ToLower(setting[0]), setting[1])
	}
	if len(proxy.CABundle) > 0 && proxy.HTTPProxy+proxy.HTTPSProxy+proxy.NoProxy != "" {
		e.mount("proxy-ca-bundle", "proxy-ca", "configMap", object{"name": e.proxyCAName()})
		e.setEnv("CA_BUNDLE_FILE_PATH", "/managed/proxy-ca/"+proxyCAKey)
	}
}

func (e *podEditor) proxyCAName() string { return e.AddOn.Name + "-proxy-ca" }

func (e *podEditor) proxyCA(namespace string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: object{
		"apiVersion": "v1", "kind": "ConfigMap",
		"metadata": object{"name": e.proxyCAName(), "namespace": namespace},
		"data":     object{proxyCAKey: string(e.Config.ProxyConfig.CABundle)},
	}}
}

// edit leaves a workload without a pod spec for its cluster to refuse.
func (e *podEditor) edit(workload *unstructured.Unstructured) {
	field, _, _ := unstructured.NestedFieldNoCopy(workload.Object, "spec", "template", "spec")
	pod, ok := field.(object)
	if !ok {
		return
	}
	put(pod, "volumes", "name", e.volumes)
	if placement := e.Config.NodePlacement; placement != nil {
		if placement.NodeSelector != nil {
			pod["nodeSelector"] = placement.NodeSelector
		}
		if placement.Tolerations != nil {
			pod["tolerations"] = placement.Tolerations
		}
	}
	for _, container := range children(pod, "containers") {
		put(container, "env", "name", e.env)
		put(container, "volumeMounts", "mountPath", e.mounts)
		name, _ := container["name"].(string)
		id := []string{strings.ToLower(workload.GetKind()) + "s", workload.GetName(), name}
		for _, rule := range e.resources {
			if slices.EqualFunc(rule.parts, id, (*regexp.Regexp).MatchString) {
				container["resources"] = rule.resources
			}
		}
	}
	for _, container := range append(children(pod, "initContainers"), children(pod, "containers")...) {
		if image, ok := container["image"].(string); ok {
			container["image"] = mirrored(image, e.mirrors)
		}
	}
}

// mirrored applies the last mirror that changes the image.
func mirrored(image string, mirrors []addonv1alpha1.ImageMirror) string {
	for _, m := range slices.Backward(mirrors) {
		source, mirror := strings.TrimSuffix(m.Source, "/"), strings.TrimSuffix(m.Mirror, "/")
		rest, matches := strings.CutPrefix(image, source)
		if source == "" {
			rest = "/" + path.Base(image)
		}
		if changed := strings.TrimPrefix(mirror+rest, "/"); matches && changed != image {
			return changed
		}
	}
	return image
}

// children returns the objects in a list field.
func children(parent object, field string) []object {
	list, _ := parent[field].([]any)
	var objects []object
	for _, item := range list {
		if child, ok := item.(object); ok {
			objects = append(objects, child)
		}
	}
	return objects
}

// put adds items to a list field, each in place of any with the same key.
func put(parent object, field, key string, items []object) {
	for _, item := range items {
		list, _ := parent[field].([]any)
		at := slices.IndexFunc(list, func(entry any) bool {
			other, _ := entry.(object)
			return other[key] == item[key]
		})
		if at < 0 {
			parent[field] = append(list, item)
		} else {
			list[at] = item
		}
	}
}

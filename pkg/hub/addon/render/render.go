// Package render turns an AddOnTemplate into the manifests of one cluster.
package render

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubejson "k8s.io/apimachinery/pkg/util/json"
	addonv1alpha1 "open-cluster-management.io/api/addon/v1alpha1"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// RegistriesAnnotation on a ManagedCluster lists its image mirrors.
const RegistriesAnnotation = "open-cluster-management.io/image-registries"

// The variables that the hub defines, which containers also get as environment.
const (
	hubKubeconfig    = "HUB_KUBECONFIG"
	clusterName      = "CLUSTER_NAME"
	installNamespace = "INSTALL_NAMESPACE"
)

// Input is all that a rendering depends on. None of it is changed.
type Input struct {
	AddOn    identity.AddOn
	Template *addonv1alpha1.AddOnTemplateSpec
	// Config is empty if the cluster has no AddOnDeploymentConfig.
	Config addonv1alpha1.AddOnDeploymentConfigSpec
	// Registries is the cluster's RegistriesAnnotation.
	Registries string
}

// Output is an add-on as one cluster gets it.
type Output struct {
	// Namespace is where the agent puts the add-on's credentials.
	Namespace string
	// Deploy may be too large for one work: see Pack.
	Deploy workv1.ManifestWorkSpec
	// PreDelete runs before the add-on is removed. It is nil without hooks.
	PreDelete *workv1.ManifestWorkSpec
	// Probes are the workloads that must be ready for the add-on to be available.
	Probes []workv1.ResourceIdentifier
}

// Render returns the manifests of a cluster, or the first mistake in its input.
func Render(in Input) (*Output, error) {
	spec := in.Template.AgentSpec.DeepCopy()
	if spec.DeleteOption != nil && spec.DeleteOption.TTLSecondsAfterFinished != nil {
		return nil, errors.New("agentSpec.deleteOption.ttlSecondsAfterFinished would delete an installed add-on: remove it")
	}
	variables := in.variables()
	objects, err := decode(spec.Workload.Manifests, variables)
	if err != nil {
		return nil, err
	}
	if err := in.retarget(spec, variables); err != nil {
		return nil, err
	}
	pods, err := newPodEditor(in, variables)
	if err != nil {
		return nil, err
	}
	out := &Output{Namespace: cmp.Or(in.Config.AgentInstallNamespace, workloadNamespace(objects), wire.AddOnNamespace), Deploy: *spec}
	out.Deploy.Workload.Manifests = nil
	if len(in.Config.ProxyConfig.CABundle) > 0 {
		objects = append(objects, pods.proxyCA(out.Namespace))
	}
	for _, object := range objects {
		if namespace := in.Config.AgentInstallNamespace; namespace != "" {
			move(object, namespace)
		}
		if isWorkload(object) {
			pods.edit(object)
		}
		if err := out.add(object); err != nil {
			return nil, err
		}
	}
	if len(out.Deploy.Workload.Manifests) == 0 {
		return nil, errors.New("agentSpec.workload.manifests has nothing to install")
	}
	return out, nil
}

func (in Input) variables() map[string]string {
	variables := map[string]string{}
	if len(in.Template.Registration) > 0 {
		variables[hubKubeconfig] = "/managed/hub-kubeconfig/kubeconfig"
	}
	for _, variable := range in.Config.CustomizedVariables {
		variables[variable.Name] = variable.Value
	}
	variables[clusterName] = in.AddOn.Cluster
	if namespace := in.Config.AgentInstallNamespace; namespace != "" {
		variables[installNamespace] = namespace
	}
	return variables
}

// retarget makes the template's rules follow the objects that they name.
func (in Input) retarget(spec *workv1.ManifestWorkSpec, variables map[string]string) error {
	var named []*workv1.ResourceIdentifier
	for i := range spec.ManifestConfigs {
		named = append(named, &spec.ManifestConfigs[i].ResourceIdentifier)
	}
	if option := spec.DeleteOption; option != nil && option.SelectivelyOrphan != nil {
		for i := range option.SelectivelyOrphan.OrphaningRules {
			named = append(named, (*workv1.ResourceIdentifier)(&option.SelectivelyOrphan.OrphaningRules[i]))
		}
	}
	for _, id := range named {
		name, nameErr := expand(id.Name, variables)
		namespace, err := expand(id.Namespace, variables)
		if err := errors.Join(nameErr, err); err != nil {
			return fmt.Errorf("the rule for %s %s: %w", id.Resource, id.Name, err)
		}
		id.Name, id.Namespace = name, namespace
		if target := in.Config.AgentInstallNamespace; target != "" && id.Namespace != "" && id.Namespace != "*" {
			id.Namespace = target
		} else if target != "" && id.Group == "" && id.Resource == "namespaces" {
			id.Name = target
		}
	}
	return nil
}

func decode(manifests []workv1.Manifest, variables map[string]string) ([]*unstructured.Unstructured, error) {
	objects := make([]*unstructured.Unstructured, len(manifests))
	for i, manifest := range manifests {
		object := &unstructured.Unstructured{}
		err := kubejson.Unmarshal(manifest.Raw, &object.Object)
		if err == nil {
			object.Object, err = expandObject(object.Object, variables)
		}
		if err == nil && (object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "") {
			err = errors.New("it needs an apiVersion, a kind and a name")
		}
		if err != nil {
			return nil, fmt.Errorf("agentSpec.workload.manifests[%d]: %w", i, err)
		}
		objects[i] = object
	}
	return objects, nil
}

// expandObject works on decoded strings, so no value can change a manifest's structure.
func expandObject(object map[string]any, variables map[string]string) (map[string]any, error) {
	out := make(map[string]any, len(object))
	for key, value := range object {
		key, err := expand(key, variables)
		if err != nil {
			return nil, err
		}
		if out[key], err = expandValue(value, variables); err != nil {
			return nil, err
		}
	}
	return out, nil
}

func expandValue(value any, variables map[string]string) (_ any, err error) {
	switch value := value.(type) {
	case string:
		return expand(value, variables)
	case map[string]any:
		return expandObject(value, variables)
	case []any:
		for i := range value {
			if value[i], err = expandValue(value[i], variables); err != nil {
				return nil, err
			}
		}
	}
	return value, nil
}

// expand replaces each {{NAME}}. As in OCM, an unknown name gives nothing.
func expand(text string, variables map[string]string) (string, error) {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "{{")
		if !found {
			return out.String() + text, nil
		}
		name, after, closed := strings.Cut(rest, "}}")
		if !closed {
			return "", fmt.Errorf("the {{ before %.20q has no closing }}", rest)
		}
		out.WriteString(before)
		out.WriteString(variables[name])
		text = after
	}
}

func is(object *unstructured.Unstructured, group string, kinds ...string) bool {
	kind := object.GroupVersionKind()
	return kind.Group == group && slices.Contains(kinds, kind.Kind)
}

func isWorkload(object *unstructured.Unstructured) bool {
	return is(object, "apps", "Deployment", "DaemonSet")
}

func isHook(object *unstructured.Unstructured) bool {
	_, annotated := object.GetAnnotations()[addonv1alpha1.AddonPreDeleteHookAnnotationKey]
	_, labelled := object.GetLabels()[addonv1alpha1.AddonPreDeleteHookAnnotationKey]
	return (annotated || labelled) && (is(object, "batch", "Job") || is(object, "", "Pod"))
}

func workloadNamespace(objects []*unstructured.Unstructured) string {
	for _, kind := range []string{"Deployment", "DaemonSet"} {
		for _, object := range objects {
			if is(object, "apps", kind) {
				return object.GetNamespace()
			}
		}
	}
	return ""
}

func move(object *unstructured.Unstructured, namespace string) {
	if object.GetNamespace() != "" {
		object.SetNamespace(namespace)
	}
	if is(object, "", "Namespace") {
		object.SetName(namespace)
	}
	if is(object, "rbac.authorization.k8s.io", "RoleBinding", "ClusterRoleBinding") {
		for _, subject := range children(object.Object, "subjects") {
			if subject["kind"] == "ServiceAccount" {
				subject["namespace"] = namespace
			}
		}
	}
}

func (out *Output) add(object *unstructured.Unstructured) error {
	raw, err := json.Marshal(object.Object)
	if err != nil {
		return err
	}
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	id := workv1.ResourceIdentifier{Group: resource.Group, Resource: resource.Resource, Namespace: object.GetNamespace(), Name: object.GetName()}
	spec := &out.Deploy
	switch _, orphan := object.GetAnnotations()[addonv1alpha1.DeletionOrphanAnnotationKey]; {
	case isHook(object):
		out.PreDelete = cmp.Or(out.PreDelete, &workv1.ManifestWorkSpec{Executor: out.Deploy.Executor})
		spec = out.PreDelete
	case orphan:
		keepOnDeletion(spec, id)
	}
	spec.Workload.Manifests = append(spec.Workload.Manifests, workv1.Manifest{})
	spec.Workload.Manifests[len(spec.Workload.Manifests)-1].Raw = raw
	if isWorkload(object) || isHook(object) {
		askForStatus(spec, id)
	}
	if replicas, set, _ := unstructured.NestedInt64(object.Object, "spec", "replicas"); isWorkload(object) && (!set || replicas > 0) {
		out.Probes = append(out.Probes, id)
	}
	return nil
}

func keepOnDeletion(spec *workv1.ManifestWorkSpec, id workv1.ResourceIdentifier) {
	spec.DeleteOption = cmp.Or(spec.DeleteOption, &workv1.DeleteOption{})
	option := spec.DeleteOption
	if option.PropagationPolicy == workv1.DeletePropagationPolicyTypeOrphan {
		return
	}
	option.PropagationPolicy = workv1.DeletePropagationPolicyTypeSelectivelyOrphan
	option.SelectivelyOrphan = cmp.Or(option.SelectivelyOrphan, &workv1.SelectivelyOrphan{})
	option.SelectivelyOrphan.OrphaningRules = append(option.SelectivelyOrphan.OrphaningRules, workv1.OrphaningRule(id))
}

func askForStatus(spec *workv1.ManifestWorkSpec, id workv1.ResourceIdentifier) {
	at := slices.IndexFunc(spec.ManifestConfigs, func(config workv1.ManifestConfigOption) bool { return config.ResourceIdentifier == id })
	if at < 0 {
		// An agent follows the first entry that fits, so this one goes before any wildcard and inherits from it.
		config := workv1.ManifestConfigOption{}
		if wide := slices.IndexFunc(spec.ManifestConfigs, func(config workv1.ManifestConfigOption) bool { return covers(config.ResourceIdentifier, id) }); wide >= 0 {
			config = *spec.ManifestConfigs[wide].DeepCopy()
		}
		config.ResourceIdentifier = id
		at, spec.ManifestConfigs = 0, slices.Insert(spec.ManifestConfigs, 0, config)
	}
	config := &spec.ManifestConfigs[at]
	if !slices.ContainsFunc(config.FeedbackRules, func(rule workv1.FeedbackRule) bool { return rule.Type == workv1.WellKnownStatusType }) {
		config.FeedbackRules = append(config.FeedbackRules, workv1.FeedbackRule{Type: workv1.WellKnownStatusType})
	}
}

func covers(pattern, id workv1.ResourceIdentifier) bool {
	fits := func(pattern, name string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	}
	return pattern.Group == id.Group && pattern.Resource == id.Resource && fits(pattern.Namespace, id.Namespace) && fits(pattern.Name, id.Name)
}

package observe

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// A workload's first podPages pages of pods are searched for a cause.
	podPageSize = 100
	podPages    = 5

	revisionAnnotation = "deployment.kubernetes.io/revision"
)

// podTrouble finds the pod that best explains why a workload is not ready.
func (o *Observer) podTrouble(ctx context.Context, workload *unstructured.Unstructured, watchPods func(selector string)) (Readiness, error) {
	selector, ok := podSelector(workload)
	if !ok || !observed(workload) {
		return Readiness{}, nil
	}
	watchPods(selector)
	var troubled []*corev1.Pod
	options := metav1.ListOptions{LabelSelector: selector, Limit: podPageSize}
	for range podPages {
		page, err := o.pods.Pods(workload.GetNamespace()).List(ctx, options)
		if err != nil {
			return Readiness{}, err
		}
		for i := range page.Items {
			if pod := &page.Items[i]; pod.DeletionTimestamp == nil && podCause(pod).Message != "" {
				troubled = append(troubled, pod)
			}
		}
		if options.Continue = page.Continue; options.Continue == "" {
			break
		}
	}
	if len(troubled) == 0 {
		return Readiness{}, nil
	}
	current, err := o.currentPods(ctx, workload, selector)
	if err != nil {
		return Readiness{}, err
	}
	var best Readiness
	for _, pod := range troubled {
		if !current(pod) {
			continue
		}
		cause := podCause(pod)
		cause.Message = fmt.Sprintf("pod %s: %s", pod.Name, cause.Message)
		// The controller replaces a failed pod, and a Job decides when to give up.
		if pod.Status.Phase == corev1.PodFailed || groupKind(workload) == "Job.batch" && !slices.ContainsFunc(containers(pod), cannotStart) {
			cause.State = Waiting
		}
		if cause.State == Failing {
			return cause, nil
		}
		if best.Message == "" {
			best = cause
		}
	}
	return best, nil
}

func podSelector(workload *unstructured.Unstructured) (string, bool) {
	if !slices.Contains([]string{"Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "Job.batch"}, groupKind(workload)) {
		return "", false
	}
	var given metav1.LabelSelector
	fields, _, _ := unstructured.NestedMap(workload.Object, "spec", "selector")
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &given); err != nil {
		return "", false
	}
	selector, err := metav1.LabelSelectorAsSelector(&given)
	if err != nil || selector.Empty() {
		return "", false
	}
	return selector.String(), true
}

// currentPods returns a test that leaves out the pods of other workloads and of
// earlier templates: a broken pod must not count against the fix that replaces it.
func (o *Observer) currentPods(ctx context.Context, workload *unstructured.Unstructured, selector string) (func(*corev1.Pod) bool, error) {
	controllers := sets.New[types.UID](workload.GetUID())
	var revisionLabel, revision string
	switch workload.GetKind() {
	case "Deployment":
		replicaSets, err := o.metadata.Resource(appsv1.SchemeGroupVersion.WithResource("replicasets")).
			Namespace(workload.GetNamespace()).List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return nil, err
		}
		for _, set := range replicaSets.Items {
			if metav1.IsControlledBy(&set, workload) && set.Annotations[revisionAnnotation] == workload.GetAnnotations()[revisionAnnotation] {
				controllers.Insert(set.UID)
			}
		}
	case "StatefulSet":
		revisionLabel = appsv1.StatefulSetRevisionLabel
		revision, _, _ = unstructured.NestedString(workload.Object, "status", "updateRevision")
	case "DaemonSet":
		revisionLabel, revision = "pod-template-generation", workload.GetAnnotations()[appsv1.DeprecatedTemplateGeneration]
	}
	return func(pod *corev1.Pod) bool {
		controller := metav1.GetControllerOfNoCopy(pod)
		return controller == nil || controllers.Has(controller.UID) && pod.Labels[revisionLabel] == revision
	}, nil
}

func podReadiness(pod *corev1.Pod) Readiness {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase != corev1.PodFailed && podReady(pod) {
		return Readiness{State: Ready}
	}
	if cause := podCause(pod); cause.Message != "" {
		return cause
	}
	return Readiness{State: Waiting, Message: "is not ready"}
}

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func containers(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// cannotStart is true of a container whose image or configuration is at fault.
func cannotStart(container corev1.ContainerStatus) bool {
	waiting := container.State.Waiting
	return waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing", "CrashLoopBackOff"}, waiting.Reason)
}

// podCause says what is wrong with a pod. It is empty for one that only needs time.
func podCause(pod *corev1.Pod) Readiness {
	if pod.Status.Phase == corev1.PodSucceeded {
		return Readiness{}
	}
	for _, container := range containers(pod) {
		var causes []string
		waiting, exit := container.State.Waiting, container.State.Terminated
		if cannotStart(container) || waiting != nil && waiting.Reason == "CrashLoopBackOff" {
			causes = append(causes, withDetail(waiting.Reason, waiting.Message))
		}
		// A crashing container runs now and then, which is no recovery yet.
		if exit == nil && !container.Ready {
			exit = container.LastTerminationState.Terminated
		}
		if exit != nil && exit.ExitCode != 0 {
			causes = append(causes, withDetail(strings.TrimSpace(fmt.Sprintf("exit code %d %s", exit.ExitCode, exit.Reason)), exit.Message))
		}
		if len(causes) > 0 {
			return Readiness{State: Failing, Message: fmt.Sprintf("container %s: %s", container.Name, strings.Join(causes, "; "))}
		}
	}
	if pod.Status.Phase == corev1.PodFailed {
		return Readiness{State: Failing, Message: withDetail(strings.TrimSpace("has failed "+pod.Status.Reason), pod.Status.Message)}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return Readiness{State: Waiting, Message: withDetail(condition.Reason, condition.Message)}
		}
	}
	return Readiness{}
}

func withDetail(summary, detail string) string {
	if detail = strings.TrimSpace(detail); detail == "" {
		return summary
	}
	return summary + ": " + detail
}

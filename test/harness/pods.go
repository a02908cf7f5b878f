package harness

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
)

// PodState is what a kubelet would report for a pod.
type PodState string

// The states that RunPods can give a pod.
const (
	PodPending   PodState = "Pending"
	PodReady     PodState = "Ready"
	PodCrashing  PodState = "CrashLoopBackOff"
	PodSucceeded PodState = "Completed"
	PodFailed    PodState = "Error"
)

// AllPods gives every pod the same state.
func AllPods(state PodState) func(*corev1.Pod) PodState {
	return func(*corev1.Pod) PodState { return state }
}

// RunPods stands in for the kubelet in one namespace, which need not exist
// yet, until stop is called or the test ends. It asks decide about each pod
// when the pod changes and once a second.
func (s *Spoke) RunPods(t testing.TB, namespace string, decide func(*corev1.Pod) PodState) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	report := func(object any) {
		pod := object.(*corev1.Pod).DeepCopy()
		if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			return
		}
		if state := decide(pod); state != PodPending && pod.Status.Message != string(state) {
			setPodState(pod, state)
			// A failed write is repeated at the next change or resync.
			_, _ = s.Clientset.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		}
	}
	factory := informers.NewSharedInformerFactoryWithOptions(s.Clientset, time.Second, informers.WithNamespace(namespace))
	_, err := factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    report,
		UpdateFunc: func(_, object any) { report(object) },
	})
	stop = func() {
		cancel()
		factory.Shutdown()
	}
	t.Cleanup(stop)
	Must(t, err)
	factory.Start(ctx.Done())
	return stop
}

func setPodState(pod *corev1.Pod, state PodState) {
	now := metav1.Now()
	phase, ready := corev1.PodRunning, corev1.ConditionFalse
	var container corev1.ContainerState
	switch state {
	case PodReady:
		ready, container.Running = corev1.ConditionTrue, &corev1.ContainerStateRunning{StartedAt: now}
	case PodSucceeded:
		phase, container.Terminated = corev1.PodSucceeded, &corev1.ContainerStateTerminated{Reason: string(state), FinishedAt: now}
	case PodFailed:
		phase, container.Terminated = corev1.PodFailed, &corev1.ContainerStateTerminated{Reason: string(state), FinishedAt: now, ExitCode: 1}
	default:
		container.Waiting = &corev1.ContainerStateWaiting{Reason: string(state)}
	}
	pod.Status.Phase, pod.Status.Message = phase, string(state)
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: now}}
	pod.Status.ContainerStatuses = nil
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses,
			corev1.ContainerStatus{Name: c.Name, Image: c.Image, Ready: state == PodReady, State: container})
	}
}

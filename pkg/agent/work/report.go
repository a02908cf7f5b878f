package work

import (
	"context"
	"encoding/json"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// A work's status is written at once statusBurst times, then every statusInterval.
const (
	statusBurst    = 4
	statusInterval = 500 * time.Millisecond
)

// mergePatch is the body of a JSON merge patch that applies only to the very
// object, and if set the very version, that it was made from.
type mergePatch[Status any] struct {
	Metadata struct {
		UID             types.UID `json:"uid"`
		ResourceVersion string    `json:"resourceVersion,omitempty"`
		Finalizers      *[]string `json:"finalizers,omitempty"`
	} `json:"metadata"`
	Spec   map[string]string `json:"spec,omitempty"`
	Status *Status           `json:"status,omitempty"`
}

func patchOf[Status any](object metav1.Object, status *Status) *mergePatch[Status] {
	patch := &mergePatch[Status]{Status: status}
	patch.Metadata.UID, patch.Metadata.ResourceVersion = object.GetUID(), object.GetResourceVersion()
	return patch
}

func finalizersPatch(object metav1.Object, finalizers []string) *mergePatch[struct{}] {
	patch := patchOf[struct{}](object, nil)
	patch.Metadata.Finalizers = &finalizers
	return patch
}

func (p *mergePatch[Status]) encode() []byte {
	encoded, _ := json.Marshal(p) // API types encode
	return encoded
}

func (s *session) setFinalizers(ctx context.Context, work *hubWork, finalizers []string) error {
	written, err := s.works.Patch(ctx, work.Name, types.MergePatchType, finalizersPatch(work, finalizers).encode(), metav1.PatchOptions{})
	if err == nil {
		s.mirror.wrote(written)
	}
	return err
}

func sameStatus(work *hubWork, status workv1.ManifestWorkStatus) bool {
	return equality.Semantic.DeepEqual(work.Status, status)
}

// writeStatus writes a status that differs, or puts that off if the work has
// had many writes lately.
func (s *session) writeStatus(ctx context.Context, work *hubWork, status workv1.ManifestWorkStatus) error {
	if sameStatus(work, status) {
		return nil
	}
	pace, _ := s.paces.LoadOrStore(work.Name, rate.NewLimiter(rate.Every(statusInterval), statusBurst))
	limiter := pace.(*rate.Limiter)
	if delay := untilToken(limiter); delay > 0 {
		s.inbox.AddAfter(work.Name, delay)
		return nil
	}
	limiter.Reserve()
	written, err := s.works.Patch(ctx, work.Name, types.MergePatchType, patchOf(work, &status).encode(), metav1.PatchOptions{}, "status")
	if err != nil {
		return err
	}
	s.mirror.wrote(written)

	subject := corev1.ObjectReference{APIVersion: workv1.GroupVersion.String(), Kind: "ManifestWork", Name: work.Name, UID: work.UID}
	for _, conditionType := range []string{conditionAdopted, wire.WorkDrifted, wire.WorkHeld} {
		s.announce(ctx, subject, meta.FindStatusCondition(work.Status.Conditions, conditionType), meta.FindStatusCondition(status.Conditions, conditionType))
	}
	return nil
}

func untilToken(limiter *rate.Limiter) time.Duration {
	return time.Duration((1 - limiter.Tokens()) / float64(limiter.Limit()) * float64(time.Second))
}

// announce records an event if a condition has something new to say.
func (s *session) announce(ctx context.Context, subject corev1.ObjectReference, before, after *metav1.Condition) {
	if after == nil || before != nil && before.Message == after.Message {
		return
	}
	subject.Namespace = s.config.ClusterName
	now := metav1.Now()
	event := &corev1.Event{
		GenerateName:   subject.Name + "-",
		InvolvedObject: subject,
		Type:           corev1.EventTypeWarning,
		Reason:         after.Reason,
		Message:        clip(after.Message),
		Source:         corev1.EventSource{Component: "work-agent"},
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	if after.Type == conditionAdopted {
		event.Type = corev1.EventTypeNormal
	}
	if _, err := s.events.Create(ctx, event, metav1.CreateOptions{}); err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot record an event", "reason", after.Reason, "err", err)
	}
}

package simulator

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	workv1 "open-cluster-management.io/api/work/v1"
)

// workReady is the condition that our agent adds to OCM's, for kubectl to show.
const workReady = "Ready"

// work is the part of a ManifestWork that the cluster reads.
type work struct {
	header
	Spec struct {
		Workload struct {
			Manifests []manifest `json:"manifests"`
		} `json:"workload"`
		ManifestConfigs []struct{} `json:"manifestConfigs"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

type manifest struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
		// The hub does not check a manifest, so a value may be of any type.
		Annotations map[string]any `json:"annotations"`
	} `json:"metadata"`
}

func (m manifest) asksToFail() bool { return m.Metadata.Annotations[FailAnnotation] == "true" }

// reported tells whether the condition speaks of the work's current spec.
func (w *work) reported(conditionType string) bool {
	condition := meta.FindStatusCondition(w.Status.Conditions, conditionType)
	return condition != nil && condition.ObservedGeneration == w.Metadata.Generation
}

func (s *session) worksPath() string {
	return "/apis/work.open-cluster-management.io/v1/namespaces/" + s.name + "/manifestworks"
}

// advanceWork takes one step, whose event brings on the next: add the
// finalizer, report the work applied, report how it turned out.
func (s *session) advanceWork(ctx context.Context, change watch.EventType, w *work) error {
	held := slices.Contains(w.Metadata.Finalizers, workv1.ManifestWorkFinalizer)
	deleting := w.Metadata.DeletionTimestamp != ""
	patch := newPatch[workv1.ManifestWorkStatus](w.Metadata, nil)
	switch {
	case change == watch.Deleted, deleting && !held:
		return nil
	case deleting:
		patch.Metadata.Finalizers = withoutWorkFinalizer(w.Metadata.Finalizers)
	case !held:
		patch.Metadata.Finalizers = append(w.Metadata.Finalizers, workv1.ManifestWorkFinalizer)
	case !w.reported(workv1.WorkApplied):
		patch.Status = w.status(applied)
	case w.reported(workv1.WorkAvailable):
		return nil
	case s.fleet.opts.Latency == 0:
		return s.finishWork(ctx, w)
	default:
		s.spawn(func() error {
			if !sleep(ctx, around(s.fleet.opts.Latency)) {
				return nil
			}
			return s.finishWork(ctx, w)
		})
		return nil
	}
	_, err := s.patchWork(ctx, w, patch)
	return err
}

func withoutWorkFinalizer(finalizers []string) []string {
	return slices.DeleteFunc(finalizers, func(finalizer string) bool { return finalizer == workv1.ManifestWorkFinalizer })
}

func (s *session) finishWork(ctx context.Context, w *work) error {
	result, count := ready, &s.fleet.worksReady
	if s.failing || slices.ContainsFunc(w.Spec.Workload.Manifests, manifest.asksToFail) {
		result, count = failed, &s.fleet.worksFailed
	}
	written, err := s.patchWork(ctx, w, newPatch(w.Metadata, w.status(result)))
	if written {
		count.Add(1)
	}
	return err
}

func (s *session) patchWork(ctx context.Context, w *work, patch mergePatch[workv1.ManifestWorkStatus]) (written bool, err error) {
	path := s.worksPath() + "/" + w.Metadata.Name
	if patch.Status != nil {
		path += "/status"
	}
	err = s.retry(ctx, "report on a work", func() (err error) {
		written, err = patch.send(ctx, s.conn, path)
		return err
	})
	return written, err
}

// stage is how far a work has come.
type stage int

const (
	applied stage = iota
	ready
	failed
)

// status returns the whole status of the work at a stage.
func (w *work) status(at stage) *workv1.ManifestWorkStatus {
	reason, message := "Progressing", "The simulated workload is starting."
	switch at {
	case ready:
		reason, message = "Ready", "The simulated workload is ready."
	case failed:
		reason, message = "Failed", "The simulated workload has failed."
	}
	conditions := []metav1.Condition{
		w.condition(workv1.WorkApplied, true, "AppliedManifestWorkComplete", "All manifests are applied."),
		w.condition(workv1.WorkProgressing, at != ready, reason, message),
		w.condition(workv1.WorkDegraded, at == failed, reason, message),
		w.condition(workReady, at == ready, reason, message),
	}
	ofManifest := []metav1.Condition{w.condition(workv1.ManifestApplied, true, "AppliedManifestComplete", "The manifest is applied.")}
	if at != applied {
		conditions = append(conditions, w.condition(workv1.WorkAvailable, true, "ResourcesAvailable", "All resources exist."))
		ofManifest = append(ofManifest,
			w.condition(workv1.ManifestAvailable, true, "ResourceAvailable", "The resource exists."),
			w.condition("StatusFeedbackSynced", true, "NoStatusFeedbackSynced", ""))
	}

	status := &workv1.ManifestWorkStatus{Conditions: slices.Clone(w.Status.Conditions)}
	for _, condition := range conditions {
		meta.SetStatusCondition(&status.Conditions, condition)
	}
	for i, m := range w.Spec.Workload.Manifests {
		kind := schema.FromAPIVersionAndKind(m.APIVersion, m.Kind)
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		status.ResourceStatus.Manifests = append(status.ResourceStatus.Manifests, workv1.ManifestCondition{
			ResourceMeta: workv1.ManifestResourceMeta{
				Ordinal: int32(i), Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Resource: resource.Resource,
				Name: m.Metadata.Name, Namespace: m.Metadata.Namespace,
			},
			Conditions: ofManifest, StatusFeedbacks: w.feedback(m, at),
		})
	}
	return status
}

// feedback reports one pod for each Deployment of a work that has rules, as an add-on's does.
func (w *work) feedback(m manifest, at stage) (result workv1.StatusFeedbackResult) {
	if m.Kind != "Deployment" || len(w.Spec.ManifestConfigs) == 0 || at == applied {
		return result
	}
	counts := []string{"Replicas"}
	if at == ready {
		counts = append(counts, "ReadyReplicas", "AvailableReplicas")
	}
	for _, name := range counts {
		result.Values = append(result.Values, workv1.FeedbackValue{Name: name, Value: workv1.FieldValue{Type: workv1.Integer, Integer: new(int64(1))}})
	}
	return result
}

func (w *work) condition(conditionType string, holds bool, reason, message string) metav1.Condition {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	return metav1.Condition{
		Type: conditionType, Status: status, Reason: reason, Message: message,
		ObservedGeneration: w.Metadata.Generation, LastTransitionTime: metav1.Now(),
	}
}

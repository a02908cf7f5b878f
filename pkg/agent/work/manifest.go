package work

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"
	workv1 "open-cluster-management.io/api/work/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/apply"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/kinds"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/observe"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/work/tracker"
)

const (
	// newKindWait is how long a custom resource waits for the CRD beside it.
	newKindWait = 5 * time.Second
	newKindPoll = 20 * time.Millisecond

	// finalStateWait is how long the watch may take to bring the last state of
	// an object that a read has found deleted.
	finalStateWait = 2 * time.Second
)

// manifest is what the delivery loop remembers of one manifest. It holds no
// copy of the object: one that has changed is read afresh.
type manifest struct {
	report
	objectMemory
	id objectID
	// key is zero until the cluster has said how it serves the kind.
	key tracker.Key
	// watches are the other things whose change calls for a new look.
	watches         []tracker.Key
	resourceVersion string

	attempted, authorized, completed, awaitedFinal bool

	failures int
	retryAt  time.Time
	fight    fight
}

// objectMemory outlives a change of the spec.
type objectMemory struct {
	// uid is empty while the object does not exist.
	uid types.UID
	// delivered is set if some work created the object with that UID.
	delivered bool
	// inForce is set while the object's absence would be drift.
	inForce bool
	// hash is the content that was last applied, and settled its fingerprint.
	hash, settled string
}

func newManifest(ordinal int, id objectID, memory objectMemory) *manifest {
	kind := id.GroupVersionKind()
	return &manifest{id: id, objectMemory: memory, meta: workv1.ManifestResourceMeta{
		Ordinal: int32(ordinal), Group: kind.Group, Version: kind.Version, Kind: kind.Kind, Namespace: id.Namespace, Name: id.Name,
	}}
}

func (m *manifest) resolved() bool { return m.key.Name != "" }

func (m *manifest) identifier() workv1.ResourceIdentifier { return identifierOf(m.key) }

func identifierOf(key tracker.Key) workv1.ResourceIdentifier {
	return workv1.ResourceIdentifier{Group: key.Resource.Group, Resource: key.Resource.Resource, Namespace: key.Namespace, Name: key.Name}
}

func (m *manifest) is(groupKind string) bool {
	return m.id.GroupVersionKind().GroupKind().String() == groupKind
}

func (m *manifest) due(changes map[tracker.Key]tracker.Change) bool {
	if change, found := changes[m.key]; found && change.Since(m.resourceVersion) {
		return true
	}
	return anyDue(m.retryAt, m.watches, changes)
}

func anyDue(retryAt time.Time, watches []tracker.Key, changes map[tracker.Key]tracker.Change) bool {
	return !retryAt.IsZero() && !time.Now().Before(retryAt) || slices.ContainsFunc(watches, func(key tracker.Key) bool {
		_, changed := changes[key]
		return changed
	})
}

func (m *manifest) retryIn(delay time.Duration) {
	m.retryAt = earliest(m.retryAt, time.Now().Add(delay))
}

func (p *pass) alsoWatch(m *manifest, key tracker.Key) {
	m.watches = append(m.watches, key)
	p.tracker.Watch(p.rec.Name, key)
}

func (p *pass) client(key tracker.Key) dynamic.ResourceInterface {
	return p.objects.Resource(key.Resource).Namespace(key.Namespace)
}

// read returns nil if the object does not exist.
func (p *pass) read(ctx context.Context, key tracker.Key) (*unstructured.Unstructured, error) {
	live, err := p.client(key).Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return live, err
}

// retryRaces repeats a read and write that another writer got in between.
func retryRaces(attempt func() error) error {
	return retry.OnError(wait.Backoff{Steps: 10, Duration: 2 * time.Millisecond, Factor: 1.7, Jitter: 1}, apply.IsRace, attempt)
}

// sync applies one manifest and looks at its object.
func (p *pass) sync(ctx context.Context, m *manifest) {
	ctx, cancel := context.WithTimeout(ctx, spokeTimeout)
	defer cancel()
	m.watches, m.retryAt = nil, time.Time{}
	m.authorized = m.authorized && !p.recheck

	err := p.resolve(ctx, m)
	if err == nil {
		err = retryRaces(func() error { return p.converge(ctx, m) })
	}
	if err == nil {
		m.attempted, m.failures, m.failure = true, 0, ""
		return
	}
	// The field's other manager has to let go first, which the watch will show.
	if !apply.IsFieldConflict(err) {
		m.retryIn(retryDelay(m.failures))
		m.failures++
	}
	if m.attempted && m.presence == unreadable {
		return // What was applied has not failed because it cannot be read.
	}
	p.metrics.failures.Inc()
	m.attempted, m.failure, m.failureReason = true, p.explain(m, err), workv1.AppliedManifestFailed
	if errors.Is(err, apply.ErrIgnoreFields) {
		m.failureReason = workv1.AppliedManifestSSAIgnoreFieldError
	}
}

// resolve finds out which object a manifest means, and starts to watch it.
func (p *pass) resolve(ctx context.Context, m *manifest) error {
	if m.resolved() {
		return nil
	}
	if m.id.Name == "" || m.meta.Kind == "" || m.meta.Version == "" {
		return errors.New("the manifest needs an apiVersion, a kind and a metadata.name")
	}
	mapping, err := p.mapper.Map(ctx, m.id.GroupVersionKind())
	for due := p.kindsDue.Load(); errors.Is(err, kinds.ErrNotServed) && due != nil && time.Now().Before(*due) && sleep(ctx, newKindPoll); {
		mapping, err = p.mapper.Map(ctx, m.id.GroupVersionKind())
	}
	if err != nil {
		return err
	}
	if m.meta.Resource = mapping.Resource.Resource; !mapping.Namespaced {
		m.meta.Namespace = ""
	} else if m.id.Namespace == "" {
		return fmt.Errorf("the manifest names no namespace, and a %s needs one: set metadata.namespace", m.id.Kind)
	}
	m.key = tracker.Key{Resource: mapping.Resource, Namespace: m.meta.Namespace, Name: m.id.Name}
	m.ruleTypes = observe.RuleTypes(m.id.GroupVersionKind().GroupKind(), configFor(p.rec.Spec, m.identifier()).ConditionRules)
	m.key.KeepFinal = m.is("Job.batch") || !m.is("Pod") && slices.Contains(m.ruleTypes, workv1.ManifestComplete)
	p.tracker.Watch(p.rec.Name, m.key)

	if uid := p.inventory[m.identifier()]; uid != "" && m.uid == "" {
		m.uid, m.inForce = types.UID(uid), true
	}
	if m.completed { // The rule that completed it may have gone since.
		m.seen = new(*m.seen)
		m.seen.Rules = slices.DeleteFunc(slices.Clone(m.seen.Rules), func(c metav1.Condition) bool { return !slices.Contains(m.ruleTypes, c.Type) })
		m.completed = m.seen.Complete() || m.seen.Readiness.Finished
	}
	return nil
}

func (p *pass) converge(ctx context.Context, m *manifest) error {
	config := configFor(p.rec.Spec, m.identifier())
	if p.createUnread(ctx, m, config) {
		return nil
	}
	live, err := p.read(ctx, m.key)
	if err != nil {
		m.presence, m.readError = unreadable, err.Error()
		return err
	}
	if live == nil && p.mayHaveCompleted(ctx, m, config) {
		return nil
	}
	m.awaitedFinal = false
	passive := m.completed || p.rec.Complete
	if passive {
		m.inForce = false
		m.adopted = live != nil && !p.owner().Delivered(live, true) && !readOnly(p.rec.Spec, m.identifier())
		m.note(live)
		if !m.authorized {
			err = p.authorize(ctx, m, nil)
		}
	} else {
		live, err = p.write(ctx, m, live)
		m.note(live)
	}
	// What the executor may not read must not reach the hub either.
	if live != nil && m.authorized && !apply.IsRace(err) {
		p.look(ctx, m, live, config)
		if m.completed = m.seen.Complete() && (err == nil || passive); passive && !m.completed && !p.rec.Complete {
			m.retryIn(0)
		}
	}
	return err
}

// createUnread saves a new work the read of each object, by guessing that it does
// not exist. It reports false if that is no safe guess, or a wrong one.
func (p *pass) createUnread(ctx context.Context, m *manifest, config workv1.ManifestConfigOption) bool {
	updates := config.UpdateStrategy == nil || config.UpdateStrategy.Type == workv1.UpdateStrategyTypeUpdate
	if !p.first || !updates || m.presence != unresolved || m.completed || p.rec.Complete {
		return false
	}
	created, err := p.write(ctx, m, nil)
	if err != nil || created == nil {
		return false
	}
	m.note(created)
	p.look(ctx, m, created, config)
	m.completed = m.seen.Complete()
	return true
}

// note records whether and in which version the object exists.
func (m *manifest) note(live *unstructured.Unstructured) {
	if live == nil {
		m.presence, m.uid, m.resourceVersion = absent, "", ""
	} else {
		m.presence, m.uid, m.resourceVersion = present, live.GetUID(), live.GetResourceVersion()
	}
}

// mayHaveCompleted keeps a missing object from being created again if it may
// have been deleted for being done, as a Job with a short TTL is. It reports
// true while the watch has yet to bring the object's last state.
func (p *pass) mayHaveCompleted(ctx context.Context, m *manifest, config workv1.ManifestConfigOption) bool {
	if !m.key.KeepFinal || m.completed || m.presence != present || m.failure != "" || !m.authorized {
		return false
	}
	if final := p.changes[m.key].Final; final != nil && final.GetUID() == m.uid {
		p.look(ctx, m, final, config)
		m.completed = m.seen.Complete()
		return false
	}
	if !m.awaitedFinal {
		m.awaitedFinal = true
		m.retryIn(finalStateWait)
		return true
	}
	return false
}

func (p *pass) look(ctx context.Context, m *manifest, live *unstructured.Unstructured, config workv1.ManifestConfigOption) {
	terminating := live.GetDeletionTimestamp() != nil
	switch {
	case terminating && m.completed:
	case terminating && m.is("Pod"):
		// A pod that is killed ends as Failed or Succeeded without being done.
		m.seen = &observe.Result{Readiness: observe.Readiness{State: observe.Waiting, Message: observe.Blocker(live)}}
	default:
		m.seen = p.observer.Observe(ctx, live, config, func(selector string) {
			p.alsoWatch(m, tracker.Key{Resource: corev1.SchemeGroupVersion.WithResource("pods"), Namespace: m.key.Namespace, Selector: selector})
		})
	}
}

// contentOf prepares a manifest for the object with the given key.
func contentOf(ctx context.Context, c claim, key tracker.Key) (*apply.Content, error) {
	object := &unstructured.Unstructured{}
	if err := kjson.Unmarshal(c.manifest().Raw, &object.Object); err != nil {
		return nil, err
	}
	object.SetNamespace(key.Namespace)
	return apply.NewContent(ctx, object, configFor(c.Spec, identifierOf(key)).UpdateStrategy)
}

// write brings the object in line. It returns the object even if it fails.
func (p *pass) write(ctx context.Context, m *manifest, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	content, err := contentOf(ctx, claim{p.rec, int(m.meta.Ordinal)}, m.key)
	if err != nil {
		return live, err
	}
	shared := p.sharing(ctx, m, content)
	target := apply.Target{
		Content: content, Client: p.client(m.key), Live: live, Owner: p.owner(), Sharers: shared.contents, Yield: shared.conflict != nil,
		MayDelete: func(ctx context.Context) error { return p.review(ctx, m, "delete") },
	}
	if m.hash == content.Hash {
		target.Settled = m.settled
	}
	sameObject := live != nil && live.GetUID() == m.uid
	if m.delivered = sameObject && m.delivered; live != nil && !m.delivered {
		creator, _ := p.ledger.get(apply.DeliveredFor(live))
		m.delivered = target.Owner.Delivered(live, sameObject || shared.claimed || creator != nil)
	}
	switch {
	case live != nil && !m.delivered:
		target.Bond = apply.Adopted
	case spares(p.rec.Spec, m.identifier()):
		target.Bond = apply.Orphaned
	default:
		target.Bond = apply.Owned
	}

	action := target.Plan()
	if action != apply.None || !m.authorized {
		if err := p.authorize(ctx, m, &target); err != nil {
			return live, err
		}
	}
	if p.backsOff(m, target, action) {
		return live, shared.conflict
	}
	written, err := target.Write(ctx, action)
	if live != nil && apierrors.IsNotFound(err) { // It was deleted after the read.
		err = apierrors.NewConflict(m.key.Resource.GroupResource(), m.key.Name, err)
	}
	if err != nil {
		return live, withChanges(err, target)
	}
	if action > apply.Mark && m.is("CustomResourceDefinition.apiextensions.k8s.io") {
		p.kindsDue.Store(new(time.Now().Add(newKindWait)))
	}
	p.noteRepair(m, target, action, written)
	m.delivered = m.delivered || action == apply.Create
	m.inForce = written != nil && content.Strategy != workv1.UpdateStrategyTypeReadOnly
	m.adopted = m.inForce && !m.delivered
	if m.hash, m.settled = "", ""; m.inForce && !target.Yield {
		m.hash, m.settled = content.Hash, content.Fingerprint(written)
	}
	return written, shared.conflict
}

// explain puts a failure in words, and watches for its cure where one is known.
func (p *pass) explain(m *manifest, err error) string {
	var status metav1.Status
	if refusal := apierrors.APIStatus(nil); errors.As(err, &refusal) {
		status = refusal.Status()
	}
	namespace := tracker.Key{Resource: corev1.SchemeGroupVersion.WithResource("namespaces"), Name: m.key.Namespace}
	switch {
	case apierrors.IsNotFound(err) && status.Details != nil && status.Details.Kind == "namespaces" && namespace.Name != "":
		p.alsoWatch(m, namespace)
		return fmt.Sprintf("%v: create the namespace on the cluster, or add it to the work", err)
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		p.alsoWatch(m, namespace)
	case apierrors.IsNotFound(err): // The kind may have gone.
		p.mapper.Forget(m.key.Resource.GroupVersion())
		m.key = tracker.Key{}
	case errors.Is(err, kinds.ErrNotServed):
		p.alsoWatch(m, tracker.Key{Resource: schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}})
		m.presence, m.uid = unresolved, ""
		m.failures = min(m.failures, 4) // Discovery follows a CRD's last event.
	case apply.IsFieldConflict(err):
		return fmt.Sprintf("%v; set serverSideApply.force to take the field over, or list it in ignoreFields", err)
	}
	return err.Error()
}
